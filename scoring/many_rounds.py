"""Scoring many of a timeline's snapshots at once, by running the code for one round on NumPy columns of them."""

from collections.abc import Generator, Iterator, Mapping, Sequence
from dataclasses import fields
from itertools import chain, repeat
from operator import attrgetter
from typing import Any

import numpy as np

from fedgauge.model.rows import ScopeScore
from fedgauge.model.run_state import ClassTotals, RunState
from fedgauge.model.sums import Sums
from fedgauge.scoring.columns import Column, DisagreementError, Indices, agreed, as_number
from fedgauge.scoring.profile import Profile
from fedgauge.scoring.score_rows import scope_score
from fedgauge.scoring.sum_columns import SumColumn, SumsAt
from fedgauge.scoring.timeline import Snapshot

# Columns cost about as much as scoring this many rounds singly, however short they are.
_FEWEST_TOGETHER = 12


def scope_scores(
    snapshots: Sequence[Snapshot], profile: Profile
) -> Generator[None, None, tuple[list[ScopeScore], list[ScopeScore]]]:
    """Return what `scope_score` gives for each snapshot's `cumulative`, and its `window`. It yields to be paused."""
    table = _Table(snapshots)
    return (yield from _scores(table, "cumulative", profile)), (yield from _scores(table, "window", profile))


def _scores(table: "_Table", scope: str, profile: Profile) -> Generator[None, None, list[ScopeScore]]:
    scores: dict[int, ScopeScore] = {}
    snapshots, waiting = table.snapshots, [np.arange(len(table.snapshots))]
    while waiting:
        rows = waiting.pop()
        if len(rows) >= _FEWEST_TOGETHER:
            try:
                with np.errstate(divide="raise", invalid="raise", over="raise"):
                    state = table.state(rows)
                    together = scope_score(state, getattr(state, scope), profile)
                scores.update(zip(rows.tolist(), _apart(together), strict=False))
                rows = rows[:0]
            except DisagreementError as disagreement:
                waiting += disagreement.groups(rows)
                rows = rows[:0]
            except FloatingPointError:  # plain numbers say what comes of it
                pass
            yield
        for row in rows.tolist():
            scores[row] = scope_score(snapshots[row], getattr(snapshots[row], scope), profile)
            yield
    return [scores[row] for row in range(len(snapshots))]


class _Table:
    """Snapshots as columns."""

    def __init__(self, snapshots: Sequence[Snapshot]) -> None:
        self.snapshots = snapshots
        self._sums = [_SumColumns(list(map(attrgetter(scope), snapshots))) for scope in ("cumulative", "window")]
        self._facts = [snapshot.facts for snapshot in snapshots]
        self._marks = np.array([(one.first_at, one.last_at, one.last_round) for one in snapshots], float)
        classes = (one.classes for one in snapshots)
        self._classes = np.array([(c.classes, c.samples, c.squares) if c else (-1, 0, 0) for c in classes], float)

    def state(self, rows: Indices) -> RunState:
        """The run as it stood after each of these rows, as one RunState whose numbers are columns."""
        cumulative, window = (SumsAt(columns.keys, columns.column, rows) for columns in self._sums)
        facts = _FactsAt([self._facts[row] for row in rows.tolist()])
        return RunState(cumulative, window, facts, self._classes_at(rows), *map(as_number, self._marks[rows].T))

    def _classes_at(self, rows: Indices) -> ClassTotals | None:
        classes, samples, squares = self._classes[rows].T
        if agreed(classes < 0):
            return None
        # Floats cannot hold products this large exactly, so such rounds keep their own integers.
        if (samples * samples * classes).max() >= 2**53:
            for column in (classes, samples, squares):
                agreed(column)
            return self.snapshots[int(rows[0])].classes
        return ClassTotals(*map(as_number, (classes, samples, squares)))


class _SumColumns:
    """The sums of several rounds. A key's column is made when it is first asked for."""

    def __init__(self, sums: Sequence[Sums]) -> None:
        self._sums = sums
        self._columns: dict[str, SumColumn] = {}
        self.keys = dict.fromkeys(chain.from_iterable(sums))

    def column(self, key: str) -> SumColumn:
        if key not in self._columns:
            values = np.array([sums.get(key, np.nan) for sums in self._sums], float)
            present = ~np.isnan(values)
            self._columns[key] = SumColumn(np.where(present, values, 0.0), present)
        return self._columns[key]


class _FactsAt(Mapping[str, Any]):
    """The facts of several rounds. Numbers that differ make a column, and any other difference splits the rounds."""

    def __init__(self, facts: Sequence[Mapping[str, Any]]) -> None:
        self._facts = facts
        self._known: dict[str, Any] = {}

    def __getitem__(self, name: str) -> Any:
        if name not in self._known:
            self._known[name] = self._gathered([facts.get(name) for facts in self._facts])
        if (value := self._known[name]) is None:
            raise KeyError(name)
        return value

    def __iter__(self) -> Iterator[str]:
        return (name for name in self._facts[-1] if name in self)

    def __len__(self) -> int:
        return sum(1 for _ in self)

    @staticmethod
    def _gathered(values: list[Any]) -> Any:
        kinds = set(map(type, values))
        if len(kinds) == 1 and values.count(values[0]) == len(values):
            return values[0]
        if kinds <= {int, float}:
            return Column(np.array(values, float))
        groups: dict[object, int] = {}
        answers = [0 if type(value) in (int, float) else groups.setdefault(value, len(groups) + 1) for value in values]
        raise DisagreementError(np.array(answers))


def _apart(together: ScopeScore) -> Iterator[ScopeScore]:
    """Each row's own score, from one whose figures are columns. If none is a column, it does not end."""
    columns = {field.name: _each(getattr(together, field.name)) for field in fields(together)}
    columns["rounds"] = map(int, columns["rounds"])
    return map(ScopeScore, *columns.values())


def _each(figure: Any) -> Iterator[Any]:
    if isinstance(figure, Column):
        numbers: list[float] = figure.floats.tolist()
        return iter(numbers)
    if isinstance(figure, tuple):
        return zip(*map(_each, figure), strict=False)
    if isinstance(figure, dict) and figure:
        return map(dict, map(zip, repeat(list(figure)), zip(*map(_each, figure.values()), strict=False)))
    return repeat(figure)
