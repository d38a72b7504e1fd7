"""From a FactSheet and a profile to the trust score. No weight or threshold lives here."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from fedgauge.scoring.factsheet import FactSheet
from fedgauge.scoring.metrics import NOT_APPLICABLE, UNMEASURED, MetricResult, score_metric
from fedgauge.scoring.profile import Mean, MetricKey, Profile


class Score(NamedTuple):
    """The score of a metric, a notion, a pillar or the whole, and the share of it that has evidence.

    `low` and `high` are the score with every missing metric at 0 and at 1.
    """

    value: float | None
    low: float
    high: float
    coverage: float


# Unlike a missing part, it costs no coverage, does not widen the bounds, and never scores 0.
_LEFT_OUT = Score(None, 0.0, 1.0, 1.0)


@dataclass(frozen=True, slots=True)
class Scores:
    """Every score of one FactSheet, from the trust score down to the metrics. Notions are by (pillar, notion)."""

    trust: Score
    without_sustainability: float | None
    pillars: dict[str, Score]
    notions: dict[tuple[str, str], Score]
    metrics: dict[MetricKey, Score]
    results: dict[MetricKey, MetricResult]

    @property
    def provisional(self) -> bool:
        """Whether some pillar has no evidence at all."""
        return not all(pillar.coverage for pillar in self.pillars.values())


def score(sheet: FactSheet, profile: Profile) -> Scores:
    """Score a FactSheet."""
    return combine({key: score_metric(metric, sheet) for key, metric in profile.metrics.items()}, profile)


def combine(results: Mapping[MetricKey, MetricResult], profile: Profile) -> Scores:
    """Combine the metrics' results into notions, pillars and the trust score."""
    missing = Score(0.0 if profile.missing == "zero" else None, 0.0, 1.0, 0.0)
    metrics = {
        key: missing if result.score is None else Score(result.score, result.score, result.score, 1.0)
        for key, result in results.items()
    }
    metrics |= {key: _LEFT_OUT for key, result in results.items() if result.source == NOT_APPLICABLE}
    pillars, notions = {}, {}
    for pillar_name, pillar in profile.pillars.items():
        for notion_name, notion in pillar.notions.items():
            notions[pillar_name, notion_name] = _parent(
                [(metric.weight, metrics[pillar_name, notion_name, name]) for name, metric in notion.metrics.items()],
                notion.mean,
                as_given=profile.metric_weights == "as_given",
            )
        pillars[pillar_name] = _parent(
            [(notion.weight, notions[pillar_name, name]) for name, notion in pillar.notions.items()],
            pillar.mean,
            as_given=profile.notion_weights == "as_given",
        )
    # Or else a run would gain by not measuring: what is left of the pillar would stand for all of it.
    for name in {key[0] for key, result in results.items() if result.source == UNMEASURED}:
        if pillars[name].value is not None:
            pillars[name] = pillars[name]._replace(value=pillars[name].low)

    weighted = {name: (pillar.weight, pillars[name]) for name, pillar in profile.pillars.items()}
    trust = _parent(list(weighted.values()), profile.mean, as_given=False)
    others = [(weight, part.value) for name, (weight, part) in weighted.items() if name != "sustainability"]
    return Scores(trust, _mean(others, profile.mean, as_given=False), pillars, notions, metrics, dict(results))


def _parent(children: list[tuple[float, Score]], mean: Mean, *, as_given: bool) -> Score:
    if any(child is _LEFT_OUT for _, child in children):
        kept = [(weight, child) for weight, child in children if child is not _LEFT_OUT]
        if not kept:
            return _LEFT_OUT
        # The others take over the weight, which matters where weights apply as given.
        scale = sum(weight for weight, _ in children) / sum(weight for weight, _ in kept)
        children = [(weight * scale, child) for weight, child in kept]
    value = _mean(((weight, child.value) for weight, child in children), mean, as_given=as_given)
    if value is not None and all(child.coverage == 1 for _, child in children):
        return Score(value, value, value, 1.0)
    return Score(
        value,
        _mean(((weight, child.low) for weight, child in children), mean, as_given=as_given) or 0.0,
        _mean(((weight, child.high) for weight, child in children), mean, as_given=as_given) or 0.0,
        _mean(((weight, child.coverage) for weight, child in children), "arithmetic", as_given=False) or 0.0,
    )


def _mean(weighted: Iterable[tuple[float, float | None]], mean: Mean, *, as_given: bool) -> float | None:
    known = [(weight, value) for weight, value in weighted if value is not None]
    if not known:
        return None
    total = 1.0 if as_given else sum(weight for weight, _ in known)
    if mean == "geometric":
        product: float = math.prod(value ** (weight / total) for weight, value in known)
        return product
    return sum(weight * value for weight, value in known) / total
