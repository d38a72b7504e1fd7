"""A comparison for the terminal."""

from collections.abc import Callable
from typing import Any

from rich.console import RenderableType
from rich.text import Text

from fedgauge.dashboards.cells import NO_EVIDENCE, NOT_MEASURED, fine, grams, is_earned, kwh, plain, table, total
from fedgauge.dashboards.comparison.summary import Summary, summary
from fedgauge.dashboards.report_view import spaced, warnings_view
from fedgauge.scoring.report import Report
from fedgauge.scoring.results.differences import all_warnings

# More runs or groups than this do not fit side by side in 80 columns, and get a row each.
_SIDE_BY_SIDE = 4
_MAIN_FIGURES = ("accuracy", "emissions_g", "trust_score")


def comparison_view(comparison: Report) -> RenderableType:
    """The table of `fedgauge compare`, and its warnings."""
    if not comparison["by"] and len(comparison["federations"]) <= _SIDE_BY_SIDE:
        sections = [_in_full(comparison)]
    else:
        whole = summary(comparison)
        shown = whole if len(whole.rows) <= _SIDE_BY_SIDE else summary(comparison, _MAIN_FIGURES)
        more = "" if shown is whole else " --format markdown or csv gives more figures."
        sections = [_turned(shown) if shown is whole else _in_rows(shown), Text((shown.note + more).strip(), "dim")]
    return spaced([*sections, *warnings_view(all_warnings(comparison))])


def _in_rows(shown: Summary) -> RenderableType:
    grid = table()
    for index, heading in enumerate(shown.headings):
        grid.add_column(plain(heading), justify="left" if index < shown.labels else "right", overflow="fold")
    for row in shown.rows:
        grid.add_row(*map(plain, row))
    return grid


def _turned(shown: Summary) -> RenderableType:
    headings, *rows = zip(shown.headings, *shown.rows, strict=True)
    return _in_rows(shown._replace(headings=headings, rows=rows, labels=1))


def _in_full(comparison: Report) -> RenderableType:
    """Every figure, with a column for each federation or variant."""
    entries, accuracy = comparison["federations"], comparison["accuracy"]
    grid = table("")
    for entry in entries:
        grid.add_column(plain(entry["federation"]), justify="right", overflow="fold")

    def add(title: str, cell: Callable[[Report], Any], style: str = "") -> None:
        grid.add_row(Text(title, style), *map(cell, entries))

    for name in dict.fromkeys(name for entry in entries for name in entry["tags"]):
        grid.add_row(plain(name), *(plain(entry["tags"].get(name, NO_EVIDENCE)) for entry in entries))
    add("profile", lambda entry: entry["profile"])
    add("rounds", lambda entry: f"{entry['rounds']:,}")
    add("clients", lambda entry: f"{entry['clients']:,}")
    add("trust", lambda entry: fine(entry["trust_score"]), "bold")
    for name in {name: None for entry in entries for name, score in entry["pillars"].items() if score is not None}:
        grid.add_row(f"  {name}", *(fine(entry["pillars"].get(name)) for entry in entries))
    if any(map(is_earned, entries)):
        add("with full evidence", lambda entry: fine(entry["bounds"][1]))
    add("coverage", lambda entry: f"{entry['coverage']:.0%}")
    add("energy", lambda entry: total(kwh, entry["energy_kwh"]["total"], entry["energy_kwh"]["total"]))
    add("CO2e", lambda entry: total(grams, entry["emissions_g"]["total"], entry["energy_kwh"]["total"]), "bold")
    for part in ("computing", "communication"):
        grid.add_row(f"  {part}", *(NOT_MEASURED if e[f"{part}_g"] is None else grams(e[f"{part}_g"]) for e in entries))
    add("  per round", lambda entry: total(grams, entry["emissions_g_per_round"], entry["energy_kwh"]["total"]))
    if any(entry["unmeasured"] for entry in entries):
        add(f"  {NOT_MEASURED}", lambda entry: "\n".join(entry["unmeasured"]))
    if accuracy is not None:
        add(f"  to accuracy {accuracy:.4g}", _to_accuracy)
    add("final accuracy", lambda entry: fine(entry["accuracy"]))
    add("best accuracy", lambda entry: fine(entry["best_accuracy"]))
    return grid


def _to_accuracy(entry: Report) -> str:
    if reached := entry["to_accuracy"]:
        return f"{grams(reached['emissions_g'])} (round {reached['round']:,})"
    return NO_EVIDENCE if entry["best_accuracy"] is None else "not reached"
