"""The parts of a report that explain its score, for the terminal."""

from collections.abc import Iterator

from rich.console import Group, RenderableType
from rich.text import Text

from fedgauge.dashboards.cells import is_earned, plain, score, table
from fedgauge.dashboards.metrics_view import in_a_cell
from fedgauge.scoring.report import Report

_EFFECTS_SHOWN = 6
# Leaves room in 80 columns for a call, which could not be copied if it were cut.
_NAMES_WIDTH = 27


def explanation(report: Report) -> Iterator[RenderableType]:
    """The sections on what moved the score, what would raise it, and which evidence is missing."""
    for scope in ("cumulative", "window") if "moved" in report else ():
        yield _moved(report, scope)
    if report["improvements"]:
        grid = table("What would raise the score most", "From>", "To>", "Trust>")
        for change in report["improvements"]:
            what = _name(change)
            if change["site"]:
                what = f"{change['site']} on the cleanest grid in use: {what}"
            what += "".join(f", {_short(path)} {value:g}" for path, value in list(change["set"].items())[1:])
            grid.add_row(
                plain(what),
                *(in_a_cell(change[end], change.get("unit")) for end in ("from", "to")),
                f"{change['gain']:+.3f}",
            )
        yield grid
    if report["missing"]:
        yield _missing(report)


def _missing(report: Report) -> RenderableType:
    """The missing evidence by what supplies it. Where that raises the score, the most rewarding comes first."""
    # A FactSheet is filled by editing it, and not by calls.
    live, ranked = "telemetry" in report, is_earned(report)
    groups: dict[str, list[Report]] = {}
    for gap in report["missing"]:
        remedy = gap["reason"] or (_shared(gap["call"]) if live and gap["call"] else gap["field"])
        groups.setdefault(remedy, []).append(gap)
    gains = {remedy: sum(gap["gain"] for gap in gaps) if ranked else 0 for remedy, gaps in groups.items()}
    grid = table("No evidence for", "It comes from" if live else "The field", *["Up to>"] * ranked)
    grid.columns[0].max_width = _NAMES_WIDTH
    for remedy in sorted(groups, key=lambda remedy: -gains[remedy]):
        names = ", ".join(_name(gap) + " (in part)" * gap.get("partly_shown", 0) for gap in groups[remedy])
        grid.add_row(names, plain(remedy), *[f"{gains[remedy]:+.3f}"] * ranked)
    if not (report.get("finished") or report.get("imported")):
        return grid
    return Group(grid, Text("This run is over. To state a value for it, give --set to `report` or `rescore`.", "dim"))


def _name(entry: Report) -> str:
    """A field's name among the pillars. A report of an earlier release has only its path."""
    return entry.get("name") or _short(entry["field"])


def _shared(call: str) -> str:
    return "server.describe(...)" if call.startswith("server.describe") else call


def _short(path: str) -> str:
    return path.partition("/")[2]


def _moved(report: Report, scope: str) -> RenderableType:
    moved = report["moved"]
    change = moved[scope]
    heading = Text.assemble(
        (f"From round {moved['from_round']} to {moved['to_round']}, {scope} trust went from ", "bold"),
        score(change["from"]),
        " to ",
        score(change["to"]),
    )
    grid = table("Moved by", "From>", "To>", "Effect>")
    for metric in change["metrics"][:_EFFECTS_SHOWN]:
        pillar, notion, name = metric["metric"].split(".")
        unit = report["pillars"][pillar]["notions"][notion]["metrics"][name].get("unit")
        values = (in_a_cell(metric[end], unit) for end in ("from", "to"))
        grid.add_row(f"{pillar}: {name}", *values, f"{metric['effect']:+.4f}")
    for site in change["sites"][:_EFFECTS_SHOWN]:
        grid.add_row(plain(f"of which site {site['site']}", "dim"), "", "", f"{site['effect']:+.4f}")
    return Group(heading, grid) if change["metrics"] else heading
