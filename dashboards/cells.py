"""Figures and users' text, as cells for the terminal."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from rich import box
from rich.table import Table
from rich.text import Text

from fedgauge.amounts import GRAMS, KWH, Units, number, scaled
from fedgauge.model.phases import PHASES

NO_EVIDENCE = "·"
NOT_MEASURED = "not measured"
NOT_SHOWN = "not shown"
_BLOCKS = "▁▂▃▄▅▆▇█"
_BAR_WIDTH = 12


def plain(value: object, style: str = "") -> Text:
    """A value as literal text, which is never read as markup or as an escape sequence."""
    return Text("".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in str(value)), style)


def table(*columns: str) -> Table:
    """An empty table with these columns. A column whose name ends in > is aligned right."""
    grid = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True, header_style="bold")
    for name in columns:
        grid.add_column(name.removesuffix(">"), justify="right" if name.endswith(">") else "left", overflow="fold")
    return grid


def score(value: float | None, *, bar: bool = False, reach: float | None = None) -> Text:
    """A score with two decimals, and optionally a bar.

    It is coloured by its level, unless the evidence that is missing could take it to another, `reach`.
    """
    if value is None:
        return Text(NO_EVIDENCE, "dim")
    colour, best = ("green" if one >= 0.7 else "yellow" if one >= 0.4 else "red" for one in (value, reach or value))
    cell = Text(f"{value:.2f}", colour if colour == best else "")
    if bar:
        filled = round(min(1.0, value) * _BAR_WIDTH)
        cell.append(" " + "█" * filled).append("░" * (_BAR_WIDTH - filled), "dim")
    return cell


def fine(value: float | None) -> str:
    """A score or a share with three decimals, for telling two apart."""
    return NO_EVIDENCE if value is None else f"{value:.3f}"


def grams(value: float | None) -> str:
    """A mass in the unit that suits it, from µg to tonnes."""
    return _scaled(value, GRAMS)


def kwh(value: float | None) -> str:
    """An energy in the unit that suits it, from µWh to MWh."""
    return _scaled(value, KWH)


def total(form: Callable[[float], str], value: float, energy_kwh: float) -> str:
    """A total in the given form, unless there is no energy behind it: that 0 is no measurement."""
    return form(value) if energy_kwh else NOT_MEASURED


def is_unmeasured(report: Mapping[str, Any], phase: str) -> bool:
    """Whether nobody measured a phase of a report, or for `total`, any. An old variant does not say."""
    listed = report.get("unmeasured", ())
    return len(listed) == len(PHASES) if phase == "total" else phase in listed


def is_earned(report: Mapping[str, Any]) -> bool:
    """Whether a report's scores are only what has been shown, and so the lower of their bounds."""
    return report.get("missing_evidence") == "unearned"


def _scaled(value: float | None, units: Units) -> str:
    if not value:
        return NO_EVIDENCE if value is None else "0"
    return scaled(value, units)


def raw_value(value: object) -> Text:
    """A FactSheet value of any type, shortened to fit a cell."""
    if value is None:
        return Text(NO_EVIDENCE, "dim")
    if isinstance(value, bool):
        return Text("yes" if value else "no")
    if isinstance(value, int | float):
        return Text(number(value))
    return plain(str(value)[:40])


def sparkline(values: Sequence[float | None]) -> str:
    """A one-line chart of scores.

    It is scaled to the values' own range, but never to less than 0.1, so that noise stays flat.
    """
    known = [value for value in values if value is not None]
    if not known:
        return ""
    height = max(0.1, max(known) - min(known))
    low = max(known) - height
    return "".join(" " if v is None else _BLOCKS[round((v - low) / height * (len(_BLOCKS) - 1))] for v in values)
