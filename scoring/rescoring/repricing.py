"""One pass over the sites of every round, which applies the changes and adds the rounds up again."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import groupby

from fedgauge.errors import UnavailableError
from fedgauge.model.rows import PartRow, RoundRow, Site
from fedgauge.model.sums import Sums
from fedgauge.scoring.rescoring.changes import Change
from fedgauge.scoring.rescoring.work import Work, can_change


class Repricing:
    """`totals` has the run's sums after each change. `parts` yields the sites of the rounds, in order."""

    def __init__(self, changes: Sequence[Change], parts: Iterable[PartRow]) -> None:
        self._changes = changes
        self._rounds = groupby(parts, lambda part: part.round or 0)
        self._ahead: tuple[int, list[PartRow]] = (0, [])
        self.totals: list[dict[str, float]] = [defaultdict(float) for _ in changes]
        self._sites: dict[str, dict[str, float]] = defaultdict(lambda: defaultdict(float))
        self._regions: dict[str, dict[str, float]] = defaultdict(lambda: defaultdict(float))
        self._placed: dict[str, Site] = {}
        self._equipped: dict[str, Site] = {}

    def round(self, row: RoundRow) -> tuple[RoundRow, RoundRow]:
        """The round before and after. Call it for each round in turn."""
        works = [Work.of(part, part.site) for part in self._parts_of(row) if part.site]
        before = after = _added_up(row, works) if _has_grown(row, works) else row
        for change, total in zip(self._changes, self.totals, strict=True):
            earlier, works = works, [change.apply(work, row) for work in works]
            if any(new is not old for new, old in zip(works, earlier, strict=True)):
                after = _added_up(row, works)
            _add(total, after.sums)
        for work in works:
            self._keep(work)
        return before, after

    def sites(self, stored: Iterable[PartRow]) -> Iterator[PartRow]:
        """The stored totals of the sites, as the rounds so far now make them."""
        for part in stored:
            if part.site and part.key in self._sites:
                placed, equipped = self._placed.get(part.key), self._equipped.get(part.key)
                site = replace(
                    part.site,
                    region=placed.region if placed else None,
                    place_source=placed.place_source if placed else None,
                    hardware_source=equipped.hardware_source if equipped else None,
                    processors=equipped.processors if equipped else [],
                )
                yield replace(part, site=site, sums=dict(self._sites[part.key]))

    def regions(self, federation: str) -> list[PartRow]:
        found = sorted(self._regions.items())
        return [PartRow(federation, "region", name, None, dict(sums), None, None, 0, 0) for name, sums in found]

    def _parts_of(self, row: RoundRow) -> list[PartRow]:
        while self._ahead[0] < row.round:
            number, parts = next(self._rounds, (row.round, iter(())))
            self._ahead = number, list(parts)
        found = self._ahead[1] if self._ahead[0] == row.round else []
        if sum(_reported(part.sums) for part in found) < _reported(row.sums):
            raise UnavailableError(
                f"The store lacks some sites of round {row.round} of {row.federation!r}. "
                "If that round is being written now, try again."
            )
        return found

    def _keep(self, work: Work) -> None:
        _add(self._sites[work.key], work.sums)
        for stay in work.stays:
            if stay.amounts:
                _add(self._regions[stay.region], stay.amounts)
        if work.site.region is not None:
            self._placed[work.key] = work.site
        if work.site.hardware_source is not None:
            self._equipped[work.key] = work.site


def _reported(sums: Sums) -> float:
    return sums.get("client_rounds", 0) + sums.get("server_rounds", 0)


def _add(total: dict[str, float], sums: Sums) -> None:
    for key, value in sums.items():
        total[key] += value


def _has_grown(row: RoundRow, works: Sequence[Work]) -> bool:
    """Whether events arrived between reading a round and reading its sites. They must not pass for an effect."""
    keys = ("client_rounds", "server_rounds", "compute_seconds", "training_kwh", "uplink_bytes", "downlink_bytes")
    return not all(
        math.isclose(row.sums.get(key, 0), sum(work.sums.get(key, 0) for work in works), rel_tol=1e-9) for key in keys
    )


def _added_up(row: RoundRow, works: Sequence[Work]) -> RoundRow:
    """From the sites, and not by correcting the stored sums, which would leave residues where zeros belong."""
    terms = defaultdict(list)
    for work in works:
        for key, value in work.sums.items():
            terms[key].append(value)
    sums = {key: value for key, value in row.sums.items() if not can_change(key)}
    return replace(row, sums=sums | {key: math.fsum(terms[key]) for key in sorted(terms) if can_change(key)})
