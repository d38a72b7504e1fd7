"""A comparison's main figures as cells of text, with one unit and one number of decimals in each column."""

import math
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from fedgauge.amounts import GRAMS, KWH, Units, number
from fedgauge.scoring.report import Report
from fedgauge.scoring.results.groups import figures

NO_FIGURE = "n/a"
_DIGITS = 3

# A figure of a group: its `mean`, `std` and `count`.
_Statistics = Mapping[str, Any]


class Summary(NamedTuple):
    """A table of plain text. The first `labels` columns name a row, and `note` says how to read the others."""

    headings: Sequence[str]
    rows: Sequence[Sequence[str]]
    labels: int
    note: str


class _Column(NamedTuple):
    figure: str
    title: str
    units: Units
    decimals: int | None = None  # by default, as many as its smallest value needs


def summary(comparison: Report, only: Collection[str] | None = None) -> Summary:
    """A row for each group, or each run. A figure that none of them has is left out, and so is any outside `only`."""
    if by := comparison["by"]:
        groups = comparison["groups"]
        headings, runs = [*by, "Runs"], [len(group["federations"]) for group in groups]
        rows = [
            [*(group["tags"][tag] or NO_FIGURE for tag in by), f"{n:,}"] for group, n in zip(groups, runs, strict=True)
        ]
        values = [group["figures"] for group in groups]
    else:
        entries = comparison["federations"]
        headings, runs = ["Run", "Rounds"], [1] * len(entries)
        rows = [[entry["federation"], f"{entry['rounds']:,}"] for entry in entries]
        values = [
            {name: {"mean": value, "std": None, "count": 1} for name, value in figures(entry).items()}
            for entry in entries
        ]
    # All the grams have one unit, so that they can be read across a row.
    mass = unit_for(_means([row["emissions_g"] for row in values]), GRAMS)
    for column in _columns(comparison["accuracy"], [mass]):
        own = [row[column.figure] for row in values]
        if (only is None or column.figure in only) and (_means(own) or column.figure == "to_accuracy_g"):
            heading, cells = _written(column, own, runs)
            headings.append(heading)
            for row, cell in zip(rows, cells, strict=True):
                row.append(cell)
    return Summary(headings, rows, len(by) or 1, _note(bool(by), headings, rows))


def unit_for(amounts: Iterable[float], units: Units) -> tuple[str, float]:
    """The largest of the units that the largest amount fills, and its size."""
    largest = max(amounts, default=0.0) or 1.0
    return next((unit for unit in units if largest >= unit[1]), units[-1])


def _columns(target: float | None, mass: Units) -> list[_Column]:
    to_target = [] if target is None else [_Column("to_accuracy_g", f"CO2e to {number(100 * target)}%", mass)]
    return [
        _Column("accuracy", "Accuracy", [("%", 0.01)], 1),
        *([_Column("loss", "Loss", [("", 1.0)])] if target is None else []),
        _Column("emissions_g", "CO2e", mass),
        _Column("computing_g", "Computing", mass),
        _Column("communication_g", "Communication", mass),
        *to_target,
        _Column("energy_kwh", "Energy", KWH),
        _Column("trust_score", "Trust", [("", 1.0)], 3),
    ]


def _means(values: Sequence[_Statistics]) -> list[float]:
    return [value["mean"] for value in values if value["mean"] is not None]


def _written(column: _Column, values: Sequence[_Statistics], runs: Sequence[int]) -> tuple[str, list[str]]:
    """A column's heading and cells."""
    unit, size = unit_for(_means(values), column.units)
    decimals = column.decimals
    if decimals is None:
        smallest = min((abs(mean) / size for mean in _means(values) if mean), default=1.0)
        decimals = max(0, _DIGITS - 1 - math.floor(math.log10(smallest)))
        widest = max((value["std"] or 0) / size for value in values)
        decimals += 0.05 <= widest * 10**decimals < 0.5  # one more, if only that shows a spread

    def cell(value: _Statistics, of: int) -> str:
        if value["mean"] is None:
            return NO_FIGURE
        text = " ± ".join(f"{value[kind] / size:,.{decimals}f}" for kind in ("mean", "std") if value[kind] is not None)
        return text if value["count"] == of else f"{text} ({value['count']:,} of {of:,})"

    return f"{column.title} ({unit})" if unit else column.title, list(map(cell, values, runs))


def _note(is_grouped: bool, headings: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    notes = {
        "Mean ± sample standard deviation over the runs.": is_grouped,
        "Accuracy is that of each run's last test.": "Accuracy (%)" in headings,
        f"{NO_FIGURE}: not measured, or not reached.": any(NO_FIGURE in row for row in rows),
    }
    return " ".join(note for note, applies in notes.items() if applies)
