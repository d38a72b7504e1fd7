"""Reducing a reply, in one pass over its values, to the norm and the direction of its update."""

import math
from dataclasses import dataclass
from functools import cached_property
from itertools import chain
from typing import Any, Literal

import numpy as np

from fedgauge.collectors.models import BUFFERS
from fedgauge.collectors.updates.folding import WIDTH, Part, blocks_of, folded, signed
from fedgauge.collectors.updates.layers import Layer, is_difference, layers_of, stretch

# The relative error of a value in single precision, of a sketch that is summed in it, and of a value in half.
SINGLE_ROUNDING, _SUMMED_ROUNDING, HALF_ROUNDING = 2.0**-24, 2.0**-21, 2.0**-8
# A larger model is summed first and subtracted then, which is three times as fast and a little less exact.
_MOST_SUBTRACTED = 50_000
# A smaller change than this share of the weights would be blurred by the rounding of their sums.
_SMALLEST_SUMMED_CHANGE = 2e-5
# Larger values in a model are masks and sentinels, which say nothing of its scale.
_LARGEST_WEIGHT = 1e4


@dataclass(frozen=True, slots=True)
class Update:
    """What is kept of one reply. None of it leaves the server."""

    # Whether the reply has all the layers that were sent, some of them by name, or others.
    fit: Literal["whole", "part", "other"]
    is_finite: bool = True
    sent_is_finite: bool = True
    sent_norm: float = 0.0
    norm: float = 0.0
    direction: Any = None  # the sketch at length 1; None for an update of zero
    rounding: float = SINGLE_ROUNDING
    steps: float | None = None


