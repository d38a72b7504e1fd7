"""Before and after, and federations side by side, for the terminal."""

from collections.abc import Callable, Iterator
from typing import Any

from rich.console import RenderableType
from rich.text import Text

from fedgauge.dashboards.cells import NO_EVIDENCE, NOT_MEASURED, grams, is_earned, kwh, plain, table, total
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


def _fine(value: float | None) -> str:
    return NO_EVIDENCE if value is None else f"{value:.3f}"


def _signed(change: float | None, form: Callable[[float], str], scale: float, *, good: int) -> Text:
    if change is None or abs(change) <= _NOISE * scale:
        return Text("")
    return Text(f"{'+' if change > 0 else '-'}{form(abs(change))}", "green" if change * good > 0 else "red")


def _figures(report: Report) -> RenderableType:
    before, rounds = report["before"], report["range"]
    grid = table(f"Up to round {rounds['last_round']:,}", "Before>", "After>", "Change>")

    def add(title: str, old: float | None, new: float | None, form: Callable[[Any], str], style: str = "") -> None:
        change = None if old is None or new is None else new - old
        good = 1 if form is _fine else -1
        grid.add_row(Text(title, style), form(old), form(new), _signed(change, form, old or 0, good=good))

    add("trust", before["trust_score"], report["trust_score"], _fine, "bold")
    for name in before["pillars"] | report["pillars"]:
        old, new = (side["pillars"].get(name, {}).get("score") for side in (before, report))
        if old is not None or new is not None:
            add(f"  {name}", old, new, _fine)
    if is_earned(report):
        add("with full evidence", before["bounds"][1], report["bounds"][1], _fine)
    add("coverage", before["coverage"], report["coverage"], _fine)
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
        scores = [_fine(one.get("score")) for one in pair]
        if values[0] != values[1] or scores[0] != scores[1]:
            grid.add_row(key[2], *values, *scores)
    if grid.row_count:
        yield grid


def _causes(report: Report) -> Iterator[RenderableType]:
    if report["causes"]:
        grid = table("Cause", "Trust>", "Sustainability>", "CO2e>")
        for cause in report["causes"]:
            scores = (_signed(cause[key], _fine, 1, good=1) for key in ("trust_score", "sustainability"))
            emitted = _signed(cause["emissions_g"], grams, report["before"]["emissions_g"]["total"], good=-1)
            grid.add_row(plain(cause["change"]), *scores, emitted)
        yield grid


def comparison_view(comparison: Report) -> RenderableType:
    """The table of `fedgauge compare`, with a column for each federation or variant."""
    entries, accuracy = comparison["federations"], comparison["accuracy"]
    grid = table("")
    for entry in entries:
        grid.add_column(plain(entry["federation"]), justify="right", overflow="fold")

    def add(title: str, cell: Callable[[Report], Any], style: str = "") -> None:
        grid.add_row(Text(title, style), *map(cell, entries))

    add("profile", lambda entry: entry["profile"])
    add("rounds", lambda entry: f"{entry['rounds']:,}")
    add("clients", lambda entry: f"{entry['clients']:,}")
    add("trust", lambda entry: _fine(entry["trust_score"]), "bold")
    for name in {name: None for entry in entries for name, score in entry["pillars"].items() if score is not None}:
        grid.add_row(f"  {name}", *(_fine(entry["pillars"].get(name)) for entry in entries))
    if any(map(is_earned, entries)):
        add("with full evidence", lambda entry: _fine(entry["bounds"][1]))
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
    add("best accuracy", lambda entry: _fine(entry["best_accuracy"]))
    warnings = [f"{entry['federation']}: {warning}" for entry in entries for warning in _warnings(entry)]
    if len({entry["profile_version"] for entry in entries}) > 1:
        warnings.insert(0, "The scores come from different profiles.")
    return spaced([grid, *warnings_view(warnings)])


def _to_accuracy(entry: Report) -> str:
    if reached := entry["to_accuracy"]:
        return f"{grams(reached['emissions_g'])} (round {reached['round']:,})"
    return NO_EVIDENCE if entry["best_accuracy"] is None else "not reached"
