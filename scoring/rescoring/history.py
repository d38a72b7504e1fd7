"""A whole run as columns. It gives the timeline's moments, to the last digit, for many rounds at once."""

from array import array
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cache
from types import SimpleNamespace
from typing import Any, NamedTuple, cast

import numpy as np
from numpy.typing import NDArray

from fedgauge.facts import Scalar, standing
from fedgauge.scoring.rescoring.columns import Column, Floats, Indices, agreed
from fedgauge.scoring.timeline import BEFORE_ANY_ROUND, ClassTally, Moment
from fedgauge.series import RoundRow
from fedgauge.sums import Sums


class _Sum(NamedTuple):
    """`values` is 0 where the key is absent."""

    values: Floats
    present: NDArray[np.bool_]


@dataclass(slots=True)
class _Statements:
    """The rows in which something changed, and what it became."""

    rows: list[int] = field(default_factory=list)
    values: list[Any] = field(default_factory=list)

    def add(self, row: int, value: object) -> None:
        self.rows.append(row)
        self.values.append(value)

    def in_force(self, count: int) -> Indices:
        """For each row, the index of its statement, or -1 before the first."""
        return np.searchsorted(self.rows, np.arange(count), side="right") - 1


class Recording:
    """Takes rounds in ascending order, and keeps only their numbers."""

    def __init__(self) -> None:
        self.last = BEFORE_ANY_ROUND.row
        self.facts: dict[str, Scalar] = {}
        self.tally = BEFORE_ANY_ROUND.classes
        self.marks: list[tuple[int, float, float, bool, int]] = []
        self.statements: dict[str, _Statements] = {}
        self.tallies = _Statements([0], [(0, 0, 0)])
        # Most rounds have the same keys, and are copied without a look at each.
        self.layouts: dict[tuple[str, ...], tuple[list[int], array[float]]] = {}

    def add(self, row: RoundRow) -> None:
        index, self.last = len(self.marks), row
        self.marks.append((row.round, row.first_at, row.last_at, row.finished, row.stamp_ns))
        keys = tuple(row.sums)
        rows, values = self.layouts.get(keys) or self.layouts.setdefault(keys, ([], array("d")))
        rows.append(index)
        values.fromlist(list(row.sums.values()))
        for name, value in row.facts.items():
            if name not in self.facts:
                self.statements[name] = _Statements()
            self.facts[name] = stands = standing(name, self.facts.get(name, value), value)
            self.statements[name].add(index, stands)
        if self.tally and row.classes != {}:
            tally = self.tally = None if row.classes is None else self.tally.after(row.classes)
            self.tallies.add(index, (tally.size, tally.total, tally.squares) if tally else (-1, 0, 0))


class _Fact:
    """Numbers stay in a column. Rounds are parted by anything else: a name, a flag, or the lack of a value."""

    _ABSENT, _NUMBER = 0, 1

    def __init__(self, statements: _Statements, count: int) -> None:
        others: dict[Scalar, int] = {}
        kinds, numbers = [], []
        for value in statements.values:
            is_number = not isinstance(value, str | bool)
            kinds.append(self._NUMBER if is_number else others.setdefault(value, len(others) + 2))
            numbers.append(value if is_number else 0.0)
        in_force = statements.in_force(count)
        self._kinds = np.array([*kinds, self._ABSENT])[in_force]
        self._numbers = np.array([*numbers, 0.0], float)[in_force]
        self._others = {kind: value for value, kind in others.items()}

    def at(self, rows: Indices) -> Any:
        kind = agreed(self._kinds[rows])
        return Column(self._numbers[rows]) if kind == self._NUMBER else self._others.get(kind)


