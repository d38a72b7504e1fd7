"""Saved rescorings. `F@name` names the variant `name` of the federation F wherever a report can be asked for."""

import re
import time
from collections.abc import Iterable, Sequence

from fedgauge.amounts import iso_time
from fedgauge.errors import InputError
from fedgauge.model.rows import ScoreRow, VariantRow
from fedgauge.model.series import Series
from fedgauge.scoring.report import Report

_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9._-]{0,62}")
# A stored report is one InfluxDB field, which must stay well below a megabyte.
_SITES_KEPT = 200


def scores_name(variant: str) -> str:
    """The profile name that a variant's scores are stored under. No real profile's can begin like it."""
    return f"@{variant}"


def not_a_federation(report: Report) -> InputError:
    """The error for asking of a variant what only its federation can answer."""
    name, original = report["federation"], report["variant"]["of"]
    return InputError(f"{name} is a variant, and stands as it was saved. Name its federation, {original!r}.")


def check_unused(series: Series, federation: str, name: str) -> None:
    """Raise InputError unless a new variant can have this name."""
    if not _NAME.fullmatch(name):
        raise InputError(f"--save: a name has up to 63 letters, digits, dots, dashes and underscores (got {name!r}).")
    if series.federation(f"{federation}@{name}"):
        raise InputError(f"{federation}@{name} is a federation's name. Choose another one.")
    if any(row.name == name for row in series.variants(federation)):
        raise InputError(f"{federation}@{name} exists already, and a variant never changes. Choose another name.")


def save(series: Series, name: str, report: Report, scores: Iterable[Sequence[ScoreRow]]) -> None:
    """Store a variant. Its scores go first, so that it exists only once they all do."""
    federation = report["federation"]
    for piece in scores:
        series.write_scores(piece)
    now = time.time_ns()
    about = {"name": name, "of": federation, "saved_at": iso_time(now // 10**9)}
    kept = {"federation": f"{federation}@{name}", "variant": about, "sites": report["sites"][:_SITES_KEPT]}
    series.write_variant(VariantRow(federation, name, report | kept, now))


def summary(row: VariantRow) -> Report:
    """A variant as its federation's report lists it. `before` is the original in the variant's last round."""
    report = row.report
    return {
        **report["variant"],
        "federation": report["federation"],
        "changes": [cause["change"] for cause in report["causes"]],
        "first_round": report["range"]["first_round"],
        "last_round": report["range"]["last_round"],
        **headline(report),
        "before": headline(report["before"]),
    }


def headline(report: Report) -> Report:
    """The figures by which one scoring of a run is set beside another."""
    return {
        "profile": report["profile"],
        "trust_score": report["trust_score"],
        "sustainability": report["pillars"].get("sustainability", {}).get("score"),
        "emissions_g": report["emissions_g"]["total"],
        "energy_kwh": report["energy_kwh"]["total"],
    }
