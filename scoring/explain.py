"""What a report lacks, what would raise its score, and which of its values were overridden."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from fedgauge.model.fields import FIELDS
from fedgauge.model.quantities import Evidence
from fedgauge.model.rows import PartRow
from fedgauge.model.sums import Sums
from fedgauge.scoring.engine import Scores, combine, score, weights
from fedgauge.scoring.evidence import site_sums
from fedgauge.scoring.factsheet import FactSheet, overridden
from fedgauge.scoring.metrics import MetricResult, is_empty, unfilled
from fedgauge.scoring.profile import Metric, Profile

_IMPROVEMENTS_LISTED = 5
# Differential privacy is tried at this epsilon, a usual bound for strong privacy.
_TRIAL_EPSILON = 1.0


def missing(
    sheet: FactSheet, scores: Scores, profile: Profile, reasons: Mapping[str, str], *, is_imported: bool = False
) -> list[dict[str, Any]]:
    """Each field that the profile wants more evidence for, with the metrics that wait and the call that supplies it.

    `gain` is the most that it could add to the lower bound. Where that bound is the score, the largest comes first.
    An imported run has no program to add a call to, so it is given the option that states the value.
    """

    def call(path: str) -> str | None:
        if is_imported:
            return f"--set {path.partition('/')[2]}=..."
        return FIELDS[path].strict_call if profile.evidence == "observed" else FIELDS[path].call

    waiting: dict[str, dict[str, float]] = defaultdict(dict)
    shares = weights(scores, profile)
    for key, metric in profile.counted.items():
        paths, reach = _awaited(metric, scores.results[key], sheet)
        for path in paths:
            waiting[path][".".join(key)] = shares[key] * reach / len(paths)
    gains = {path: sum(of_metrics.values()) for path, of_metrics in waiting.items()}
    if profile.requires and not scores.meets_requirement:
        gains[profile.requires] = combine(scores.results, profile).trust.low
        reasons = {**reasons, profile.requires: f"nothing is earned without it: {call(profile.requires)}"}
    gaps: list[dict[str, Any]] = [
        {
            "field": path,
            "name": profile.name_of(path),
            "metrics": list(waiting[path]),
            "call": call(path),
            "reason": reasons.get(path),
            "gain": gains[path],
            "partly_shown": not is_empty(sheet, path) and sheet[path].source != "declared" and path != profile.requires,
        }
        for path in FIELDS
        if path in gains
    ]
    if profile.missing == "unearned":
        gaps.sort(key=lambda gap: (gap["field"] != profile.requires, -gap["gain"]))
    return gaps


def _awaited(metric: Metric, result: MetricResult, sheet: FactSheet) -> tuple[list[str], float]:
    """The fields that a metric waits for, and the most that they could add to its score."""
    if result.score is None:
        needed = metric.inputs[:1] if metric.operation == "gpu_equivalent" else metric.inputs
        return [path for path in unfilled(metric, sheet) if path in needed], 1.0
    if metric.type == "property_check":
        return unfilled(metric, sheet), 1 - result.score
    reach = 0.0 if result.best is None else result.best - result.score
    return [metric.main_input] if reach > 0 else [], reach


def improvements(
    sheet: FactSheet, scores: Scores, profile: Profile, scope: Sums | None = None, sites: Sequence[PartRow] = ()
) -> list[dict[str, Any]]:
    """The single changes that would raise the score most, each scored by trying it.

    An entry's `set` holds what `--set` needs to get the same score.
    """
    now = scores.trust.value or 0.0
    trials = [
        (None, change)
        for key, metric in profile.counted.items()
        if scores.results[key].score is not None and _is_whole(sheet.get(metric.main_input))
        for change in _changes(metric, sheet)
    ]
    best: dict[object, dict[str, Any]] = {}
    for site, change in [*trials, *_site_moves(scope or {}, sites, sheet, profile)]:
        tried = overridden(sheet, {path: Evidence(value, "override") for path, value in change.items()})
        after = score(tried, profile).trust.value or 0.0
        path = next(iter(change))
        if after - now > best.get((site, path), {}).get("gain", 1e-9):
            entry = {"field": path, "from": sheet[path].value, "to": change[path], "site": site, "set": change}
            entry |= {"name": profile.name_of(path), "unit": FIELDS[path].unit}
            best[site, path] = entry | {"trust_score": after, "gain": after - now}
    return sorted(best.values(), key=lambda entry: -entry["gain"])[:_IMPROVEMENTS_LISTED]


def replacements(before: FactSheet, profile: Profile, overrides: FactSheet) -> list[dict[str, Any]]:
    """Each value that the user or the profile put in the place of the one in `before`."""
    return [
        {
            "field": path,
            "name": profile.name_of(path),
            "unit": FIELDS[path].unit,
            "from": before[path].value if path in before else None,
            "to": evidence.value,
            "by": "user" if path in overrides else "profile",
        }
        for path, evidence in (profile.overrides | overrides).items()
    ]


def _is_whole(evidence: Evidence | None) -> bool:
    """Whether none of a field's evidence is missing. If some is, trying another value would also supply that."""
    return evidence is None or (evidence.shown == 1 and len(set(evidence.counts_as or ())) < 2)


def _changes(metric: Metric, sheet: FactSheet) -> Iterator[dict[str, Any]]:
    """The ends of a scale, the next step of a list of ranges, a tenth or ten times, or any entry of a table."""
    path = metric.inputs[0]
    if metric.type == "property_check":
        return
    if metric.operation in ("privacy_risk", "privacy_spent"):
        epsilon = metric.inputs[1]
        yield {epsilon: _TRIAL_EPSILON} if sheet[path].value else {path: True, epsilon: _TRIAL_EPSILON}
    elif FIELDS[path].kind == "flag":
        # Switching privacy on without an epsilon would gain by hiding the risk.
        needs = {"configuration/dp_epsilon": _TRIAL_EPSILON} if path == "configuration/differential_privacy" else {}
        yield {path: not sheet[path].value} | needs
    elif metric.type == "log_scale":
        low, *_, high = metric.log_edges
        yield from ({path: min(max(sheet[path].value * factor, low), high)} for factor in (0.1, 10))
    elif metric.type == "ranges":
        value, edges = sheet[path].value, metric.edges or []
        below, above = [edge for edge in edges if edge < value], [edge + 1 for edge in edges if edge >= value]
        yield from ({path: step} for step in (*below[-1:], *above[:1]))
    elif metric.type in ("score_mapping", "score_ranking"):
        yield from ({path: name} for name in metric.table or {})
    else:
        yield from ({path: end} for end in (metric.scale if metric.type == "scaled_score" else None) or (0, 1))


def _site_moves(
    scope: Sums, sites: Sequence[PartRow], sheet: FactSheet, profile: Profile
) -> Iterator[tuple[str, dict[str, Any]]]:
    """The heaviest client, had it been on the cleanest grid that the federation already uses."""
    path = "sustainability/avg_carbon_intensity_clients"
    (total,), (weight,) = site_sums(path, profile)
    known = [
        (part.sums.get(total, 0.0) / part.sums[weight], part)
        for part in sites
        if weight in part.sums and "client_intensity.n" in part.sums
    ]
    if known and path in sheet and sheet[path].source != "override" and _is_whole(sheet[path]):
        cleanest = min(intensity for intensity, _ in known)
        excess, part = max(((i - cleanest) * part.sums[weight], part.key) for i, part in known)
        site = next(one.site for _, one in known if one.key == part)
        if site is not None:
            yield site.name or site.node, {path: max(0.0, sheet[path].value - excess / scope[weight])}
