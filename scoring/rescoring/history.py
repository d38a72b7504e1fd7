"""A whole run as columns. It gives the timeline's moments, to the last digit, for many rounds at once."""

from array import array
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import cache
from itertools import chain
from struct import Struct
from types import SimpleNamespace
from typing import Any, NamedTuple, cast

import numpy as np
from numpy.typing import NDArray

from fedgauge.facts import Scalar, standing_after_each
from fedgauge.scoring.rescoring.columns import Column, Floats, Indices, agreed
from fedgauge.scoring.timeline import BEFORE_ANY_ROUND, ClassTally, Moment
from fedgauge.series import RoundRow
from fedgauge.sums import Sums

_MARK, _MARK_FIELDS = Struct("qqqdd"), np.dtype("i8,i8,i8,f8,f8")
_ROWS_PER_TURN = 1000


class _Sum(NamedTuple):
    """`values` is 0 where the key is absent."""

    values: Floats
    present: NDArray[np.bool_]


class _Statements(NamedTuple):
    """The rows in which something changed, and what it became."""

    rows: "array[int]"
    values: list[Any]

    def in_force(self, count: int) -> Indices:
        """For each row, the index of its statement, or -1 before the first."""
        return np.cumsum(np.bincount(self.rows, minlength=count)[:count]) - 1


class _Layout:
    """The sums of the rounds that have the same keys, as most have. They are copied without a look at each."""

    def __init__(self, size: int) -> None:
        self.rows, self.values, self.pack = array("q"), bytearray(), Struct(f"{size}d").pack


class Recording:
    """Takes rounds in ascending order, and keeps only their numbers. All that can wait is left to `History`."""

    def __init__(self) -> None:
        self.last, self.tally = BEFORE_ANY_ROUND.row, BEFORE_ANY_ROUND.classes
        self.marks = bytearray()
        self.count = 0
        self.stated: dict[str, _Statements] = defaultdict(lambda: _Statements(array("q"), []))
        self.tallies = _Statements(array("q", [0]), [(0, 0, 0)])
        self.layouts: dict[tuple[str, ...], _Layout] = {}

    def add(self, row: RoundRow) -> None:
        index, self.last, sums = self.count, row, row.sums
        self.count += 1
        for name, value in row.facts.items():
            rows, values = self.stated[name]
            rows.append(index)
            values.append(value)
        self.marks += _MARK.pack(row.round, row.finished, row.stamp_ns, row.first_at, row.last_at)
        keys = tuple(sums)
        layout = self.layouts.get(keys) or self.layouts.setdefault(keys, _Layout(len(keys)))
        layout.rows.append(index)
        layout.values += layout.pack(*sums.values())
        if row.classes != {} and self.tally:
            tally = self.tally = None if row.classes is None else self.tally.after(row.classes)
            self.tallies.rows.append(index)
            self.tallies.values.append((tally.size, tally.total, tally.squares) if tally else (-1, 0, 0))

    def statements(self) -> Iterator[tuple[str, _Statements]]:
        for name, (rows, values) in self.stated.items():
            yield name, _Statements(rows, standing_after_each(name, values))

    def columns(self) -> dict[str, _Sum]:
        """Turned in pieces that fit the processor's cache."""
        keys = {key: index for index, key in enumerate(dict.fromkeys(chain.from_iterable(self.layouts)))}
        values, present = (np.zeros((len(keys), self.count), kind) for kind in (float, bool))
        for names, layout in self.layouts.items():
            targets, rows = np.array([keys[name] for name in names], int), np.array(layout.rows)
            table = np.frombuffer(layout.values).reshape(len(rows), len(names))
            for start in range(0, len(rows), _ROWS_PER_TURN):
                piece = rows[start : start + _ROWS_PER_TURN]
                unbroken = piece[-1] - piece[0] < len(piece)
                cells = (targets, slice(piece[0], piece[-1] + 1)) if unbroken else np.ix_(targets, piece)
                values[cells], present[cells] = table[start : start + _ROWS_PER_TURN].T, True
        return {key: _Sum(values[index], present[index]) for key, index in keys.items()}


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
        self._own, statements = recording.columns(), dict(recording.statements())
        self._standing = {name: one.values[-1] for name, one in statements.items()}
        worked = self._own["rounds"].present if "rounds" in self._own else False
        self._last_round = np.maximum.accumulate(self.round * worked)
        self._in_window = np.arange(1, count + 1) - np.searchsorted(self.round, self.round - window_rounds, "right")
        self._facts = {name: _Fact(one, count) for name, one in statements.items()}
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
            recording.last, added(0), added(first), self._standing, recording.tally, *times, int(self._last_round[-1])
        )

    def _added_up(self, key: str) -> _Sum:
        own = self._own[key]
        return _Sum(np.cumsum(own.values), np.logical_or.accumulate(own.present))

    def _added_in_window(self, key: str) -> _Sum:
        """Oldest round first, as the timeline adds them. A difference of running totals would lose digits."""
        own, total = self._own[key], _Sum(np.zeros(self.count), np.zeros(self.count, bool))
        for back in reversed(range(self._in_window.max())):
            inside, end = self._in_window[back:] > back, self.count - back
            np.add(total.values[back:], own.values[:end], out=total.values[back:], where=inside)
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
