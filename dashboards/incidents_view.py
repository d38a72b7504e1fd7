"""A run's incidents, for the terminal."""

from collections.abc import Sequence
from typing import Any

from rich.console import Group, RenderableType
from rich.padding import Padding
from rich.text import Text

from fedgauge.dashboards.cells import plain
from fedgauge.text import counted

_COLOURS = {"critical": "bold red", "warning": "yellow", "info": "dim"}


def incidents_view(incidents: Sequence[dict[str, Any]], most: int | None = None) -> RenderableType:
    """Each incident's id, kind and rounds, above its summary. Of more than `most`, those that stand come first."""
    if not incidents:
        return "No incidents."
    shown = list(incidents)
    if most is not None and len(shown) > most:
        shown = sorted(shown, key=lambda one: (one["last_round"] is not None, -one["first_round"]))[:most]
    lines: list[RenderableType] = []
    for one in shown:
        kind = plain(f"{one['severity']}: {one['name']}", _COLOURS.get(one["severity"], ""))
        lines.append(Text.assemble(plain(one["id"], "bold"), "  ", kind, "  ", _rounds(one)))
        lines.append(Padding(plain(one["summary"]), (0, 0, 0, 2), expand=False))
    if left := len(incidents) - len(shown):
        lines.append(Text(f"and {counted(left, 'other incident')}, which `fedgauge incidents` lists", "dim"))
    return Group(*lines)


def _rounds(incident: dict[str, Any]) -> str:
    first, last = incident["first_round"], incident["last_round"]
    if last is None:
        return f"standing since round {first:,}"
    return f"rounds {first:,} to {last:,}, {'accepted' if incident['accepted'] else 'ended'}"
