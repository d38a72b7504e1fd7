"""A federation's rounds, sites and learning curve as DataFrames, and those as JSON for the way over HTTP."""

from collections.abc import Iterator, Mapping
from itertools import takewhile
from typing import Any, Literal, Protocol

import numpy as np
import pandas as pd

from fedgauge.model.phases import DIRECTIONS
from fedgauge.model.rows import FederationRow, PartRow, Site, VariantRow, site_key
from fedgauge.model.values import MAX_ROUND
from fedgauge.scoring.columns import evaluate
from fedgauge.scoring.report import Report
from fedgauge.scoring.rescoring.rescore import beside
from fedgauge.scoring.rescoring.vectorised.run import RunColumns, run_columns
from fedgauge.scoring.rescoring.vectorised.scored import Scored, stored_frame
from fedgauge.scoring.results.curves import learning_curve, own_results
from fedgauge.scoring.scoreboard import Scoreboard
from fedgauge.scoring.site_table import FLAT_COLUMNS, flat_site, site_rows
from fedgauge.scoring.variants import scores_name

TableName = Literal["rounds", "sites", "curve"]
Columns = Mapping[str, list[Any]]

_BYTES = tuple(f"{way}_bytes" for way in DIRECTIONS)
_TEXTS = frozenset(
    {"federation", "site", "node", "name", "role", "region", "hardware", "place_source", "hardware_source"}
    | {"accuracy_by", "loss_by"}
)


class Results(Protocol):
    """Where results are read: a series store, or a service over HTTP."""

    def federations(self) -> list[dict[str, Any]]:
        """Every federation's headline figures."""

    def report(self, federation: str) -> Report:
        """The report of a federation or a variant."""

    def table(self, federation: str, of: TableName) -> Columns:
        """One of its tables, as a list of plain values for each column."""


class StoredResults(Scoreboard):
    """A scoreboard that also makes tables. It is a class of its own so that only its users load pandas."""

    def table(self, federation: str, of: TableName) -> Columns:
        """One of a federation's tables, as a list of plain values for each column. A variant has no `sites`."""
        frame = {"rounds": self._round_table, "sites": self._site_table, "curve": self._curve}[of](federation)
        if "at" in frame:
            frame["at"] = frame["at"].dt.strftime("%Y-%m-%dT%H:%M:%S.%fZ")
        return {name: column.astype(object).where(column.notna(), None).tolist() for name, column in frame.items()}

    def _round_table(self, name: str) -> pd.DataFrame:
        run, variant = self._run(name)
        original = Scored(run, self._profile).frame(name)
        frame = self._saved_scores(variant).assign(federation=name) if variant else original
        original.index, frame.index = run.round, frame["round"].to_numpy()
        sent = evaluate(lambda rows: {key: run.own(rows).get(key, 0) for key in _BYTES}, np.arange(run.count))
        more = {key: result.to_numpy() for key, result in own_results(learning_curve(run)).items()}
        more |= {key: np.rint(sent.get(key, np.empty(0))).astype("int64") for key in _BYTES}
        return beside(frame, original).join(pd.DataFrame(more, index=run.round))

    def _curve(self, name: str) -> pd.DataFrame:
        run, variant = self._run(name)
        curve = learning_curve(run)
        if variant:  # which, if it is of a range, has no grams before that
            curve["cumulative_g"] = curve["round"].map(self._saved_scores(variant).set_index("round")["cumulative_g"])
        return curve

    def _site_table(self, name: str) -> pd.DataFrame:
        totals = self.totals(name)
        sites = list(self._series.parts(totals.federation, "site"))
        parts = {part.key: part for part in (*_unmetered_servers(totals), *sites)}
        rows = site_rows(list(parts.values()), self._dropouts(self._scorer.latest(name, self._series), sites))
        records = [
            {"federation": name, **flat_site(site), "name": site["name"]}
            | {column: round(parts[key].sums.get(column, 0)) for column in _BYTES}
            for key, site in sorted(rows.items())  # in an order that new work does not change between two pages
        ]
        return pd.DataFrame(records, columns=["federation", *FLAT_COLUMNS, "name", *_BYTES])

    def _run(self, name: str) -> tuple[RunColumns, VariantRow | None]:
        totals, variant = self.resolve(name)
        last = variant.report["range"]["last_round"] if variant else MAX_ROUND
        rows = takewhile(lambda row: row.round <= last, self._series.rounds(totals.federation))
        return run_columns(rows, self._scorer.window_rounds), variant

    def _saved_scores(self, variant: VariantRow) -> pd.DataFrame:
        return stored_frame(variant.federation, self._series.scores(variant.federation, scores_name(variant.name), 1))


def _unmetered_servers(totals: FederationRow) -> Iterator[PartRow]:
    """An empty row for each server, which has none of its own until it reports energy or traffic."""
    for node, name in totals.servers.items():
        site = Site("server", node, name, None, None, None, [])
        yield PartRow(totals.federation, "site", site_key("server", node), None, {}, site, None, 0, 0)


def as_frame(columns: Columns) -> pd.DataFrame:
    """A table as a DataFrame, with times in UTC, and with NaN in a column of figures that has none."""
    frame = pd.DataFrame(columns)
    if "at" in frame:
        frame["at"] = pd.to_datetime(frame["at"], format="ISO8601", utc=True)
    empty = [name for name in frame if name not in {*_TEXTS, "at"} and frame[name].isna().all()]
    return frame.astype(dict.fromkeys(empty, float))
