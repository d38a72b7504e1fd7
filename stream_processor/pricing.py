"""Which of a batch's grid and hardware events stands behind each of its other events."""

from bisect import bisect_right
from datetime import datetime
from typing import Generic, TypeVar

from fedgauge.events import Batch, Grid, Hardware

Context = TypeVar("Context", Grid, Hardware)


class InForce(Generic[Context]):
    """Looks at one batch alone, so that the order of arrival can never change a price."""

    def __init__(self, batch: Batch, kind: type[Context]) -> None:
        self._all: list[tuple[datetime, int, Context]] = sorted(
            (event.at, position, event) for position, event in enumerate(batch.events) if isinstance(event, kind)
        )
        self._by_round: dict[int, list[tuple[datetime, int, Context]]] = {}
        for entry in self._all:
            self._by_round.setdefault(entry[2].round, []).append(entry)

    def at(self, round: int, time: datetime, position: int) -> Context | None:
        """The latest one not after the event, or else the earliest; of the same round if there is any."""
        entries = self._by_round.get(round, self._all)
        return entries[max(0, bisect_right(entries, (time, position)) - 1)][2] if entries else None
