"""What a report lacks, and what would raise its score."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from fedgauge.model.fields import FIELDS
from fedgauge.model.quantities import Evidence
from fedgauge.model.rows import PartRow
from fedgauge.model.sums import Sums, mean
from fedgauge.scoring.engine import Scores, score
from fedgauge.scoring.factsheet import FactSheet, overridden
from fedgauge.scoring.metrics import unfilled
from fedgauge.scoring.profile import Metric, Profile

_IMPROVEMENTS_LISTED = 5
# Differential privacy is tried at this epsilon, a usual bound for strong privacy.
_TRIAL_EPSILON = 1.0


def missing(sheet: FactSheet, scores: Scores, profile: Profile, reasons: Mapping[str, str]) -> list[dict[str, Any]]:
    """Each empty field that the profile wants, with the metrics that wait for it and the call that fills it."""
    waiting: dict[str, list[str]] = {}
    for key, metric in profile.metrics.items():
        if metric.type == "property_check" or scores.results[key].score is None:
            needed = metric.inputs[:1] if metric.operation == "gpu_equivalent" else metric.inputs
            for path in unfilled(metric, sheet):
                if path in needed:
                    waiting.setdefault(path, []).append(".".join(key))
    return [
        {"field": path, "metrics": waiting[path], "call": field.call, "reason": reasons.get(path)}
        for path, field in FIELDS.items()
        if path in waiting
    ]


def improvements(
    sheet: FactSheet, scores: Scores, profile: Profile, scope: Sums | None = None, sites: Sequence[PartRow] = ()
) -> list[dict[str, Any]]:
    """The single changes that would raise the score most, each scored by trying it.

    An entry's `set` holds what `--set` needs to get the same score.
    """
    now = scores.trust.value or 0.0
    trials = [
        (None, change)
        for key, metric in profile.metrics.items()
        if scores.results[key].score is not None
        for change in _changes(metric, sheet)
    ]
    best: dict[object, dict[str, Any]] = {}
    for site, change in [*trials, *_site_moves(scope or {}, sites, sheet)]:
        tried = overridden(sheet, {path: Evidence(value, "override") for path, value in change.items()})
        after = score(tried, profile).trust.value or 0.0
        path = next(iter(change))
        if after - now > best.get((site, path), {}).get("gain", 1e-9):
            entry = {"field": path, "from": sheet[path].value, "to": change[path], "site": site, "set": change}
            best[site, path] = entry | {"trust_score": after, "gain": after - now}
    return sorted(best.values(), key=lambda entry: -entry["gain"])[:_IMPROVEMENTS_LISTED]


def _changes(metric: Metric, sheet: FactSheet) -> Iterator[dict[str, Any]]:
    """The ends of a scale, the next step of a list of ranges, or any entry of a table."""
    path = metric.inputs[0]
    if metric.type == "property_check":
        return
    if metric.operation == "privacy_risk":
        epsilon = metric.inputs[1]
        yield {epsilon: _TRIAL_EPSILON} if sheet[path].value else {path: True, epsilon: _TRIAL_EPSILON}
    elif FIELDS[path].kind == "flag":
        # Switching privacy on without an epsilon would gain by hiding the risk.
        needs = {"configuration/dp_epsilon": _TRIAL_EPSILON} if path == "configuration/differential_privacy" else {}
        yield {path: not sheet[path].value} | needs
    elif metric.type == "ranges":
        value, edges = sheet[path].value, metric.edges or []
        below, above = [edge for edge in edges if edge < value], [edge + 1 for edge in edges if edge >= value]
        yield from ({path: step} for step in (*below[-1:], *above[:1]))
    elif metric.type in ("score_mapping", "score_ranking"):
        yield from ({path: name} for name in metric.table or {})
    else:
        yield from ({path: end} for end in (metric.scale if metric.type == "scaled_score" else None) or (0, 1))


def _site_moves(scope: Sums, sites: Sequence[PartRow], sheet: FactSheet) -> Iterator[tuple[str, dict[str, Any]]]:
    """The heaviest client, had it been on the cleanest grid that the federation already uses."""
    path, name = "sustainability/avg_carbon_intensity_clients", "client_intensity"
    known = [(intensity, part) for part in sites if (intensity := mean(part.sums, name)) is not None]
    if known and path in sheet and sheet[path].source != "override":
        cleanest = min(intensity for intensity, _ in known)
        excess, part = max(((i - cleanest) * part.sums[f"{name}.n"], part.key) for i, part in known)
        site = next(one.site for _, one in known if one.key == part)
        if site is not None:
            yield site.name or site.node, {path: sheet[path].value - excess / scope[f"{name}.n"]}