class History:
    """Row i is the i-th stored round, which need not be round i + 1."""

    def __init__(self, recording: Recording, window_rounds: int) -> None:
        self._recording, self.window_rounds = recording, window_rounds
        self.count = count = len(recording.marks)
        columns = zip(*recording.marks, strict=True) if count else [()] * 5
        self.round, first_at, self.at, self.finished, self.stamp_ns = (np.array(column) for column in columns)
        self._first_at, self._last_at = np.minimum.accumulate(first_at), np.maximum.accumulate(self.at)

        self._own: dict[str, _Sum] = {}
        for keys, (rows, values) in recording.layouts.items():
            indices = np.array(rows)
            for key, column in zip(keys, np.frombuffer(values).reshape(len(rows), len(keys)).T, strict=True):
                if key not in self._own:
                    self._own[key] = _Sum(np.zeros(count), np.zeros(count, bool))
                self._own[key].values[indices], self._own[key].present[indices] = column, True
        worked = self._own["rounds"].present if "rounds" in self._own else False
        self._last_round = np.maximum.accumulate(self.round * worked)
        self._in_window = np.arange(1, count + 1) - np.searchsorted(self.round, self.round - window_rounds, "right")
        self._facts = {name: _Fact(statements, count) for name, statements in recording.statements.items()}
        self._tallies = np.array(recording.tallies.values, float)[recording.tallies.in_force(count)]
        self._cumulative, self._window = cache(self._added_up), cache(self._added_in_window)

    def own(self, rows: Indices) -> Sums:
        """The sums of each round alone, as columns."""
        return _SumsAt(self._own, self._own.__getitem__, rows)

    def moments(self, rows: Indices) -> Moment:
        """One moment whose figures are columns. It has no `row`."""
        size, total, squares = map(Column, self._tallies[rows].T)
        moment = SimpleNamespace(
            cumulative=_SumsAt(self._own, self._cumulative, rows),
            window=_SumsAt(self._own, self._window, rows),
            facts=_FactsAt(self._facts, rows),
            classes=cast(ClassTally, SimpleNamespace(size=size, total=total, squares=squares)) if size >= 0 else None,
            first_at=Column(self._first_at[rows]),
            last_at=Column(self._last_at[rows]),
            last_round=Column(self._last_round[rows]),
        )
        return cast(Moment, moment)

    def latest(self) -> Moment | None:
        if not self.count:
            return None
        recording, first = self._recording, self.count - self._in_window[-1]

        def added(start: int) -> dict[str, float]:
            there = {key: own for key, own in self._own.items() if own.present[start:].any()}
            return {key: float(np.cumsum(own.values[start:])[-1]) for key, own in there.items()}

        times = float(self._first_at[-1]), float(self._last_at[-1])
        return Moment(
            recording.last, added(0), added(first), recording.facts, recording.tally, *times, int(self._last_round[-1])
        )

    def _added_up(self, key: str) -> _Sum:
        own = self._own[key]
        return _Sum(np.cumsum(own.values), np.logical_or.accumulate(own.present))

    def _added_in_window(self, key: str) -> _Sum:
        """Oldest round first, as the timeline adds them. A difference of running totals would lose digits."""
        own, total = self._own[key], _Sum(np.zeros(self.count), np.zeros(self.count, bool))
        for back in reversed(range(self._in_window.max())):
            inside, end = self._in_window[back:] > back, self.count - back
            total.values[back:] += own.values[:end] * inside
            total.present[back:] |= own.present[:end] & inside
        return total


def history_of(rows: Iterable[RoundRow], window_rounds: int) -> History:
    recording = Recording()
    for row in rows:
        recording.add(row)
    return History(recording, window_rounds)


class _SumsAt(Mapping[str, Any]):
    """Parts rounds by the presence of a key only where the answer can matter."""

    def __init__(self, keys: Mapping[str, object], column: Callable[[str], _Sum], rows: Indices) -> None:
        self._keys, self._column, self._rows = keys, column, rows

    def __getitem__(self, key: str) -> Column:
        return Column(self._column(key).values[self._rows])

    def __contains__(self, key: object) -> bool:
        return key in self._keys and agreed(self._column(str(key)).present[self._rows])

    def get(self, key: str, default: Any = None) -> Any:
        return self[key] if (key in self._keys if default == 0 else key in self) else default

    def __iter__(self) -> Iterator[str]:
        return iter(self._keys)

    def __len__(self) -> int:
        return len(self._keys)


class _FactsAt(Mapping[str, Any]):
    def __init__(self, facts: Mapping[str, _Fact], rows: Indices) -> None:
        self._facts, self._rows = facts, rows

    def __getitem__(self, name: str) -> Any:
        if (value := self._facts[name].at(self._rows)) is None:
            raise KeyError(name)
        return value

    def __iter__(self) -> Iterator[str]:
        return (name for name in self._facts if name in self)

    def __len__(self) -> int:
        return sum(1 for _ in self)
