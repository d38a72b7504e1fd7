"""The sums of many sites' rounds as one array, and adding that up by round and by site.

Each addition gives the digits that it would give one number at a time.
"""

import math
from array import array
from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import compress

import numpy as np
from numpy.typing import NDArray

from fedgauge.model.exact import SCALE
from fedgauge.model.layouts import Layout
from fedgauge.model.site_round import SiteRound

# A row for each site or round, and a column for each key of `SumKeys`. An absent key is 0.
Table = NDArray[np.float64]
Indices = NDArray[np.intp]


class SumKeys:
    """The keys that the columns stand for. New ones are appended, so an older table lacks only the last columns."""

    def __init__(self, first: Sequence[str]) -> None:
        self._columns = {key: column for column, key in enumerate(first)}
        self.plan = lru_cache(maxsize=4096)(self._plan_of)
        self._names = lru_cache(maxsize=4096)(self._names_of)

    def __len__(self) -> int:
        return len(self._columns)

    def where(self, holds: NDArray[np.bool_]) -> list[tuple[str, ...]]:
        """For each row, the keys of the columns in which it is true."""
        flags, width = holds.tobytes(), holds.shape[1]
        return [self._names(flags[start : start + width]) for start in range(0, len(flags), width)]

    def sums(self, row: Table) -> dict[str, float]:
        """One row of a table, without its zeros."""
        return {key: value for key, value in zip(self._columns, row.tolist(), strict=False) if value}

    def _plan_of(self, layout: Layout) -> tuple[Indices, "array[float]"]:
        """The columns of a layout's sums, of which the fixed ones come first, and the amounts of those."""
        columns = [self._columns.setdefault(key, len(self._columns)) for key in (*layout.fixed, *layout.keys)]
        return np.array(columns, np.intp), array("d", layout.fixed.values())

    def _names_of(self, flags: bytes) -> tuple[str, ...]:
        return tuple(compress(self._columns, flags))


class SiteRows:
    """Gathers what sites add to their rounds, as the processor would work that out. It keeps only the numbers."""

    def __init__(self, keys: SumKeys) -> None:
        self._keys = keys
        self._amounts = array("d")
        self._columns: list[Indices] = []

    def add(self, work: SiteRound) -> None:
        """Append a row."""
        layout, figures = work.figures()
        columns, fixed = self._keys.plan(layout)
        self._amounts += fixed
        self._amounts += array("d", figures)
        self._columns.append(columns)

    def table(self) -> Table:
        """The rows so far."""
        table = np.zeros((len(self._columns), len(self._keys)))
        if self._columns:
            rows = np.repeat(np.arange(len(table)), list(map(len, self._columns)))
            table[rows, np.concatenate(self._columns)] = np.frombuffer(self._amounts) / SCALE
        return table


def roughly_by_round(sites: Table, bounds: Indices) -> Table:
    """Each round's sums, but for rounding. Its sites are the rows from one of `bounds` up to the next."""
    totals, has_sites = np.zeros((len(bounds) - 1, sites.shape[1])), bounds[:-1] < bounds[1:]
    if len(sites):
        totals[has_sites] = np.add.reduceat(sites, bounds[:-1][has_sites], dtype=float)
    return totals


def by_round(sites: Table, bounds: Indices) -> Table:
    """The same, with each sum rounded only once, so that the order of the sites does not matter."""
    totals, terms = roughly_by_round(sites, bounds), roughly_by_round(np.sign(sites), bounds)
    # Two terms are one addition, which is already rounded once.
    for column in np.flatnonzero((terms > 2).any(axis=0)):
        values, rounds = sites[:, column].tolist(), np.flatnonzero(terms[:, column] > 2)
        spans = zip(bounds[rounds].tolist(), bounds[rounds + 1].tolist(), strict=True)
        totals[rounds, column] = [math.fsum(values[start:stop]) for start, stop in spans]
    return totals


class Totals:
    """Each site's or region's sums over the rounds so far, which are added in their order."""

    def __init__(self, keys: SumKeys) -> None:
        self._keys = keys
        self._rows: dict[str, int] = {}
        self._totals: Table = np.zeros((0, 0))

    def __iter__(self) -> Iterator[str]:
        return iter(self._rows)

    def __contains__(self, name: str) -> bool:
        return name in self._rows

    def add(self, names: Sequence[str], table: Table) -> None:
        """Add each row of a table to the one that is named for it."""
        known = self._rows
        rows = np.array([known.setdefault(name, len(known)) for name in names], np.intp)
        height, width = self._totals.shape
        if len(known) > height or len(self._keys) > width:
            earlier, self._totals = self._totals, np.zeros((max(height, len(known) * 5 // 4), len(self._keys)))
            self._totals[:height, :width] = earlier
        row, column = np.nonzero(table)
        # Unlike `+=`, `at` adds to a cell as often as it is named, and in order.
        np.add.at(self._totals.reshape(-1), rows[row] * self._totals.shape[1] + column, table[row, column])

    def of(self, name: str) -> dict[str, float]:
        """The sums of one, for which something has been added."""
        return self._keys.sums(self._totals[self._rows[name]])
