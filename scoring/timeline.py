"""Rolling figures: each round with everything before it (cumulative), and with the last few (window)."""

import math
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, field

from fedgauge.model.events import MAX_CLASSES
from fedgauge.model.facts import Scalar, standing
from fedgauge.model.rows import RoundRow
from fedgauge.model.series import Series
from fedgauge.model.sums import Sums, added

# A late event this many rounds back is handled from memory. An older one reads the series from its start.
_REVISABLE_ROUNDS = 64


@dataclass(frozen=True, slots=True)
class ClassTally:
    """Samples per class, shared by the moments in which they do not change."""

    counts: dict[str, int]
    total: int
    squares: int

    @property
    def size(self) -> int:
        return len(self.counts)

    def after(self, change: dict[str, int]) -> "ClassTally | None":
        """None beyond the limit, which the processor can see only within one round."""
        if not change:
            return self
        counts = {name: self.counts.get(name, 0) + change.get(name, 0) for name in self.counts | change}
        counts = {name: count for name, count in counts.items() if count}
        if len(counts) > MAX_CLASSES:
            return None
        return ClassTally(counts, sum(counts.values()), sum(count**2 for count in counts.values()))


@dataclass(frozen=True, slots=True)
class Snapshot:
    """A federation as it stood after one round."""

    row: RoundRow
    cumulative: Sums
    window: Sums
    facts: dict[str, Scalar]
    classes: ClassTally | None
    first_at: float
    last_at: float
    last_round: int  # the highest round with any work in it, which may be below `row.round`


BEFORE_ANY_ROUND = Snapshot(
    RoundRow("", 0, 0, 0, True, False, {}, {}, {}, 0), {}, {}, {}, ClassTally({}, 0, 0), math.inf, -math.inf, 0
)


@dataclass(slots=True)
class Timeline:
    """Always adds rounds in ascending order from the first, so every route to a figure gives the same digits."""

    series: Series
    federation: str
    window_rounds: int
    _recent: deque[Snapshot] = field(init=False)

    def __post_init__(self) -> None:
        self._recent = deque(maxlen=self.window_rounds + _REVISABLE_ROUNDS)

    @property
    def latest(self) -> Snapshot | None:
        return self._recent[-1] if self._recent else None

    def replay(self, changed: int = 1) -> Iterator[Snapshot]:
        """Read on from the first changed round, and yield each moment that it affects.

        That starts one round earlier, since a round is no longer open once a later one exists.
        """
        recent = self._recent
        while recent and recent[-1].row.round >= changed:
            recent.pop()
        if len(recent) < self.window_rounds:
            recent.clear()
        before = self.latest
        for row in self.series.rounds(self.federation, before.row.round + 1 if before else 1):
            moment = self._after(row)
            recent.append(moment)
            if row.round < changed:
                before = moment
                continue
            if before is not None:
                yield before
                before = None
            yield moment
        if before is not None:
            yield before

    def catch_up(self) -> None:
        """Read the whole series, for the sake of `latest`."""
        deque(self.replay(), maxlen=0)

    def _after(self, row: RoundRow) -> Snapshot:
        in_window = [row.sums]
        for moment in reversed(self._recent):
            if moment.row.round <= row.round - self.window_rounds:
                break
            in_window.append(moment.row.sums)
        window = added(reversed(in_window))
        worked = row.round if "rounds" in row.sums else 0
        last = self.latest or BEFORE_ANY_ROUND
        stated = {name: standing(name, last.facts.get(name, value), value) for name, value in row.facts.items()}
        return Snapshot(
            row,
            added((last.cumulative, row.sums)),
            window,
            last.facts | stated if stated else last.facts,
            last.classes.after(row.classes) if last.classes and row.classes is not None else None,
            min(last.first_at, row.first_at),
            max(last.last_at, row.last_at),
            worked or last.last_round,
        )
