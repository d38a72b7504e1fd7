"""FederatedTrust's own files: its metric configuration in, and its FactSheet and results out."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from fedgauge.errors import InputError
from fedgauge.model.fields import FIELDS
from fedgauge.scoring.factsheet import QUALIFIED, FactSheet, qualifiers
from fedgauge.scoring.metrics import is_empty

_THEIR_PILLARS = {"federation": "architectural_soundness"}
_OPERATIONS = {"get_value": "value", "check_properties": "value", "get_global_privacy_risk": "privacy_risk"}
_KEYS = {"ranges": "edges", "score_map": "table"}
_EPSILON = "configuration/dp_epsilon"


def profile_document(config: Any, path: Path) -> dict[str, Any]:
    """A file such as eval_metrics_v1.json as a profile, which scores as the prototype does."""
    ours = {theirs: name for name, theirs in _THEIR_PILLARS.items()}
    place = "the top level"
    try:
        pillars = {}
        for pillar, notions in config.items():
            converted = {}
            place = pillar
            for name, notion in notions.items():
                metrics = {}
                place = f"{pillar}.{name}"
                for metric_name, metric in notion["metrics"].items():
                    place = f"{pillar}.{name}.{metric_name}"
                    metrics[metric_name] = _metric(metric)
                converted[name] = notion | {"metrics": metrics}
            pillars[ours.get(pillar, pillar)] = {"notions": converted}
    except (AttributeError, KeyError, TypeError) as error:
        lack = f": {error} is missing or not known" if isinstance(error, KeyError) else ""
        raise InputError(f"{path}: {place} is not as in a FederatedTrust metric configuration{lack}.") from None
    return {"missing": "zero", "metric_weights": "as_given", "notion_weights": "as_given", "pillars": pillars}


def _metric(theirs: dict[str, Any]) -> dict[str, Any]:
    # The prototype goes by `type`, and never reads `score_function`.
    metric = {_KEYS.get(key, key): value for key, value in theirs.items() if key != "score_function"}
    metric["inputs"] = [one["field_path"] for one in theirs["inputs"]]
    metric["operation"] = _OPERATIONS[theirs["operation"]]
    if theirs["type"] == "property_check" and _EPSILON in metric["inputs"]:
        metric["waived"] = {_EPSILON: "configuration/differential_privacy"}
    return metric


def factsheet_document(sheet: FactSheet) -> dict[str, dict[str, Any]]:
    """A FactSheet as JSON. Blank fields are empty strings, as in the prototype's template."""
    document: dict[str, dict[str, Any]] = {}
    for path, field in FIELDS.items():
        if path in sheet or not field.ours:
            section, _, name = path.partition("/")
            is_blank = is_empty(sheet, path) or (sheet[path].value is None and not field.needs_server)
            document.setdefault(section, {})[name] = "" if is_blank else sheet[path].value
    return document | ({QUALIFIED: qualified} if (qualified := qualifiers(sheet)) else {})


def results_document(report: Mapping[str, Any]) -> dict[str, Any]:
    """A report as federatedtrust_results.json, which has two decimals."""
    return {
        "trust_score": _rounded(report["trust_score"]),
        "pillars": _nested(report, ("pillars", "notions", "metrics")),
    }


def _nested(node: Mapping[str, Any], levels: tuple[str, ...]) -> list[dict[str, Any]]:
    level, below = levels[0], levels[1:]
    names = _THEIR_PILLARS if level == "pillars" else {}
    return [
        {
            names.get(name, name): {"score": _rounded(child["score"])}
            | ({below[0]: _nested(child, below)} if below else {})
        }
        for name, child in node[level].items()
    ]


def _rounded(score: float | None) -> float | None:
    return None if score is None else round(score, 2)
