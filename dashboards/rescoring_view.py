"""A rescoring's before and after, for the terminal."""

from collections.abc import Callable, Iterator
from typing import Any

from rich.console import RenderableType
from rich.text import Text

from fedgauge.dashboards.cells import fine, grams, is_earned, kwh, plain, table
from fedgauge.dashboards.metrics_view import in_a_cell
from fedgauge.dashboards.report_view import spaced, warnings_view
from fedgauge.scoring.report import Report

# Below this share of a figure, a difference is rounding.
_NOISE = 1e-12


def rescoring_view(report: Report) -> RenderableType:
    """A rescoring's figures before and after, with the metrics that changed and each change's effect."""
    before, rounds = report["before"], report["range"]
    profiles = dict.fromkeys(f"{side['profile']} ({side['profile_version']})" for side in (before, report))
    facts = f"  rounds {rounds['first_round']:,} to {rounds['last_round']:,}, profile {' → '.join(profiles)}"
    sections = [Text.assemble(plain(report["federation"], "bold"), facts), _figures(report)]
    return spaced([*sections, *_metrics(report), *_causes(report), *warnings_view(_warnings(report))])


def _warnings(report: Report) -> list[str]:
    dominant = report["dominant_assumption"]
    return [*([dominant["summary"]] if dominant else []), *report["warnings"]]


def _signed(change: float | None, form: Callable[[float], str], scale: float, *, good: int) -> Text:
    if change is None or abs(change) <= _NOISE * scale:
        return Text("")
    return Text(f"{'+' if change > 0 else '-'}{form(abs(change))}", "green" if change * good > 0 else "red")


def _figures(report: Report) -> RenderableType:
    before, rounds = report["before"], report["range"]
    grid = table(f"Up to round {rounds['last_round']:,}", "Before>", "After>", "Change>")

    def add(title: str, old: float | None, new: float | None, form: Callable[[Any], str], style: str = "") -> None:
        change = None if old is None or new is None else new - old
        good = 1 if form is fine else -1
        grid.add_row(Text(title, style), form(old), form(new), _signed(change, form, old or 0, good=good))

    add("trust", before["trust_score"], report["trust_score"], fine, "bold")
    for name in before["pillars"] | report["pillars"]:
        old, new = (side["pillars"].get(name, {}).get("score") for side in (before, report))
        if old is not None or new is not None:
            add(f"  {name}", old, new, fine)
    if is_earned(report):
        add("with full evidence", before["bounds"][1], report["bounds"][1], fine)
    add("coverage", before["coverage"], report["coverage"], fine)
    add("energy", before["energy_kwh"]["total"], report["energy_kwh"]["total"], kwh, "bold")
    add("CO2e", before["emissions_g"]["total"], report["emissions_g"]["total"], grams, "bold")
    for phase, emitted in report["emissions_g"].items():
        if phase != "total" and (emitted or before["emissions_g"][phase]):
            add(f"  {phase}", before["emissions_g"][phase], emitted, grams)
    if rounds["first_round"] > 1:
        add(
            f"CO2e from round {rounds['first_round']:,}",
            rounds["before_emissions_g"],
            rounds["emissions_g"],
            grams,
            "bold",
        )
    return grid


def _by_metric(report: Report) -> dict[tuple[str, str, str], Report]:
    return {
        (pillar_name, notion_name, name): metric
        for pillar_name, pillar in report["pillars"].items()
        for notion_name, notion in pillar["notions"].items()
        for name, metric in notion["metrics"].items()
    }


def _metrics(report: Report) -> Iterator[RenderableType]:
    old, new = _by_metric(report["before"]), _by_metric(report)
    grid = table("Metric", "Value before>", "after>", "Score before>", "after>")
    for key in old | new:
        pair = [side.get(key, {}) for side in (old, new)]
        values = [in_a_cell(one.get("value"), one.get("unit")) for one in pair]
        scores = [fine(one.get("score")) for one in pair]
        if values[0] != values[1] or scores[0] != scores[1]:
            grid.add_row(key[2], *values, *scores)
    if grid.row_count:
        yield grid


def _causes(report: Report) -> Iterator[RenderableType]:
    if report["causes"]:
        grid = table("Cause", "Trust>", "Sustainability>", "CO2e>")
        for cause in report["causes"]:
            scores = (_signed(cause[key], fine, 1, good=1) for key in ("trust_score", "sustainability"))
            emitted = _signed(cause["emissions_g"], grams, report["before"]["emissions_g"]["total"], good=-1)
            grid.add_row(plain(cause["change"]), *scores, emitted)
        yield grid
