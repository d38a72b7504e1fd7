"""A metric's value, source and weight for the terminal, and the full account of why each scores as it does."""

import re
from collections.abc import Iterator

from rich.console import Group, RenderableType
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from fedgauge.amounts import SCALED, figure
from fedgauge.dashboards.cells import NOT_MEASURED, NOT_SHOWN, plain, raw_value, score
from fedgauge.model.conduct import NOT_APPLICABLE
from fedgauge.scoring.metrics import UNMEASURED
from fedgauge.scoring.report import Report

_SOURCES = {None: NOT_SHOWN, UNMEASURED: NOT_MEASURED, NOT_APPLICABLE: "does not apply"}


def source_of(metric: Report) -> str:
    """Where a metric's value is from, or why it has none."""
    return _SOURCES.get(metric["source"]) or str(metric["source"])


def with_unit(value: object, unit: str | None) -> Text:
    """A FactSheet value with its unit. A variant that an earlier release saved has no units."""
    if not unit or isinstance(value, bool) or not isinstance(value, int | float):
        return raw_value(value)
    if unit in SCALED or unit in ("share", "number"):
        return Text(figure(value, unit))
    noun = re.sub(r"^(\w+)s\b", r"\1", unit) if value == 1 else unit
    return Text(f"{figure(value, unit)} {noun.removeprefix('share ')}")


def in_a_cell(value: object, unit: str | None) -> Text:
    """A value for a narrow column. Only an amount keeps its unit, without which it could not be read."""
    return with_unit(value, unit if unit in SCALED else None)


def metrics_view(report: Report) -> RenderableType:
    """The profile's rules, and then each metric's meaning, value, source, scale and weight."""
    lines: list[RenderableType] = [plain(" ".join(report.get("method", ())))]
    for name, pillar in report["pillars"].items():
        lines += [
            "",
            Text.assemble((name, "bold"), " ", score(pillar["score"]), " ", plain(pillar.get("description", ""))),
        ]
        for notion in pillar["notions"].values():
            for metric_name, metric in notion["metrics"].items():
                grid = Table.grid(padding=(0, 1))
                grid.add_column(style="dim", no_wrap=True)
                grid.add_column(overflow="fold")
                for label, text in _account(metric):
                    grid.add_row(label, plain(text))
                lines += [
                    Text.assemble(f"  {metric_name} ", score(metric["score"])),
                    Padding(grid, (0, 0, 0, 4), expand=False),
                ]
    return Group(*lines)


def _account(metric: Report) -> Iterator[tuple[str, object]]:
    unit, value, shown = metric.get("unit"), metric["value"], metric.get("shown")
    if metric.get("description"):
        yield "Meaning", metric["description"]
    if value is not None or metric["score"] is not None:
        yield "Value", "none" if value is None else with_unit(value, unit)
    ends = list(dict.fromkeys(str(with_unit(end, unit)) for end in metric.get("counts_as", ())))
    if ends and ends != [str(with_unit(value, unit))]:
        yield "Counts as", " to ".join(ends) + ", and the worse end is scored" * (len(ends) > 1)
    if shown is not None:
        part = f"{figure(shown, 'share')} of the sites or rounds, and earns that share"
        yield "Covers", part if shown else "too little to earn anything"
    yield "Source", source_of(metric)
    if "scale" in metric:
        yield "Scale", metric["scale"]
    if "weight" in metric:
        yield "Weight", f"{100 * metric['weight']:.3g}% of trust" if metric["weight"] else "not counted"
