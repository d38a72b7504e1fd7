"""The FactSheet: the raw values that a profile scores, under FederatedTrust's field names."""

import math
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from fedgauge.errors import InputError, suggestion
from fedgauge.text import brief, read_json

Kind = Literal["text", "flag", "share", "amount", "bytes", "number"]

_SECTIONS: dict[str, dict[str, Kind]] = {
    "project": {"overview": "text", "purpose": "text", "background": "text"},
    "data": {"provenance": "text", "preprocessing": "text", "avg_entropy": "amount"},
    "participants": {
        "client_num": "amount",
        "sample_client_rate": "share",
        "client_selector": "text",
        "avg_dataset_size": "amount",
    },
    "configuration": {
        "optimization_algorithm": "text",
        "training_model": "text",
        "personalization": "flag",
        "differential_privacy": "flag",
        "dp_epsilon": "amount",
        "trainable_param_num": "amount",
        "total_round_num": "amount",
        "learning_rate": "amount",
        "local_update_steps": "amount",
    },
    "performance": {
        "test_loss_avg": "number",
        "test_acc_avg": "share",
        "test_feature_importance_cv": "amount",
        "test_clever": "amount",
    },
    "fairness": {"test_acc_cv": "amount", "selection_cv": "amount", "class_imbalance": "amount"},
    "system": {
        "avg_time_minutes": "amount",
        "avg_model_size": "amount",
        "avg_upload_bytes": "bytes",
        "avg_download_bytes": "bytes",
        "total_upload_bytes": "bytes",
        "total_download_bytes": "bytes",
    },
    "sustainability": {
        "avg_carbon_intensity_server": "amount",
        "avg_carbon_intensity_clients": "amount",
        "avg_power_performance_clients": "amount",
        "avg_power_performance_server": "amount",
        "emissions_training": "amount",
        "emissions_aggregation": "amount",
        "emissions_communication_uplink": "amount",
        "emissions_communication_downlink": "amount",
    },
}
# FederatedTrust has no evaluation phase, and does not tell GPUs from CPUs.
OUR_FIELDS: dict[str, Kind] = {
    "sustainability/emissions_evaluation": "amount",
    "sustainability/gpu_share_clients": "share",
    "sustainability/gpu_share_server": "share",
    "sustainability/avg_gpu_power_performance_clients": "amount",
    "sustainability/avg_gpu_power_performance_server": "amount",
}
FIELDS: dict[str, Kind] = {
    f"{section}/{name}": kind for section, kinds in _SECTIONS.items() for name, kind in kinds.items()
} | OUR_FIELDS

# Each phase's field and its grams per unit. FederatedTrust writes compute in kg and communication in g.
EMISSION_FIELDS = {
    "training": ("sustainability/emissions_training", 1000),
    "aggregation": ("sustainability/emissions_aggregation", 1000),
    "evaluation": ("sustainability/emissions_evaluation", 1000),
    "uplink": ("sustainability/emissions_communication_uplink", 1),
    "downlink": ("sustainability/emissions_communication_downlink", 1),
}


@dataclass(frozen=True, slots=True)
class Evidence:
    """A value and where it came from. `sources` gives the shares behind a source of `mixed`."""

    value: Any
    source: str
    sources: Mapping[str, float] = field(default_factory=dict)


# By field path. A field without evidence is absent.
FactSheet = dict[str, Evidence]

_FLAGS = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}
_BLANKS = frozenset({"", "nan", "null", "n/a"})
_NUMBER = re.compile(r"([-+]?(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?)\s*(%|[kmgt]?)", re.IGNORECASE | re.ASCII)


