"""Rolling figures: each round with everything before it (cumulative), and with the last few (window)."""

import math
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

from fedgauge.model.facts import standing
from fedgauge.model.progress import Progress
from fedgauge.model.rows import RoundRow
from fedgauge.model.run_state import ClassTotals, RunState
from fedgauge.model.series import Series
from fedgauge.model.sums import added, consumed, counts_after
from fedgauge.model.tally import NO_TALLY, Tally
from fedgauge.model.values import MAX_CLASSES, Scalar

# A late event this many rounds back is handled from memory. An older one reads the series from its start.
_REVISABLE_ROUNDS = 64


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


@dataclass(slots=True)
class Timeline:
    """A federation's snapshot after each round, of which it keeps the latest few.

    It always adds rounds in ascending order from the first, so every route to a figure gives the same digits.
    """

    series: Series
    federation: str
    window_rounds: int
    _recent: deque[Snapshot] = field(init=False)

    def __post_init__(self) -> None:
        self._recent = deque(maxlen=self.window_rounds + _REVISABLE_ROUNDS)

    @property
    def latest(self) -> Snapshot | None:
        """The snapshot after the highest round that has been read."""
        return self._recent[-1] if self._recent else None

    def replay(self, changed: int = 1) -> Iterator[Snapshot]:
        """Read on from the first changed round, and yield each snapshot that it affects.

        That starts one round earlier, since a round is no longer open once a later one exists.
        """
        recent = self._recent
        while recent and recent[-1].row.round >= changed:
            recent.pop()
        if len(recent) < self.window_rounds:
            recent.clear()
        before = self.latest
        for row in self.series.rounds(self.federation, before.row.round + 1 if before else 1):
            snapshot = self._after(row)
            recent.append(snapshot)
            if row.round < changed:
                before = snapshot
                continue
            if before is not None:
                yield before
                before = None
            yield snapshot
        if before is not None:
            yield before

    def catch_up(self) -> None:
        """Read the whole series, for the sake of `latest`."""
        deque(self.replay(), maxlen=0)

    def _after(self, row: RoundRow) -> Snapshot:
        last = self.latest or BEFORE_ANY_ROUND
        tally = last.tally.after(row)
        in_window = [tally.sums]
        for snapshot in reversed(self._recent):
            if snapshot.row.round <= row.round - self.window_rounds:
                break
            in_window.append(snapshot.tally.sums)
        window = added(reversed(in_window))
        worked = row.round if "rounds" in row.sums else 0
        stated = {name: standing(name, last.facts.get(name, value), value) for name, value in tally.facts.items()}
        progress = last.progress.after(row)
        return Snapshot(
            added((last.cumulative, tally.sums)),
            window,
            last.facts | stated,
            last.classes and last.classes.after(row.classes),
            min(last.first_at, row.first_at),
            max(last.last_at, row.last_at),
            worked or last.last_round,
            row,
            progress,
            (last.before_strays or last) if progress.strays else None,
            tally,
        )
