"""An incident, summed up from its changes: what changed and by how much, at which sites, and at what cost."""

import math
from collections import defaultdict
from collections.abc import Sequence
from statistics import fmean
from typing import NamedTuple

from fedgauge.scoring.incidents.changes import FEDERATION, Change
from fedgauge.scoring.incidents.measures import DROPOUTS_ROSE, RANK, TOGETHER, Kind, Measure, Severity

SITES_LISTED = 1000
# The sites' own excess is exact, so it stands if it is nearly all of what their median suggests.
_NEARLY_ALL = 0.9


class Finding(NamedTuple):
    """An incident's changes in one measure, as their mean. `sites` has the most responsible first."""

    measure: Measure
    before: float
    after: float
    sites: tuple[str, ...]
    site_count: int
    detail: str


class Incident(NamedTuple):
    """Everything that one cause did. `sites` holds their keys, and `last_round` is None while it stands."""

    id: str
    kind: Kind
    severity: Severity
    first_round: int
    first_at: float
    sites: tuple[str, ...]
    findings: tuple[Finding, ...]
    excess_g: float
    last_round: int | None = None
    is_accepted: bool = False


def incident_of(id: str, changes: Sequence[Change]) -> Incident:
    """The incident that some changes make."""
    by_measure: dict[Measure, list[Change]] = defaultdict(list)
    for change in changes:
        by_measure[change.measure].append(change)
    # A minor change does not give its name to an incident that has another.
    measures = sorted(by_measure, key=lambda one: (all(change.is_minor for change in by_measure[one]), RANK[one]))
    findings = tuple(_finding(measure, by_measure[measure]) for measure in measures)
    kind, first = measures[0].kind, min(changes, key=lambda change: change.first_round)

    # Those whose results suffer from a site's updates do not account for it.
    blamed = by_measure[measures[0]] if measures[0] is Measure.SITE_UPDATES else changes
    sites = dict.fromkeys(_ranked(blamed) if kind.family in ("cost", "saving") else findings[0].sites)
    is_explained = bool(sites) and not any(TOGETHER.get(measure) in by_measure for measure in measures)
    for change in sorted(blamed, key=lambda change: RANK[change.measure]):
        if change.site != FEDERATION:
            sites[change.site] = None
        elif not is_explained and len(sites) < len(change.suspects):
            sites |= dict.fromkeys(change.suspects)
    severity = "info" if all(change.is_minor for change in changes) else kind.severity
    # Fewer sites on a dirtier mean grid emit no more than they did.
    listed, excess_g = tuple(sites)[:SITES_LISTED], 0.0 if kind is DROPOUTS_ROSE else _excess_g(by_measure)
    return Incident(id, kind, severity, first.first_round, first.first_at, listed, findings, excess_g)


def _finding(measure: Measure, changes: Sequence[Change]) -> Finding:
    # A site's excess on a dirtier grid is its energy times the rise, so this weighs the grids by their energy.
    weights = [abs(one.excess_g / (one.after - one.before or 1)) for one in changes]
    weighed = weights if measure is Measure.SITE_GRID and any(weights) else None
    before, after = (fmean([getattr(one, side) for one in changes], weighed) for side in ("before", "after"))
    sites, details = _ranked(changes), {one.detail for one in changes}
    detail = details.pop() if len(details) == 1 else ""
    if measure is Measure.SITE_UPDATES:
        detail = " ".join(dict.fromkeys(flag for one in changes for flag in one.detail.split()))
    return Finding(measure, before, after, tuple(sites[:SITES_LISTED]), len(sites), detail)


def _ranked(changes: Sequence[Change]) -> list[str]:
    """The sites of some changes: by their grams, then by how far they changed, and then by who was first."""
    grams: dict[str, float] = defaultdict(float)
    for change in sorted(changes, key=lambda change: (-_size(change), change.first_round, change.site)):
        if change.site != FEDERATION:
            grams[change.site] += abs(change.excess_g)
    return sorted(grams, key=lambda site: -grams[site])


def _size(change: Change) -> float:
    return math.inf if math.isnan(change.after) else abs(change.after - change.before)


def _excess_g(by_measure: dict[Measure, list[Change]]) -> float:
    """The grams beyond the earlier level. The measures within each `max` are views of the same grams."""

    def grams(*measures: Measure) -> float:
        return math.fsum(change.excess_g for measure in measures for change in by_measure.get(measure, ()))

    total = grams(Measure.SITE_GRID, Measure.BUDGET)
    for measure in (Measure.SITE_ENERGY, Measure.SITE_EVALUATION, Measure.SITE_TRAFFIC):
        own, common = grams(measure), grams(TOGETHER[measure])
        total += own if own >= _NEARLY_ALL * common else common
    # A rise in energy moves the mean intensity too, so there the emissions are the whole of it.
    parts = grams(Measure.ENERGY, Measure.TRAFFIC) or grams(Measure.INTENSITY)
    totals = grams(Measure.EMISSIONS) if Measure.EMISSIONS in by_measure else parts or grams(Measure.SITES)
    return max(0.0, total + max(totals, grams(Measure.SITE_EMISSIONS)))
