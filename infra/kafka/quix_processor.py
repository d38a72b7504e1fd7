"""The stream processor on Quix Streams."""

import gc
import json
import threading
import uuid
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass, field
from functools import cache
from itertools import islice
from typing import Any
from urllib.parse import quote

from confluent_kafka import KafkaException
from quixstreams import State
from quixstreams.exceptions import QuixException
from quixstreams.models.topics.exceptions import TopicConfigurationMismatch
from quixstreams.state.rocksdb import RocksDBOptions

from fedgauge.errors import FedgaugeError, UnavailableError
from fedgauge.files import private_folder
from fedgauge.hardware_refs.stored_table import load_catalogue
from fedgauge.infra.influx.series import InfluxSeries
from fedgauge.infra.kafka import rewrites
from fedgauge.infra.kafka import topics as kafka_topics
from fedgauge.infra.kafka.deletions import Deletions
from fedgauge.infra.kafka.quix_application import BulkApplication
from fedgauge.model.deletion import Deletion, parse_deletion
from fedgauge.model.events import MAX_BATCH_BYTES, Invalid, parse_batch
from fedgauge.model.rows import AggregateRow, RejectedRow
from fedgauge.settings import Settings, Topic
from fedgauge.stream_processor.commit import Rewrite, first_changed
from fedgauge.stream_processor.deleted_runs import erasable, erase
from fedgauge.stream_processor.process import Arrival, process
from fedgauge.transports.kafka import KafkaTransport, routing_key
from fedgauge.transports.transport import Record, Transport

_MOST_MISPLACED = 10_000
# So that the deletion of a long run stays well within the time that a transaction may take.
_KEYS_PER_COMMIT = 20_000
_NOT_ASKED_FOR = "only `fedgauge delete` can delete a run"
_MB = 1024 * 1024


class _QuixStore:
    """A Store in Quix's state. Quix joins keys with a bar, so ours get a backslash, which no name holds, instead."""

    def __init__(self, state: State[Any, Any]) -> None:
        self._state = state

    def get(self, key: str) -> bytes | None:
        return self._state.get_bytes(key.replace("|", "\\").encode())

    def set(self, key: str, value: bytes) -> None:
        self._state.set_bytes(key.replace("|", "\\").encode(), value)

    def delete(self, key: str) -> None:
        self._state.delete(key.replace("|", "\\").encode())


@dataclass(slots=True)
class _Taken:
    """What a commit's records hold besides arrivals."""

    misplaced: list[Record] = field(default_factory=list)  # to be sent to their federation's partition
    replayed: set[str | None] = field(default_factory=set)  # the federations whose records are of a deleted run
    deletion: tuple[Deletion, Any] | None = None  # with its record, which is the last


class _RecordHandler:
    """Runs the processor's routine on Kafka's records, and sends its rows to InfluxDB.

    The state is committed with the offsets. What is sent elsewhere is sent again on a replay.
    """

    def __init__(
        self,
        app: BulkApplication,
        settings: Settings,
        series: InfluxSeries,
        topics: dict[Topic, Transport],
        uncommitted: rewrites.UncommittedRows,
    ) -> None:
        self._app, self._settings, self._series, self._topics = app, settings, series, topics
        self._uncommitted = uncommitted
        self._partitions = self._count_partitions()
        self._deletions = Deletions(settings).read()

    def process(self, messages: Iterator[Any]) -> None:
        settings, taken = self._settings, _Taken()
        rows = process(self._arrivals(messages, taken), settings.kwh_per_byte, lambda: load_catalogue(settings))
        if taken.misplaced:
            if self._count_partitions() != self._partitions:
                raise _repartitioned(settings)
            self._topics["events"].send(taken.misplaced)
        self._store([row for row in rows if row.federation not in taken.replayed] if taken.replayed else rows)
        if taken.deletion:
            self._delete(*taken.deletion)

    def committed(self) -> None:
        self._uncommitted.committed()
        self._uncommitted.request_rewrites()

    def idle(self) -> None:
        self._uncommitted.request_rewrites()

    def _arrivals(self, messages: Iterator[Any], taken: _Taken) -> Iterator[Arrival]:
        """The records that are in their federation's partition, up to any deletion. The others go to `taken`."""
        store_of, misplaced, deletions = cache(self._store_of), taken.misplaced, self._deletions
        for message in messages:
            # A record too large to be sent on would stop the stream. Cut short it is still too large to count.
            payload = (message.value() or b"")[: MAX_BATCH_BYTES + 1]
            record, received_at = parse_batch(payload), kafka_topics.received_at(message)
            if deletion := parse_deletion(payload) if type(record) is Invalid else None:
                record = Invalid(payload, _NOT_ASKED_FOR, deletion.federation)
            if (store := store_of(record.federation, message.key(), message.partition())) is None:
                misplaced.append(Record(record.federation, payload))
                if len(misplaced) >= _MOST_MISPLACED:
                    return
                continue
            if deletions.covers(record.federation, message.offset()):
                taken.replayed.add(record.federation)
            if deletion and deletions.read().was_asked_for(deletion):
                if deletions.done_at(deletion) in (None, message.offset()):  # or else it was sent twice
                    taken.deletion = deletion, message
                    return
            elif type(record) is Invalid and (names := rewrites.requested(payload)) is not None:
                yield Rewrite(record.federation, names), received_at, store
            else:
                yield record, received_at, store

    def _delete(self, deletion: Deletion, message: Any) -> None:
        """Remove a run's rows, and then its state. Until the record is committed, a failure only has that repeated."""
        app, name, partition = self._app, deletion.federation, message.partition()
        # A processor that has lost the partition fails here, before it can delete the rows of a later run.
        app.commit_before(message)
        if self._deletions.done_at(deletion) is None:
            self._series.delete(name)
            notice = {"v": 1, "federation": name, "round": 1, "deleted_at": deletion.at}
            self._topics["changes"].send([Record(name, json.dumps(notice).encode())])
            self._deletions.done(deletion, message.offset())
        while True:
            stored = (key.decode().replace("\\", "|") for key in app.keys_of(partition, routing_key(name)))
            keys = list(islice(erasable(stored), _KEYS_PER_COMMIT))
            erase(_QuixStore(app.state_of(partition, routing_key(name))), keys, deletion)
            if len(keys) < _KEYS_PER_COMMIT:
                return
            app.commit_before(message)

    def _store_of(self, federation: str | None, key: bytes | None, partition: int) -> _QuixStore | None:
        """A federation's state lives in one partition, and a record counted in another would overwrite its rows.

        That happens with a producer that sets no key, or that hashes keys as librdkafka does by default.
        """
        wanted = routing_key(federation)
        if key != wanted or partition != kafka_topics.partition_of(wanted, self._partitions):
            return None
        return _QuixStore(self._app.state_of(partition, wanted))

    def _store(self, rows: Sequence[AggregateRow]) -> None:
        if dead := [row for row in rows if isinstance(row, RejectedRow)]:
            self._topics["rejected"].send([Record(row.federation, row.payload, {"reason": row.reason}) for row in dead])
        self._uncommitted.writing(rows)
        self._series.write(rows)
        # After the rows, so that the scoring service reads nothing older than the notice.
        if changes := first_changed(rows):
            self._topics["changes"].send(
                [
                    Record(name, json.dumps({"v": 1, "federation": name, "round": first}).encode())
                    for name, first in changes.items()
                ]
            )

    def _count_partitions(self) -> int:
        with kafka_topics.consumer(self._settings, "metadata") as client:
            return len(kafka_topics.partitions(client, self._settings.topic("events")))