class SentModel:
    """A model that the server sent, against which replies are read. It refers to the arrays, and does not copy them.

    Raises TypeError if the model holds no arrays of numbers.
    """

    def __init__(self, model: object) -> None:
        self.layers = layers_of(model)
        size = sum(layer.size for layer in self.layers)
        if not size:
            raise TypeError("pass NumPy arrays, a PyTorch module or state dict, or another model that holds arrays")
        self._width, self._is_large = min(WIDTH, size), size > _MOST_SUBTRACTED
        self._sums: dict[tuple[int, Any], tuple[Any, float]] = {}

    def is_same(self, other: "SentModel") -> bool:
        """Whether another model has the same arrays, so that one of the two can stand for both."""
        return len(self.layers) == len(other.layers) and all(map(Layer.is_same, self.layers, other.layers))

    def update(self, reply: object, steps: float | None = None) -> Update:
        """Summarise the difference that a reply makes to this model."""
        try:
            returned = self._matched(layers_of(reply))
        except (TypeError, ValueError):
            returned = None
        if returned is None:
            return Update("other")
        fit: Literal["whole", "part"] = "whole" if len(returned) == len(self.layers) else "part"
        # Counters and running statistics change by other rules than the weights, and can be far larger.
        kinds = {layer.kind for layer in returned.values()}
        counter = "whole" if len(kinds) > 1 else None
        weights = {
            number: layer
            for number, layer in returned.items()
            if layer.kind != counter and not (layer.name or self.layers[number].name or "").endswith(BUFFERS)
        }
        with np.errstate(all="ignore"):
            sent_squares, sent_is_finite = self._own_summary
            others_are_finite = all(_is_finite(returned[number]) for number in returned.keys() - weights.keys())
            found = self._sketch(weights, subtracts=not is_difference(reply)) if others_are_finite else None
            if found is None:
                return Update(fit, is_finite=False, sent_is_finite=sent_is_finite)
            sketch, norm = found
            length = math.sqrt(sketch.dot(sketch))
            direction = (sketch / length).astype(np.float32) if norm > 0 and 0 < length < math.inf else None
        sent_norm = math.sqrt(sum(sent_squares[number] for number in weights))
        rounding = HALF_ROUNDING if "half" in kinds else _SUMMED_ROUNDING if self._is_large else SINGLE_ROUNDING
        return Update(fit, True, sent_is_finite, sent_norm, norm, direction, rounding, steps)

    def _matched(self, layers: list[Layer]) -> dict[int, Layer] | None:
        """A reply's layers by the numbers of ours, matched by name or else by position. None if they do not fit."""
        by_name = {layer.name: layer for layer in layers if layer.name is not None}
        matched = {number: by_name[sent.name] for number, sent in enumerate(self.layers) if sent.name in by_name}
        if not matched and len(layers) == len(self.layers):
            matched = dict(enumerate(layers))
        fits = matched and all(layer.fits(self.layers[number]) for number, layer in matched.items())
        return matched if fits else None

    @cached_property
    def _flat(self) -> list[Any]:
        return [layer.values.reshape(-1) for layer in self.layers]

    @cached_property
    def _blocks(self) -> list[list[Part]]:
        return blocks_of([layer.size for layer in self.layers])

    def _values(self, block: int) -> Any:
        return _joined([stretch(self._flat[layer], start, stop) for layer, start, stop in self._blocks[block]])

    @cached_property
    def _own_summary(self) -> tuple[list[float], bool]:
        """The sum of squares of each of this model's layers, and whether all its values are finite."""
        squares, is_finite = [0.0] * len(self.layers), True
        for layer, start, stop in chain.from_iterable(self._blocks):
            values = stretch(self._flat[layer], start, stop)
            if not (square := values.dot(values)) < _LARGEST_WEIGHT**2:
                is_finite &= bool(np.isfinite(values).all())
                square = np.square(values[np.abs(values) < _LARGEST_WEIGHT]).sum()
            squares[layer] += float(square)
        return squares, is_finite

    def _sketch(self, layers: dict[int, Layer], *, subtracts: bool) -> tuple[Any, float] | None:
        """The update's sketch and norm; None if a value is not finite. A layer that is missing counts as unchanged."""
        flat = {number: layer.values.reshape(-1) for number, layer in layers.items()}

        def returned(layer: int, start: int, stop: int) -> Any:
            if layer in flat:
                return stretch(flat[layer], start, stop)
            return stretch(self._flat[layer], start, stop) if subtracts else np.zeros(stop - start, np.float32)

        sketch, squares = np.zeros(self._width), 0.0
        for block, parts in enumerate(self._blocks):
            values = _joined([returned(*part) for part in parts])
            if subtracts and self._is_large and (sums := self._change_of_sums(block, values)) is not None:
                squares += float(sums.dot(sums))
            elif (change := _change(self._values(block) if subtracts else 0.0, values)) is not None:
                sums = folded(change, self._width)
                squares += float(change.dot(change))
            else:
                return None
            sketch += signed(sums, block)
        return sketch, math.sqrt(squares)

    def _change_of_sums(self, block: int, values: Any) -> Any:
        """A block's sums less those of this model, which saves subtracting each value. None if that will not do."""
        if (key := (block, values.dtype)) not in self._sums:
            sent = self._values(block).astype(values.dtype, copy=False)
            self._sums[key] = folded(sent, WIDTH), _SMALLEST_SUMMED_CHANGE**2 * float(sent.dot(sent))
        sent_sums, least_square = self._sums[key]
        sums = folded(values, WIDTH) - sent_sums
        square = sums.dot(sums)
        return sums if square == 0 or least_square < square < math.inf else None


def _change(sent: Any, returned: Any) -> Any:
    """A block of an update, value by value. None if a value of the reply is not finite."""
    change = returned - sent
    if math.isfinite(change.dot(change)):
        return change
    # Either the squares have overflowed, or a value is not finite. In an attention mask, it is infinite by design.
    is_mask = np.isinf(sent) & np.isinf(returned)
    if not (np.isfinite(returned) | is_mask).all():
        return None
    return np.where(np.isfinite(sent), returned.astype(np.float64) - sent, 0)


def _joined(parts: list[Any]) -> Any:
    return parts[0] if len(parts) == 1 else np.concatenate(parts)


def _is_finite(layer: Layer) -> bool:
    return layer.kind == "whole" or bool(np.isfinite(stretch(layer.values.reshape(-1), 0, layer.size)).all())
