"""Quix Streams' state, changelog, recovery and transactions, under a record loop and a commit of our own.

This overrides private methods of Quix's, which is why its version is pinned.
"""

import json
import time
from collections.abc import Callable, Iterator, Mapping
from itertools import count, islice
from typing import Any, Protocol

from confluent_kafka import IsolationLevel, KafkaError, KafkaException, TopicPartition
from confluent_kafka.admin import OffsetSpec
from quixstreams import Application
from quixstreams.state.base import PartitionTransactionCache
from quixstreams.state.metadata import CHANGELOG_CF_MESSAGE_HEADER, CHANGELOG_PROCESSED_OFFSETS_MESSAGE_HEADER
from quixstreams.state.rocksdb import RocksDBStorePartition
from rocksdict import WriteBatch
from typing_extensions import override

from fedgauge.errors import UnavailableError
from fedgauge.infra.kafka.backlog import Backlog, Reader
from fedgauge.infra.kafka.topics import TIMEOUT_SECONDS
from fedgauge.infra.kafka.transactions import commit_transaction
from fedgauge.infra.kafka.turns import AbandonedError, Changes, Turn, Turns

_FAMILY = "default"  # the column family of RocksDB that Quix keeps state in
# Longer than the broker takes to abort a dead instance's transaction, and shorter than a rebalance may last.
_OPEN_TRANSACTION_SECONDS = 180
_BLOCKED = (
    "A transaction is still open on the changelog topic. "
    "Some Kafka versions can leave one open for good; docs/deployment.md says which, and what to do."
)
_NEW_CHANGELOG = (
    "The changelog topic has lost the processor's state. "
    "Remove the data folder's `state`, start the processor, and run `fedgauge rebuild`."
)


class Handler(Protocol):
    """What BulkApplication hands its records to."""

    def work(self, turn: Turn) -> None:
        """Take some of each lane's records, write the results, and commit. It is called again while it gives way."""

    def abandoned(self) -> None:
        """The open turns will not be committed."""

    def between_turns(self) -> None:
        """No turn is open."""


