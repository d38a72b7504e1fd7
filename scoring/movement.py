"""Which metrics and sites moved the score between two rounds. The effects add up to the change."""

from collections import defaultdict
from collections.abc import Mapping
from typing import Any

from fedgauge.errors import InputError
from fedgauge.model.series import Series
from fedgauge.model.sums import Sums, added
from fedgauge.scoring.engine import Scores, combine, score, weights
from fedgauge.scoring.evidence import factsheet, site_sums
from fedgauge.scoring.factsheet import FactSheet, overridden
from fedgauge.scoring.profile import MetricKey, Profile
from fedgauge.scoring.timeline import Snapshot, Timeline

_SITES_LISTED = 20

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
    if not before.meets_requirement:  # it had earned nothing, so each metric adds all that it has now
        shares = weights(after, profile) if after.meets_requirement else {}
        return {key: share * after.metrics[key].low for key, share in shares.items()}
    if not after.meets_requirement:
        return {key: -effect for key, effect in _metric_effects(after, before, profile).items()}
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
    """Splits each total's effect by what each site added, and each mean's by how far each pulled it from its value."""
    by_site: dict[str, float] = defaultdict(float)
    totals = added(then.values()), added(now.values())
    for key, effect in effects.items():
        path = profile.metrics[key].inputs[0]
        amounts, counts = site_sums(path, profile)
        divisors = [_total(sums, counts) if counts else 1.0 for sums in totals]
        sources = {before.results[key].source, after.results[key].source}
        planned = path == "configuration/local_update_steps" and "declared" in sources
        if not all(divisors) or planned or "override" in sources or (counts and "derived" in sources):
            continue
        old, new = (_total(sums, amounts) / divisor for sums, divisor in zip(totals, divisors, strict=True))
        for sites, divisor, sign in ((then, divisors[0], -1), (now, divisors[1], 1)) if old != new else ():
            for site, sums in sites.items():
                pull = _total(sums, amounts) - old * _total(sums, counts)
                by_site[site] += sign * effect * pull / divisor / (new - old)
    return by_site


def _total(sums: Sums, keys: list[str]) -> float:
    return sum(sums.get(key, 0.0) for key in keys)
