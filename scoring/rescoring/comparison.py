"""Federations and variants side by side."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import takewhile
from typing import Any

import numpy as np

from fedgauge.amounts import GRAMS, scaled
from fedgauge.model.fields import FIELDS
from fedgauge.model.phases import COMPUTE_PHASES, DIRECTIONS
from fedgauge.model.quantities import Evidence
from fedgauge.model.rows import VariantRow
from fedgauge.model.series import Series
from fedgauge.model.sums import by_phase
from fedgauge.model.values import MAX_ROUND
from fedgauge.scoring.evidence import finding
from fedgauge.scoring.footprint.dominance import dominant_in_report
from fedgauge.scoring.report import Report
from fedgauge.scoring.rescoring.vectorised.columns import Floats, Indices, evaluate
from fedgauge.scoring.rescoring.vectorised.run import run_columns
from fedgauge.scoring.scoreboard import Scoreboard
from fedgauge.scoring.variants import scores_name

_ACCURACY = FIELDS["performance/test_acc_avg"].readers
# A mean of sums can fall short of the figure that every client reported, by its last digits.
_ROUNDING = 1e-9
_COPIED = ("profile", "profile_version", "rounds", "clients", "trust_score", "coverage", "energy_kwh", "emissions_g")


class _Curve:
    """Each round's accuracy, and the grams up to it."""

    def __init__(self, series: Series, federation: str, variant: VariantRow | None) -> None:
        self._series, self._variant = series, variant
        last = variant.report["range"]["last_round"] if variant else MAX_ROUND
        run = run_columns(takewhile(lambda row: row.round <= last, series.rounds(federation)), 1)

        def define(part: Indices) -> dict[str, Any]:
            state = run.state(part)
            accuracy, grams = finding(_ACCURACY, state, state.cumulative), by_phase(state.cumulative, "g")["total"]
            return {"accuracy": accuracy.value if isinstance(accuracy, Evidence) else None, "grams": grams}

        found = evaluate(define, np.arange(run.count))
        self._rounds, self._grams = run.round, found.get("grams", np.empty(0))
        self._accuracy: Floats = found.get("accuracy", np.empty(0))

    @property
    def best(self) -> float | None:
        known = self._accuracy[~np.isnan(self._accuracy)]
        return float(known.max()) if len(known) else None

    def reaching(self, accuracy: float | None) -> Report | None:
        if accuracy is None or not len(reached := np.flatnonzero(self._accuracy >= accuracy - _ROUNDING)):
            return None
        number, grams = int(self._rounds[reached[0]]), float(self._grams[reached[0]])
        if variant := self._variant:
            row = next(self._series.scores(variant.federation, scores_name(variant.name), number), None)
            # A variant of a range has no score before it.
            return {
                "round": number,
                "emissions_g": row.cumulative.emissions_g["total"] if row and row.round == number else None,
            }
        return {"round": number, "emissions_g": grams}


def comparison(board: Scoreboard, series: Series, names: Sequence[str], accuracy: float | None) -> Report:
    """Compare federations or variants, and what each emitted to reach an accuracy.

    Without an `accuracy`, that is the highest one that all who reported any have reached.
    """
    curves = [_Curve(series, totals.federation, variant) for totals, variant in map(board.resolve, names)]
    if accuracy is None:
        accuracy = min((best for curve in curves if (best := curve.best) is not None), default=None)
    reports = {name: board.report(name) for name in names}
    return {
        "accuracy": accuracy,
        "federations": [
            _entry(name, reports) | {"best_accuracy": curve.best, "to_accuracy": curve.reaching(accuracy)}
            for name, curve in zip(names, curves, strict=True)
        ],
    }


def _entry(name: str, reports: Mapping[str, Report]) -> Report:
    report = reports[name]
    return {
        "federation": name,
        **{key: report[key] for key in _COPIED},
        "bounds": report["bounds"],
        "missing_evidence": report.get("missing_evidence"),  # which a variant of an earlier release lacks
        "pillars": {name: pillar["score"] for name, pillar in report["pillars"].items()},
        "emissions_g_per_round": report["emissions_g"]["total"] / report["rounds"] if report["rounds"] else None,
        "computing_g": _grams(report, COMPUTE_PHASES),
        "communication_g": _grams(report, DIRECTIONS),
        # Found anew, since a variant of an earlier release lacks it.
        "dominant_assumption": dominant_in_report(report["emissions_g"], report["intensity_sources"]),
        "unmeasured": report.get("unmeasured", []),
        "warnings": [*report["warnings"], *_unlike(report, reports)],
    }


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
