"""A FactSheet holds the raw values that a profile scores. This reads one from a file or the command line."""

import math
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Field, NonNegativeFloat, TypeAdapter, ValidationError

from fedgauge.errors import InputError, suggestion
from fedgauge.model.conduct import NOT_APPLICABLE
from fedgauge.model.fields import FIELDS, Kind
from fedgauge.model.quantities import Evidence
from fedgauge.text import brief, describe, read_json

_SECTIONS = list(dict.fromkeys(path.partition("/")[0] for path in FIELDS))

# The section of a file that says which of its values rest on only a part of the evidence, or count as another.
QUALIFIED = "qualified"

# By field path. A field without evidence is absent.
FactSheet = dict[str, Evidence]

_FLAGS = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}
_BLANKS = frozenset({"", "nan", "null", "n/a"})
_NUMBER = re.compile(r"([-+]?(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?)\s*(%|[kmgt]?)", re.IGNORECASE | re.ASCII)


class _Qualifier(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)

    shown: Annotated[NonNegativeFloat, Field(le=1)] = 1.0
    counts_as: tuple[NonNegativeFloat, NonNegativeFloat] | None = None
    not_applicable: bool = False


_QUALIFIERS = TypeAdapter(dict[str, _Qualifier])


def parse_accuracy(option: str, text: str) -> float:
    """The accuracy that an option gives, as a share. Raises InputError."""
    try:
        return float(parse_value("performance/test_acc_avg", text))
    except InputError:
        raise InputError(f"{option} is a share from 0 to 1, such as 0.9 or 90% (got {text!r}).") from None


def parse_value(path: str, raw: Any) -> Any:
    """The value of a field as written in a file or on the command line; None for a blank one."""
    kind = FIELDS[path].kind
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
    """Read a FactSheet file: its filled fields, labelled with `source`, and a warning for each unknown one."""
    document = read_json(path)
    if not isinstance(document, dict) or document.keys().isdisjoint(_SECTIONS):
        raise InputError(f"{path}: not a FactSheet, which has sections such as {', '.join(_SECTIONS)}.")

    sheet, warnings = {}, []
    for section, values in document.items():
        if section == QUALIFIED:
            continue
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
    try:
        qualified = _QUALIFIERS.validate_python(document.get(QUALIFIED) or {})
    except ValidationError as error:
        raise InputError(f"{path}: in the section {QUALIFIED!r}, {describe(error.errors())}") from None
    for name, qualifier in qualified.items():
        if name not in FIELDS or (qualifier.counts_as and FIELDS[name].kind == "text"):
            raise InputError(f"{path}: the section {QUALIFIED!r} cannot qualify {name!r}.{suggestion(name, FIELDS)}")
        if qualifier.not_applicable:
            sheet.setdefault(name, Evidence(None, NOT_APPLICABLE))
        elif name in sheet:
            ends = qualifier.counts_as and (min(qualifier.counts_as), max(qualifier.counts_as))
            sheet[name] = sheet[name]._replace(shown=qualifier.shown, counts_as=ends)
    return sheet, warnings


def qualifiers(sheet: FactSheet) -> dict[str, dict[str, Any]]:
    """The section `qualified` of a FactSheet's file."""
    found = {
        path: _Qualifier(shown=one.shown, counts_as=one.counts_as, not_applicable=one.source == NOT_APPLICABLE)
        for path, one in sorted(sheet.items())
    }
    return {path: kept for path, one in found.items() if (kept := one.model_dump(mode="json", exclude_defaults=True))}


def unqualified(sheet: FactSheet) -> FactSheet:
    """The sheet with each value at its face."""
    return sheet | {path: Evidence(*one[:3]) for path, one in sheet.items() if one.counts_as or one.shown != 1}


def parse_assignments(assignments: Iterable[str]) -> FactSheet:
    """Read `PATH=VALUE` pairs from the command line."""
    sheet = {}
    for assignment in assignments:
        written, equals, raw = assignment.partition("=")
        if not equals or (value := parse_value(path := field_path(written), raw)) is None:
            raise InputError(f"--set needs PATH=VALUE, such as participants/client_num=100 (got {assignment!r}).")
        sheet[path] = Evidence(value, "override")
    return sheet


def overridden(sheet: FactSheet, overrides: FactSheet) -> FactSheet:
    """The sheet with the user's values in place. A GPU split that described replaced hardware is dropped."""
    stale = {
        f"sustainability/{name}_{side}"
        for side in ("clients", "server")
        if f"sustainability/avg_power_performance_{side}" in overrides
        for name in ("gpu_share", "avg_gpu_power_performance")
    }
    return {path: evidence for path, evidence in sheet.items() if path not in stale} | overrides
