"""One pass over the sites of every round, which applies the changes and adds the rounds up again."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import groupby, zip_longest
from operator import attrgetter
from typing import NamedTuple

import numpy as np

from fedgauge.errors import UnavailableError
from fedgauge.model.exact import SCALE
from fedgauge.model.phases import PHASE_KEYS
from fedgauge.model.rows import PartRow, RoundRow
from fedgauge.model.site_round import SiteRound
from fedgauge.model.sums import Sums
from fedgauge.scoring.rescoring.changes import Change
from fedgauge.scoring.rescoring.revision import Revision
from fedgauge.scoring.rescoring.site_sums import Indices, SiteRows, SumKeys, Table, Totals, by_round, roughly_by_round

# Whole rounds are added up together once they and their sites are this many.
_SITES_PER_BLOCK = 1500
# By these a round is compared with its sites. The first two count those that have reported.
_COMPARED = ("client_rounds", "server_rounds", "compute_seconds", "training_kwh", "uplink_bytes", "downlink_bytes")
_REGION_KEYS = [key for keys in PHASE_KEYS.values() for key in keys]
_FIRST_KEYS = list(dict.fromkeys([*_COMPARED, *_REGION_KEYS]))
_OF_A_REGION = [_FIRST_KEYS.index(key) for key in _REGION_KEYS]


class NewSums(NamedTuple):
    """The sums of a round that come from its sites, added up anew, and the keys that no site has any longer."""

    keys: tuple[str, ...]
    values: Sequence[float]
    gone: tuple[str, ...]

    def over(self, sums: Sums) -> Sums:
        """A round's sums, with these in place of its own."""
        if self is UNCHANGED:
            return sums
        new = dict(sums)
        new.update(zip(self.keys, self.values, strict=True))
        for key in self.gone:
            new.pop(key, None)
        return new


UNCHANGED = NewSums((), (), ())


class _Block:
    """The numbers of some rounds' sites, until they are added up. Keeping the sites too would be slower."""

    def __init__(self, keys: SumKeys, changes: int) -> None:
        self.rows: list[RoundRow] = []
        self.sites: list[str] = []
        self.bounds = [0]  # the position of each round's first site, and the end
        self.stored = SiteRows(keys)
        # For each change, the positions of the sites that it changed, and their sums after it.
        self.changed: list[tuple[list[int], SiteRows]] = [([], SiteRows(keys)) for _ in range(changes)]
        # What goes to which region: a site's row by its position, or from -1 downwards, a row of `uses`.
        self.regions: list[str] = []
        self.of_regions: list[int] = []
        self.uses: list[list[float]] = []

    def add_to_regions(self, position: int, site: Revision) -> None:
        """Note where a site's energy goes. With one price that is its own row, and otherwise a row for each price."""
        if (consumption := site.work.consumption).price is None or len(site.origins) > 1:
            for price, amounts in (use for use in site.uses if use.amounts):
                self.uses.append([amounts.get(key, 0) / SCALE for key in _REGION_KEYS])
                self.regions.append(price.region)
                self.of_regions.append(-len(self.uses))
        elif consumption.amounts:
            self.regions.append(consumption.price.region)
            self.of_regions.append(position)


