"""Quix Streams' state, changelog, recovery and transactions, under a record loop of our own.

This overrides private methods of Quix's, which is why its version is pinned.
"""

import time
from collections.abc import Callable, Iterator
from typing import Any, Protocol

from confluent_kafka import IsolationLevel, KafkaException, TopicPartition
from confluent_kafka.admin import OffsetSpec
from quixstreams import Application, State
from quixstreams.state.rocksdb import RocksDBStorePartition
from typing_extensions import override

from fedgauge.errors import UnavailableError
from fedgauge.infra.kafka.topics import TIMEOUT_SECONDS

# A commit waits this long for more records. Behind a backlog it goes on until it is full, or for the longer time.
_LINGER_SECONDS = 0.15
_LONGEST_COMMIT_SECONDS = 5.0
_IDLE_POLL_SECONDS = 0.1
# Longer than the broker takes to abort a dead instance's transaction, and shorter than a rebalance may last.
_OPEN_TRANSACTION_SECONDS = 180
_BLOCKED = (
    "A transaction is still open on the changelog topic. "
    "Some Kafka versions can leave one open for good; docs/deployment.md says which, and what to do."
)


class Handler(Protocol):
    """What BulkApplication hands its records to."""

    def process(self, messages: Iterator[Any]) -> None:
        """Take as many records as fit one commit, and then write state and results.

        The state is committed with the offsets of the records taken, or else the application ends. `messages` may
        raise, and so no state may be written before the last one has been taken.
        """

    def committed(self) -> None:
        """The state and the offsets are durable."""

    def idle(self) -> None:
        """No record has come for a moment."""


class _RebalanceError(Exception):
    """The records taken so far will come again, here or to another instance. `message` came after them, if any did."""

    def __init__(self, message: Any) -> None:
        self.message = message


class BulkApplication(Application):
    """A Quix application that hands a topic's records to a Handler, many to a commit.

    A dataframe's path through Quix costs 50 µs a record, which is more than we have for all our own work.
    """

    def __init__(self, topic: str, handler: Callable[["BulkApplication"], Handler], **options: Any) -> None:
        # Or Quix guesses from recovered values whether they begin with a time of expiry, and warns of a migration.
        RocksDBStorePartition.uses_ttl_stamps = False
        super().__init__(processing_guarantee="exactly-once", **options)
        self._topic = topic
        self._stream = self.dataframe(self.topic(topic))
        self._stream.register_store()
        self._handler = handler(self)
        self._revoked = self._blocked = False
        self._offsets: dict[int, int] = {}  # by partition, of the last record that was taken

    def state_of(self, partition: int, key: bytes) -> State[str, Any]:
        """The state under a record's key. It can be used until the commit ends."""
        checkpoint = self._processing_context.checkpoint
        return checkpoint.get_store_transaction(self._stream.stream_id, partition).as_state(key)

    def keys_of(self, partition: int, key: bytes) -> Iterator[bytes]:
        """The committed keys of the state under a record's key, which Quix's own interface cannot list."""
        store = self._state_manager.get_store(self._stream.stream_id).partitions[partition]
        assert isinstance(store, RocksDBStorePartition)
        # Quix joins the two with a bar. What has a second bar is the state of a longer key.
        found = (joined[len(key) + 1 :] for joined, _ in store.iter_items(key + b"|", key + b"}"))
        return (own for own in found if b"|" not in own)

    def commit_before(self, message: Any) -> None:
        """Commit the state so far, without the last record that was taken. After a failure that one comes again."""
        self._commit(self._offsets | {message.partition(): message.offset() - 1})

    def _commit(self, offsets: dict[int, int]) -> None:
        for partition, offset in offsets.items():
            if offset >= 0:
                self._processing_context.store_offset(self._topic, partition, offset)
        self._processing_context.commit_checkpoint(force=True)
        self._handler.committed()

    @override
    def _run_dataframe(self, sink: Any = None) -> None:
        """Run the loop, and name an open transaction: the consumer wraps or swallows what a rebalance raises."""
        try:
            super()._run_dataframe(sink)
        except Exception as error:
            if self._blocked:
                raise UnavailableError(_BLOCKED) from error
            raise

    @override
    def _process_message(self, dataframe_composed: Any) -> None:
        """Make one commit of many records."""
        self._producer.poll(0)
        first = self._consumer._consumer.poll(_IDLE_POLL_SECONDS)
        while first is not None:
            self._offsets = {}
            try:
                self._handler.process(self._messages_from(first, self._offsets))
            except _RebalanceError as rebalance:
                first = rebalance.message
                continue
            self._commit(self._offsets)
            return
        self._handler.idle()

    def _messages_from(self, message: Any, offsets: dict[int, int]) -> Iterator[Any]:
        """The records of one commit. `offsets` gets the last one that was taken from each partition."""
        poll, began, self._revoked = self._consumer._consumer.poll, time.monotonic(), False
        while message is not None:
            if message.error():
                raise KafkaException(message.error())
            offsets[message.partition()] = message.offset()
            yield message
            if (seconds := time.monotonic() - began) > _LONGEST_COMMIT_SECONDS:
                return
            if (message := poll(0)) is None and seconds < _LINGER_SECONDS:
                message = poll(_LINGER_SECONDS - seconds)
            if self._revoked:
                raise _RebalanceError(message)

    @override
    def _revoke_state_partitions(self, topic_partitions: list[TopicPartition]) -> None:
        """Abandon the commit in progress. A rebalance takes all partitions, and the next owner reads them again."""
        self._revoked = True
        super()._revoke_state_partitions(topic_partitions)
        if not self._failed:
            # After losing partitions Quix keeps its checkpoint, whose stores it has just closed.
            self._processing_context.commit_checkpoint(force=True, revoking=True)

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

    @override
    def _setup_signal_handlers(self) -> None:
        """Keep our own handlers. Quix's lose a signal during its start, and outlive an application that has failed."""