def _repartitioned(settings: Settings) -> FedgaugeError:
    return FedgaugeError(
        f"The number of partitions of {settings.topic('events')} has changed, which separates federations from "
        "their state. Use a new FEDGAUGE_TOPIC_PREFIX; docs/deployment.md says how to move over."
    )


def _first_cause(error: BaseException) -> BaseException:
    while error.__cause__ is not None:
        error = error.__cause__
    return error


def run_processor(
    settings: Settings, series: InfluxSeries, uncommitted: rewrites.UncommittedRows, stop: threading.Event
) -> None:
    """Process until `stop` is set. Any failure ends the application, and the next starts from what was committed."""
    gc.collect()  # the last application's clients hold their threads until then
    done = threading.Event()
    try:
        with ExitStack() as opened:
            names: tuple[Topic, ...] = ("events", "changes", "rejected")
            topics: dict[Topic, Transport] = {
                name: opened.enter_context(closing(KafkaTransport(settings, name))) for name in names
            }
            app = BulkApplication(
                settings.topic("events"),
                lambda app: _RecordHandler(app, settings, series, topics, uncommitted),
                **_options(settings),
            )

            def watch() -> None:
                while not done.wait(0.1):
                    if stop.is_set():
                        app.stop()

            threading.Thread(target=watch, daemon=True).start()
            app.run(collect=False)
    except TopicConfigurationMismatch as error:
        raise _repartitioned(settings) from error
    # Quix raises a plain RuntimeError when it loses the broker during a recovery.
    except (QuixException, KafkaException, RuntimeError) as error:
        raise UnavailableError(f"Cannot use Kafka at {settings.brokers}: {error}") from error
    # When a rebalance fails, confluent-kafka runs its other callbacks with the exception pending, and each wraps it.
    except SystemError as error:
        raise UnavailableError(f"Cannot use Kafka at {settings.brokers}: {_first_cause(error)}") from error
    finally:
        done.set()
        uncommitted.failed()
        with suppress(UnavailableError):
            uncommitted.request_rewrites(now=stop.is_set())


def _options(settings: Settings) -> dict[str, Any]:
    # Local state is a cache of one changelog. With a topic made anew, it would make new batches look like repeats.
    ids = (quote(id, safe="") for id in kafka_topics.events_identity(settings))
    return {
        "broker_address": settings.brokers,
        "consumer_group": f"{settings.topic_prefix}.{kafka_topics.PROCESSOR_GROUP}",
        "auto_offset_reset": "earliest",
        # If events have been deleted unread, Quix would start from no state, and write smaller totals over true ones.
        "auto_recover_from_source_offset_out_of_range": False,
        "state_dir": private_folder(settings.data_dir.joinpath("state", *ids)),
        # By default these fill 1 GB, and 200 MB for each partition, as the rounds go by.
        "rocksdb_options": RocksDBOptions(block_cache_size=16 * _MB, write_buffer_size=8 * _MB),
        "loglevel": None,
        "consumer_extra_config": {
            "session.timeout.ms": 10_000,  # a killed instance holds its partitions for so long
            "queued.max.messages.kbytes": 16 * 1024,
            "fetch.queue.backoff.ms": 50,
            "fetch.wait.max.ms": 100,
            **kafka_topics.client_config(settings),
        },
        "producer_extra_config": {
            # Quix's own is a bare UUID, for which a broker with access rules would have to allow every id.
            "transactional.id": f"{settings.topic_prefix}.{kafka_topics.PROCESSOR_GROUP}.{uuid.uuid4()}",
            "transaction.timeout.ms": 20_000,  # and its open transaction holds up its successor for so long
            "compression.type": "lz4",
            **kafka_topics.client_config(settings),
        },
    }
