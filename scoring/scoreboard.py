"""The questions that the JSON routes and the commands ask of a series store."""

from dataclasses import asdict
from itertools import islice
from typing import Any

from fedgauge.errors import UnknownFederationError
from fedgauge.scoring.factsheet import FactSheet
from fedgauge.scoring.movement import movement
from fedgauge.scoring.report import Report, federation_report, iso_time
from fedgauge.scoring.scorer import Scorer, score_row
from fedgauge.scoring.timeline import Timeline
from fedgauge.scoring.trend import rounds_per_point, trend_document, trend_point
from fedgauge.series import FederationRow, ScoreRow, Series


class Scoreboard:
    def __init__(self, series: Series, scorer: Scorer) -> None:
        self._series, self._scorer, self._profile = series, scorer, scorer.profile

    def federations(self) -> list[dict[str, Any]]:
        return [
            {
                "federation": totals.federation,
                "rounds": last and last.cumulative.rounds,
                "last_round": last and last.round,
                "planned_rounds": last and last.planned_rounds,
                "batches": totals.batches,
                "finished": last and last.finished,
                "last_event_at": last and iso_time(last.at),
                "trust_score": last and last.cumulative.trust_score,
                "coverage": last and last.cumulative.coverage,
                "sustainability": last and last.cumulative.pillars.get("sustainability"),
                "emissions_g": last and last.cumulative.emissions_g["total"],
            }
            for totals in self._series.federations()
            for last in [self._series.last_score(totals.federation, self._profile.name)]
        ]

    def report(
        self, federation: str, overrides: FactSheet | None = None, between: tuple[int, int] | None = None
    ) -> Report:
        """Computed from the aggregates, so it needs no stored score. `between` adds what moved the score."""
        series, overrides = self._series, overrides or {}
        report = federation_report(
            self.totals(federation),
            self._scorer.latest(federation, series),
            series.parts(federation, "site"),
            series.parts(federation, "region"),
            self._profile,
            overrides,
        )
        if between is not None:
            report["moved"] = movement(
                series, federation, between, self._profile, self._scorer.window_rounds, overrides
            )
        return report

    def rounds(self, federation: str, first: int, limit: int) -> list[dict[str, Any]]:
        self.totals(federation)
        return [
            score_document(row) for row in islice(self._series.scores(federation, self._profile.name, first), limit)
        ]

    def trend(self, federation: str) -> dict[str, Any]:
        """From the stored scores, which is quick at any length."""
        self.totals(federation)
        last = self._series.last_score(federation, self._profile.name)
        width = rounds_per_point(last.round if last else 1)
        return trend_document(self._series.trend(federation, self._profile.name, width), width)

    def rescored_trend(self, federation: str, overrides: FactSheet) -> dict[str, Any]:
        """From the aggregates, for a profile or values that no stored score has."""
        last, window = self._scorer.latest(federation, self._series), self._scorer.window_rounds
        profile = self._profile.parametrised(overrides)
        moments = Timeline(self._series, federation, window).replay()
        points = (trend_point(score_row(moment, profile, window, is_last=False)) for moment in moments)
        return trend_document(points, rounds_per_point(last.row.round if last else 1))

    def rejected(self, limit: int) -> list[dict[str, Any]]:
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
        known = {row.federation: row for row in self._series.federations()}
        if federation not in known:
            raise UnknownFederationError(federation, known)
        return known[federation]


def score_document(row: ScoreRow) -> dict[str, Any]:
    """A round's score as the rounds route and the scores topic give it."""
    document = asdict(row) | {"at": iso_time(row.at)}
    del document["stamp_ns"]
    return document
