"""Folding a model's values into a sketch: each is added, with a fixed sign, to one of WIDTH sums.

A sketch keeps lengths and angles. A sample of the values would too, but it would miss a lone NaN, and most of an
update that is sparse or whose other layers are frozen.
"""

import hashlib
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

# A prime, so that the columns of no layer line up with the sums.
WIDTH = 2039
# A block of this many rows stays in the processor's cache.
_ROWS = 64


class Part(NamedTuple):
    """A stretch of a flattened layer, which is given by its number."""

    layer: int
    start: int
    stop: int


def _row_signs() -> Any:
    """Signs of which the first n add up to about √n. Random ones could cancel a shift that all values share."""
    signs: list[int] = []
    for count in range(1, _ROWS + 1):
        signs.append(1 if sum(signs) < math.sqrt(count) else -1)
    return np.array(signs, np.float32)


_ROW_SIGNS = _row_signs()
# Each block takes another window of these. They come from a hash, and so are the same in every process.
_SIGNS = np.where(np.frombuffer(hashlib.shake_128(b"signs").digest(2 * WIDTH), np.uint8) < 128, 1.0, -1.0)


def blocks_of(sizes: Sequence[int]) -> list[list[Part]]:
    """Cut layers into blocks. Most of a large layer is in blocks of its own, which can be read where they lie."""
    own: list[list[Part]] = []
    gathered: list[list[Part]] = []
    full, room = _ROWS * WIDTH, 0
    for layer, size in enumerate(sizes):
        rest = size % full if size % full < full // 4 else size % WIDTH
        end = size - rest
        own += [[Part(layer, start, min(start + full, end))] for start in range(0, end, full)]
        if rest > room:
            gathered.append([])
            room = full
        if rest:
            gathered[-1].append(Part(layer, end, size))
            room -= rest
    return own + gathered


def folded(values: Any, width: int) -> Any:
    """The `width` sums of one block's values."""
    count, rest = divmod(len(values), width)
    sums = _ROW_SIGNS[:count].dot(values[: count * width].reshape(count, width))
    if rest:
        sums[:rest] += _ROW_SIGNS[count] * values[-rest:]
    return sums


def signed(sums: Any, block: int) -> Any:
    """A block's share of the sketch, from its sums and its number."""
    return sums * _SIGNS[block % WIDTH :][: len(sums)]
