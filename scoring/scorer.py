"""Follows the aggregates, and keeps every round's two scores current."""

import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import islice
from typing import Any

from fedgauge.model.rows import ScopeScore, ScoreRow
from fedgauge.model.run_state import RunState
from fedgauge.model.series import Series
from fedgauge.model.sums import Sums, by_phase, mean
from fedgauge.scoring.engine import Scores, score
from fedgauge.scoring.evidence import factsheet
from fedgauge.scoring.incidents.watcher import Watcher
from fedgauge.scoring.profile import Profile
from fedgauge.scoring.timeline import Snapshot, Timeline

_ROWS_PER_WRITE = 500
# Raise it with any correction to the scores, or a new stored field, so that the stored ones are made again.
REVISION = 4
# The profile that the first release stored its scores under as `default`: its name now, and its version.
_FIRST_DEFAULT = ("default-v1", "3a1d59c9438d")


class Scorer:
    """Scores each round as it changes, and tells its `watcher` of incidents which rounds those are.

    It holds nothing that the series do not, so after any failure it is right to call `revise` with the same changes.
    """

    def __init__(self, series: Series, profile: Profile, window_rounds: int, watcher: Watcher | None = None) -> None:
        self.series, self.profile, self.window_rounds = series, profile, window_rounds
        self.watcher = watcher or Watcher()
        self._timelines: dict[str, Timeline] = {}
        self._latest: dict[str, Snapshot] = {}
        self._forgotten = 0
        self._lock = threading.Lock()

    def outdated(self) -> dict[str, int]:
        """The federations whose stored scores were not made with this profile, window and code, as changes.

        Scores that the first release stored as `default` are first copied to `default-v1`, or they would be replaced.
        """
        changes = {}
        for row in self.series.federations():
            self._keep_first_default(row.federation)
            last = self.series.last_score(row.federation, self.profile.name)
            made_with = last and (last.profile_version, last.window_rounds, last.revision)
            if last is None or made_with != (self.profile.version, self.window_rounds, REVISION):
                changes[row.federation] = 1
            elif next(self.series.rounds(row.federation, last.round + 1), None):
                changes[row.federation] = last.round
        return changes

    def revise(self, changes: Mapping[str, int], emit: Callable[[Sequence[ScoreRow]], None]) -> None:
        """Score each federation from its first changed round on, and hand the rows to `emit` in order."""
        for federation, changed in changes.items():
            self.watcher.changed(federation, changed)
            # Taken out while it is in use, so that a failure cannot leave a half-read one behind.
            timeline = self._timelines.pop(federation, None) or Timeline(self.series, federation, self.window_rounds)
            rows = self._rows(timeline.replay(changed))
            while piece := list(islice(rows, _ROWS_PER_WRITE)):
                emit(piece)
            self._timelines[federation] = timeline
            if timeline.latest is not None:
                with self._lock:
                    self._latest[federation] = timeline.latest.present()

    def forget(self, federation: str) -> None:
        """Drop what is held of a deleted run. Call it on the thread that calls `revise`."""
        self._timelines.pop(federation, None)
        self.watcher.forget(federation)
        with self._lock:
            self._latest.pop(federation, None)
            self._forgotten += 1

    def latest(self, federation: str, series: Series) -> Snapshot | None:
        """The federation as it stands. Any thread may call this, with its own `series`."""
        while (snapshot := self._latest.get(federation)) is None:
            timeline, forgotten = Timeline(series, federation, self.window_rounds), self._forgotten
            timeline.catch_up()
            if timeline.latest is None:
                return None
            with self._lock:
                if forgotten == self._forgotten:  # or else it may have read a run that is deleted now
                    self._latest.setdefault(federation, timeline.latest.present())
        return snapshot

    def _keep_first_default(self, federation: str) -> None:
        name, version = _FIRST_DEFAULT
        last, kept = (self.series.last_score(federation, profile) for profile in ("default", name))
        if last and last.profile_version == version and (kept is None or kept.round < last.round):
            stored = self.series.scores(federation, "default", kept.round + 1 if kept else 1)
            rows = (replace(row, profile=name) for row in stored if row.profile_version == version)
            while piece := list(islice(rows, _ROWS_PER_WRITE)):
                self.series.write_scores(piece)

    def _rows(self, snapshots: Iterator[Snapshot]) -> Iterator[ScoreRow]:
        snapshot = next(snapshots, None)
        while snapshot is not None:
            following = next(snapshots, None)
            yield score_row(snapshot, self.profile, self.window_rounds, is_last=following is None)
            snapshot = following


def score_row(snapshot: Snapshot, profile: Profile, window_rounds: int, *, is_last: bool) -> ScoreRow:
    """A round's own figures, with its cumulative and its window score."""
    row = snapshot.row
    if is_last:
        snapshot = snapshot.present()
    return ScoreRow(
        federation=row.federation,
        round=row.round,
        profile=profile.name,
        profile_version=profile.version,
        window_rounds=window_rounds,
        at=row.last_at,
        **(present_state(snapshot) if is_last else {"open": False, "finished": row.finished}),
        **round_figures(row.sums, snapshot.facts),
        cumulative=scope_score(snapshot, snapshot.cumulative, profile),
        window=scope_score(snapshot, snapshot.window, profile),
        stamp_ns=row.stamp_ns,
        revision=REVISION,
    )


def present_state(run: Snapshot) -> dict[str, Any]:
    """The fields of the highest round's ScoreRow that are about the run as it stands."""
    current_round = run.row.round if run.progress.strays else None
    return {"open": run.is_open, "finished": run.progress.finished, "current_round": current_round}


def present_score(series: Series, federation: str, profile: str) -> ScoreRow | None:
    """The stored score of the round that a run is in, which is its highest unless there are strays."""
    last = series.last_score(federation, profile)
    if last is None or last.current_round is None:
        return last
    own = next(series.scores(federation, profile, last.current_round), last)
    return replace(own, open=last.open, finished=last.finished, cumulative=last.cumulative)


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
    scores = score(factsheet(run, scope, profile, profile.fields), profile)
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
        ceilings=_ceilings(scores, profile) if profile.missing == "unearned" else {},
    )


def _ceilings(scores: Scores, profile: Profile) -> dict[str, float]:
    counted = dict.fromkeys(key[:2] for key in profile.counted)
    return {name: scores.pillars[name].high for name, _ in counted} | {
        ".".join(key): scores.notions[key].high for key in counted
    }
