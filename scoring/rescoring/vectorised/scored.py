"""The scores of many rounds, by the live definitions, as a DataFrame or as rows to store."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import asdict, fields, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from fedgauge.model.rows import ScopeScore, ScoreRow
from fedgauge.scoring.columns import Floats, Indices, evaluate
from fedgauge.scoring.profile import Profile
from fedgauge.scoring.rescoring.vectorised.run import RunColumns
from fedgauge.scoring.score_rows import REVISION, present_state, round_figures, scope_score

SCOPES = ("cumulative", "window")
_ROWS_PER_PIECE = 2000
_COUNTS = ("planned_rounds", "participants", "dropouts")

# A field of a row, and for a mapping or a pair, the key or the position in it.
_Cell = tuple[str, str | int | None]


class Scored:
    """The scores of a run from round `first` on. Each method works them out anew, and keeps only what it gives."""

    def __init__(self, run: RunColumns, profile: Profile, first: int = 1) -> None:
        self._run, self._profile = run, profile
        self._rows = np.flatnonzero(run.round >= first)

    def __len__(self) -> int:
        return len(self._rows)

    def frame(self, federation: str) -> pd.DataFrame:
        """A DataFrame with a row for each round, and NaN for no evidence. docs/rescoring.md lists the columns."""
        run = self._run
        columns: dict[str, Any] = {
            "federation": federation,
            "round": run.round[self._rows],
            "at": _times(run.at[self._rows]),
        }
        columns |= evaluate(lambda rows: _own_columns(self._round_figures(rows)), self._rows)
        columns |= {name: columns[name].astype("int64") for name in _COUNTS if name in columns}
        for scope in SCOPES:
            columns |= evaluate(partial(self._columns_of, scope), self._rows)
        return pd.DataFrame(columns, copy=False)

    def rows(self, federation: str, profile_name: str) -> Iterator[list[ScoreRow]]:
        """The rows to store, in pieces of bounded size."""
        run, latest = self._run, self._run.latest()
        heading = (profile_name, self._profile.version, run.window_rounds)
        for start in range(0, len(self), _ROWS_PER_PIECE):
            piece = self._rows[start : start + _ROWS_PER_PIECE]
            tables = _each(self._round_figures, piece), *(_each(partial(self._scope_fields, s), piece) for s in SCOPES)
            rows = [
                ScoreRow(
                    federation,
                    int(run.round[index]),
                    *heading,
                    **own | {name: int(own[name]) for name in _COUNTS if own[name] is not None},
                    at=float(run.at[index]),
                    open=False,
                    finished=bool(run.finished[index]),
                    cumulative=_scope_score(cumulative),
                    window=_scope_score(window),
                    stamp_ns=int(run.stamp_ns[index]),
                    revision=REVISION,
                )
                for index, own, cumulative, window in zip(piece.tolist(), *tables, strict=True)
            ]
            if latest and piece[-1] == run.count - 1:
                rows[-1] = replace(rows[-1], **present_state(latest))
            yield rows

    def _round_figures(self, rows: Indices) -> dict[str, Any]:
        return round_figures(self._run.own(rows), self._run.state(rows).facts)

    def _scope_fields(self, scope: str, rows: Indices) -> dict[str, Any]:
        state = self._run.state(rows)
        scores = scope_score(state, getattr(state, scope), self._profile)
        return {field.name: getattr(scores, field.name) for field in fields(scores)}

    def _columns_of(self, scope: str, rows: Indices) -> dict[str, Any]:
        return _scope_columns(scope, self._scope_fields(scope, rows), self._profile.pillars)


def stored_frame(federation: str, rows: Iterable[ScoreRow]) -> pd.DataFrame:
    """The same DataFrame as `Scored.frame`, from scores that were stored."""
    records = []
    for row in rows:
        figures = asdict(row)
        record = {"federation": federation, "round": row.round, "at": row.at} | _own_columns(figures)
        for scope in SCOPES:
            record |= _scope_columns(scope, figures[scope], figures[scope]["pillars"])
        records.append(record)
    frame = pd.DataFrame(records)
    return frame.assign(at=_times(frame["at"].to_numpy()))


def _times(seconds: Floats) -> pd.DatetimeIndex:
    return pd.to_datetime(np.rint(seconds * 1e6).astype("int64"), unit="us", utc=True)


def _own_columns(own: dict[str, Any]) -> dict[str, Any]:
    return {name: own[name] for name in ("participants", "dropouts")} | {
        f"{phase}_{unit}": amount
        for unit, name in (("kwh", "energy_kwh"), ("g", "emissions_g"))
        for phase, amount in own[name].items()
    }


def _scope_columns(scope: str, scores: dict[str, Any], pillars: Iterable[str]) -> dict[str, Any]:
    return {
        f"{scope}_trust": scores["trust_score"],
        f"{scope}_coverage": scores["coverage"],
        f"{scope}_kwh": scores["energy_kwh"]["total"],
        f"{scope}_g": scores["emissions_g"]["total"],
        **{f"{scope}_pillar_{name}": scores["pillars"].get(name) for name in pillars},
    }


def _flat(values: dict[str, Any]) -> dict[_Cell, Any]:
    flat: dict[_Cell, Any] = {}
    for name, value in values.items():
        inner = (
            value if isinstance(value, dict) else dict(enumerate(value)) if isinstance(value, tuple) else {None: value}
        )
        flat |= {(name, key): figure for key, figure in inner.items()}
    return flat


def _each(source: Callable[[Indices], dict[str, Any]], rows: Indices) -> Iterator[dict[str, Any]]:
    """What `source` gives, row by row and as plain numbers. A pair becomes a mapping."""
    table = evaluate(lambda part: _flat(source(part)), rows)
    columns = [np.where(np.isnan(values), np.array(None), values).tolist() for values in table.values()]
    for values in zip(*columns, strict=True):
        row: dict[str, Any] = {}
        for (name, key), value in zip(table, values, strict=True):
            if key is None:
                row[name] = value
            else:
                row.setdefault(name, {})[key] = value
        yield row


def _scope_score(values: dict[str, Any]) -> ScopeScore:
    values["rounds"], values["provisional"] = int(values["rounds"]), bool(values["provisional"])
    values["bounds"] = tuple(values["bounds"].values())
    return ScopeScore(**values)
