"""Reducing a reply, in one pass over its values, to the norm and the direction of its update."""

import math
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any, Literal

import numpy as np

from fedgauge.collectors.models import BUFFERS
from fedgauge.collectors.updates.folding import WIDTH, Part, blocks_of, folded, signed
from fedgauge.collectors.updates.layers import Layer, is_difference, layers_of, stretch

# The relative error of a value in single precision, of a sketch that is summed in it, and of a value in half.
SINGLE_ROUNDING, _SUMMED_ROUNDING, HALF_ROUNDING = 2.0**-24, 2.0**-21, 2.0**-8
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
        self._width = min(WIDTH, sum(layer.size for layer in self.layers))
        if not self._width:
            raise TypeError("pass NumPy arrays, a PyTorch module or state dict, or another model that holds arrays")
        self._sums: dict[tuple[Part, Any], tuple[Any, float]] = {}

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
        has_floats = not all(layer.is_whole for layer in returned.values())
        weights = {
            number: layer
            for number, layer in returned.items()
            if not (_is_statistic(layer) or _is_statistic(self.layers[number]) or (has_floats and layer.is_whole))
        }
        with np.errstate(all="ignore"):
            sent_norm, sent_is_finite = self._own_summary
            others_are_finite = all(_is_finite(returned[number]) for number in returned.keys() - weights.keys())
            found = self._sketch(weights, subtracts=not is_difference(reply)) if others_are_finite else None
            if found is None:
                return Update(fit, is_finite=False, sent_is_finite=sent_is_finite)
            sketch, norm = found
            length = math.sqrt(sketch.dot(sketch))
            direction = (sketch / length).astype(np.float32) if norm > 0 and 0 < length < math.inf else None
        is_half = any(layer.is_half for layer in weights.values())
        rounding = HALF_ROUNDING if is_half else _SUMMED_ROUNDING if self._blocks[0] else SINGLE_ROUNDING
        return Update(fit, True, sent_is_finite, sent_norm, norm, direction, rounding, steps)

    def _matched(self, layers: list[Layer]) -> dict[int, Layer] | None:
        """A reply's layers by the numbers of ours, matched by name or else by position. None if they do not fit."""
        by_name = {layer.name: layer for layer in layers if layer.name is not None}
        matched = {number: by_name[sent.name] for number, sent in enumerate(self.layers) if sent.name in by_name}
        if not matched and len(layers) == len(self.layers):
            matched = dict(enumerate(layers))
        fits = matched and all(layer.shape == self.layers[number].shape for number, layer in matched.items())
        return matched if fits else None

    @cached_property
    def _flat(self) -> list[Any]:
        return [layer.values.reshape(-1) for layer in self.layers]

    @cached_property
    def _blocks(self) -> tuple[list[Part], list[list[Part]]]:
        return blocks_of([layer.size for layer in self.layers])

    def _values(self, part: Part) -> Any:
        return stretch(self._flat[part.layer], part.start, part.stop)

    @cached_property
    def _own_summary(self) -> tuple[float, bool]:
        """This model's norm, and whether all its values are finite."""
        squares, is_finite = 0.0, True
        own, gathered = self._blocks
        for values in map(self._values, [*own, *(part for parts in gathered for part in parts)]):
            if not values.dot(values) < _LARGEST_WEIGHT**2:
                is_finite &= bool(np.isfinite(values).all())
                values = values[np.abs(values) < _LARGEST_WEIGHT]
            squares += float(values.dot(values))
        return math.sqrt(squares), is_finite

    def _sketch(self, layers: dict[int, Layer], *, subtracts: bool) -> tuple[Any, float] | None:
        """The update's sketch and norm; None if a value is not finite. A layer that is missing counts as unchanged."""
        # Flattening copies a layer whose values are not in order, so only the latest is kept.
        flat = lru_cache(1)(lambda number: layers[number].values.reshape(-1))

        def returned(part: Part) -> Any:
            return stretch(flat(part.layer), part.start, part.stop) if part.layer in layers else None

        sketch, squares = np.zeros(self._width), 0.0
        own, gathered = self._blocks
        for number, parts in enumerate([*([part] for part in own), *gathered]):
            pairs = [(part, returned(part)) for part in parts]
            if all(values is None for _, values in pairs):
                continue
            sums = self._change_of_sums(*pairs[0]) if subtracts and number < len(own) else None
            if sums is not None:
                squares += float(sums.dot(sums))
            elif (change := self._change(pairs, subtracts=subtracts)) is not None:
                sums = folded(change, self._width)
                squares += float(change.dot(change))
            else:
                return None
            sketch += signed(sums, number)
        return sketch, math.sqrt(squares)

    def _change_of_sums(self, part: Part, values: Any) -> Any:
        """A block's sums less those of this model, which saves subtracting each value. None if that will not do."""
        if (key := (part, values.dtype)) not in self._sums:
            sent = self._values(part).astype(values.dtype, copy=False)
            self._sums[key] = folded(sent, WIDTH), _SMALLEST_SUMMED_CHANGE**2 * float(sent.dot(sent))
        sent_sums, least_square = self._sums[key]
        sums = folded(values, WIDTH) - sent_sums
        square = sums.dot(sums)
        return sums if square == 0 or least_square < square < math.inf else None

    def _change(self, pairs: list[tuple[Part, Any]], *, subtracts: bool) -> Any:
        """A block of the update, value by value. None if a value of the reply is not finite."""
        changes = [
            np.zeros(part.stop - part.start, np.float32)
            if values is None
            else (values - self._values(part) if subtracts else values)
            for part, values in pairs
        ]
        change = np.concatenate(changes) if len(changes) > 1 else changes[0]
        if math.isfinite(change.dot(change)):
            return change
        # Either a value is not finite, or the squares have overflowed.
        for at, (part, values) in enumerate(pairs):
            if values is not None:
                sent = self._values(part)
                # An attention mask is infinite by design.
                is_mask = np.isinf(sent) & ~np.isnan(values)
                changes[at] = np.where(is_mask, 0, values.astype(np.float64) - (sent if subtracts else 0))
                if not np.isfinite(values[~is_mask]).all() or np.isnan(changes[at]).any():
                    return None
        return np.concatenate(changes)


def _is_statistic(layer: Layer) -> bool:
    return layer.name is not None and layer.name.endswith(BUFFERS)


def _is_finite(layer: Layer) -> bool:
    return layer.is_whole or bool(np.isfinite(stretch(layer.values.reshape(-1), 0, layer.size)).all())