class BulkApplication(Application):
    """A Quix application that hands a topic's records to a Handler, in turns. It is their Host.

    A dataframe's path through Quix costs 50 µs a record, which is more than we have for all our own work. Its
    checkpoint holds one commit at a time, and so stays empty: it only keeps a transaction begun for ours.
    """

    def __init__(self, topic: str, log_id: str, reader: Reader, handler: Handler, **options: Any) -> None:
        # Or Quix guesses from recovered values whether they begin with a time of expiry, and warns of a migration.
        RocksDBStorePartition.uses_ttl_stamps = False
        super().__init__(processing_guarantee="exactly-once", **options)
        self._topic, self._handler = topic, handler
        self._stream = self.dataframe(self.topic(topic))
        self._stream.register_store()
        self._new_turns: Callable[[], Turns] = lambda: Turns(self, Backlog(reader), handler.work, log_id)
        self._turns = self._new_turns()
        self._rebalanced = self._blocked = False
        self._committed: dict[int, tuple[int, int]] = {}  # by partition, its offset and the commits since it moved
        self._families: dict[int, Any] = {}

    def read_into(self, backlog: Backlog, wait_seconds: float, until: float) -> None:
        poll, add = self._consumer._consumer.poll, backlog.add
        if backlog.is_full:
            return
        message = poll(wait_seconds)
        for number in count(1):
            if message is not None and message.error():
                raise KafkaException(message.error())
            if self._rebalanced:
                if message is not None:  # the first of the new assignment
                    self._turns.backlog.add(message)
                raise AbandonedError
            if message is None:
                return
            add(message)
            if number % 64 == 0 and (time.monotonic() > until + wait_seconds or backlog.is_full):
                return
            message = poll(0)

    def stored(self, partition: int) -> Callable[[bytes], bytes | None]:
        # A turn must not hold the column family itself, which would keep the store locked after a rebalance.
        families = self._families
        if partition not in families:
            families[partition] = self._store(partition).get_or_create_column_family(_FAMILY)
        return lambda key: families[partition].get(key)

    def stored_keys(self, partition: int, first: bytes, end: bytes, most: int) -> list[bytes]:
        return [key for key, _ in islice(self._store(partition).iter_items(first, end), most)]

    def commit(self, changes: Mapping[int, Changes], offsets: Mapping[int, int]) -> None:
        """Write the changelog and the offsets in one transaction, and then the local state, as Quix does."""
        written = {
            partition: self._log(partition, one, offsets[partition]) for partition, one in changes.items() if one
        }
        if self._producer.flush():
            raise UnavailableError("Kafka did not take the processor's state in time.")
        commit_transaction(self._producer, list(self._positions(offsets)), self._consumer.consumer_group_metadata())
        for partition, ends in written.items():
            store, batch = self._store(partition), WriteBatch(raw_mode=True)
            if (store.get_changelog_offset() or 0) > ends[0]:
                raise UnavailableError(_NEW_CHANGELOG)
            batch.set_default_column_family(store.get_column_family_handle(_FAMILY))
            for key, value in changes[partition].items():
                if value is None:
                    batch.delete(key)
                else:
                    batch.put(key, value)
            store.write(PartitionTransactionCache(), ends[0], batch)

    def is_stopping(self) -> bool:
        return self._stop_event.is_set()

    def _positions(self, offsets: Mapping[int, int]) -> Iterator[TopicPartition]:
        """The offsets to commit, of the partitions that have moved or have records waiting.

        One that has not moved still fences off a processor that has lost the partition. Its note counts such commits,
        which tells those who wait for it that work is going on.
        """
        waiting = {partition for partition, _ in self._turns.backlog.queues}
        for partition, offset in offsets.items():
            before, commits = self._committed.get(partition, (None, 0))
            if offset != before or partition in waiting:
                self._committed[partition] = _, commits = offset, commits + 1 if offset == before else 0
                yield TopicPartition(self._topic, partition, offset, str(commits))

    def _store(self, partition: int) -> RocksDBStorePartition:
        store = self._state_manager.get_store(self._stream.stream_id).partitions[partition]
        assert isinstance(store, RocksDBStorePartition)
        return store

    def _log(self, partition: int, changes: Changes, next_offset: int) -> list[int]:
        """Send changes to the changelog. The list gets the offset of the last one, once that has been delivered.

        Quix's own way asks for a report on every record, which costs more than sending it. If any is not delivered,
        the transaction fails all the same.
        """
        (changelog,) = self._topic_manager.changelog_topics_list
        producer, topic, ends = self._producer._producer._producer, changelog.name, list[int]()
        # Recovery applies a record only if this offset is below the committed one.
        processed = json.dumps({self._topic: next_offset - 1}, separators=(",", ":")).encode()
        headers: Any = [(CHANGELOG_CF_MESSAGE_HEADER, _FAMILY), (CHANGELOG_PROCESSED_OFFSETS_MESSAGE_HEADER, processed)]

        def note_end(error: KafkaError | None, message: Any) -> None:
            if error is None:
                ends.append(message.offset())

        last = next(reversed(changes))
        for key, value in changes.items():
            while True:
                try:
                    producer.produce(topic, value, key, partition, note_end if key is last else None, headers=headers)
                    break
                except BufferError:
                    producer.poll(0.05)
        return ends

    @override
    def _run_dataframe(self, sink: Any = None) -> None:
        """Run the loop, and name an open transaction: the consumer wraps or swallows what a rebalance raises."""
        try:
            super()._run_dataframe(sink)
        except Exception as error:
            if self._blocked:
                raise UnavailableError(_BLOCKED) from error
            raise
        finally:
            self._turns.backlog.close()
            self._families.clear()

    @override
    def _process_message(self, dataframe_composed: Any) -> None:
        """Have one turn, with any others that it gives way to."""
        self._rebalanced = False
        try:
            self._turns.step()
        except AbandonedError:
            self._handler.abandoned()
            if not self._rebalanced:  # it is stopping, and no turn may follow one that was left open
                self.stop()
        self._handler.between_turns()

    @override
    def _revoke_state_partitions(self, topic_partitions: list[TopicPartition]) -> None:
        """Abandon the open turns. A rebalance takes all partitions, and the next owner reads them again."""
        self._turns.backlog.close()
        self._families.clear()
        self._rebalanced, self._turns, self._committed = True, self._new_turns(), {}
        super()._revoke_state_partitions(topic_partitions)

    @override
    def _assign_partitions(self, topic_partitions: list[TopicPartition]) -> None:
        """Wait until the changelog has no open transaction, and then recover the partitions' state.

        Quix recovers up to the first open one, and would miss all that was committed behind it. A killed instance
        leaves one open until it times out, while its successor goes on committing.
        """
        admin = self._topic_manager._admin.admin_client
        changelogs = [TopicPartition(one.topic, one.partition) for one in topic_partitions if one.topic != self._topic]

        def ends(level: IsolationLevel) -> list[int]:
            wanted = dict.fromkeys(changelogs, OffsetSpec.latest())
            found = admin.list_offsets(wanted, isolation_level=level, request_timeout=TIMEOUT_SECONDS)
            return [found[one].result().offset for one in changelogs]

        written, deadline = ends(IsolationLevel.READ_UNCOMMITTED), time.monotonic() + _OPEN_TRANSACTION_SECONDS
        while any(map(int.__lt__, ends(IsolationLevel.READ_COMMITTED), written)):
            if self._stop_event.wait(0.2) or time.monotonic() > deadline:
                self._blocked = not self._stop_event.is_set()
                raise UnavailableError(_BLOCKED)
        super()._assign_partitions(topic_partitions)
        self._rebalanced = True  # so that no turn begins before the recovery

    @override
    def _setup_signal_handlers(self) -> None:
        """Keep our own handlers. Quix's lose a signal during its start, and outlive an application that has failed."""
