"""From a FactSheet and a profile to the trust score. No weight or threshold lives here."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from operator import mul
from typing import NamedTuple

from fedgauge.model.conduct import NOT_APPLICABLE
from fedgauge.scoring.factsheet import FactSheet
from fedgauge.scoring.metrics import MetricResult, score_metric
from fedgauge.scoring.profile import Mean, MetricKey, Profile


class Score(NamedTuple):
    """The score of a metric, a notion, a pillar or the whole, and the share of it that has evidence.

    `low` and `high` are the score with all that is missing at its worst and at its best.
    """

    value: float | None
    low: float
    high: float
    coverage: float


# Unlike a missing part, it costs no coverage, does not widen the bounds, and never scores 0.
_LEFT_OUT = Score(None, 0.0, 1.0, 1.0)


@dataclass(frozen=True, slots=True)
class Scores:
    """Every score of one FactSheet, from the trust score down to the metrics. Notions are by (pillar, notion).

    Unless `meets_requirement`, the pillars and the whole have earned nothing, whatever their parts would.
    """

    trust: Score
    without_sustainability: float | None
    pillars: dict[str, Score]
    notions: dict[tuple[str, str], Score]
    metrics: dict[MetricKey, Score]
    results: dict[MetricKey, MetricResult]
    meets_requirement: bool = True

    @property
    def provisional(self) -> bool:
        """Whether some pillar has no evidence at all."""
        return not all(pillar.coverage for pillar in self.pillars.values())


def score(sheet: FactSheet, profile: Profile) -> Scores:
    """Score a FactSheet."""
    required = sheet.get(profile.requires or "")
    results = {key: score_metric(metric, sheet) for key, metric in profile.metrics.items()}
    if profile.missing == "unearned":  # full evidence would fill the FactSheet too
        results |= {
            key: results[key]._replace(best=1.0) for key, one in profile.metrics.items() if one.type == "property_check"
        }
    if required is None or required.value:
        return combine(results, profile)
    scores = combine(results, profile, meets_requirement=False)
    # Once it is shown that the requirement is not met, no further evidence could earn anything.
    return replace(scores, trust=scores.trust._replace(high=0.0)) if required.shown else scores


def combine(results: Mapping[MetricKey, MetricResult], profile: Profile, *, meets_requirement: bool = True) -> Scores:
    """Combine the metrics' results into notions, pillars and the trust score."""
    metrics = {key: _of_metric(result, profile) for key, result in results.items()}
    earned = profile.missing == "unearned"
    pillars, notions = {}, {}
    for pillar_name, pillar in profile.pillars.items():
        for notion_name, notion in pillar.notions.items():
            notions[pillar_name, notion_name] = _parent(
                [(metric.weight, metrics[pillar_name, notion_name, name]) for name, metric in notion.metrics.items()],
                notion.mean,
                as_given=profile.metric_weights == "as_given",
                earned=earned,
            )
        whole = _parent(
            [(notion.weight, notions[pillar_name, name]) for name, notion in pillar.notions.items()],
            pillar.mean,
            as_given=profile.notion_weights == "as_given",
            earned=earned,
        )
        is_earned = meets_requirement or whole.value is None
        pillars[pillar_name] = whole if is_earned else whole._replace(value=0.0, low=0.0)

    weighted = {name: (pillar.weight, pillars[name]) for name, pillar in profile.pillars.items()}
    trust = _parent(list(weighted.values()), profile.mean, as_given=False, earned=earned)
    if earned:
        trust = trust._replace(value=trust.low)
    others = [
        (weight, part.low if earned else part.value)
        for name, (weight, part) in weighted.items()
        if name != "sustainability" and weight and part is not _LEFT_OUT
    ]
    without = _mean_of_known(others, profile.mean, False)
    return Scores(trust, without, pillars, notions, metrics, dict(results), meets_requirement)


def weights(scores: Scores, profile: Profile) -> dict[MetricKey, float]:
    """Each metric's share of the trust score, with full evidence. One that does not apply leaves its to the others."""
    found = {}
    for (pillar, notion), of_trust in group_weights(scores, profile)[1].items():
        metrics = profile.pillars[pillar].notions[notion].metrics
        parts = {name: (one.weight, scores.metrics[pillar, notion, name]) for name, one in metrics.items()}
        for name, of_notion in _shares(parts, profile.metric_weights == "as_given").items():
            found[pillar, notion, name] = of_trust * of_notion
    return found


def group_weights(scores: Scores, profile: Profile) -> tuple[dict[str, float], dict[tuple[str, str], float]]:
    """The pillars' and the notions' shares of the trust score. Where weights apply as given, parts do not add up."""
    of_pillars = _shares({name: (one.weight, scores.pillars[name]) for name, one in profile.pillars.items()}, False)
    of_notions = {}
    for pillar_name, pillar in profile.pillars.items():
        parts = {name: (one.weight, scores.notions[pillar_name, name]) for name, one in pillar.notions.items()}
        for name, of_pillar in _shares(parts, profile.notion_weights == "as_given").items():
            of_notions[pillar_name, name] = of_pillars[pillar_name] * of_pillar
    return of_pillars, of_notions


def _shares(parts: Mapping[str, tuple[float, Score]], as_given: bool) -> dict[str, float]:
    kept = {name: 0.0 if part is _LEFT_OUT else weight for name, (weight, part) in parts.items()}
    whole = sum(weight for weight, _ in parts.values()) if as_given else 1.0
    return {name: weight and weight * whole / sum(kept.values()) for name, weight in kept.items()}


def _of_metric(result: MetricResult, profile: Profile) -> Score:
    if result.source == NOT_APPLICABLE:
        return _LEFT_OUT
    if result.score is None:
        return Score(0.0 if profile.missing == "zero" else None, 0.0, 1.0, 0.0)
    return Score(result.score, result.score, result.score if result.best is None else result.best, 1.0)


def _parent(children: list[tuple[float, Score]], mean: Mean, *, as_given: bool, earned: bool) -> Score:
    """With `earned`, the parent's score is its lower bound: a part without evidence adds nothing to it."""
    if any(child is _LEFT_OUT or not weight for weight, child in children):
        kept = [(weight, child) for weight, child in children if weight and child is not _LEFT_OUT]
        if not kept:
            return _LEFT_OUT
        # The others take over the weight, which matters where weights apply as given.
        scale = sum(weight for weight, _ in children) / sum(weight for weight, _ in kept)
        children = [(weight * scale, child) for weight, child in kept]
    shares, parts = zip(*children, strict=True)
    values, lows, highs, coverages = zip(*parts, strict=True)
    value = None if earned else _mean_of_known(zip(shares, values, strict=True), mean, as_given)
    if value is not None and lows == highs and all(coverage == 1 for coverage in coverages):
        return Score(value, value, value, 1.0)
    low, coverage = _mean(shares, lows, mean, as_given), _mean(shares, coverages, "arithmetic", False)
    return Score(low if earned and coverage else value, low, _mean(shares, highs, mean, as_given), coverage)


def _mean_of_known(weighted: Iterable[tuple[float, float | None]], mean: Mean, as_given: bool) -> float | None:
    known = [(weight, value) for weight, value in weighted if value is not None]
    return _mean([weight for weight, _ in known], [value for _, value in known], mean, as_given) if known else None


def _mean(shares: Sequence[float], values: Sequence[float], mean: Mean, as_given: bool) -> float:
    total = 1.0 if as_given else sum(shares)
    if mean == "geometric":
        product: float = math.prod(value ** (share / total) for share, value in zip(shares, values, strict=True))
        return product
    weighted: float = sum(map(mul, shares, values))
    return weighted / total
