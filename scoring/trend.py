"""A run of any length as a few hundred points, without losing its worst hour."""

from collections.abc import Iterable
from functools import reduce
from itertools import groupby
from operator import add
from typing import Any

from fedgauge.amounts import iso_time
from fedgauge.model.phases import COMPUTE_PHASES
from fedgauge.model.rows import ScoreRow, TrendPoint

_MOST_POINTS = 400


def rounds_per_point(rounds: int) -> int:
    """How many rounds each point stands for in a chart of so many: 1, 2, 5, 10 and so on."""
    widths = (digit * 10**power for power in range(9) for digit in (1, 2, 5))
    return int(next(width for width in widths if rounds <= width * _MOST_POINTS))


def trend_point(row: ScoreRow) -> TrendPoint:
    """One round as a point."""
    whole, window, grams = row.cumulative, row.window, row.emissions_g
    return TrendPoint(
        row.round,
        1,
        whole.trust_score,
        window.trust_score,
        whole.pillars.get("sustainability"),
        window.pillars.get("sustainability"),
        reduce(add, (grams[phase] for phase in COMPUTE_PHASES)),
        grams["uplink"],
        grams["downlink"],
        row.at,
    )


def trend_document(points: Iterable[TrendPoint], width: int, open_round: int | None) -> dict[str, Any]:
    """The points as JSON, by column. A score is the lowest of its point's rounds, and emissions are per round.

    Only a chart of single rounds has their times. The open round is a point of its own, or it would lower a mean.
    """
    columns: dict[str, list[Any]] = {name: [] for name in TrendPoint._fields}
    for _, grouped in groupby(points, lambda point: (point.round // width, point.round == open_round)):
        values = dict(zip(TrendPoint._fields, zip(*grouped, strict=True), strict=True))
        rounds = sum(values["rounds"])
        for name, column in values.items():
            if name.endswith("_g"):
                columns[name].append(sum(column) / rounds)
            elif name.startswith("round"):
                columns[name].append(rounds if name == "rounds" else max(column))
            elif name == "at":
                columns[name].append(iso_time(column[0]) if width == 1 else None)
            else:
                columns[name].append(min((value for value in column if value is not None), default=None))
    return columns
