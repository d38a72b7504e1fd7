"""The scores of many rounds, by the live definitions, as a DataFrame or as rows to store."""

from collections.abc import Iterator
from dataclasses import fields
from typing import Any

import numpy as np
import pandas as pd

from fedgauge.scoring.profile import Profile
from fedgauge.scoring.rescoring.columns import Floats, Indices, evaluate
from fedgauge.scoring.rescoring.history import History
from fedgauge.scoring.scorer import is_open, round_figures, span_score
from fedgauge.series import ScoreRow, SpanScore

SCOPES = ("cumulative", "window")
_ROWS_PER_PIECE = 2000
_COUNTS = ("planned_rounds", "participants", "dropouts")

# A field of a row, and for a mapping or a pair, the key or the position in it.
_Place = tuple[str, str | int | None]
_Table = dict[_Place, Floats]


class Scored:
    """The rounds of `history` from round `first` on."""

    def __init__(self, history: History, profile: Profile, first: int = 1) -> None:
        self._history, self._profile = history, profile
        self._rows = rows = np.flatnonzero(history.round >= first)
        self._own = evaluate(lambda part: _flat(self._round_figures(part)), rows)
        self._spans = {scope: self._span_scores(scope) for scope in SCOPES}

    def __len__(self) -> int:
        return len(self._rows)

    def frame(self, federation: str) -> pd.DataFrame:
        """docs/rescoring.md lists the columns. No evidence is NaN."""
        history, own = self._history, self._own
        columns: dict[str, Any] = {
            "federation": federation,
            "round": history.round[self._rows],
            "at": pd.to_datetime(np.rint(history.at[self._rows] * 1e6).astype("int64"), unit="us", utc=True),
        }
        columns |= {name: own[name, None].astype("int64") for name in ("participants", "dropouts")}
        for unit, amounts in (("kwh", "energy_kwh"), ("g", "emissions_g")):
            columns |= {f"{phase}_{unit}": values for (name, phase), values in own.items() if name == amounts}
        for scope, span in self._spans.items():
            columns |= {
                f"{scope}_trust": span["trust_score", None],
                f"{scope}_coverage": span["coverage", None],
                f"{scope}_kwh": span["energy_kwh", "total"],
                f"{scope}_g": span["emissions_g", "total"],
            }
            columns |= {f"{scope}_pillar_{name}": span["pillars", name] for name in self._profile.pillars}
        return pd.DataFrame(columns)

    def rows(self, federation: str, profile_name: str) -> Iterator[list[ScoreRow]]:
        """In pieces of bounded size."""
        history, latest = self._history, self._history.latest()
        open_row = history.count - 1 if latest and is_open(latest) else None
        heading = (profile_name, self._profile.version, history.window_rounds)
        for start in range(0, len(self), _ROWS_PER_PIECE):
            piece = slice(start, start + _ROWS_PER_PIECE)
            tables = (_nested(table, piece) for table in (self._own, *self._spans.values()))
            yield [
                ScoreRow(
                    federation,
                    int(history.round[index]),
                    *heading,
                    **own | {name: int(own[name]) for name in _COUNTS if own[name] is not None},
                    at=float(history.at[index]),
                    open=index == open_row,
                    finished=bool(history.finished[index]),
                    cumulative=_span(cumulative),
                    window=_span(window),
                    stamp_ns=int(history.stamp_ns[index]),
                )
                for index, own, cumulative, window in zip(self._rows[piece].tolist(), *tables, strict=True)
            ]

    def _round_figures(self, rows: Indices) -> dict[str, Any]:
        return round_figures(self._history.own(rows), self._history.moments(rows).facts)

    def _span_scores(self, scope: str) -> _Table:
        def define(rows: Indices) -> dict[_Place, Any]:
            moments = self._history.moments(rows)
            span = span_score(moments, getattr(moments, scope), self._profile)
            return _flat({field.name: getattr(span, field.name) for field in fields(span)})

        return evaluate(define, self._rows)


def _flat(values: dict[str, Any]) -> dict[_Place, Any]:
    flat: dict[_Place, Any] = {}
    for name, value in values.items():
        inner = (
            value if isinstance(value, dict) else dict(enumerate(value)) if isinstance(value, tuple) else {None: value}
        )
        flat |= {(name, key): figure for key, figure in inner.items()}
    return flat


def _nested(table: _Table, piece: slice) -> Iterator[dict[str, Any]]:
    """Undoes `_flat` for each row, but for a pair, which stays a mapping."""
    columns = [np.where(np.isnan(values[piece]), np.array(None), values[piece]).tolist() for values in table.values()]
    for values in zip(*columns, strict=True):
        row: dict[str, Any] = {}
        for (name, key), value in zip(table, values, strict=True):
            if key is None:
                row[name] = value
            else:
                row.setdefault(name, {})[key] = value
        yield row


def _span(values: dict[str, Any]) -> SpanScore:
    values["rounds"], values["provisional"] = int(values["rounds"]), bool(values["provisional"])
    values["bounds"] = tuple(values["bounds"].values())
    return SpanScore(**values)
