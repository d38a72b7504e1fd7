"""Which of a batch's grid and hardware events stands behind each of its other events."""

from bisect import bisect_right
from typing import Generic, TypeVar

from fedgauge.model.events import Grid, Hardware

Context = TypeVar("Context", Grid, Hardware)

# An event after its Unix time and its position in the batch.
Placed = tuple[float, int, Context]


class InForce(Generic[Context]):
    """Looks at one batch alone, so that the order of arrival can never change a price."""

    def __init__(self, stated: list[Placed[Context]]) -> None:
        self._all: list[Placed[Context]] = sorted(stated)
        self._by_round: dict[int, list[Placed[Context]]] = {}
        for entry in self._all:
            self._by_round.setdefault(entry[2].round, []).append(entry)

    def at(self, round: int, time: float, position: int) -> Placed[Context] | None:
        """The latest one not after the event, or else the earliest; of the same round if there is any."""
        entries = self._by_round.get(round, self._all)
        return entries[max(0, bisect_right(entries, (time, position)) - 1)] if entries else None
