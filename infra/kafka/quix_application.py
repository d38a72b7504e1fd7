"""Quix Streams' state, changelog, recovery and transactions, under a record loop of our own.

This overrides private methods of Quix's, which is why its version is pinned.
"""

import time
from collections.abc import Callable
from typing import Any, Protocol

from confluent_kafka import IsolationLevel, KafkaException, TopicPartition
from confluent_kafka.admin import OffsetSpec
from quixstreams import Application, State
from quixstreams.state.rocksdb import RocksDBStorePartition

from fedgauge.errors import UnavailableError
from fedgauge.infra.kafka.topics import TIMEOUT_SECONDS

# A commit waits this long for more records. Behind a backlog it goes on until it is full, or for the longer time.
_LINGER_SECONDS = 0.15
_LONGEST_COMMIT_SECONDS = 5.0
_RECORDS_PER_LOOK = 200
_IDLE_POLL_SECONDS = 0.1
# Longer than the broker takes to abort a dead instance's transaction, and shorter than a rebalance may last.
_OPEN_TRANSACTION_SECONDS = 180
_BLOCKED = (
    "A transaction is still open on the changelog topic. "
    "Some Kafka versions can leave one open for good; docs/deployment.md says which, and what to do."
)


class Handler(Protocol):
    def take(self, message: Any) -> None:
        """Add a record to the commit. State may be read, but is written only in `flush`."""

    def is_full(self) -> bool: ...

    def flush(self) -> None:
        """Write state and results. The state is then committed with the offsets, or the application ends."""

    def committed(self) -> None: ...

    def drop(self) -> None:
        """Forget the commit. Its records will come again, here or to another instance."""

    def idle(self) -> None: ...


class BulkApplication(Application):
    """A dataframe's path through Quix costs 50 µs a record, which is more than we have for all our own work."""

    def __init__(self, topic: str, handler: Callable[["BulkApplication"], Handler], **options: Any) -> None:
        # Or Quix guesses from recovered values whether they begin with a time of expiry, and warns of a migration.
        RocksDBStorePartition.uses_ttl_stamps = False
        super().__init__(processing_guarantee="exactly-once", **options)
        self._topic = topic
        self._stream = self.dataframe(self.topic(topic))
        self._stream.register_store()
        self._handler = handler(self)
        self._offsets: dict[int, int] = {}
        self._blocked = False

    def state_of(self, partition: int, key: bytes) -> State[str, Any]:
        """Good until the commit ends."""
        checkpoint = self._processing_context.checkpoint
        return checkpoint.get_store_transaction(self._stream.stream_id, partition).as_state(key)

    def _run_dataframe(self, sink: Any = None) -> None:
        """What a rebalance raises comes out of the consumer wrapped, or not at all."""
        try:
            super()._run_dataframe(sink)
        except Exception as error:
            if self._blocked:
                raise UnavailableError(_BLOCKED) from error
            raise

    def _process_message(self, dataframe_composed: Any) -> None:
        self._producer.poll(0)
        self._gather()
        if not self._offsets:
            self._handler.idle()
            return
        self._handler.flush()
        for partition, offset in self._offsets.items():
            self._processing_context.store_offset(self._topic, partition, offset)
        self._offsets.clear()
        self._processing_context.commit_checkpoint(force=True)
        self._handler.committed()

    def _gather(self) -> None:
        poll, take, offsets = self._consumer._consumer.poll, self._handler.take, self._offsets
        message, began, taken = poll(_IDLE_POLL_SECONDS), time.monotonic(), 0
        while message is not None:
            if message.error():
                raise KafkaException(message.error())
            take(message)
            offsets[message.partition()] = message.offset()
            taken += 1
            # A record that names thousands of sites is a long one.
            look = taken % _RECORDS_PER_LOOK == 0 or len(message) > 10_000
            if look and (self._handler.is_full() or time.monotonic() - began > _LONGEST_COMMIT_SECONDS):
                return
            if (message := poll(0)) is None and (left := began + _LINGER_SECONDS - time.monotonic()) > 0:
                message = poll(left)

    def _revoke_state_partitions(self, topic_partitions: list[TopicPartition]) -> None:
        """Every rebalance takes all partitions away, and whoever gets them starts from the committed offsets."""
        self._offsets.clear()
        self._handler.drop()
        super()._revoke_state_partitions(topic_partitions)
        if not self._failed:
            # After losing partitions Quix keeps its checkpoint, whose stores it has just closed.
            self._processing_context.commit_checkpoint(force=True, revoking=True)

    def _assign_partitions(self, topic_partitions: list[TopicPartition]) -> None:
        """Quix recovers up to the first open transaction, and would miss all that was committed behind one.

        A killed instance leaves one open until it times out, while its successor goes on committing.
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

    def _setup_signal_handlers(self) -> None:
        """Ours stay. Quix's lose a signal that comes while it starts, and outlive an application that has failed."""
