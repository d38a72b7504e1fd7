"""The parts of a report that explain its score, for the terminal."""

from collections.abc import Iterator

from rich.console import Group, RenderableType
from rich.text import Text

from fedgauge.dashboards.cells import plain, raw_value, score, table
from fedgauge.scoring.report import Report

_EFFECTS_SHOWN = 6


def explanation(report: Report) -> Iterator[RenderableType]:
    """The sections on what moved the score, what would raise it, and which evidence is missing."""
    for scope in ("cumulative", "window") if "moved" in report else ():
        yield _moved(report["moved"], scope)
    if report["improvements"]:
        grid = table("What would raise the score most", "From>", "To>", "Trust>")
        for change in report["improvements"]:
            what = _short(change["field"])
            if change["site"]:
                what = f"{change['site']} on the cleanest grid in use: mean g/kWh"
            what += "".join(f", {_short(path)} {value:g}" for path, value in list(change["set"].items())[1:])
            grid.add_row(plain(what), raw_value(change["from"]), raw_value(change["to"]), f"{change['gain']:+.3f}")
        yield grid
    if report["missing"]:
        # A FactSheet is filled by editing it, and not by calls.
        live = "telemetry" in report
        fields: dict[str, list[str]] = {}
        for gap in report["missing"]:
            remedy = gap["reason"] or (_shared(gap["call"]) if live and gap["call"] else gap["field"].partition("/")[0])
            fields.setdefault(remedy, []).append(_short(gap["field"]))
        grid = table("No evidence for", "It comes from" if live else "In the section")
        for remedy, names in fields.items():
            grid.add_row(", ".join(names), plain(remedy))
        yield grid


def _shared(call: str) -> str:
    return "server.describe(...)" if call.startswith("server.describe") else call


def _short(path: str) -> str:
    return path.partition("/")[2]


def _moved(moved: Report, scope: str) -> RenderableType:
    change = moved[scope]
    heading = Text.assemble(
        (f"From round {moved['from_round']} to {moved['to_round']}, {scope} trust went from ", "bold"),
        score(change["from"]),
        " to ",
        score(change["to"]),
    )
    grid = table("Moved by", "From>", "To>", "Effect>")
    for metric in change["metrics"][:_EFFECTS_SHOWN]:
        pillar, _, name = metric["metric"].split(".")
        grid.add_row(
            f"{pillar}: {name}", raw_value(metric["from"]), raw_value(metric["to"]), f"{metric['effect']:+.4f}"
        )
    for site in change["sites"][:_EFFECTS_SHOWN]:
        grid.add_row(plain(f"of which site {site['site']}", "dim"), "", "", f"{site['effect']:+.4f}")
    return Group(heading, grid) if change["metrics"] else heading
