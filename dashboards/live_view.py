"""A running federation, for the terminal: one screen that is redrawn, or one line per round."""

from collections.abc import Sequence
from typing import Any

from rich.console import RenderableType
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

from fedgauge.dashboards.cells import NO_EVIDENCE, NOT_MEASURED, grams, kwh, plain, score, sparkline, table, total
from fedgauge.dashboards.incidents_view import incidents_view
from fedgauge.dashboards.report_view import spaced

ROUNDS_CHARTED = 32
_ROUNDS_LISTED = 5
_INCIDENTS_LISTED = 2

RoundDocument = dict[str, Any]


def live_view(
    federation: str, rounds: Sequence[RoundDocument], note: str = "", incidents: Sequence[dict[str, Any]] = ()
) -> RenderableType:
    """The screen of a running federation. `rounds` are the latest documents of the rounds route, oldest first."""
    if not rounds:
        return Text.assemble(plain(federation, "bold"), "  ", plain(note or "waiting for the first score…", "dim"))
    last = rounds[-1]
    whole = last["cumulative"]
    totals = f"{grams(whole['emissions_g']['total'])} CO2e from {kwh(whole['energy_kwh']['total'])}"
    if not whole["energy_kwh"]["total"]:
        totals = f"Emissions {NOT_MEASURED}"
    footer = Text(f"{totals}. Evidence covers {whole['coverage']:.0%} of the score.")
    if whole.get("ceilings") and whole["bounds"][1] > whole["bounds"][0]:
        footer.append(f" With all of it, trust could reach {whole['bounds'][1]:.2f}.")
    if note:
        footer.append("\n").append(plain(note, "yellow"))
    standing = [incidents_view(incidents, _INCIDENTS_LISTED)] if incidents else []
    return spaced([_progress(federation, last), _scores(rounds), _recent(rounds), *standing, footer])


def round_line(row: RoundDocument) -> str:
    """One round's scores and emissions as a line, for output that is not a terminal."""
    planned = f"/{row['planned_rounds']}" if row["planned_rounds"] else ""
    trust, cumulative, window = (
        NO_EVIDENCE if value is None else f"{value:.2f}"
        for value in (
            row["cumulative"]["trust_score"],
            row["cumulative"]["pillars"].get("sustainability"),
            row["window"]["pillars"].get("sustainability"),
        )
    )
    emitted = total(grams, row["emissions_g"]["total"], row["energy_kwh"]["total"])
    return f"round {row['round']}{planned}  trust {trust}  sustainability {cumulative}, window {window}  {emitted}"


def _progress(federation: str, last: RoundDocument) -> RenderableType:
    planned = last["planned_rounds"]
    state = "finished" if last["finished"] else "running" if last["open"] else "closed"
    line = Table.grid(padding=(0, 2))
    line.add_row(
        plain(federation, "bold"),
        ProgressBar(planned, last["round"] - last["open"], width=30) if planned else "",
        f"round {last['round']}{f' of {planned}' if planned else ''}, {state}",
    )
    return line


def _scores(rounds: Sequence[RoundDocument]) -> RenderableType:
    whole, window = rounds[-1]["cumulative"], rounds[-1]["window"]
    grid = table("", "Cumulative>", f"Last {rounds[-1]['window_rounds']} rounds", "Window over time")
    chart = sparkline([row["window"]["trust_score"] for row in rounds])
    grid.add_row(Text("trust", "bold"), _score(whole, None), _score(window, None, bar=True), chart)
    for name in whole["pillars"]:
        chart = sparkline([row["window"]["pillars"].get(name) for row in rounds])
        grid.add_row(name, _score(whole, name), _score(window, name, bar=True), chart)
    return grid


def _score(scope: dict[str, Any], pillar: str | None, *, bar: bool = False) -> Text:
    """A pillar's score, or for None the trust score."""
    ceilings = scope.get("ceilings") or {}
    if pillar is None:
        return score(scope["trust_score"], bar=bar, reach=scope["bounds"][1] if ceilings else None)
    return score(scope["pillars"][pillar], bar=bar, reach=ceilings.get(pillar))


def _recent(rounds: Sequence[RoundDocument]) -> RenderableType:
    grid = table("Round>", "Trained>", "Dropouts>", "Energy>", "CO2e>", "g/kWh>")
    for row in rounds[-_ROUNDS_LISTED:]:
        energy, emitted = row["energy_kwh"]["total"], row["emissions_g"]["total"]
        grid.add_row(
            str(row["round"]),
            str(row["participants"]),
            str(row["dropouts"]),
            total(kwh, energy, energy),
            total(grams, emitted, energy),
            f"{emitted / energy:.0f}" if energy else NO_EVIDENCE,
            style="italic" if row["open"] else "",
        )
    return grid
