"""A whole run as columns. It gives the timeline's moments, to the last digit, for many rounds at once."""

from array import array
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from struct import Struct
from types import SimpleNamespace
from typing import Any, NamedTuple, cast

import numpy as np

from fedgauge.model.facts import Scalar, standing_after_each
from fedgauge.model.rows import RoundRow
from fedgauge.model.sums import Sums
from fedgauge.scoring.rescoring.vectorised.columns import Column, Indices, agreed
from fedgauge.scoring.rescoring.vectorised.sum_table import Stretch, SumTable
from fedgauge.scoring.timeline import BEFORE_ANY_ROUND, ClassTally, Snapshot

_MARK, _MARK_FIELDS = Struct("qqqdd"), np.dtype("i8,i8,i8,f8,f8")


class _Statements(NamedTuple):
    """The rows in which something changed, and what it became."""

    rows: "array[int]"
    values: list[Any]

    def in_force(self, count: int) -> Indices:
        """For each row, the index of its statement, or -1 before the first."""
        return np.cumsum(np.bincount(self.rows, minlength=count)[:count]) - 1


class Recording:
    """Takes rounds in ascending order, and keeps only their numbers. All that can wait is left to `History`."""

    def __init__(self) -> None:
        self.last, self.tally = BEFORE_ANY_ROUND.row, BEFORE_ANY_ROUND.classes
        self.marks = bytearray()
        self.count = 0
        self.stated: dict[str, _Statements] = defaultdict(lambda: _Statements(array("q"), []))
        self.tallies = _Statements(array("q", [0]), [(0, 0, 0)])
        self.sums = SumTable()

    def add(self, row: RoundRow) -> None:
        index, self.last = self.count, row
        self.count += 1
        for name, value in row.facts.items():
            rows, values = self.stated[name]
            rows.append(index)
            values.append(value)
        self.marks += _MARK.pack(row.round, row.finished, row.stamp_ns, row.first_at, row.last_at)
        self.sums.add(row.sums)
        if row.classes != {} and self.tally:
            tally = self.tally = None if row.classes is None else self.tally.after(row.classes)
            self.tallies.rows.append(index)
            self.tallies.values.append((tally.size, tally.total, tally.squares) if tally else (-1, 0, 0))

    def statements(self) -> Iterator[tuple[str, _Statements]]:
        for name, (rows, values) in self.stated.items():
            yield name, _Statements(rows, standing_after_each(name, values))


class _Fact:
    """Numbers stay in a column. Rounds are parted by anything else: a name, a flag, or the lack of a value."""

    _ABSENT, _NUMBER = 0, 1

    def __init__(self, statements: _Statements, count: int) -> None:
        values = statements.values
        others: dict[Scalar, int] = {}
        kinds, numbers = np.full(len(values) + 1, self._NUMBER), values
        if not {str, bool}.isdisjoint(map(type, values)):
            kinds[:-1] = [
                others.setdefault(v, len(others) + 2) if type(v) in (str, bool) else self._NUMBER for v in values
            ]
            numbers = [0.0 if type(value) is str else value for value in values]
        kinds[-1], in_force = self._ABSENT, statements.in_force(count)
        self._kinds = kinds[in_force]
        self._numbers = np.array([*numbers, 0.0], float)[in_force]
        self._others = {kind: value for value, kind in others.items()}

    def at(self, rows: Indices) -> Any:
        kind = agreed(self._kinds[rows])
        return Column(self._numbers[rows]) if kind == self._NUMBER else self._others.get(kind)


class History:
    """Row i is the i-th stored round, which need not be round i + 1."""

    def __init__(self, recording: Recording, window_rounds: int) -> None:
        self._recording, self.window_rounds = recording, window_rounds
        self.count = count = recording.count
        marks = np.frombuffer(recording.marks, _MARK_FIELDS)
        self.round, self.finished, self.stamp_ns, first_at, self.at = (
            marks[name].copy() for name in _MARK_FIELDS.names or ()
        )
        self._first_at, self._last_at = np.minimum.accumulate(first_at), np.maximum.accumulate(self.at)
        self._sums, statements = recording.sums, dict(recording.statements())
        self._sums.finish()
        self._standing = {name: one.values[-1] for name, one in statements.items()}
        worked = self._sums.own("rounds", 0, count).present if "rounds" in self._sums.lines else False
        self._last_round = np.maximum.accumulate(self.round * worked)
        self._in_window = np.arange(1, count + 1) - np.searchsorted(self.round, self.round - window_rounds, "right")
        self._facts = {name: _Fact(one, count) for name, one in statements.items()}
        self._tallies = np.array(recording.tallies.values, float)[recording.tallies.in_force(count)]
        self._stretch = Stretch(self._sums, 0, 0, self._in_window)

    def own(self, rows: Indices) -> Sums:
        """The sums of each round alone, as columns."""
        return self._around(rows).own(rows)

    def moments(self, rows: Indices) -> Snapshot:
        """One moment whose figures are columns. It has no `row`."""
        size, total, squares = map(Column, self._tallies[rows].T)
        stretch = self._around(rows)
        moment = SimpleNamespace(
            cumulative=stretch.cumulative(rows),
            window=stretch.window(rows),
            facts=_FactsAt(self._facts, rows),
            classes=cast(ClassTally, SimpleNamespace(size=size, total=total, squares=squares)) if size >= 0 else None,
            first_at=Column(self._first_at[rows]),
            last_at=Column(self._last_at[rows]),
            last_round=Column(self._last_round[rows]),
        )
        return cast(Snapshot, moment)

    def latest(self) -> Snapshot | None:
        if not self.count:
            return None
        recording, sums = self._recording, self._sums
        recent = {key: sums.own(key, self.count - int(self._in_window[-1]), self.count) for key in sums.lines}
        window = {key: float(np.cumsum(own.values)[-1]) for key, own in recent.items() if own.present.any()}
        times = float(self._first_at[-1]), float(self._last_at[-1])
        return Snapshot(
            recording.last, sums.totals(), window, self._standing, recording.tally, *times, int(self._last_round[-1])
        )

    def _around(self, rows: Indices) -> Stretch:
        """Rows that disagree come back in parts, which find their sums in the stretch that they all had."""
        start, stop = int(rows.min()), int(rows.max()) + 1
        if start < self._stretch.start or stop > self._stretch.stop:
            self._stretch = Stretch(self._sums, start, stop, self._in_window)
        return self._stretch


def history_of(rows: Iterable[RoundRow], window_rounds: int) -> History:
    recording = Recording()
    for row in rows:
        recording.add(row)
    return History(recording, window_rounds)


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
