"""Federations and variants side by side."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import pandas as pd

from fedgauge.amounts import GRAMS, scaled
from fedgauge.model.phases import COMPUTE_PHASES, DIRECTIONS
from fedgauge.scoring.footprint.dominance import dominant_in_report
from fedgauge.scoring.report import Report
from fedgauge.scoring.results.differences import between_runs, within_groups
from fedgauge.scoring.results.groups import grouped, statistics
from fedgauge.scoring.results.patterns import expand
from fedgauge.scoring.results.tables import Results, as_frame

# A mean of sums can fall short of the figure that every client reported, by its last digits.
_ROUNDING = 1e-9
_COPIED = (
    *("profile", "profile_version", "rounds", "last_round", "finished", "clients", "trust_score", "coverage"),
    *("bounds", "energy_kwh", "emissions_g", "bytes", "energy_sources", "intensity_sources"),
)


class Comparison(NamedTuple):
    """The JSON document of a comparison, and each run's learning curve by its name."""

    document: Report
    curves: dict[str, pd.DataFrame]


def comparison(results: Results, wanted: Sequence[str], accuracy: float | None, by: Sequence[str] = ()) -> Comparison:
    """Compare the runs that some names and patterns stand for, and with `by`, their groups by those tags.

    It gives what each emitted to reach `accuracy`: by default, the highest that all who reported any have reached.
    """
    names, by = expand(results, wanted), list(dict.fromkeys(by))
    reports = {name: results.report(name) for name in names}
    curves = {name: as_frame(results.table(name, "curve")) for name in reports}
    if accuracy is None:
        accuracy = min((best for curve in curves.values() if (best := _best(curve)) is not None), default=None)
    # A run that is named twice must not count twice in a mean.
    entries = [_entry(name, reports) | _learning(curves[name], accuracy) for name in (reports if by else names)]
    groups = grouped(entries, by)
    document = {
        "accuracy": accuracy,
        "federations": entries,
        "by": by,
        "groups": [statistics(group) for group in groups],
        "warnings": [*between_runs(entries), *within_groups(groups)],
    }
    return Comparison(document, curves)


def _entry(name: str, reports: Mapping[str, Report]) -> Report:
    """A run's figures. A variant of an earlier release lacks the keys that are read with `get`."""
    report = reports[name]
    sent = sum(report["bytes"].values())
    return {
        "federation": name,
        "tags": report.get("tags", {}),
        **{key: report[key] for key in _COPIED},
        "imported": report.get("imported", False),
        "missing_evidence": report.get("missing_evidence"),
        "pillars": {name: pillar["score"] for name, pillar in report["pillars"].items()},
        "emissions_g_per_round": report["emissions_g"]["total"] / report["rounds"] if report["rounds"] else None,
        "computing_g": _grams(report, COMPUTE_PHASES),
        "communication_g": _grams(report, DIRECTIONS),
        "kwh_per_byte": sum(report["energy_kwh"][way] for way in DIRECTIONS) / sent if sent else None,
        "regions": sorted(report["regions"]),
        "processors": sorted({one["name"] for site in report["sites"] for one in site["processors"]}),
        "dominant_assumption": dominant_in_report(report["emissions_g"], report["intensity_sources"]),
        "unmeasured": report.get("unmeasured", []),
        "warnings": [*report["warnings"], *_unlike(report, reports)],
    }


def _learning(curve: pd.DataFrame, accuracy: float | None) -> Report:
    first = curve[curve["accuracy"] >= accuracy - _ROUNDING].head(1) if accuracy is not None else curve.head(0)
    return {
        "accuracy": _last(curve["accuracy"]),
        "accuracy_by": next(iter(curve["accuracy_by"].dropna().tail(1)), None),
        "loss": _last(curve["loss"]),
        "best_accuracy": _best(curve),
        "to_accuracy": {"round": int(first["round"].iloc[0]), "emissions_g": _last(first["cumulative_g"])}
        if len(first)
        else None,
    }


def _last(figures: pd.Series) -> float | None:
    return next(map(float, figures.tail(1).dropna()), None)


def _best(curve: pd.DataFrame) -> float | None:
    return max(map(float, curve["accuracy"].dropna()), default=None)


def _grams(report: Report, phases: Sequence[str]) -> float | None:
    """The emissions of some phases together; None if none of them was measured."""
    measured = [phase for phase in phases if phase not in report.get("unmeasured", ())]
    return sum(report["emissions_g"][phase] for phase in measured) if measured else None


def _unlike(report: Report, reports: Mapping[str, Report]) -> Iterator[str]:
    """For a variant that ends before the original beside it, what that had reached by the same round."""
    original = reports.get(report["variant"]["of"]) if "variant" in report else None
    if original and original["last_round"] != report["last_round"]:
        before = report["before"]
        trust = "" if before["trust_score"] is None else f", and its trust was {before['trust_score']:.3f}"
        yield (
            f"It ends in round {report['last_round']:,}, and the original in {original['last_round']:,}. In round "
            f"{report['last_round']:,} the original had emitted {scaled(before['emissions_g']['total'], GRAMS)}{trust}."
        )
