"""A profile in words: how a metric's value becomes its score, and how the scores combine."""

from collections import defaultdict
from collections.abc import Iterator

from fedgauge.amounts import figure
from fedgauge.model.fields import FIELDS
from fedgauge.scoring.metrics import score_of
from fedgauge.scoring.profile import Metric, Profile

# `advantage_at` for three epsilons. Working them out would load SciPy for every report.
_ADVANTAGES = {1: 0.106618, 2: 0.198013, 8: 0.595164}
_MISSING = {
    "skip": "A metric without evidence is left out, and the others share its weight.",
    "zero": "A metric without evidence scores 0.",
    "unearned": "A metric without evidence earns nothing, so a score is what has been shown so far.",
}
_EVIDENCE = {
    "declared": "Where a declared value and the run disagree, the declaration counts.",
    "observed": "Where a declared value and the run disagree, the run counts.",
}


def method(profile: Profile) -> list[str]:
    """The profile's rules for combining scores, as sentences."""
    sentences = [
        "Each metric's value becomes a score from 0 (worst) to 1 (best). A notion is the weighted mean of its metrics, "
        "a pillar that of its notions, and the trust score that of the pillars."
    ]
    if geometric := list(_geometric(profile)):
        sentences.append(f"The mean is geometric, so that one low part pulls it down, for {', '.join(geometric)}.")
    if "as_given" in (profile.metric_weights, profile.notion_weights):
        sentences.append("Weights are not divided by their sum, so a score may end below 1, or pass it.")
    sentences += [_MISSING[profile.missing], _EVIDENCE[profile.evidence]]
    if profile.requires:
        sentences.append(f"Without {_spaced(profile.name_of(profile.requires))}, every pillar is 0.")
    return sentences


def _geometric(profile: Profile) -> Iterator[str]:
    if profile.mean == "geometric":
        yield "the trust score"
    for name, pillar in profile.pillars.items():
        means = [(name, pillar.mean), *((part, notion.mean) for part, notion in pillar.notions.items())]
        yield from (_spaced(part) for part, mean in means if mean == "geometric")


def scale(metric: Metric, profile: Profile) -> str:
    """How a metric's value becomes its score. The scores that it quotes come from the metric's own normaliser."""
    if metric.type == "property_check":
        share = "1 less the share" if metric.direction == "desc" else "The share"
        return f"{share} of these that are known: {', '.join(_spaced(profile.name_of(one)) for one in metric.inputs)}."
    if metric.type in ("score_mapping", "score_ranking"):
        return _by_name(metric)
    if metric.operation == "privacy_spent":
        points = ", ".join(f"{epsilon} scores {_score(metric, gain)}" for epsilon, gain in _ADVANTAGES.items())
        return f"An epsilon of {points}, and no differential privacy scores {_score(metric, 1)}."
    if metric.operation == "value" and FIELDS[metric.main_input].kind == "flag":
        return f"Yes scores {_score(metric, 1)}, and no scores {_score(metric, 0)}."
    text = _in_steps(metric) if metric.type == "ranges" else _between_ends(metric)
    if metric.operation == "gpu_equivalent":
        ends = " to ".join(_value(metric, end) for end in metric.gpu_scale or ())
        text += f" A GPU's figure is first moved here from its own scale of {ends}."
    return text


def _by_name(metric: Metric) -> str:
    names: dict[str, list[str]] = defaultdict(list)
    for name in sorted(metric.table or {}, key=lambda name: -(score_of(metric, name) or 0)):
        names[_score(metric, name)].append(name)
    for part, name in metric.containing.items():
        names[_score(metric, name)].append(f"a name with “{part}”")
    listed = "; ".join(f"{score} for {', '.join(its)}" for score, its in names.items())
    other = "is no evidence" if metric.otherwise is None else f"scores {_score(metric, '')}"
    return f"{listed}. Any other name {other}."


def _in_steps(metric: Metric) -> str:
    edges = metric.edges or []
    steps = "; ".join(f"up to {_value(metric, edge)} scores {_score(metric, edge)}" for edge in edges)
    return f"In steps: {steps}; and more scores {_score(metric, float('inf'))}."


def _between_ends(metric: Metric) -> str:
    points = {"log_scale": metric.log_edges, "scaled_score": list(metric.scale or ())}.get(metric.type, [0, 1])
    *first, last = (f"{_value(metric, point)} scores {_score(metric, point)}" for point in points)
    between = "in a straight line"
    if metric.type == "log_scale" and points[-2] > 0:
        between = "on a logarithmic scale" + ("" if points[0] > 0 else f" from {_value(metric, points[1])} up")
    return f"{', '.join(first)} and {last}, {between}."


def _value(metric: Metric, value: float) -> str:
    return figure(value, metric.unit) + (" g/kWh" if metric.unit == "g/kWh" else "")


def _score(metric: Metric, value: object) -> str:
    return f"{round(score_of(metric, value) or 0, 3):g}"


def _spaced(name: str) -> str:
    return name.replace("_", " ")
