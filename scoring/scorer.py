"""Follows the aggregates, and keeps every round's two scores current."""

import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import islice
from typing import Any

from fedgauge.model.rows import ScopeScore, ScoreRow
from fedgauge.model.run_state import RunState
from fedgauge.model.series import Series
from fedgauge.model.sums import Sums, by_phase, mean
from fedgauge.scoring.engine import score
from fedgauge.scoring.evidence import factsheet
from fedgauge.scoring.profile import Profile
from fedgauge.scoring.timeline import Snapshot, Timeline

_ROWS_PER_WRITE = 500


class Scorer:
    """Scores each round as it changes.

    It holds nothing that the series do not, so after any failure it is right to call `revise` with the same changes.
    """

    def __init__(self, series: Series, profile: Profile, window_rounds: int) -> None:
        self.series, self.profile, self.window_rounds = series, profile, window_rounds
        self._timelines: dict[str, Timeline] = {}
        self._latest: dict[str, Snapshot] = {}
        self._lock = threading.Lock()

    def outdated(self) -> dict[str, int]:
        """The federations whose stored scores were not made with this profile and window, as changes."""
        changes = {}
        for row in self.series.federations():
            last = self.series.last_score(row.federation, self.profile.name)
            if last is None or (last.profile_version, last.window_rounds) != (
                self.profile.version,
                self.window_rounds,
            ):
                changes[row.federation] = 1
            elif next(self.series.rounds(row.federation, last.round + 1), None):
                changes[row.federation] = last.round
        return changes

    def revise(self, changes: Mapping[str, int], emit: Callable[[Sequence[ScoreRow]], None]) -> None:
        """Score each federation from its first changed round on, and hand the rows to `emit` in order."""
        for federation, changed in changes.items():
            # Taken out while it is in use, so that a failure cannot leave a half-read one behind.
            timeline = self._timelines.pop(federation, None) or Timeline(self.series, federation, self.window_rounds)
            rows = self._rows(timeline.replay(changed))
            while piece := list(islice(rows, _ROWS_PER_WRITE)):
                emit(piece)
            self._timelines[federation] = timeline
            if timeline.latest is not None:
                with self._lock:
                    self._latest[federation] = timeline.latest

    def latest(self, federation: str, series: Series) -> Snapshot | None:
        """The federation after its highest round. Any thread may call this, with its own `series`."""
        if federation not in self._latest:
            timeline = Timeline(series, federation, self.window_rounds)
            timeline.catch_up()
            if timeline.latest is None:
                return None
            with self._lock:
                self._latest.setdefault(federation, timeline.latest)
        return self._latest[federation]

    def _rows(self, snapshots: Iterator[Snapshot]) -> Iterator[ScoreRow]:
        snapshot = next(snapshots, None)
        while snapshot is not None:
            following = next(snapshots, None)
            yield score_row(snapshot, self.profile, self.window_rounds, is_last=following is None)
            snapshot = following


def is_open(snapshot: Snapshot) -> bool:
    """Whether the highest round is still going on. Any lower one is closed, whether or not a server said so."""
    return not (snapshot.row.ended or snapshot.row.finished)


def score_row(snapshot: Snapshot, profile: Profile, window_rounds: int, *, is_last: bool) -> ScoreRow:
    """A round's own figures, with its cumulative and its window score."""
    row = snapshot.row
    return ScoreRow(
        federation=row.federation,
        round=row.round,
        profile=profile.name,
        profile_version=profile.version,
        window_rounds=window_rounds,
        at=row.last_at,
        open=is_last and is_open(snapshot),
        finished=row.finished,
        **round_figures(row.sums, snapshot.facts),
        cumulative=scope_score(snapshot, snapshot.cumulative, profile),
        window=scope_score(snapshot, snapshot.window, profile),
        stamp_ns=row.stamp_ns,
    )


def round_figures(sums: Sums, facts: Mapping[str, Any]) -> dict[str, Any]:
    """The fields of a ScoreRow that are about its round alone."""
    return {
        "planned_rounds": round(facts.get("rounds", 0)) or None,
        "participants": round(sums.get("participants", 0)),
        "dropouts": round(sums.get("dropouts", 0)),
        "energy_kwh": by_phase(sums, "kwh"),
        "emissions_g": by_phase(sums, "g"),
    }


def scope_score(run: RunState, scope: Sums, profile: Profile) -> ScopeScore:
    """The scores and figures of one scope, which is the run's cumulative or its window sums."""
    scores = score(factsheet(run, scope, profile), profile)
    return ScopeScore(
        rounds=round(scope.get("rounds", 0)),
        trust_score=scores.trust.value,
        without_sustainability=scores.without_sustainability,
        coverage=scores.trust.coverage,
        bounds=(scores.trust.low, scores.trust.high),
        provisional=scores.provisional,
        pillars={name: pillar.value for name, pillar in scores.pillars.items()},
        notions={".".join(key): notion.value for key, notion in scores.notions.items()},
        energy_kwh=by_phase(scope, "kwh"),
        emissions_g=by_phase(scope, "g"),
        client_g_per_kwh=mean(scope, "client_intensity"),
    )
