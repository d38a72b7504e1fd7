"""Every round's sums as arrays, added up for a range of rounds at a time.

This is the vectorised form of the timeline's two additions, cumulative and window. It adds in the same order, and a
test holds the two to the same digits. Fresh memory costs more than this arithmetic does, so no total is kept for the
whole run.
"""

from collections.abc import Callable
from itertools import chain
from struct import Struct
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fedgauge.model.sums import Sums
from fedgauge.scoring.columns import Floats, Indices
from fedgauge.scoring.sum_columns import SumColumn, SumsAt

# A block fits the processor's cache while its rows are turned into columns.
_ROWS_PER_BLOCK = 1000


class _Block(NamedTuple):
    """Each array has a line for every key that was known by then. `before` is the total of the earlier blocks."""

    values: Floats
    present: NDArray[np.bool_]
    before: Floats

    def own(self, line: int) -> SumColumn:
        lines, size = self.values.shape
        if line >= lines:
            return SumColumn(np.zeros(size), np.zeros(size, bool))
        return SumColumn(self.values[line], self.present[line])


class _SameKeys:
    """The sums of the rounds that have the same keys, as most have. They are copied without a look at each."""

    def __init__(self, size: int) -> None:
        self.rows: list[int] = []
        self.packed: list[bytes] = []
        self.pack = Struct(f"{size}d").pack


class SumTable:
    """A table of each round's sums. It takes the rounds in ascending order, and can be read after `finish`."""

    def __init__(self) -> None:
        self.lines: dict[str, int] = {}
        self._first_rows: list[int] = []
        self._blocks: list[_Block] = []
        self._totals: Floats = np.zeros(0)
        self._same_keys: dict[tuple[str, ...], _SameKeys] = {}
        self._waiting = 0

    def add(self, sums: Sums) -> None:
        """Append the next round's sums."""
        keys = tuple(sums)
        group = self._same_keys.get(keys) or self._same_keys.setdefault(keys, _SameKeys(len(keys)))
        group.rows.append(self._waiting)
        group.packed.append(group.pack(*sums.values()))
        self._waiting += 1
        if self._waiting == _ROWS_PER_BLOCK:
            self._close_block()

    def finish(self) -> None:
        """Store the last rounds, so that the table can be read."""
        if self._waiting:
            self._close_block()

    def _close_block(self) -> None:
        for key in chain.from_iterable(self._same_keys):
            self.lines.setdefault(key, len(self.lines))
        values, present = (np.zeros((len(self.lines), self._waiting), kind) for kind in (float, bool))
        for keys, group in self._same_keys.items():
            lines = np.array([self.lines[key] for key in keys], int)
            cells = lines if len(self._same_keys) == 1 else np.ix_(lines, np.array(group.rows))
            values[cells] = np.frombuffer(b"".join(group.packed)).reshape(len(group.rows), len(keys)).T
            present[cells] = True
        known = len(self._totals)
        self._first_rows += (len(self._blocks) * _ROWS_PER_BLOCK + present[known:].argmax(axis=1)).tolist()
        before = np.pad(self._totals, (0, len(self.lines) - known))
        # Unlike `sum`, `cumsum` adds in order, as the timeline does.
        self._totals = np.cumsum(np.column_stack((before, values)), axis=1)[:, -1].copy()
        self._blocks.append(_Block(values, present, before))
        self._same_keys, self._waiting = {}, 0

    def totals(self) -> dict[str, float]:
        """The sums over all rounds."""
        return dict(zip(self.lines, self._totals.tolist(), strict=True))

    def own(self, key: str, start: int, stop: int) -> SumColumn:
        """One sum of each row alone."""
        line, (first, skipped) = self.lines[key], divmod(start, _ROWS_PER_BLOCK)
        pieces = [block.own(line) for block in self._blocks[first : (stop - 1) // _ROWS_PER_BLOCK + 1]]
        return SumColumn(*(np.concatenate(one)[skipped : skipped + stop - start] for one in zip(*pieces, strict=True)))

    def cumulative(self, key: str, start: int, stop: int) -> SumColumn:
        """One sum, from the first round up to each row."""
        line, (first, skipped) = self.lines[key], divmod(start, _ROWS_PER_BLOCK)
        values, before = self.own(key, start - skipped, stop).values, self._blocks[first].before
        if line < len(before):
            values[0] += before[line]
        return SumColumn(np.cumsum(values)[skipped:], np.arange(start, stop) >= self._first_rows[line])

    def window(self, key: str, start: int, stop: int, in_window: Indices) -> SumColumn:
        """One sum over each row's window. `in_window` has the number of rows in each.

        Oldest round first, as the timeline adds them. A difference of running totals would lose digits.
        """
        size, reach = stop - start, int(in_window.max())
        earliest = max(0, start - reach + 1)
        own, total = self.own(key, earliest, stop), SumColumn(np.zeros(size), np.zeros(size, bool))
        for back in reversed(range(reach)):
            skipped = max(0, back - start)
            inside, those = in_window[skipped:] > back, slice(start + skipped - back - earliest, stop - back - earliest)
            np.add(total.values[skipped:], own.values[those], out=total.values[skipped:], where=inside)
            total.present[skipped:] |= own.present[those] & inside
        return total


class RowRange:
    """The rows from `start` up to `stop`. Each of their sums is worked out when first asked for."""

    def __init__(self, table: SumTable, start: int, stop: int, in_window: Indices) -> None:
        self._table, self.start, self.stop, self._in_window = table, start, stop, in_window[start:stop]
        self._known: dict[tuple[Callable[..., SumColumn], str], SumColumn] = {}

    def own(self, rows: Indices) -> Sums:
        """The sums of each of these rows alone."""
        return self._at(rows, self._table.own)

    def cumulative(self, rows: Indices) -> Sums:
        """The sums from the first round up to each of these rows."""
        return self._at(rows, self._table.cumulative)

    def window(self, rows: Indices) -> Sums:
        """The sums over the window of each of these rows."""
        return self._at(rows, self._table.window, self._in_window)

    def _at(self, rows: Indices, work_out: Callable[..., SumColumn], *more: Indices) -> Sums:
        def column(key: str) -> SumColumn:
            if (work_out, key) not in self._known:
                self._known[work_out, key] = work_out(key, self.start, self.stop, *more)
            return self._known[work_out, key]

        return SumsAt(self._table.lines, column, rows - self.start)
