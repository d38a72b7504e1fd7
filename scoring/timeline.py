"""Rolling figures: each round with everything before it (cumulative), and with the last few (window)."""

import math
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import takewhile

from fedgauge.model.facts import standing
from fedgauge.model.progress import Progress
from fedgauge.model.rows import RoundRow
from fedgauge.model.run_state import ClassTotals, RunState
from fedgauge.model.seals import MODULUS, mark
from fedgauge.model.series import Series
from fedgauge.model.sums import Sums, added, added_alike, consumed, counts_after
from fedgauge.model.tally import NO_TALLY, Tally
from fedgauge.model.values import MAX_CLASSES, Scalar
from fedgauge.scoring.checkpoints import Cache, last_true, thinned
from fedgauge.scoring.slices import Steps, finish

# The sums of this many rounds are held beyond the window, so that a change in one of them reads no earlier round.
_REVISABLE_ROUNDS = 16
# The snapshots are thinned out each time that this many have been added.
_THINNING_ROUNDS = 16
# A run is cached again once it has come this many rounds further.
_ROUNDS_PER_SAVE = 250


@dataclass(frozen=True, slots=True)
class ClassCounts(ClassTotals):
    """The federation's samples per class. Snapshots share one for as long as they do not change."""

    counts: dict[str, int]

    def after(self, change: dict[str, int] | None) -> "ClassCounts | None":
        """The counts after a round's change. None if there are too many classes, in all or in that round alone."""
        if change == {}:
            return self
        if (counts := counts_after(self.counts, change, MAX_CLASSES)) is None:
            return None
        return ClassCounts(len(counts), sum(counts.values()), sum(count**2 for count in counts.values()), counts)


@dataclass(frozen=True, slots=True)
class Snapshot(RunState):
    """A federation as it stood after one round, with that round's row."""

    facts: dict[str, Scalar]
    classes: ClassCounts | None
    row: RoundRow
    progress: Progress
    before_strays: "Snapshot | None" = None  # if this round is a stray
    tally: Tally = NO_TALLY
    checksum: int = 0  # of the rounds up to this one

    def present(self) -> "Snapshot":
        """The run as it stands, if this is its highest round. Strays add their energy and traffic, and nothing else."""
        if (run := self.before_strays) is None:
            return self
        return replace(run, cumulative={**run.cumulative, **consumed(self.cumulative)}, progress=self.progress)

    @property
    def is_open(self) -> bool:
        """Whether its round is still going on, if it is the present one. Any lower one is closed in any case."""
        return not (self.row.ended or self.progress.finished)


_NO_ROUND = RoundRow("", 0, 0, 0, True, False, {}, {}, {}, 0)
BEFORE_ANY_ROUND = Snapshot({}, {}, {}, ClassCounts(0, 0, 0, {}), math.inf, -math.inf, 0, _NO_ROUND, Progress())


class Timeline:
    """A federation's snapshot after each round. It keeps some to go back to: the older, the further apart.

    It always adds rounds in ascending order from the first, so every route to a figure gives the same digits.
    """

    def __init__(self, series: Series, federation: str, window_rounds: int) -> None:
        self._series, self._federation, self._window_rounds = series, federation, window_rounds
        self._kept = [BEFORE_ANY_ROUND]
        self._until_thinning = _THINNING_ROUNDS
        # The latest rounds, each with its own sums, and none left out.
        self._recent: deque[tuple[int, Sums]] = deque(maxlen=window_rounds + _REVISABLE_ROUNDS)
        self._first_round = 0  # once it has been read
        self._cached: dict[int, float] = {}  # the rounds that are cached and still true, each with the count of rounds

    @property
    def latest(self) -> Snapshot | None:
        """The snapshot after the highest round that has been read."""
        return self._kept[-1] if len(self._kept) > 1 else None

    def go_back(self, changed: int) -> Steps:
        """Drop the snapshots from a changed round on, and put the sums of the last one's window in place."""
        self._kept = [one for one in self._kept if one.row.round < changed]
        self._cached = {round: count for round, count in self._cached.items() if round < changed}
        recent, round = self._recent, self._kept[-1].row.round
        while recent and recent[-1][0] > round:
            recent.pop()
        is_enough = len(recent) >= self._window_rounds or (recent and recent[0][0] == self._first_round)
        if not round or (is_enough and recent[-1][0] == round):
            return
        recent.clear()
        earlier = takewhile(lambda one: one.row.round <= round - self._window_rounds, self._kept)
        start = [BEFORE_ANY_ROUND, *earlier][-1]
        tally = start.tally
        for row in self._series.rounds(self._federation, start.row.round + 1):
            if row.round > round:
                return
            tally = tally.after(row)
            recent.append((row.round, tally.sums))
            yield

    def read(self) -> Iterator[Snapshot]:
        """Yield the latest snapshot, if there is one, and that of every later round."""
        last = self._kept[-1]
        if self.latest:
            yield last
        for row in self._series.rounds(self._federation, last.row.round + 1):
            if last is BEFORE_ANY_ROUND:
                self._first_round = row.round
            last = self._after(last, row)
            self._kept.append(last)
            self._until_thinning -= 1
            if not self._until_thinning:
                self._kept, self._until_thinning = thinned(self._kept, _round_of), _THINNING_ROUNDS
            yield last

    def replay(self) -> Iterator[Snapshot]:
        """Yield every round's snapshot."""
        finish(self.go_back(1))
        return self.read()

    def restore(self, cache: Cache[tuple[int, Snapshot]]) -> Steps:
        """Take over those cached snapshots whose rounds have not changed since."""
        cached = [one for window, one in cache.load(self._federation) if window == self._window_rounds]
        if cached and (totals := self._series.federation(self._federation)):
            true = yield from last_true(self._series, totals, {one.row.round: one.checksum for one in cached})
            self._kept[1:] = cached
            self._note_cached()
            yield from self.go_back(true + 1)

    @property
    def is_worth_saving(self) -> bool:
        """Whether it has come far beyond what is cached."""
        return _count(self._kept[-1]) - max(self._cached.values(), default=0) >= _ROUNDS_PER_SAVE

    def save(self, cache: Cache[tuple[int, Snapshot]]) -> None:
        """Cache the snapshots that it keeps."""
        cache.save(self._federation, [(self._window_rounds, one) for one in self._kept[1:]])
        self._note_cached()

    def _note_cached(self) -> None:
        self._cached = {one.row.round: _count(one) for one in self._kept}

    def _after(self, last: Snapshot, row: RoundRow) -> Snapshot:
        tally, before_window = last.tally.after(row), row.round - self._window_rounds
        self._recent.append((row.round, tally.sums))
        worked = row.round if "rounds" in row.sums else 0
        stated = {name: standing(name, last.facts.get(name, value), value) for name, value in tally.facts.items()}
        progress = last.progress.after(row)
        return Snapshot(
            added((last.cumulative, tally.sums)),
            added_alike([sums for round, sums in self._recent if round > before_window]),
            last.facts | stated,
            last.classes and last.classes.after(row.classes),
            min(last.first_at, row.first_at),
            max(last.last_at, row.last_at),
            worked or last.last_round,
            row,
            progress,
            (last.before_strays or last) if progress.strays else None,
            tally,
            (last.checksum + mark(row)) % MODULUS,
        )


def _round_of(snapshot: Snapshot) -> int:
    return snapshot.row.round


def _count(snapshot: Snapshot) -> float:
    return snapshot.cumulative.get("rounds", 0)
