"""The list of federations, and a comparison, as DataFrames."""

from collections.abc import Mapping, Sequence
from typing import Any

import pandas as pd

from fedgauge.model.phases import PHASES
from fedgauge.scoring.report import Report
from fedgauge.scoring.results.groups import figures

_HEADLINE_FIGURES = ("trust_score", "trust_ceiling", "coverage", "sustainability", "emissions_g")
_HEADLINE_COUNTS = ("rounds", "last_round", "planned_rounds")
_HEADLINE = ("federation", *_HEADLINE_COUNTS, "finished", "last_event_at", *_HEADLINE_FIGURES, "unmeasured")


def federations_frame(headlines: Sequence[Report]) -> pd.DataFrame:
    """A row for each federation, with its tags after its name. A run of which nothing was measured has NaN grams."""
    frame = pd.DataFrame(headlines, columns=_HEADLINE)
    frame = frame.astype(dict.fromkeys(_HEADLINE_FIGURES, float) | dict.fromkeys(_HEADLINE_COUNTS, "Int64"))
    frame["finished"] = frame["finished"].isin([True])
    frame["last_event_at"] = pd.to_datetime(frame["last_event_at"], format="ISO8601", utc=True)
    frame.loc[[len(row.get("unmeasured") or ()) == len(PHASES) for row in headlines], "emissions_g"] = float("nan")
    return _with_tags(frame, [row.get("tags", {}) for row in headlines], 1)


def comparison_frame(comparison: Report) -> pd.DataFrame:
    """A row for each run; or if they are grouped, for each group, with `_mean`, `_std` and `_count` of each figure."""
    if not comparison["by"]:
        entries = comparison["federations"]
        rows = [
            {name: entry[name] for name in ("federation", "profile")} | _numbers(figures(entry)) for entry in entries
        ]
        return _with_tags(pd.DataFrame(rows), [entry["tags"] for entry in entries], 1)
    rows = [
        {"runs": len(group["federations"])}
        | _numbers({f"{name}_{kind}": value for name, own in group["figures"].items() for kind, value in own.items()})
        for group in comparison["groups"]
    ]
    return _with_tags(pd.DataFrame(rows), [group["tags"] for group in comparison["groups"]], 0)


def _numbers(values: Mapping[str, Any]) -> dict[str, Any]:
    return {name: float("nan") if value is None else value for name, value in values.items()}


def _with_tags(frame: pd.DataFrame, tags: Sequence[Mapping[str, str | None]], position: int) -> pd.DataFrame:
    """Insert a column for each tag. One whose name is taken gets `tag_` in front."""
    for offset, name in enumerate(dict.fromkeys(name for own in tags for name in own)):
        column = name
        while column in frame:
            column = f"tag_{column}"
        frame.insert(position + offset, column, [own.get(name) for own in tags])
    return frame
