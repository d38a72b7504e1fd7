"""A FederatedScope run's plan. config.yaml says what ran, and the FactSheet fills in what it does not say."""

import math
from collections.abc import Mapping
from typing import Any

from fedgauge.collectors.importers.parts import Document
from fedgauge.model.facts import CONFIG_PATHS
from fedgauge.model.values import MAX_TEXT_CHARS

# FactSheet values by field path, as scoring/factsheet.py reads them.
Stated = Mapping[str, Any]

_DESCRIPTIONS = ("overview", "purpose", "background", "provenance", "preprocessing", "model_type")
_WHOLE = ("clients", "rounds", "local_steps", "model_parameters")
_MODELS = {"convnet2": "CNN", "convnet5": "CNN", "vgg11": "CNN", "lr": "logistic regression", "mlp": "MLP"}
_PERSONALISED = ("ditto", "pfedme", "fedbn", "fedem")


def setting(config: Document, path: str) -> Any:
    """The value at a dotted path such as `federate.client_num`, or None."""
    value: Any = config
    for key in path.split("."):
        value = value.get(key) if isinstance(value, dict) else None
    return value


def plan(config: Document, sheet: Stated) -> tuple[Document, list[str]]:
    """The fields of a `config` event, and the FactSheet's fields that state something other than what ran."""
    stated = _cleaned({name: sheet.get(path) for name, path in CONFIG_PATHS.items()})
    ran = _cleaned(_configured(config)) if config else {}
    fields = stated | ran | {name: stated[name] for name in _DESCRIPTIONS if name in stated}
    if not fields.get("differential_privacy"):
        fields.pop("dp_epsilon", None)
    numeric = [name for name in fields if name in stated and isinstance(fields[name], int | float)]
    return fields, [CONFIG_PATHS[name] for name in numeric if _differs(fields[name], stated[name])]


def _differs(ran: float, stated: object) -> bool:
    return not isinstance(stated, int | float) or not math.isclose(min(ran, 1e300), stated, rel_tol=0.01)


def _configured(config: Document) -> Document:
    def positive(path: str) -> Any:
        """FederatedScope writes 0 or -1 for a number that is not set."""
        value = setting(config, path)
        return None if isinstance(value, int | float) and value <= 0 else value

    clients, sampled = positive("federate.client_num"), positive("federate.sample_client_num")
    counts = isinstance(clients, int) and isinstance(sampled, int)
    method, model = _text(setting(config, "federate.method")), _text(setting(config, "model.type"))
    variant = next((name for name in ("FedOpt", "FedProx") if setting(config, f"{name.lower()}.use") is True), None)
    privacy = next((name for name in ("nbafl", "sgdmf") if setting(config, f"{name}.use") is True), None)
    return {
        "overview": setting(config, "expname"),
        "provenance": setting(config, "data.type"),
        "preprocessing": setting(config, "data.transform"),
        "clients": clients,
        "selection_rate": min(sampled, clients) / clients if counts else positive("federate.sample_client_rate"),
        "selector": setting(config, "federate.sampler"),
        "algorithm": variant if variant and method.lower() == "fedavg" else method,
        "model_type": _MODELS.get(model.lower(), model),
        "personalization": bool(setting(config, "personalization.local_param")) or method.lower() in _PERSONALISED,
        "differential_privacy": privacy is not None,
        "dp_epsilon": positive(f"{privacy}.epsilon"),
        "rounds": positive("federate.total_round_num"),
        "learning_rate": positive("train.optimizer.lr"),
        "local_steps": positive("train.local_update_steps"),
    }


def _cleaned(fields: Document) -> Document:
    cleaned = {}
    for name, value in fields.items():
        if name in (*_DESCRIPTIONS, "selector", "algorithm"):
            value = _text(value)[:MAX_TEXT_CHARS] or None
        elif isinstance(value, str):
            value = _number(value)  # YAML 1.1 reads 1e-3 as text
        elif not isinstance(value, int | float | None):
            value = type(value).__name__  # for the error to name. Aliases can make its text enormous.
        if name in _WHOLE and isinstance(value, float) and math.isfinite(value):
            value = round(value)
        if value is not None:
            cleaned[name] = value
    return cleaned


def _number(text: str) -> float | str | None:
    try:
        return float(text) if text.strip() else None
    except ValueError:
        return text


def _text(value: object) -> str:
    """Of a list of transforms, their names. Their arguments may hold paths."""
    if isinstance(value, list):
        steps = [step[0] if isinstance(step, list) and step else step for step in value[:100]]
        return ", ".join(step for step in steps if isinstance(step, str))
    return str(value).strip() if isinstance(value, str | int | float) else ""