class Repricing:
    """Applies changes to a federation's rounds, in their order, and adds up the results.

    `stored` yields the sites of the rounds, in order. `totals` has the run's sums after each change but the last,
    after which they are those of the rounds that it gives.
    """

    def __init__(self, changes: Sequence[Change], stored: Iterable[SiteRound]) -> None:
        self._changes = changes
        self._rounds = groupby(stored, attrgetter("round"))
        self._ahead: tuple[int, list[SiteRound]] = (0, [])
        self.totals: list[dict[str, float]] = [defaultdict(float) for _ in changes[1:]]
        self._keys = SumKeys(_FIRST_KEYS)
        self._sites, self._regions = Totals(self._keys), Totals(SumKeys(_REGION_KEYS))
        self._placed: dict[str, SiteRound] = {}
        self._equipped: dict[str, SiteRound] = {}

    def rounds(self, rows: Iterable[RoundRow]) -> Iterator[tuple[RoundRow, NewSums]]:
        """Each round as it is before the changes, and what they make of its sums."""
        block = _Block(self._keys, len(self._changes))
        for row in rows:
            self._apply(row, block)
            if len(block.rows) + len(block.sites) >= _SITES_PER_BLOCK:
                yield from self._add_up(block)
                block = _Block(self._keys, len(self._changes))
        if block.rows:
            yield from self._add_up(block)

    def sites(self, stored: Iterable[PartRow]) -> Iterator[PartRow]:
        """The stored totals of the sites, as the rounds so far now make them."""
        for part in stored:
            if part.site and part.key in self._sites:
                placed, equipped = (
                    latest[part.key].site() if part.key in latest else None for latest in (self._placed, self._equipped)
                )
                site = replace(
                    part.site,
                    region=placed.region if placed else None,
                    place_source=placed.place_source if placed else None,
                    hardware_source=equipped.hardware_source if equipped else None,
                    processors=equipped.processors if equipped else [],
                )
                yield replace(part, site=site, sums=self._sites.of(part.key))

    def regions(self, federation: str) -> list[PartRow]:
        """The totals of the regions, as the rounds so far now make them."""
        found = ((name, self._regions.of(name)) for name in sorted(self._regions))
        return [PartRow(federation, "region", name, None, sums, None, None, 0, 0) for name, sums in found]

    def _sites_of(self, round: int) -> list[SiteRound]:
        while self._ahead[0] < round:
            number, stored = next(self._rounds, (round, iter(())))
            self._ahead = number, list(stored)
        return self._ahead[1] if self._ahead[0] == round else []

    def _apply(self, row: RoundRow, block: _Block) -> None:
        steps = list(zip(self._changes, block.changed, strict=True))
        for position, work in enumerate(self._sites_of(row.round), len(block.sites)):
            site = Revision.of(work)
            block.stored.add(work)
            for change, (positions, changed) in steps:
                if (new := change.apply(site, row)) is not site:
                    site = new
                    positions.append(position)
                    changed.add(site.work)
            block.sites.append(key := work.key)
            block.add_to_regions(position, site)
            if site.work.place:
                self._placed[key] = site.work
            if site.work.hardware:
                self._equipped[key] = site.work
        block.rows.append(row)
        block.bounds.append(len(block.sites))

    def _add_up(self, block: _Block) -> Iterator[tuple[RoundRow, NewSums]]:
        rows, bounds, table = block.rows, np.array(block.bounds), block.stored.table()
        stored = roughly_by_round(table, bounds)
        for index, sums in self._added_up(_grown(rows, stored), stored, table, bounds):
            rows[index] = replace(rows[index], sums=dict(sums.over(rows[index].sums)))
        after = [UNCHANGED] * len(rows)
        for (positions, changed), total in zip_longest(block.changed, self.totals):
            if positions:
                table[positions] = changed.table()
                touched = np.unique(np.searchsorted(bounds, positions, "right") - 1)
                for index, sums in self._added_up(touched, stored, table, bounds):
                    after[index] = sums
            if total is not None:
                for row, sums in zip(rows, after, strict=True):
                    for key, value in sums.over(row.sums).items():
                        total[key] += value
        self._sites.add(block.sites, table)
        self._regions.add(block.regions, np.vstack([table[:, _OF_A_REGION], *reversed(block.uses)])[block.of_regions])
        return zip(rows, after, strict=True)

    def _added_up(self, chosen: Indices, stored: Table, sites: Table, bounds: Indices) -> Iterator[tuple[int, NewSums]]:
        """The sums of the `chosen` rounds, with `sites` in place of those whose sums were `stored`.

        They are added anew. Correcting the round's would leave residues where zeros belong.
        """
        if not len(chosen):
            return
        totals = by_round(sites, bounds)[chosen]
        present = totals != 0
        gone = (stored[chosen] != 0) & ~present
        values, end = totals[present].tolist(), 0
        for index, keys, lost in zip(chosen.tolist(), self._keys.where(present), self._keys.where(gone), strict=True):
            start, end = end, end + len(keys)
            yield index, NewSums(keys, values[start:end], lost)


def _grown(rows: Sequence[RoundRow], of_sites: Table) -> Indices:
    """The rounds for which events arrived between reading them and their sites. Those must not pass for an effect.

    Raises UnavailableError if a round has fewer sites than it counts.
    """
    stated, found = (
        np.array([[row.sums.get(key, 0.0) for key in _COMPARED] for row in rows]),
        of_sites[:, : len(_COMPARED)],
    )
    if (lacking := found[:, :2].sum(axis=1) < stated[:, :2].sum(axis=1)).any():
        row = rows[lacking.argmax()]
        raise UnavailableError(
            f"The store lacks some sites of round {row.round} of {row.federation!r}. "
            "If that round is being written now, try again; if not, run `fedgauge rebuild`."
        )
    return np.flatnonzero((abs(stated - found) > 1e-9 * np.maximum(stated, found)).any(axis=1))
