"""Follows the aggregates, and keeps every round's two scores current."""

import math
import threading
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from itertools import islice

from fedgauge.model.rows import ScoreRow
from fedgauge.model.series import Series
from fedgauge.scoring.checkpoints import Cache
from fedgauge.scoring.incidents.watcher import Watcher
from fedgauge.scoring.profile import Profile
from fedgauge.scoring.score_rows import REVISION, row_of_scores, score_row
from fedgauge.scoring.slices import SLICE_SECONDS, Steps, finish
from fedgauge.scoring.timeline import Snapshot, Timeline
from fedgauge.scoring.turns import Turns

Emit = Callable[[Sequence[ScoreRow]], None]

_ROWS_PER_WRITE = 100
# Rounds are scored together, as columns, if there are enough of them.
_FEWEST_TOGETHER, _MOST_TOGETHER = 30, 500
# The profile that the first release stored its scores under as `default`: its name now, and its version.
_FIRST_DEFAULT = ("default-v1", "3a1d59c9438d")


class Scorer:
    """Scores each round as it changes, and tells its `watcher` of incidents which rounds those are.

    It holds nothing that the series do not, so after any failure it is right to go on, or to note the same changes.
    Only one thread at a time may note changes, work or forget.
    """

    def __init__(
        self,
        series: Series,
        profile: Profile,
        window_rounds: int,
        watcher: Watcher | None = None,
        cache: Cache[tuple[int, Snapshot]] | None = None,
    ) -> None:
        self.series, self.profile, self.window_rounds = series, profile, window_rounds
        self.watcher, self._cache = watcher or Watcher(), cache
        self.turns = Turns(self._pass)
        self._emit: Emit = series.write_scores
        self._listeners: list[Callable[[str], object]] = []
        self._timelines: dict[str, Timeline] = {}
        self._unsaved: dict[str, Timeline] = {}  # which readers have made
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

    def on_scored(self, listener: Callable[[str], object]) -> None:
        """Have a federation's name told, on the scoring thread, each time that a pass over it has been stored."""
        self._listeners.append(listener)

    def note(self, changes: Mapping[str, int], position: int = 0) -> None:
        """Note each federation's first changed round. `position` says how far the caller's notices had got."""
        for federation, changed in changes.items():
            self.watcher.changed(federation, changed)
        self.turns.add(changes, position)

    def work(self, emit: Emit, seconds: float = SLICE_SECONDS) -> None:
        """Do a slice of what has been noted, and hand each federation's rows to `emit` in order."""
        self._emit = emit
        self.turns.take(seconds)

    def revise(self, changes: Mapping[str, int], emit: Emit) -> None:
        """Note some changes, and do all the work."""
        self.note(changes)
        while self.turns.oldest_position() is not None:
            self.work(emit, math.inf)

    def forget(self, federation: str) -> None:
        """Drop what is held of a deleted run."""
        self.turns.drop(federation)
        self._timelines.pop(federation, None)
        self.watcher.forget(federation)
        with self._lock:
            self._latest.pop(federation, None)
            self._unsaved.pop(federation, None)
            self._forgotten += 1

    def latest(self, federation: str, series: Series) -> Snapshot | None:
        """The federation as it stands. Any thread may call this, with its own `series`. It writes nothing."""
        while (snapshot := self._latest.get(federation)) is None:
            timeline, forgotten = Timeline(series, federation, self.window_rounds), self._forgotten
            if self._cache:
                finish(timeline.restore(self._cache))
            finish(None for _ in timeline.read())
            if timeline.latest is None:
                return None
            with self._lock:
                if forgotten == self._forgotten:  # or else it may have read a run that is deleted now
                    self._latest.setdefault(federation, timeline.latest.present())
                    if self._cache and timeline.is_worth_saving:
                        self._unsaved[federation] = timeline
        return snapshot

    def save(self) -> None:
        """Cache the snapshots that readers have worked out."""
        while self._cache and self._unsaved:
            self._unsaved.popitem()[1].save(self._cache)

    def _keep_first_default(self, federation: str) -> None:
        name, version = _FIRST_DEFAULT
        last, kept = (self.series.last_score(federation, profile) for profile in ("default", name))
        if last and last.profile_version == version and (kept is None or kept.round < last.round):
            stored = self.series.scores(federation, "default", kept.round + 1 if kept else 1)
            rows = (replace(row, profile=name) for row in stored if row.profile_version == version)
            while piece := list(islice(rows, _ROWS_PER_WRITE)):
                self.series.write_scores(piece)

    def _pass(self, federation: str, changed: int) -> Steps:
        """Score a federation from a round on. That starts one earlier, which a later round has closed."""
        if (timeline := self._timelines.get(federation)) is None:
            timeline = Timeline(self.series, federation, self.window_rounds)
            if self._cache and changed > 1:
                yield from timeline.restore(self._cache)
            self._timelines[federation] = timeline
        unscored: list[Snapshot] = []
        yield from timeline.go_back(changed)
        for snapshot in timeline.read():
            if snapshot.row.round < changed:
                unscored.clear()
            elif len(unscored) >= _MOST_TOGETHER:
                yield from self._score(unscored, ends_the_run=False)
                unscored.clear()
            unscored.append(snapshot)
            yield
        if unscored:
            yield from self._score(unscored, ends_the_run=True)
            with self._lock:
                self._latest[federation] = unscored[-1].present()
        for listener in self._listeners:
            listener(federation)
        if self._cache and timeline.is_worth_saving:
            timeline.save(self._cache)

    def _score(self, snapshots: Sequence[Snapshot], *, ends_the_run: bool) -> Steps:
        """Score some consecutive rounds, and emit their rows."""
        profile, window_rounds, rows = self.profile, self.window_rounds, []
        earlier = snapshots[:-1] if ends_the_run else snapshots
        if len(earlier) >= _FEWEST_TOGETHER:
            # It brings NumPy, which a command that finds little to score can do without.
            from fedgauge.scoring.many_rounds import scope_scores

            cumulative, window = yield from scope_scores(earlier, profile)
            for scored in zip(earlier, cumulative, window, strict=True):
                rows.append(row_of_scores(*scored, profile, window_rounds, is_last=False))
                yield
        else:
            for snapshot in earlier:
                rows.append(score_row(snapshot, profile, window_rounds, is_last=False))
                yield
        if ends_the_run:
            rows.append(score_row(snapshots[-1], profile, window_rounds, is_last=True))
        for start in range(0, len(rows), _ROWS_PER_WRITE):
            if start:
                yield
            self._emit(rows[start : start + _ROWS_PER_WRITE])


def present_score(series: Series, federation: str, profile: str) -> ScoreRow | None:
    """The stored score of the round that a run is in, which is its highest unless there are strays."""
    last = series.last_score(federation, profile)
    if last is None or last.current_round is None:
        return last
    own = next(series.scores(federation, profile, last.current_round), last)
    return replace(own, open=last.open, finished=last.finished, cumulative=last.cumulative)
