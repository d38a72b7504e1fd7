"""One pass over the sites of every round, which applies the changes and adds the rounds up again."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import groupby

from fedgauge.errors import UnavailableError
from fedgauge.model.exact import SCALE
from fedgauge.model.rows import PartRow, RoundRow
from fedgauge.model.site_round import SiteRound
from fedgauge.model.sums import Sums
from fedgauge.scoring.rescoring.changes import Change
from fedgauge.scoring.rescoring.revision import Revision


class Repricing:
    """Applies changes to a federation's rounds, one round after another, and adds up the results.

    `stored` yields the sites of the rounds, in order. `totals` has the run's sums after each change.
    """

    def __init__(self, changes: Sequence[Change], stored: Iterable[SiteRound]) -> None:
        self._changes = changes
        self._rounds = groupby(stored, lambda work: work.round)
        self._ahead: tuple[int, list[Revision]] = (0, [])
        self.totals: list[dict[str, float]] = [defaultdict(float) for _ in changes]
        self._sites: dict[str, dict[str, float]] = defaultdict(lambda: defaultdict(float))
        self._regions: dict[str, dict[str, float]] = defaultdict(lambda: defaultdict(float))
        self._placed: dict[str, SiteRound] = {}
        self._equipped: dict[str, SiteRound] = {}

    def round(self, row: RoundRow) -> tuple[RoundRow, RoundRow]:
        """The round before and after the changes. Call it for each round in turn."""
        stored = sites = self._sites_of(row)
        before = after = _added_up(row, stored, stored) if _has_grown(row, stored) else row
        for change, total in zip(self._changes, self.totals, strict=True):
            earlier, sites = sites, [change.apply(site, row) for site in sites]
            if any(new is not old for new, old in zip(sites, earlier, strict=True)):
                after = _added_up(row, stored, sites)
            _add(total, after.sums)
        for site in sites:
            self._keep(site)
        return before, after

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
                yield replace(part, site=site, sums=dict(self._sites[part.key]))

    def regions(self, federation: str) -> list[PartRow]:
        """The totals of the regions, as the rounds so far now make them."""
        found = sorted(self._regions.items())
        return [PartRow(federation, "region", name, None, dict(sums), None, None, 0, 0) for name, sums in found]

    def _sites_of(self, row: RoundRow) -> list[Revision]:
        while self._ahead[0] < row.round:
            number, stored = next(self._rounds, (row.round, iter(())))
            self._ahead = number, list(map(Revision.of, stored))
        found = self._ahead[1] if self._ahead[0] == row.round else []
        if sum(_reported(site.sums) for site in found) < _reported(row.sums):
            raise UnavailableError(
                f"The store lacks some sites of round {row.round} of {row.federation!r}. "
                "If that round is being written now, try again; if not, run `fedgauge rebuild`."
            )
        return found

    def _keep(self, site: Revision) -> None:
        work, key = site.work, site.work.key
        _add(self._sites[key], site.sums)
        for price, amounts in site.uses:
            if amounts:
                region = self._regions[price.region]
                for name, amount in amounts.items():
                    region[name] += amount / SCALE
        if work.place:
            self._placed[key] = work
        if work.hardware:
            self._equipped[key] = work


def _reported(sums: Sums) -> float:
    return sums.get("client_rounds", 0) + sums.get("server_rounds", 0)


def _add(total: dict[str, float], sums: Sums) -> None:
    for key, value in sums.items():
        total[key] += value


def _has_grown(row: RoundRow, sites: Sequence[Revision]) -> bool:
    """Whether events arrived between reading a round and reading its sites. They must not pass for an effect."""
    keys = ("client_rounds", "server_rounds", "compute_seconds", "training_kwh", "uplink_bytes", "downlink_bytes")
    return not all(
        math.isclose(row.sums.get(key, 0), sum(site.sums.get(key, 0) for site in sites), rel_tol=1e-9) for key in keys
    )


def _added_up(row: RoundRow, stored: Sequence[Revision], sites: Sequence[Revision]) -> RoundRow:
    """The round with `sites` in place of the stored ones.

    Their sums are added anew. Correcting the round's would leave residues where zeros belong.
    """
    terms: dict[str, list[float]] = {key: [] for site in stored for key in site.sums}
    for site in sites:
        for key, value in site.sums.items():
            terms.setdefault(key, []).append(value)
    sums = {key: value for key, value in row.sums.items() if key not in terms}
    return replace(row, sums=sums | {key: math.fsum(values) for key, values in terms.items() if values})
