"""The work of a turn: running the processor's routine on Kafka's records, and carrying out deletions and rebuilds."""

import logging
import shlex
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any

from fedgauge.errors import FedgaugeError
from fedgauge.hardware_refs.stored_table import load_catalogue
from fedgauge.infra.kafka import records
from fedgauge.infra.kafka import topics as kafka_topics
from fedgauge.infra.kafka.damage import DAMAGED, erase_anyway, is_damage
from fedgauge.infra.kafka.deletions import Deletions
from fedgauge.infra.kafka.outputs import Outputs
from fedgauge.infra.kafka.rebuilds import Rebuild, Rebuilds
from fedgauge.infra.kafka.replaying import Replay
from fedgauge.infra.kafka.turns import Lane, Turn
from fedgauge.model.deletion import Deletion
from fedgauge.model.rows import AggregateRow, StoredCaveat
from fedgauge.pieces import in_pieces
from fedgauge.settings import Settings
from fedgauge.stream_processor.deleted_runs import erasable
from fedgauge.stream_processor.process import Arrival, process
from fedgauge.transports.kafka import routing_key
from fedgauge.transports.transport import Record

_MOST_MISPLACED = 10_000
# No turn can give way during its transaction, so a deletion removes the state in many small ones.
_KEYS_PER_COMMIT = 5000
_log = logging.getLogger("fedgauge")


@dataclass(slots=True)
class _Taken:
    """What a lane's records hold besides arrivals."""

    misplaced: list[Record] = field(default_factory=list)  # to be sent to their federation's partition
    is_replayed: bool = False  # they are of a deleted run