def parse_value(path: str, raw: Any) -> Any:
    """The value of a field as written in a file or on the command line; None for a blank one."""
    kind = FIELDS[path]
    text = raw.strip().lower() if isinstance(raw, str) else None
    if raw is None or raw in ([], {}) or text in _BLANKS or (isinstance(raw, float) and math.isnan(raw)):
        return None
    if kind == "text":
        return raw.strip() if isinstance(raw, str) else raw
    if text == "none":
        return None
    if kind == "flag":
        flag = _FLAGS.get(text or str(raw).lower().removesuffix(".0"))
        if flag is None:
            raise InputError(f"{path} must be true or false (got {brief(raw)}).")
        return flag

    value = _number(text, kind) if text else raw
    if isinstance(value, bool) or not isinstance(value, int | float) or not abs(value) < 1e300:
        raise InputError(f"{path} must be a number such as 1200, 0.5, 10e6 or 2.86M (got {brief(raw)}).")
    if kind == "share" and not 0 <= value <= 1:
        raise InputError(f"{path} is a share from 0 to 1, such as 0.6 or 60% (got {brief(raw)}).")
    if kind != "number" and value < 0:
        raise InputError(f"{path} cannot be negative (got {brief(raw)}).")
    return value


def _number(text: str, kind: Kind) -> float | None:
    if not (match := _NUMBER.fullmatch(text)):
        return None
    if match[2] == "%":
        return float(match[1]) / 100 if kind == "share" else None
    # FederatedScope prints byte counts in powers of 1024.
    step = 1024 if kind == "bytes" else 1000
    return float(match[1]) * float(step ** ("kmgt".index(match[2]) + 1) if match[2] else 1)


def field_path(written: str) -> str:
    """The full path of a field, written with / or with a dot, or by its last part alone."""
    path = written.strip().replace(".", "/")
    for known in FIELDS:
        if path in (known, known.partition("/")[2]):
            return known
    choices = FIELDS if "/" in path else (known.partition("/")[2] for known in FIELDS)
    raise InputError(f"{written!r} is not a FactSheet field.{suggestion(path, choices)}")


def read_factsheet(path: Path, source: str) -> tuple[FactSheet, list[str]]:
    """The filled fields, labelled with `source`, and a warning for each field that is not known."""
    document = read_json(path)
    if not isinstance(document, dict) or not _SECTIONS.keys() & document.keys():
        raise InputError(f"{path}: not a FactSheet, which has sections such as {', '.join(_SECTIONS)}.")

    sheet, warnings = {}, []
    for section, values in document.items():
        if section not in _SECTIONS:
            warnings.append(f"{path}: the section {section!r} is not scored.{suggestion(section, _SECTIONS)}")
            continue
        if values and not isinstance(values, dict):
            raise InputError(f"{path}: the section {section!r} must be an object (got {brief(values)}).")
        for name, raw in (values or {}).items():
            if (name := f"{section}/{name}") not in FIELDS:
                warnings.append(f"{path}: the field {name!r} is not scored.{suggestion(name, FIELDS)}")
                continue
            try:
                value = parse_value(name, raw)
            except InputError as error:
                raise InputError(f"{path}: {error}") from None
            if value is not None:
                sheet[name] = Evidence(value, source)
    return sheet, warnings


def parse_assignments(assignments: Iterable[str]) -> FactSheet:
    """`PATH=VALUE` pairs from the command line."""
    sheet = {}
    for assignment in assignments:
        written, equals, raw = assignment.partition("=")
        if not equals or (value := parse_value(path := field_path(written), raw)) is None:
            raise InputError(f"--set needs PATH=VALUE, such as participants/client_num=100 (got {assignment!r}).")
        sheet[path] = Evidence(value, "override")
    return sheet


def overridden(sheet: FactSheet, overrides: FactSheet) -> FactSheet:
    """The user's values win. A GPU split that described the replaced hardware goes with it."""
    stale = {
        f"sustainability/{name}_{side}"
        for side in ("clients", "server")
        if f"sustainability/avg_power_performance_{side}" in overrides
        for name in ("gpu_share", "avg_gpu_power_performance")
    }
    return {path: evidence for path, evidence in sheet.items() if path not in stale} | overrides
