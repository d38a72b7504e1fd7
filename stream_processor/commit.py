"""The records between two commits of a runtime, across federations."""

from collections.abc import Callable, Iterable

from fedgauge.hardware_refs.processors import BUILT_IN, Catalogue
from fedgauge.model.events import Batch, Invalid
from fedgauge.model.rows import RoundRow
from fedgauge.stream_processor.aggregator import Aggregator, Row
from fedgauge.stream_processor.state import Store

# Bounds a commit's memory. A larger one would be a little cheaper, since a site's totals are written once in each.
_FULL_WEIGHT = 30_000


class Commit:
    """Dropping one before `finish` leaves every store as it was."""

    def __init__(self, kwh_per_byte: float, catalogue: Callable[[], Catalogue] = lambda: BUILT_IN) -> None:
        self._catalogue = catalogue
        self._kwh_per_byte = kwh_per_byte
        self._aggregators: dict[str | None, Aggregator] = {}

    def add(self, record: Batch | Invalid, received_at: float, store: Store) -> None:
        """`store` holds the state of the record's federation."""
        self.of(record.federation, received_at, store).add(record, received_at)

    def of(self, name: str | None, received_at: float, store: Store) -> Aggregator:
        if name not in self._aggregators:
            self._aggregators[name] = Aggregator(name, store, self._kwh_per_byte, received_at, self._catalogue())
        return self._aggregators[name]

    def is_full(self) -> bool:
        """Whether it should be finished before it takes more. A few records can name 100,000 sites."""
        return sum(aggregator.weight for aggregator in self._aggregators.values()) >= _FULL_WEIGHT

    def finish(self) -> list[Row]:
        return [row for aggregator in self._aggregators.values() for row in aggregator.finish()]


def first_changed(rows: Iterable[Row]) -> dict[str, int]:
    """For each federation, the round from which its scores are out of date."""
    first: dict[str, int] = {}
    for row in rows:
        if isinstance(row, RoundRow):
            first[row.federation] = min(row.round, first.get(row.federation, row.round))
    return first
