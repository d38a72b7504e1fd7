"""Erasing a run's state, and keeping its leftovers out of the next run of its name.

A site's spool does not learn of a deletion. It may deliver the deleted run's batches later, and it numbers the next
run's on from them. So the state keeps the time of the deletion, and the last number of each stream.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

from pydantic import AwareDatetime, TypeAdapter, ValidationError

from fedgauge.model.deletion import Deletion, as_exported, is_spooled
from fedgauge.model.events import Batch, Invalid, UnknownEvent, parse_batch
from fedgauge.stream_processor.deduplication import STREAMS, highest_number
from fedgauge.stream_processor.records import FederationState
from fedgauge.stream_processor.state import MemoryStore, State, Store

_DELETED, _FORMER = "deleted", "former/"
# A run's first events may have been on their way for this long when the first one was stored.
_LEAD_SECONDS = 60


@dataclass(slots=True)
class Deleted:
    """From when a name's deleted runs were stored, and when the last was deleted, as Unix times. Both are 0 for none.

    `left_out` counts the batches that have since been taken for that run's by their date alone.
    """

    since: float = 0.0
    at: float = 0.0
    left_out: int = 0


@dataclass(slots=True)
class _Former:
    """A stream's numbers up to `last` were a deleted run's. `lowest` is the present run's lowest, or 0 for none."""

    last: int = 0
    lowest: int = 0

    @property
    def excused(self) -> int:
        """How many of the numbers that the present run lacks are not missing. A stream that began again has none."""
        return self.last if self.lowest > self.last else 0


@dataclass(frozen=True, slots=True)
class _Dated:
    at: AwareDatetime


@dataclass(frozen=True, slots=True)
class _DatedEvents:
    events: list[_Dated]


_DATES = TypeAdapter(_DatedEvents)


def erasable(keys: Iterable[str]) -> Iterator[str]:
    """Those of a federation's keys that go with its run."""
    return (key for key in keys if key != _DELETED and not key.startswith(_FORMER))


def erase(store: Store, keys: Iterable[str], deletion: Deletion) -> None:
    """Remove some of a run's `erasable` keys. It may be repeated, with the same keys or with the rest."""
    state = State(store)
    totals = state.read("federation", FederationState)
    deleted = state.edit(_DELETED, Deleted, Deleted)
    starts = (deleted.since, deletion.since, deletion.at, totals.second if totals else None)
    deleted.since, deleted.at, deleted.left_out = min(filter(None, starts)), deletion.at, 0
    streams = dict(deletion.streams)
    for key in keys:
        if key.startswith(STREAMS):
            stream = key.removeprefix(STREAMS)
            streams[stream] = max(highest_number(state, stream), streams.get(stream, 0))
        store.delete(key)
    for stream, highest in streams.items():
        former = state.edit(_FORMER + stream, _Former, _Former)
        former.last, former.lowest = max(former.last, highest), 0
    state.save()


def completed(deletion: Deletion, store: Store, keys: Iterable[str]) -> Deletion:
    """A deletion that has been processed, with all that a replay needs once the records before it are erased."""
    state = State(store)
    formers = {key: state.existing(key, _Former) for key in keys if key.startswith(_FORMER)}
    streams = {key.removeprefix(_FORMER): former.last for key, former in formers.items()}
    return replace(deletion, since=(deleted_before(state) or Deleted()).since, streams=streams)


def deleted_before(state: State) -> Deleted | None:
    """What is known of the deleted runs of a federation's name, if there is anything."""
    return state.read(_DELETED, Deleted)


def screen(state: State, record: Batch | Invalid) -> tuple[bool, int]:
    """Whether a record is the present run's, and the change in the number missing that the deleted run accounts for."""
    place = (record.stream, record.seq) if isinstance(record, Batch) else record.place
    if place is None:
        return True, 0
    (stream, seq), deleted = place, state.edit(_DELETED, Deleted, Deleted)
    former = state.edit(_FORMER + stream, _Former, _Former)
    excused = former.excused
    if isinstance(record, Batch) and 0 < record.deleted_seq < seq and not highest_number(state, stream):
        former.last = max(former.last, record.deleted_seq)

    # Whatever follows one of the present run's batches in its stream is the present run's too.
    may_be_left_over = deleted.at and not 0 < former.lowest <= seq and is_spooled(stream)
    if may_be_left_over and not (isinstance(record, Batch) and record.imported):
        if seq <= former.last:
            return False, 0
        earliest = 0.0 if former.last else deleted.since - _LEAD_SECONDS
        if (at := _date_of(record)) is not None and earliest <= at <= deleted.at:
            former.last, deleted.left_out = seq, deleted.left_out + 1
            return False, excused - former.excused
    if isinstance(record, Batch) or seq <= former.last:
        former.lowest = min(seq, former.lowest or seq)
    return True, excused - former.excused


def present_run(payloads: Iterable[bytes], deletion: Deletion | None) -> Iterator[bytes]:
    """The records that follow a `completed` deletion, without the leftovers, and as an export has them."""
    if deletion is None:
        yield from (as_exported(payload, 0) for payload in payloads)
        return
    state = State(store := MemoryStore())
    erase(store, (), deletion)
    for payload in payloads:
        is_present, change = screen(state, record := parse_batch(payload))
        if is_present:
            is_first = change < 0 and isinstance(record, Batch) and not record.deleted_seq
            yield as_exported(payload, -change if is_first else 0)


def _date_of(record: Batch | Invalid) -> float | None:
    """The Unix time of a record's latest event, if any has one."""
    try:
        events = record.events if isinstance(record, Batch) else _DATES.validate_json(record.payload).events
    except ValidationError:
        return None
    return max((event.at.timestamp() for event in events if not isinstance(event, UnknownEvent)), default=None)
