"""Scoring one metric from a FactSheet."""

import math
from collections.abc import Mapping
from types import MappingProxyType
from typing import Any, NamedTuple

from fedgauge.model.accounting import advantage_at
from fedgauge.model.conduct import NOT_APPLICABLE
from fedgauge.model.pointwise import pointwise
from fedgauge.model.quantities import Evidence
from fedgauge.scoring import normalisers
from fedgauge.scoring.factsheet import FactSheet
from fedgauge.scoring.profile import Metric


class MetricResult(NamedTuple):
    """A metric's raw value, its score, and the value's source.

    `score` is None without evidence. `value` may still be set then: to a name that the profile lacks, or to a figure
    that earns nothing yet. `best` is the score that the rest of the evidence could bring, if only a part was shown.
    """

    value: Any = None
    score: float | None = None
    source: str | None = None
    sources: Mapping[str, float] = MappingProxyType({})
    best: float | None = None
    shown: float = 1.0
    counts_as: tuple[float, float] | None = None


# The source of a field that is empty because nobody measured the training. Its value is None.
UNMEASURED = "unmeasured"

_NOTHING = MetricResult()


def score_metric(metric: Metric, sheet: FactSheet) -> MetricResult:
    """Work out one metric's value from a FactSheet, and normalise it. What has not been shown is taken at its worst."""
    evidence = _evidence(metric, sheet)
    if evidence is None:
        return _NOTHING
    if evidence.source in (NOT_APPLICABLE, UNMEASURED):
        return MetricResult(source=evidence.source)
    value, source, sources, shown, counts_as = evidence
    if counts_as is None and shown == 1:
        return MetricResult(value, _directed(metric, value), source, sources)
    ends = [_directed(metric, end) for end in counts_as or (value, value)]
    worst, best = reversed(ends) if metric.direction == "desc" else ends
    if worst is None or best is None or not shown:
        return MetricResult(value, None, source, sources, None, shown)
    return MetricResult(
        value,
        shown * worst,
        source,
        sources,
        shown * best + (1 - shown),
        shown,
        counts_as if value is not None else None,
    )


def unfilled(metric: Metric, sheet: FactSheet) -> list[str]:
    """The metric's inputs that have no value which earns anything. A waived one is not needed while it is off."""
    return [
        path
        for path in metric.inputs
        if (is_empty(sheet, path) or not sheet[path].shown)
        and not ((switch := sheet.get(metric.waived.get(path, ""))) and not switch.value)
    ]


def is_empty(sheet: FactSheet, path: str) -> bool:
    """Whether a field that applies has no value."""
    return path not in sheet or sheet[path].source == UNMEASURED


def _evidence(metric: Metric, sheet: FactSheet) -> Evidence | None:
    if metric.type == "property_check":
        lacking = unfilled(metric, sheet)
        filled = [path not in lacking for path in metric.inputs if _applies(sheet.get(path))]
        return Evidence(normalisers.property_check(filled), "derived") if filled else Evidence(None, NOT_APPLICABLE)
    first, *rest = (sheet.get(path) for path in metric.inputs)
    if first is None or first.value is None or metric.operation == "value":
        return first
    others = [evidence if evidence and evidence.value is not None else None for evidence in rest]
    if metric.operation == "privacy_risk":
        return _privacy_risk(first, *others)
    if metric.operation == "privacy_spent":
        # Without differential privacy there is no epsilon, and it counts as one without bound.
        return others[0] if first.value else Evidence(None, first.source, counts_as=(math.inf, math.inf))
    return _gpu_equivalent(metric, first, *others)


def _applies(evidence: Evidence | None) -> bool:
    return evidence is None or evidence.source != NOT_APPLICABLE


def _privacy_risk(enabled: Evidence, epsilon: Evidence | None, clients: Evidence | None) -> Evidence | None:
    """The best odds of picking out one client among all."""
    if not enabled.value:
        return Evidence(1.0, enabled.source)
    if epsilon is None or clients is None:
        return None
    risk = 1 / (1 + max(0, clients.value - 1) * math.e**-epsilon.value)
    overridden = "override" in (enabled.source, epsilon.source, clients.source)
    return Evidence(risk, "override" if overridden else epsilon.source)


def _gpu_equivalent(metric: Metric, overall: Evidence, share: Evidence | None, gpus: Evidence | None) -> Evidence:
    """The mean, with the GPUs' part moved to the same height on the CPU scale as it has on their own."""
    if share is None or gpus is None or metric.scale is None or metric.gpu_scale is None:
        return overall
    low, high = metric.scale
    moved = low + (high - low) * normalisers.scaled_score(gpus.value, *metric.gpu_scale)
    return overall._replace(value=overall.value + share.value * (moved - gpus.value))


def _directed(metric: Metric, value: Any) -> float | None:
    return score_of(metric, pointwise(advantage_at, value) if metric.operation == "privacy_spent" else value)


def score_of(metric: Metric, value: Any) -> float | None:
    """What a metric's normaliser and direction make of a value. None for a name that its table lacks."""
    score = _normalised(metric, value)
    return 1 - score if score is not None and metric.direction == "desc" else score


def _normalised(metric: Metric, value: Any) -> float | None:
    if metric.type == "log_scale":
        return normalisers.log_scale(value, metric.log_edges)
    if metric.type == "scaled_score" and metric.scale:
        return normalisers.scaled_score(value, *metric.scale)
    if metric.type == "ranges" and metric.edges:
        return normalisers.ranges(value, metric.edges)
    if metric.type in ("score_mapping", "score_ranking") and metric.table:
        entry = metric.entry(value)
        normalise = normalisers.score_mapping if metric.type == "score_mapping" else normalisers.score_ranking
        return None if entry is None else normalise(entry, metric.table)
    return normalisers.true_score(value)
