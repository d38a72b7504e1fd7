"""Which metrics and sites moved the score between two rounds. The effects add up to the change."""

from collections import defaultdict
from collections.abc import Mapping
from typing import Any

from fedgauge.errors import InputError
from fedgauge.model.fields import FIELDS
from fedgauge.model.observed import SiteRoundMean
from fedgauge.model.series import Series
from fedgauge.model.sums import Sums, added, mean
from fedgauge.scoring.engine import Scores, combine, score
from fedgauge.scoring.evidence import factsheet
from fedgauge.scoring.factsheet import FactSheet, overridden
from fedgauge.scoring.profile import MetricKey, Profile
from fedgauge.scoring.timeline import Snapshot, Timeline

_SITES_LISTED = 20

# The fields that are means over site-rounds, and so can be traced to sites.
_SITE_MEANS = {
    path: reader.names
    for path, field in FIELDS.items()
    for reader in field.readers
    if isinstance(reader, SiteRoundMean)
}

_BySite = Mapping[str, Sums]


def movement(
    series: Series, federation: str, rounds: tuple[int, int], profile: Profile, window_rounds: int, overrides: FactSheet
) -> dict[str, Any]:
    """The report's `moved`: for each scope, the effect of each metric and site between two rounds."""
    snapshots = _snapshots(series, federation, rounds, window_rounds)
    sites: dict[tuple[str, int], dict[str, Sums]] = defaultdict(dict)
    for part in series.round_parts(federation, "site", 1, max(rounds)):
        for end in {end for end in rounds if (part.round or 0) <= end}:
            for scope in ("cumulative", "window")[: 2 if (part.round or 0) > end - window_rounds else 1]:
                sites[scope, end][part.key] = added((sites[scope, end].get(part.key, {}), part.sums))
    names = {part.key: part.site.name or part.site.node for part in series.parts(federation, "site") if part.site}

    result: dict[str, Any] = {"from_round": rounds[0], "to_round": rounds[1]}
    for scope in ("cumulative", "window"):
        before, after = (
            score(overridden(factsheet(snapshot, getattr(snapshot, scope), profile), overrides), profile)
            for snapshot in snapshots
        )
        effects = _metric_effects(before, after, profile)
        by_site = _site_effects(effects, before, after, profile, sites[scope, rounds[0]], sites[scope, rounds[1]])
        result[scope] = {
            "from": before.trust.value,
            "to": after.trust.value,
            "metrics": [
                {
                    "metric": ".".join(key),
                    "from": before.results[key].value,
                    "to": after.results[key].value,
                    "effect": effect,
                }
                for key, effect in _largest_first(effects)
            ],
            "sites": [
                {"site": names.get(key, key), "effect": effect}
                for key, effect in _largest_first(by_site)[:_SITES_LISTED]
            ],
        }
    return result


def _largest_first(effects: Mapping[Any, float]) -> list[tuple[Any, float]]:
    return sorted(((key, effect) for key, effect in effects.items() if abs(effect) > 1e-12), key=lambda e: -abs(e[1]))


def _snapshots(series: Series, federation: str, rounds: tuple[int, int], window_rounds: int) -> list[Snapshot]:
    found, highest = {}, 0
    for snapshot in Timeline(series, federation, window_rounds).replay():
        highest = snapshot.row.round
        if highest in rounds:
            found[highest] = snapshot
        if len(found) == len(set(rounds)):
            return [found[number] for number in rounds]
    absent = next(number for number in rounds if number not in found)
    raise InputError(f"{federation!r} has no round {absent}. Its highest is {highest}.")


def _metric_effects(before: Scores, after: Scores, profile: Profile) -> dict[MetricKey, float]:
    """Swaps in one metric at a time. Where metrics interact, the two opposite orders share the difference."""
    changed = [key for key, result in before.results.items() if result.score != after.results[key].score]
    effects = dict.fromkeys(changed, 0.0)
    for order in (changed, changed[::-1]):
        results, last = dict(before.results), before.trust.value or 0.0
        for key in order:
            results[key] = after.results[key]
            now = combine(results, profile).trust.value or 0.0
            effects[key] += (now - last) / 2
            last = now
    return effects


def _site_effects(
    effects: Mapping[MetricKey, float], before: Scores, after: Scores, profile: Profile, then: _BySite, now: _BySite
) -> dict[str, float]:
    """Splits each mean's effect by how far each site pulled the mean away from its earlier value."""
    by_site: dict[str, float] = defaultdict(float)
    totals = added(then.values()), added(now.values())
    for key, effect in effects.items():
        path = profile.metrics[key].inputs[0]
        quantities = _SITE_MEANS.get(path, ())
        old, new = (mean(total, *quantities) for total in totals)
        sources = {before.results[key].source, after.results[key].source}
        planned = path == "configuration/local_update_steps" and "declared" in sources
        if old is None or new is None or old == new or planned or sources & {"override", "derived"}:
            continue
        for sites, total, sign in ((then, totals[0], -1), (now, totals[1], 1)):
            weight = sum(total.get(f"{name}.n", 0.0) for name in quantities)
            for site, sums in sites.items():
                pull = sum(sums.get(f"{name}.sum", 0.0) - old * sums.get(f"{name}.n", 0.0) for name in quantities)
                by_site[site] += sign * effect * pull / weight / (new - old)
    return by_site
