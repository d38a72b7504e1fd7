"""The questions that the JSON routes and the commands ask of a series store."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import islice, takewhile
from typing import Any

from pydantic_core import to_jsonable_python

from fedgauge.amounts import iso_time
from fedgauge.errors import InputError, UnknownFederationError, suggestion
from fedgauge.hardware_refs.intensity import IntensitySeries
from fedgauge.model.rows import FederationRow, PartRow, ScoreRow, VariantRow
from fedgauge.model.series import Series
from fedgauge.scoring.alerts.baselines import FIGURES
from fedgauge.scoring.alerts.latest import last_closed, present_scores
from fedgauge.scoring.alerts.signals import Forecast, forecast
from fedgauge.scoring.factsheet import FactSheet
from fedgauge.scoring.footprint import network
from fedgauge.scoring.footprint.document import footprint, footprint_terms
from fedgauge.scoring.footprint.sites import find_site
from fedgauge.scoring.footprint.statement import Request, Statement, StoredRun, statement
from fedgauge.scoring.incidents.incident import Incident
from fedgauge.scoring.incidents.wording import incident_document, shown_names
from fedgauge.scoring.listing import Listing
from fedgauge.scoring.lost_rows import lost_rows
from fedgauge.scoring.movement import movement
from fedgauge.scoring.overview import headline
from fedgauge.scoring.report import Report, federation_report
from fedgauge.scoring.scorer import Scorer, present_score
from fedgauge.scoring.site_table import dropouts_by_site, named_dropouts, site_page, site_rows
from fedgauge.scoring.timeline import BEFORE_ANY_ROUND, Snapshot
from fedgauge.scoring.trend import rounds_per_point, trend_document, trend_point
from fedgauge.scoring.variants import not_a_federation, scores_name, summary
from fedgauge.text import brief

_IDS_LISTED = 10


class Scoreboard:
    """The reports, scores and lists of a series store, as JSON documents.

    Wherever a method takes a federation, `F@name` names a saved variant.
    """

    def __init__(self, series: Series, scorer: Scorer) -> None:
        self._series, self._scorer, self._profile = series, scorer, scorer.profile

    def federations(self) -> list[dict[str, Any]]:
        """Every federation's headline figures."""
        rows, scores = self._series.federations(), present_scores(self._series, self._profile.name)
        return [headline(totals, scores.get(totals.federation)) for totals in rows]

    def forecast(self, federation: str, budget_g: float | None) -> Forecast:
        """A federation's emissions so far, and their forecast."""
        last = present_score(self._series, self.totals(federation).federation, self._profile.name)
        if last is None:
            return Forecast(0.0, None, None)
        return forecast(last, last_closed(self._series, last) if last.planned_rounds else None, budget_g)

    def report(
        self, federation: str, overrides: FactSheet | None = None, between: tuple[int, int] | None = None
    ) -> Report:
        """A federation's report, made from its rows and not its stored scores. `between` adds what moved the score."""
        series, overrides = self._series, overrides or {}
        totals, variant = self.resolve(federation)
        if variant:
            if overrides or between:
                raise not_a_federation(variant.report)
            return variant.report
        snapshot = self._scorer.latest(federation, series)
        sites, regions = series.parts(federation, "site"), series.parts(federation, "region")
        report = federation_report(totals, snapshot, sites, regions, self._profile, overrides)
        report["warnings"][:0] = lost_rows(series, totals, sites, regions)
        record = self._scorer.watcher.record(totals, series)
        timesheet = record.history.completed(series, federation).timesheet
        report["footprint"] = footprint(sites, timesheet, footprint_terms(sites, timesheet))
        report["incidents"] = _documents(record.incidents, sites)
        report["dropouts_by_site"] = named_dropouts(sites, self._dropouts(snapshot, sites))
        report["variants"] = [summary(row) for row in series.variants(federation)]
        if between is not None:
            report["moved"] = movement(
                series, federation, between, self._profile, self._scorer.window_rounds, overrides
            )
        return report

    def statement(
        self,
        federation: str,
        *,
        site: str | None = None,
        network_model: str | None = None,
        accuracy: float | None = None,
        pseudonym: Callable[[str], str] | None = None,
        grid_series: Mapping[str, IntensitySeries] | None = None,
    ) -> Statement:
        """A federation's carbon statement, or one site's copy. `pseudonym` hashes a site's own name as it would."""
        series, totals = self._series, self.totals(federation)
        network_chosen = None if network_model is None else network.network_model(network_model)
        snapshot = self._scorer.latest(federation, series) or BEFORE_ANY_ROUND
        sites, regions = series.parts(federation, "site"), series.parts(federation, "region")
        own = None if site is None else find_site(site, sites, pseudonym)
        history = self._scorer.watcher.record(totals, series).history.completed(series, federation)
        lost = lost_rows(series, totals, sites, regions)
        run = StoredRun(totals, snapshot, sites, regions, history, lost, self._profile)
        return statement(run, Request(own, network_chosen, accuracy, grid_series or {}))

    def incidents(self, federation: str) -> list[dict[str, Any]]:
        """A federation's incidents, the ended ones too, in the order of their first rounds."""
        found = self._scorer.watcher.record(self.totals(federation), self._series).incidents
        # `watch` asks in every round, and the sites' totals are needed only for their names.
        return _documents(found, self._series.parts(federation, "site")) if found else []

    def acceptance_round(self, federation: str, incident: str) -> int:
        """The round after which an incident, or an alert on a drop, would be accepted now. Raises InputError."""
        record = self._scorer.watcher.record(self.totals(federation), self._series)
        standing = [one.id for one in record.incidents if one.last_round is None]
        if ended := next((one for one in record.incidents if one.id == incident and one.last_round), None):
            raise InputError(f"The incident {incident} has ended already, in round {ended.last_round:,}.")
        if incident not in (*standing, *FIGURES) or not record.round:
            known = f"These stand: {', '.join(standing[:_IDS_LISTED])}." if standing else "None stands."
            hint = suggestion(incident, [*standing, *FIGURES])
            raise InputError(f"{federation!r} has no incident {brief(incident)}. {known}{hint}")
        return record.round

    def rounds(self, federation: str, first: int, limit: int) -> list[dict[str, Any]]:
        """The stored scores of up to `limit` rounds, from round `first` on."""
        return [score_document(row) for row in islice(self._series.scores(*self._scores_of(federation), first), limit)]

    def trend(self, federation: str, first: int = 1, last: int | None = None) -> dict[str, Any]:
        """The points of the charts of some rounds, by default all, from the stored scores. Strays are left out."""
        if last is not None and last < first:
            raise InputError(f"The last round, {last:,}, is before the first, {first:,}.")
        stored = self._scores_of(federation)
        highest = self._series.last_score(*stored)
        reached = highest.reached if highest else 0
        width = rounds_per_point((last or reached) - first + 1)
        last, open_round = min(last or reached, reached), reached if highest and highest.open else None
        # The store merges what it can. Rounds that are shown singly are read whole, for their times.
        merged = range(first, first if width == 1 else max(first, last + (last != open_round)))
        points = self._series.trend(*stored, width, merged) if merged else []
        if merged.stop <= last:
            rest = self._series.scores(*stored, merged.stop)
            points += map(trend_point, takewhile(lambda row: row.round <= last, rest))
        return trend_document(points, width, open_round)

    def rescored_trend(self, federation: str, overrides: FactSheet) -> dict[str, Any]:
        """The points of a federation's charts, for a profile or values that no stored score has."""
        # It brings pandas, which the services have no other use for.
        from fedgauge.scoring.rescoring.vectorised.run import run_columns
        from fedgauge.scoring.rescoring.vectorised.scored import Scored

        if self.resolve(federation)[1]:
            return self.trend(federation)
        run = run_columns(self._series.rounds(federation), self._scorer.window_rounds)
        pieces = Scored(run, self._profile.parametrised(overrides)).rows(federation, self._profile.name)
        reached = latest.row.round if (latest := run.latest()) else 1
        points = (trend_point(row) for piece in pieces for row in piece if row.round <= reached)
        return trend_document(points, rounds_per_point(reached), reached if latest and latest.is_open else None)

    def sites(
        self,
        federation: str,
        listing: Listing,
        *,
        region: str | None = None,
        incident: str | None = None,
        dropped_out: bool = False,
    ) -> dict[str, Any]:
        """A page of a federation's sites, or of those in a region, of an incident, or that dropped out."""
        totals = self.totals(federation)
        sites = self._series.parts(federation, "site")
        rows = site_rows(sites, self._dropouts(self._scorer.latest(federation, self._series), sites))
        keys: Iterable[str] = rows
        if incident is not None:
            known = {one.id: one for one in self._scorer.watcher.record(totals, self._series).incidents}
            if incident not in known:
                raise InputError(f"{federation!r} has no incident {brief(incident)}.")
            keys = known[incident].sites
        chosen = (rows[key] for key in keys if key in rows)
        chosen = (row for row in chosen if region in (None, row["region"]) and (row["dropouts"] or not dropped_out))
        return site_page(list(rows.values()), chosen, self._series.parts(federation, "region"), listing)

    def rejected(self, limit: int) -> list[dict[str, Any]]:
        """The newest dead letters."""
        return [
            {
                "federation": row.federation,
                "at": iso_time(row.stamp_ns // 10**9),
                "reason": row.reason,
                "payload": row.payload.decode(errors="backslashreplace"),
            }
            for row in self._series.rejected(limit)
        ]

    def totals(self, federation: str) -> FederationRow:
        """What arrived for a federation. A variant's name is refused."""
        totals, variant = self.resolve(federation)
        if variant:
            raise not_a_federation(variant.report)
        return totals

    def resolve(self, name: str) -> tuple[FederationRow, VariantRow | None]:
        """A federation, or for `F@name`, F and that variant. A federation's own name wins."""
        if totals := self._series.federation(name):
            return totals, None
        federation = name.rpartition("@")[0]
        totals = self._series.federation(federation) if federation else None
        variants = {f"{federation}@{row.name}": row for row in (self._series.variants(federation) if totals else ())}
        if totals is None or name not in variants:
            raise UnknownFederationError(name, variants or self._series.federation_versions())
        return totals, variants[name]

    def _dropouts(self, run: Snapshot | None, sites: Sequence[PartRow]) -> dict[str, int]:
        if run is None or not (total := round(run.cumulative.get("dropouts", 0))):
            return {}
        row = run.row
        unended = () if row.ended else self._series.round_parts(row.federation, "site", row.round, row.round)
        return dropouts_by_site(sites, unended, total)

    def _scores_of(self, name: str) -> tuple[str, str]:
        totals, variant = self.resolve(name)
        return totals.federation, scores_name(variant.name) if variant else self._profile.name


def _documents(incidents: Sequence[Incident], sites: Sequence[PartRow]) -> list[dict[str, Any]]:
    names = shown_names(sites)
    return [incident_document(incident, names) for incident in incidents]


def score_document(row: ScoreRow) -> dict[str, Any]:
    """A round's score as the rounds route and the scores topic give it."""
    document: dict[str, Any] = to_jsonable_python(row) | {"at": iso_time(row.at)}
    del document["stamp_ns"], document["revision"]
    return document
