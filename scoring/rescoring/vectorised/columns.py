"""Runs code that was written for one round on many rounds at once.

A `Column` does arithmetic as a number does. Where the code needs a single answer, as an `if` does, and the
rounds disagree, they are parted by their answers and the code runs again on each part. So there is one
definition of every score. A call such as `float` or `math.exp` on a figure that differs from round to round
is still right, but parts every round from the others, which is slow.
"""

import operator
from collections.abc import Callable, Hashable, Mapping
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Indices = NDArray[np.intp]
Key = TypeVar("Key", bound=Hashable)

# Longer columns fall out of the processor's cache, and each would need fresh pages of memory.
_MOST_ROWS = 12_000


class _DisagreementError(Exception):
    def __init__(self, answers: NDArray[Any]) -> None:
        self.answers = answers


def agreed(answers: NDArray[Any]) -> Any:
    """The answer that every round gives. Only for code that `evaluate` runs."""
    if (answers != answers[0]).any():
        raise _DisagreementError(answers)
    return answers[0].item()


def _elementwise(operation: Callable[[Any, Any], Any], *, swapped: bool = False) -> Callable[[Any, Any], Any]:
    def apply(self: "Column", other: Any) -> "Column":
        theirs = other.values if isinstance(other, Column) else other
        return Column(operation(theirs, self.values) if swapped else operation(self.values, theirs))

    return apply


class Column:
    """One number for each of several rounds."""

    __slots__ = ("values",)

    def __init__(self, values: NDArray[Any]) -> None:
        self.values = values

    __add__ = __radd__ = _elementwise(operator.add)
    __mul__ = __rmul__ = _elementwise(operator.mul)
    __sub__, __rsub__ = _elementwise(operator.sub), _elementwise(operator.sub, swapped=True)
    __truediv__, __rtruediv__ = _elementwise(operator.truediv), _elementwise(operator.truediv, swapped=True)
    __pow__, __rpow__ = _elementwise(operator.pow), _elementwise(operator.pow, swapped=True)
    __lt__, __le__ = _elementwise(operator.lt), _elementwise(operator.le)
    __gt__, __ge__ = _elementwise(operator.gt), _elementwise(operator.ge)
    __eq__, __ne__ = _elementwise(operator.eq), _elementwise(operator.ne)

    def __neg__(self) -> "Column":
        return Column(-self.values)

    def __round__(self) -> "Column":
        return Column(np.rint(self.values))

    def __bool__(self) -> bool:
        return bool(agreed(self.values.astype(bool)))

    def __float__(self) -> float:
        return float(agreed(self.values))

    def __int__(self) -> int:
        return int(agreed(self.values))


def evaluate(define: Callable[[Indices], Mapping[Key, Any]], rows: Indices) -> dict[Key, Floats]:
    """What `define` gives for each of `rows`. None, and a key that it leaves out, become NaN."""
    results: dict[Key, Floats] = {}
    waiting = [np.arange(start, min(start + _MOST_ROWS, len(rows))) for start in range(0, len(rows), _MOST_ROWS)]
    # A plain number would raise here too.
    with np.errstate(divide="raise", invalid="raise"):
        while waiting:
            part = waiting.pop()
            try:
                found = define(rows[part])
            except _DisagreementError as disagreement:
                order = np.argsort(disagreement.answers, kind="stable")
                answers = disagreement.answers[order]
                waiting += np.split(part[order], np.flatnonzero(answers[1:] != answers[:-1]) + 1)
                continue
            for key, value in found.items():
                if key not in results:
                    results[key] = np.full(len(rows), np.nan)
                if value is not None:
                    results[key][part] = value.values if isinstance(value, Column) else value
    return results
