"""Each federation's row and latest score, read again only when they change."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from itertools import takewhile
from typing import NamedTuple

from fedgauge.errors import FedgaugeError
from fedgauge.model.rows import FederationRow, ScoreRow
from fedgauge.model.series import Series
from fedgauge.scoring.alerts.turns import Failures
from fedgauge.scoring.incidents.measures import BUDGET_SPENT
from fedgauge.scoring.scorer import present_score

# It is quicker to read all federations together once so many have changed, and such a share of them.
MANY, _MANY_SHARE = 200, 0.25
# The stamp of what stands in for a row that has never been readable.
NEVER_READ = -1


class Latest(NamedTuple):
    """A federation's row and present score, with its emissions when a spent budget was last accepted.

    While they cannot be read, it has the last row that could be, and no score.
    """

    totals: FederationRow
    last: ScoreRow | None
    accepted_g: float


def present_scores(series: Series, profile: str) -> dict[str, ScoreRow | None]:
    """By federation, what `present_score` gives, in a few queries for all of them."""
    return {
        name: last if last.current_round is None else present_score(series, name, profile)
        for name, last in series.last_scores(profile).items()
    }


def last_closed(series: Series, last: ScoreRow) -> ScoreRow | None:
    """The score of a run's latest closed round that has work in its window. `last` is its present score."""
    if not last.open and last.window.rounds:
        return last
    end, span = last.round, 1
    while end > 1:
        first = max(1, end - span)
        stored = _before(series.scores(last.federation, last.profile, first), end)
        if closed := [row for row in stored if not row.open and row.window.rounds]:
            return closed[-1]
        end, span = first, 32 * span
    return None


def _before(scores: Iterator[ScoreRow], round: int) -> Iterator[ScoreRow]:
    return takewhile(lambda row: row.round < round, scores)


class LatestRows:
    """Keeps `known` current. It learns what has changed from `scan`, and from those who add to `unread`."""

    def __init__(self, series: Series, profile: str) -> None:
        self._series, self._profile = series, profile
        self.known: dict[str, Latest] = {}
        self.unread: set[str] = set()
        self.failures = Failures(series, "The figures of %r cannot be read")
        self._versions: Mapping[str, int] = {}
        self._just_changed: set[str] = set()
        self._in_turn: list[str] = []

    def scan(self) -> None:
        """Ask the store which federations' rows have changed, come or gone."""
        versions = self._series.federation_versions()
        changed = (
            set() if versions == self._versions else {name for name, _ in versions.items() ^ self._versions.items()}
        )
        # InfluxDB shows a point field by field, so a row may be older than its version at first.
        self.unread |= changed | self._just_changed | (self.known.keys() - versions.keys())
        self._versions, self._just_changed = versions, changed if self._versions else set()

    def doubt_next(self) -> None:
        """Have one federation read although nothing says that it has changed: another process may store scores too."""
        self._in_turn = self._in_turn or list(self.known)
        if self._in_turn:
            self.unread.add(self._in_turn.pop())

    def read(self, now: float) -> Iterator[str]:
        """Read the federations in `unread`, and yield those that have changed or gone, or that fail or no longer do."""
        self.unread.update(self.failures.due(now))
        rows, scores = self._all() if len(self.unread) > max(MANY, _MANY_SHARE * len(self._versions)) else ({}, {})
        for name in sorted(self.unread):
            before, has_failed = self.known.get(name), name in self.failures
            totals: FederationRow | None = before.totals if before else _unread_row(name)
            last, accepted_g = None, 0.0
            with self.failures.caught(name, now):
                totals = rows.get(name) or self._series.federation(name)
                if totals:
                    accepted_g = self._accepted_g(totals)
                    last = scores.get(name) or present_score(self._series, name, self._profile)
                self.failures.clear(name)
            if totals:
                self.known[name] = Latest(totals, last, accepted_g)
            else:
                self.known.pop(name, None)
            self.unread.remove(name)
            if has_failed != (name in self.failures) or not _are_same(before, self.known.get(name)):
                yield name

    def _all(self) -> tuple[dict[str, FederationRow], dict[str, ScoreRow | None]]:
        # If one row is damaged, reading them singly finds out which.
        with suppress(FedgaugeError, ValueError):
            rows = {totals.federation: totals for totals in self._series.federations()}
            return rows, present_scores(self._series, self._profile)
        return {}, {}

    def _accepted_g(self, totals: FederationRow) -> float:
        rounds = [one.round for one in totals.accepted if one.incident.startswith(f"{BUDGET_SPENT.family}-")]
        row = next(self._series.scores(totals.federation, self._profile, max(rounds)), None) if rounds else None
        return row.cumulative.emissions_g["total"] if row else 0.0


def _unread_row(name: str) -> FederationRow:
    return FederationRow(name, 0, 0, 0, 0, 0, 0.0, 0.0, stamp_ns=NEVER_READ)


def _are_same(one: Latest | None, other: Latest | None) -> bool:
    # Rows are equal whatever their times of arrival and counts of repeats, which matter here.
    return one == other and repr(one and one.totals) == repr(other and other.totals)
