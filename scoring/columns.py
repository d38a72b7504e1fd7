"""Runs code that was written for one round on many rounds at once, so that every score has one definition.

A `Column` does arithmetic as a number does. Where the code needs a single answer, as an `if` does, and the rounds
disagree, they are split into groups by their answers, and the code runs again on each group. An operation gives what
it would give for each number alone, or else raises TypeError. A call such as `float` or `math.exp` on a figure that
differs from round to round is still right, but makes a group of every round, which is slow: use `pointwise`.
"""

import operator
from collections.abc import Callable, Hashable, Mapping
from itertools import repeat
from numbers import Real
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Indices = NDArray[np.intp]
Key = TypeVar("Key", bound=Hashable)

_Operation = Callable[[Any, Any], Any]

# Longer columns fall out of the processor's cache, and each would need fresh pages of memory.
_MOST_ROWS = 12_000
# The functions of two figures for which NumPy gives the same digits. Its logarithm, for one, does not.
_VECTORISED: dict[Callable[..., Any], np.ufunc] = {min: np.minimum, max: np.maximum}


class DisagreementError(Exception):
    """The code needs one answer, and the rounds give several."""

    def __init__(self, answers: NDArray[Any]) -> None:
        self._answers = answers

    def groups(self, rows: Indices) -> list[Indices]:
        """Those rounds, split by their answers."""
        order = np.argsort(self._answers, kind="stable")
        answers = self._answers[order]
        return np.split(rows[order], np.flatnonzero(answers[1:] != answers[:-1]) + 1)


def agreed(answers: NDArray[Any]) -> Any:
    """The answer that every round gives. Only for code whose caller handles DisagreementError."""
    if (answers != answers[0]).any():
        raise DisagreementError(answers)
    return answers[0].item()


def _arithmetic(operation: _Operation, *, swapped: bool = False) -> _Operation:
    def apply(self: "Column", other: object) -> Any:
        if not isinstance(other, Column | Real):
            return NotImplemented
        ours, theirs = self.floats, other.floats if isinstance(other, Column) else other
        return Column(operation(theirs, ours) if swapped else operation(ours, theirs))

    return apply


def _power(base: Any, exponent: Any) -> Floats:
    # NumPy's own differs from Python's in the last digit on some processors.
    return np.array(list(map(pow, *(one.tolist() for one in np.broadcast_arrays(base, exponent)))), float)


def _both_ways(operation: _Operation) -> tuple[_Operation, _Operation]:
    return _arithmetic(operation), _arithmetic(operation, swapped=True)


class Column:
    """One number, or one truth value, for each of several rounds."""

    __slots__ = ("values",)

    def __init__(self, values: NDArray[Any]) -> None:
        self.values = values

    @property
    def floats(self) -> Floats:
        """The values for arithmetic. NumPy would add two truth values with `or`, and let integers overflow."""
        return self.values.astype(float, copy=False)

    __add__, __radd__ = _both_ways(operator.add)
    __sub__, __rsub__ = _both_ways(operator.sub)
    __mul__, __rmul__ = _both_ways(operator.mul)
    __truediv__, __rtruediv__ = _both_ways(operator.truediv)
    __floordiv__, __rfloordiv__ = _both_ways(operator.floordiv)
    __mod__, __rmod__ = _both_ways(operator.mod)
    __pow__, __rpow__ = _both_ways(_power)
    __lt__, __gt__ = _both_ways(operator.lt)
    __le__, __ge__ = _both_ways(operator.le)
    __eq__, __ne__ = _arithmetic(operator.eq), _arithmetic(operator.ne)

    def pointwise(self, function: Callable[..., float], figures: tuple[Any, ...]) -> "Column":
        """The function of each round's figures, of which this column is one."""
        if function in _VECTORISED:
            return Column(_VECTORISED[function](*(one.floats if isinstance(one, Column) else one for one in figures)))
        each = (one.values.tolist() if isinstance(one, Column) else repeat(one) for one in figures)
        return Column(np.fromiter(map(function, *each), float, len(self.values)))

    def __neg__(self) -> "Column":
        return Column(-self.floats)

    def __abs__(self) -> "Column":
        return Column(abs(self.floats))

    def __round__(self, digits: int | None = None) -> "Column":
        if digits is None:
            return Column(np.rint(self.floats))
        # NumPy rounds to decimals by scaling, which differs from Python near a half.
        return Column(np.array([round(value, digits) for value in self.floats.tolist()]))

    def __bool__(self) -> bool:
        return bool(agreed(self.values.astype(bool, copy=False)))

    def __float__(self) -> float:
        return float(agreed(self.values))

    def __int__(self) -> int:
        return int(agreed(self.values))


def as_number(values: NDArray[Any]) -> Any:
    """A Column, to be handed to code whose types ask for a number. Tests hold it to behaving as one."""
    return Column(values)


def evaluate(define: Callable[[Indices], Mapping[Key, Any]], rows: Indices) -> dict[Key, Floats]:
    """What `define` gives for each of `rows`. None, and a key that it leaves out, become NaN."""
    results: dict[Key, Floats] = {}
    waiting = [np.arange(start, min(start + _MOST_ROWS, len(rows))) for start in range(0, len(rows), _MOST_ROWS)]
    # A plain number would raise here too.
    with np.errstate(divide="raise", invalid="raise"):
        while waiting:
            group = waiting.pop()
            try:
                found = define(rows[group])
            except DisagreementError as disagreement:
                waiting += disagreement.groups(group)
                continue
            for key, value in found.items():
                if key not in results:
                    results[key] = np.full(len(rows), np.nan)
                if value is not None:
                    results[key][group] = value.values if isinstance(value, Column) else value
    return results
