"""Splitting a long sequence into requests of bounded size."""

from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

T = TypeVar("T")


def in_pieces(items: Iterable[T], size_of: Callable[[T], float], size: float) -> Iterator[list[T]]:
    """Group items into lists of bounded size. Each list ends with the item that takes it past `size`."""
    piece: list[T] = []
    filled = 0.0
    for item in items:
        piece.append(item)
        filled += size_of(item)
        if filled > size:
            yield piece
            piece, filled = [], 0.0
    if piece:
        yield piece
