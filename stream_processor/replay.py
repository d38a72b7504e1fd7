"""Counting a run again from the log, and telling whether the result may take the place of what is stored.

It may not if the log has lost some of the run's records, or if it was priced otherwise than the run was.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from itertools import chain, islice

from fedgauge.hardware_refs.processors import Catalogue, Efficiency
from fedgauge.model.codec import decode
from fedgauge.model.events import Processor, parse_batch
from fedgauge.model.layouts import Rated
from fedgauge.model.phases import DIRECTIONS, PHASE_KEYS
from fedgauge.model.rows import AggregateRow, FederationRow
from fedgauge.model.site_round import SiteRound
from fedgauge.stream_processor.open_site import ROUNDS_PER_PAGE
from fedgauge.stream_processor.process import process
from fedgauge.stream_processor.records import FederationState
from fedgauge.stream_processor.state import MemoryStore, Store

_RECORDS_PER_COMMIT = 2000
# What reading a value raises when its bytes are no longer what was written.
DAMAGE = (ValueError, TypeError, LookupError, AttributeError)


@dataclass(frozen=True, slots=True)
class Pricing:
    """All that a run's figures depend on besides its records."""

    kwh_per_byte: float
    catalogue: Catalogue


def replay(
    federation: str | None, records: Iterable[tuple[bytes, float]], store: Store, pricing: Pricing
) -> Iterator[list[AggregateRow]]:
    """Count a federation's records, each with the log's time for it, into `store`. Yields the rows of each commit.

    A row may come several times, and the last one stands. None of the records may be a deletion. One that turns out
    to be another federation's gives no row.
    """
    stores = defaultdict[str | None, Store](MemoryStore, {federation: store})
    parsed = ((parse_batch(payload), received_at) for payload, received_at in records)
    arrivals = ((record, received_at, stores[record.federation]) for record, received_at in parsed)
    for first in arrivals:
        piece = chain([first], islice(arrivals, _RECORDS_PER_COMMIT - 1))
        rows = process(piece, pricing.kwh_per_byte, lambda: pricing.catalogue)
        yield [row for row in rows if row.federation in (federation, None)]


def totals_in(store: Store, federation: str) -> FederationRow | None:
    """The federation's row as its state has it, or None if that is lost or damaged."""
    try:
        return decode(FederationState, value).row(federation) if (value := store.get("federation")) else None
    except DAMAGE:
        return None


def records_lacking(replayed: FederationRow | None, stored: Iterable[FederationRow | None]) -> int:
    """How many more records had been counted than a replay found, by the lowest of the counts that survive."""
    batches, rejected = (replayed.batches, replayed.rejected_batches) if replayed else (0, 0)
    # What an earlier release rejected may be a valid batch now.
    lacking = (max(0, row.batches - batches + max(0, row.rejected_batches - rejected)) for row in stored if row)
    return min(lacking, default=0)


def site_round_in(store: Store, site: str, round: int) -> bytes | None:
    """A site's packed round as the state has it."""
    page, slot = divmod(round, ROUNDS_PER_PAGE)
    lines = (store.get(f"work/{page}/{site}") or b"").split(b"\n")
    return lines[slot] or None if slot < len(lines) else None


class PriceCheck:
    """Finds where a replay has priced the same work otherwise than the stored run, and how that was priced."""

    def __init__(self) -> None:
        self._kwh_per_byte = Counter[float]()
        self._ratings: dict[Rated, Rated] = {}

    @property
    def difference(self) -> str | None:
        """What the run was counted with, in words, if the replay differs."""
        found = [f"kwh_per_byte = {figure:g}" for figure, _ in self._kwh_per_byte.most_common(1)]
        found += [f"another rating of {name}" for _, name, *_ in sorted(self._ratings)[:1]]
        return " and ".join(found) or None

    def compare(self, replayed: bytes, stored: Iterable[bytes | None]) -> None:
        """Take in a site's packed round, and its copies in the stored row and state. One that agrees clears it."""
        copies = []
        for doc in stored:
            if doc == replayed:
                return
            if doc:
                copies.append(doc)
        found = [one for doc in copies if (one := _priced_otherwise(replayed, doc)) is not None]
        if found and all(kwh_per_byte or ratings for kwh_per_byte, ratings in found):
            self._kwh_per_byte.update(found[0][0])
            self._ratings |= found[0][1]

    def pricing_of_run(self, used: Pricing) -> Pricing:
        """The pricing that explains the differences from `used`. Check it by a replay: a run may have had several."""
        kwh_per_byte = self._kwh_per_byte.most_common(1)[0][0] if self._kwh_per_byte else used.kwh_per_byte
        return Pricing(kwh_per_byte, _AsRated(used.catalogue, self._ratings))


def _priced_otherwise(replayed: bytes, stored: bytes) -> tuple[list[float], dict[Rated, Rated]] | None:
    """The stored energy per byte and ratings, where they differ for the same bytes and processors. None for damage."""
    try:
        new, old = SiteRound.unpack(replayed), SiteRound.unpack(stored)
        now, then = new.consumption.amounts, old.consumption.amounts
        per_byte = [
            float(f"{then.get(keys.kwh, 0) / size:.13g}")  # the setting as it was typed, without the product's rounding
            for keys in (PHASE_KEYS[direction] for direction in DIRECTIONS)
            if (size := now.get(keys.bytes)) and size == then.get(keys.bytes) and now[keys.kwh] != then.get(keys.kwh, 0)
        ]
        gone = {rated[:2]: rated for rated in old.processors if rated not in new.processors}
        added = (rated for rated in new.processors if rated not in old.processors)
        return per_byte, {rated: gone[rated[:2]] for rated in added if rated[:2] in gone}
    except DAMAGE:
        return None


class _AsRated(Catalogue):
    """A catalogue with some of its answers replaced by those that a run was given."""

    def __init__(self, present: Catalogue, earlier: Mapping[Rated, Rated]) -> None:
        super().__init__()
        self._present, self._earlier = present, earlier

    def reconciled(self, processor: Processor) -> Efficiency:
        found = self._present.reconciled(processor)
        rated = self._earlier.get((processor.kind, processor.name, found.source, found.mark_per_watt or 0.0))
        return found if rated is None else Efficiency(found.match, rated[3] or None, rated[2])
