"""A whole run as columns. It gives the timeline's snapshots, to the last digit, for many rounds at once."""

from array import array
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from struct import Struct
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fedgauge.model.facts import standing_after_each
from fedgauge.model.progress import Progress
from fedgauge.model.rows import RoundRow
from fedgauge.model.run_state import ClassTotals, RunState
from fedgauge.model.sums import Sums
from fedgauge.model.tally import NO_TALLY
from fedgauge.model.values import Scalar
from fedgauge.scoring.columns import Column, Indices, agreed, as_number
from fedgauge.scoring.rescoring.vectorised.sum_table import RowRange, SumTable
from fedgauge.scoring.timeline import BEFORE_ANY_ROUND, Snapshot

_MARK, _MARK_FIELDS = Struct("qqqdd"), np.dtype("i8,i8,i8,f8,f8")


class _Statements(NamedTuple):
    """The rows in which something changed, and what it became."""

    rows: "array[int]"
    values: list[Any]

    def in_force(self, count: int) -> Indices:
        """For each row, the index of its statement, or -1 before the first."""
        return np.cumsum(np.bincount(self.rows, minlength=count)[:count]) - 1


class RunRecorder:
    """Collects a run's rounds, in ascending order, as plain numbers. All that can wait is left to `RunColumns`."""

    def __init__(self) -> None:
        self.classes, self.progress = BEFORE_ANY_ROUND.classes, Progress()
        # The highest round that is no stray: its index, its row, and the classes after it.
        self.current = (-1, BEFORE_ANY_ROUND.row, self.classes)
        self.marks = bytearray()
        self.count = 0
        self.stated: dict[str, _Statements] = defaultdict(lambda: _Statements(array("q"), []))
        self.class_totals = _Statements(array("q", [0]), [(0, 0, 0)])
        self.sums = SumTable()
        self._tally = NO_TALLY

    def add(self, row: RoundRow) -> None:
        """Record the next round."""
        index = self.count
        self.count += 1
        self._tally = tally = self._tally.after(row)
        for name, value in tally.facts.items():
            rows, values = self.stated[name]
            rows.append(index)
            values.append(value)
        self.marks += _MARK.pack(row.round, row.finished, row.stamp_ns, row.first_at, row.last_at)
        self.sums.add(tally.sums)
        if row.classes != {} and self.classes:
            totals = self.classes = self.classes.after(row.classes)
            self.class_totals.rows.append(index)
            self.class_totals.values.append((totals.classes, totals.samples, totals.squares) if totals else (-1, 0, 0))
        self.progress.add(row)
        if not self.progress.strays:
            self.current = (index, row, self.classes)

    def close_round(self) -> None:
        """Note that the last round is not open, since the run goes on beyond those that were recorded."""
        index, row, classes = self.current
        self.current = (index, replace(row, ended=True), classes)

    def statements(self) -> Iterator[tuple[str, _Statements]]:
        """Each fact, with the value that holds from each row that stated it."""
        for name, (rows, values) in self.stated.items():
            yield name, _Statements(rows, standing_after_each(name, values))


class _Fact:
    """A fact's value in each row. Numbers make a column; rows are split by a name, a flag or a missing value."""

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


class RunColumns:
    """A run's sums and facts as columns. Row i is the i-th stored round, which need not be round i + 1."""

    def __init__(self, recorder: RunRecorder, window_rounds: int) -> None:
        self._recorder, self.window_rounds = recorder, window_rounds
        self.count = count = recorder.count
        marks = np.frombuffer(recorder.marks, _MARK_FIELDS)
        self.round, self.finished, self.stamp_ns, first_at, self.at = (
            marks[name].copy() for name in _MARK_FIELDS.names or ()
        )
        self._first_at, self._last_at = np.minimum.accumulate(first_at), np.maximum.accumulate(self.at)
        self._sums, statements = recorder.sums, dict(recorder.statements())
        self._sums.finish()
        known = {name: bisect_right(one.rows, recorder.current[0]) for name, one in statements.items()}
        self._standing = {name: statements[name].values[stated - 1] for name, stated in known.items() if stated}
        worked = self._sums.own("rounds", 0, count).present if "rounds" in self._sums.lines else False
        self._last_round = np.maximum.accumulate(self.round * worked)
        self._in_window = np.arange(1, count + 1) - np.searchsorted(self.round, self.round - window_rounds, "right")
        self._facts = {name: _Fact(one, count) for name, one in statements.items()}
        self._classes = np.array(recorder.class_totals.values, float)[recorder.class_totals.in_force(count)]
        self._range = RowRange(self._sums, 0, 0, self._in_window)

    def own(self, rows: Indices) -> Sums:
        """The sums of each round alone, as columns."""
        return self._around(rows).own(rows)

    def state(self, rows: Indices) -> RunState:
        """The run as it stood after each of these rows, as one RunState whose numbers are columns."""
        if self._recorder.progress.strays and agreed(rows == self.count - 1):
            return self._present()
        classes, samples, squares = map(as_number, self._classes[rows].T)
        sums = self._around(rows)
        return RunState(
            sums.cumulative(rows),
            sums.window(rows),
            _FactsAt(self._facts, rows),
            ClassTotals(classes, samples, squares) if classes >= 0 else None,
            as_number(self._first_at[rows]),
            as_number(self._last_at[rows]),
            as_number(self._last_round[rows]),
        )

    def states(self, fact: str) -> NDArray[np.bool_]:
        """For each row, whether its own round stated a fact."""
        statements = self._recorder.stated.get(fact)
        return np.isin(np.arange(self.count), statements.rows if statements else ())

    def latest(self) -> Snapshot | None:
        """The run as it stands, in plain numbers."""
        return self._present() if self.count else None

    def _present(self) -> Snapshot:
        (index, row, classes), progress, sums = self._recorder.current, self._recorder.progress, self._sums
        recent = {key: sums.own(key, index + 1 - int(self._in_window[index]), index + 1) for key in sums.lines}
        window = {key: float(np.cumsum(own.values)[-1]) for key, own in recent.items() if own.present.any()}
        times, last_round = (float(self._first_at[index]), float(self._last_at[index])), int(self._last_round[index])
        whole = Snapshot(sums.totals(), window, self._standing, classes, *times, last_round, row, progress)
        if not progress.strays:
            return whole
        so_far = {key: sums.cumulative(key, index, index + 1) for key in sums.lines}
        run = replace(whole, cumulative={key: float(one.values[0]) for key, one in so_far.items() if one.present[0]})
        return replace(whole, before_strays=run).present()

    def _around(self, rows: Indices) -> RowRange:
        """A range that holds these rows. Groups that `evaluate` has split find their sums in the one they shared."""
        start, stop = int(rows.min()), int(rows.max()) + 1
        if start < self._range.start or stop > self._range.stop:
            self._range = RowRange(self._sums, start, stop, self._in_window)
        return self._range


def run_columns(rows: Iterable[RoundRow], window_rounds: int) -> RunColumns:
    """A run's rounds, which must ascend, as columns."""
    recorder = RunRecorder()
    for row in rows:
        recorder.add(row)
    return RunColumns(recorder, window_rounds)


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