class Counting:
    """The Handler of the processor's application."""

    def __init__(self, settings: Settings, outputs: Outputs) -> None:
        self._settings, self._outputs = settings, outputs
        self._partitions = self._count_partitions()
        self._deletions, self._rebuilds = Deletions(settings).read(), Rebuilds(settings).read()
        self._reader = kafka_topics.PartitionReader(settings)

    def work(self, turn: Turn) -> None:
        if turn.is_long and self._carry_out(turn.lanes[0]):
            next(turn.lanes[0].messages())
            turn.commit()
        else:
            self._outputs.commit(turn, [row for lane in turn.lanes for row in self._count(lane)])

    def abandoned(self) -> None:
        self._outputs.uncommitted.failed()

    def between_turns(self) -> None:
        self._outputs.uncommitted.request_rewrites()

    def close(self) -> None:
        """Close its connections."""
        self._rebuilds.close()
        self._reader.close()

    def _count(self, lane: Lane) -> list[AggregateRow]:
        """Count a lane's records, and return the rows to store."""
        settings, taken, rows = self._settings, _Taken(), list[AggregateRow]()
        arrivals, catalogue = self._arrivals(lane, taken), load_catalogue(settings)
        if lane.get(DAMAGED):
            for _ in arrivals:  # they stay in the log, for the rebuild
                pass
        else:
            try:
                rows = process(arrivals, settings.kwh_per_byte, lambda: catalogue)
            except Exception as error:
                if lane.turn.was_interrupted or not is_damage(error):
                    raise
                rows = self._set_aside(lane, error)
        if taken.misplaced:
            lane.turn.wait_for(lambda: self._send_home(taken.misplaced))
        return [] if taken.is_replayed else rows

    def _arrivals(self, lane: Lane, taken: _Taken) -> Iterator[Arrival]:
        """The records that are in their federation's partition, up to any request. The others go to `taken`."""
        read, payload_of, received_at = records.read, records.payload_of, kafka_topics.received_at
        own: object = ()  # the lane's federation, once a record has named it
        forged = lane.next_message() if lane.turn.is_long else None
        for message in lane.messages():
            record: Any = read(payload := payload_of(message))
            if record.federation != own:
                if not self._is_at_home(record.federation, lane):
                    taken.misplaced.append(Record(record.federation, payload))
                    if len(taken.misplaced) >= _MOST_MISPLACED:
                        return
                    continue
                own, lane.has_state = record.federation, True
                taken.is_replayed = self._deletions.covers(record.federation, message.offset())
            if type(record) in (Deletion, Rebuild):
                if message is not forged:
                    lane.put_off(message)
                    return
                record = records.not_asked_for(record, payload)
            yield record, received_at(message), lane

    def _is_at_home(self, federation: str | None, lane: Lane) -> bool:
        """A federation's state lives in one partition, and a record counted in another would overwrite its rows.

        That happens with a producer that sets no key, or that hashes keys as librdkafka does by default.
        """
        key = routing_key(federation)
        return key == lane.queue.key and lane.queue.partition == kafka_topics.partition_of(key, self._partitions)

    def _carry_out(self, lane: Lane) -> bool:
        """Do what a lane's next record asks for, unless that has been done. False if nothing vouches for it."""
        turn, message = lane.turn, lane.next_message()
        request = records.read(records.payload_of(message))
        if isinstance(request, Deletion):
            if not turn.wait_for(self._deletions.read).was_asked_for(request):
                return False
            if self._deletions.done_at(request) in (None, message.offset()):  # or else it was sent twice
                self._delete(lane, request, message.offset())
            return True
        assert isinstance(request, Rebuild)
        rebuilds = self._rebuilds
        if not (rebuilds.was_asked_for(request) or turn.wait_for(rebuilds.read).was_asked_for(request)):
            return False
        if rebuilds.outcome(request) is None:
            replay = Replay(self._settings, self._outputs, self._reader, self._deletions, rebuilds, lane, request)
            outcome = replay.run()
            turn.wait_for(lambda: rebuilds.done(request, outcome))
        return True

    def _delete(self, lane: Lane, deletion: Deletion, offset: int) -> None:
        """Remove a run's rows, and then its state. Until the record is committed, a failure only has that repeated."""

        def remove_rows() -> None:
            self._outputs.series.delete(deletion.federation)
            self._outputs.notify(deletion.federation, deleted_at=deletion.at)
            self._deletions.done(deletion, offset)

        # A processor that has lost the partition fails here, before it can delete the rows of a later run.
        lane.turn.commit()
        if self._deletions.done_at(deletion) is None:
            lane.turn.wait_for(remove_rows)
        erase_anyway(lane, [], deletion)
        for keys in in_pieces(erasable(lane.stored_keys()), lambda _: 1, _KEYS_PER_COMMIT):
            erase_anyway(lane, keys, deletion)
            lane.turn.commit()

    def _set_aside(self, lane: Lane, error: Exception) -> list[AggregateRow]:
        """Stop counting a federation whose state cannot be read, and return its row with a warning of that."""
        name = (lane.queue.key or b"").decode()
        warning = (
            "The processor's state of this run is damaged, so its newer events are not counted. "
            f"`fedgauge rebuild {shlex.quote(name)}` counts them all again."
        )
        _log.error("%r: %s The cause: %s", name, warning, str(error)[:300])
        lane.discard()
        lane.set(DAMAGED, b"1")
        rows = lane.turn.wait_for(lambda: self._outputs.series.federation_points(name))
        return [replace(row, caveats=(StoredCaveat(warning, (), 1), *row.caveats)) for row in rows]

    def _send_home(self, misplaced: list[Record]) -> None:
        if self._count_partitions() != self._partitions:
            raise repartitioned(self._settings)
        self._outputs.events.send(misplaced)

    def _count_partitions(self) -> int:
        with kafka_topics.consumer(self._settings, "metadata") as client:
            return len(kafka_topics.partitions(client, self._settings.topic("events")))


def repartitioned(settings: Settings) -> FedgaugeError:
    """The error that the events topic has another number of partitions than the state."""
    return FedgaugeError(
        f"The number of partitions of {settings.topic('events')} has changed, which separates federations from "
        "their state. Use a new FEDGAUGE_TOPIC_PREFIX; docs/deployment.md says how to move over."
    )
