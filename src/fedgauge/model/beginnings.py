"""When a node worked in its first round, and when it went beyond it: the evidence that a run was begun twice.

Every time is a least or a greatest one, so the order of arrival cannot matter, and all are by that node's own clock.
"""

from dataclasses import dataclass
from typing import NamedTuple


class Beginning(NamedTuple):
    """The lowest round of some work, with the Unix times of the first and the last of it in that round.

    `went_on_at` is the time of the first such work in any higher round.
    """

    round: int
    first_at: float
    last_at: float
    went_on_at: float | None = None

    def spans(self, at: float | None) -> bool:
        """Whether the round was worked in both before and after a time."""
        return at is not None and self.first_at < at < self.last_at


def after_work(known: Beginning | None, round: int, at: float) -> Beginning:
    """A beginning, once more work has been seen."""
    if known is None:
        return Beginning(round, at, at)
    lowest, first_at, last_at, went_on_at = known
    if round > lowest:
        return known if went_on_at is not None and went_on_at <= at else Beginning(lowest, first_at, last_at, at)
    if round < lowest:
        return Beginning(round, at, at, earliest(went_on_at, first_at))
    return Beginning(round, min(first_at, at), max(last_at, at), went_on_at)


def earliest(known: float | None, at: float) -> float:
    """The earlier of two times, of which the first may be absent."""
    return at if known is None else min(known, at)


@dataclass(frozen=True, slots=True)
class ServerCourse:
    """How a run's servers began it: by the rounds that they `started`, and by those that they `aggregated`.

    `last_at` is the time of the last of either, and `finished_at` that of the first finish.
    """

    started: Beginning | None = None
    aggregated: Beginning | None = None
    last_at: float = 0.0
    finished_at: float | None = None
