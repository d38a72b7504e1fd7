"""Scoring one metric from a FactSheet."""

import math
from collections.abc import Mapping
from types import MappingProxyType
from typing import Any, NamedTuple

from fedgauge.model.quantities import Evidence
from fedgauge.scoring import normalisers
from fedgauge.scoring.factsheet import FactSheet
from fedgauge.scoring.profile import Metric


class MetricResult(NamedTuple):
    """A metric's raw value, its score, and the value's source.

    `score` is None without evidence. `value` may still be set then, to a name that the profile lacks.
    """

    value: Any = None
    score: float | None = None
    source: str | None = None
    sources: Mapping[str, float] = MappingProxyType({})


# The source of a field that this kind of federation cannot have. Its value is None.
NOT_APPLICABLE = "not_applicable"
# The source of a field that is empty because nobody measured the training. Its value is None.
UNMEASURED = "unmeasured"

_NOTHING = MetricResult()


def score_metric(metric: Metric, sheet: FactSheet) -> MetricResult:
    """Work out one metric's value from a FactSheet, and normalise it."""
    evidence = _evidence(metric, sheet)
    if evidence is None:
        return _NOTHING
    if evidence.source in (NOT_APPLICABLE, UNMEASURED):
        return MetricResult(source=evidence.source)
    score = _normalised(metric, evidence.value)
    if score is not None and metric.direction == "desc":
        score = 1 - score
    return MetricResult(evidence.value, score, evidence.source, evidence.sources)


def unfilled(metric: Metric, sheet: FactSheet) -> list[str]:
    """The metric's inputs that lack a value. A waived one is not needed while its switch is off."""
    return [
        path
        for path in metric.inputs
        if is_empty(sheet, path) and not ((switch := sheet.get(metric.waived.get(path, ""))) and not switch.value)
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
    return Evidence(overall.value + share.value * (moved - gpus.value), overall.source, overall.sources)


def _normalised(metric: Metric, value: Any) -> float | None:
    if metric.type == "scaled_score" and metric.scale:
        return normalisers.scaled_score(value, *metric.scale)
    if metric.type == "ranges" and metric.edges:
        return normalisers.ranges(value, metric.edges)
    if metric.type in ("score_mapping", "score_ranking") and metric.table:
        entry = metric.entry(value)
        normalise = normalisers.score_mapping if metric.type == "score_mapping" else normalisers.score_ranking
        return None if entry is None else normalise(entry, metric.table)
    return normalisers.true_score(value)
