"""The stream processor on Quix Streams."""

import json
import logging
import threading
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass
from typing import Any
from urllib.parse import quote

from confluent_kafka import KafkaException
from quixstreams import Application, State, message_context
from quixstreams.exceptions import QuixException
from quixstreams.models.topics.exceptions import TopicConfigurationMismatch
from quixstreams.sinks import BaseSink, SinkBackpressureError

from fedgauge.collectors.transports.kafka import KafkaTransport, routing_key
from fedgauge.collectors.transports.transport import Record
from fedgauge.database import private_folder
from fedgauge.errors import FedgaugeError, UnavailableError
from fedgauge.events import MAX_BATCH_BYTES, Batch, Invalid, parse_batch
from fedgauge.hardware_refs.stored_table import load_catalogue
from fedgauge.infra import kafka_topics
from fedgauge.infra.influx_series import InfluxSeries
from fedgauge.series import AggregateRow, RejectedRow
from fedgauge.settings import Settings
from fedgauge.stream_processor.commit import Commit, first_changed

_COMMIT_SECONDS = 0.5
_RETRY_SECONDS = 2.0

_log = logging.getLogger("fedgauge")


class _QuixStore:
    """Quix joins the record's key and ours with a bar, so ours must not hold one."""

    def __init__(self, state: State[str, Any]) -> None:
        self._state = state

    def get(self, key: str) -> bytes | None:
        return self._state.get_bytes(_without_bars(key))

    def set(self, key: str, value: bytes) -> None:
        self._state.set_bytes(_without_bars(key), value)

    def delete(self, key: str) -> None:
        self._state.delete(_without_bars(key))


def _without_bars(key: str) -> str:
    return key.replace("|", "\\")  # no name holds a backslash


@dataclass(frozen=True, slots=True)
class _Arrival:
    payload: bytes
    record: Batch | Invalid


def _arrival(value: bytes | None) -> _Arrival:
    """A record too large to be sent on would stop the stream. Cut short it is still too large to count."""
    payload = (value or b"")[: MAX_BATCH_BYTES + 1]
    return _Arrival(payload, parse_batch(payload))


class _Checkpoint(BaseSink):
    """Gathers the records of one Quix checkpoint, and finishes them when it is committed.

    Quix flushes sinks before it writes the changelog and the offsets in one transaction. So the state that
    `flush` saves is part of that transaction, and whatever it sends elsewhere is sent again after a failure.
    """

    def __init__(self, settings: Settings, series: InfluxSeries) -> None:
        super().__init__()
        self._settings, self._series = settings, series
        self._events = KafkaTransport(settings, "events")
        self._changes = KafkaTransport(settings, "changes")
        self._rejected = KafkaTransport(settings, "rejected")
        self._partitions = self._count_partitions()
        self._homes: dict[bytes, int] = {}
        self._commit = Commit(settings.kwh_per_byte, lambda: load_catalogue(settings))
        self._strays: list[Record] = []

    def is_at_home(self, arrival: _Arrival, key: bytes | None, timestamp: int, headers: Any) -> bool:
        """A federation's state lives in one partition, and a record counted in another would overwrite its rows.

        That happens with a producer that sets no key, or that hashes keys as librdkafka does by default.
        """
        wanted = routing_key(arrival.record.federation)
        if wanted not in self._homes:
            self._homes[wanted] = kafka_topics.partition_of(wanted, self._partitions)
        if key == wanted and message_context().partition == self._homes[wanted]:
            return True
        self._strays.append(Record(arrival.record.federation, arrival.payload))
        return False

    def count(self, arrival: _Arrival, key: bytes, timestamp: int, headers: Any, state: State[str, Any]) -> None:
        self._commit.add(arrival.record, max(0, timestamp) / 1000, _QuixStore(state))

    def add(self, *record: Any, **place: Any) -> None:
        """`count` has taken the record already, since only it is handed the state."""

    def flush(self) -> None:
        commit, strays = self._commit, self._strays
        self.on_paused()
        try:
            self._store(commit.finish(), strays)
        except UnavailableError as error:
            _log.warning("The processor is waiting: %s", error)
            raise SinkBackpressureError(retry_after=_RETRY_SECONDS) from error

    def on_paused(self) -> None:
        self._commit, self._strays = Commit(self._settings.kwh_per_byte, lambda: load_catalogue(self._settings)), []

    def close(self) -> None:
        for transport in (self._events, self._changes, self._rejected):
            transport.close()

    def _store(self, rows: Sequence[AggregateRow], strays: Sequence[Record]) -> None:
        if strays:
            if self._count_partitions() != self._partitions:
                raise _repartitioned(self._settings)
            self._events.send(strays)
        if dead := [row for row in rows if isinstance(row, RejectedRow)]:
            self._rejected.send([Record(row.federation, row.payload, {"reason": row.reason}) for row in dead])
        self._series.write(rows)
        # After the rows, so that the scoring service reads nothing older than the notice.
        if changes := first_changed(rows):
            self._changes.send(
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
        f"The number of partitions of {settings.topic('events')} has changed, which parts federations from "
        "their state. Use a new FEDGAUGE_TOPIC_PREFIX; docs/deployment.md says how to move over."
    )


def run_processor(settings: Settings, series: InfluxSeries, stop: threading.Event) -> None:
    """Until `stop` is set."""
    with closing(_Checkpoint(settings, series)) as checkpoint:
        done = threading.Event()
        try:
            app = _application(settings, checkpoint)

            def watch() -> None:
                while not done.wait(0.1):
                    if stop.is_set():
                        app.stop()

            threading.Thread(target=watch, daemon=True).start()
            app.run(collect=False)
        except TopicConfigurationMismatch as error:
            raise _repartitioned(settings) from error
        except (QuixException, KafkaException) as error:
            raise UnavailableError(f"Cannot use Kafka at {settings.brokers}: {error}") from error
        finally:
            done.set()


class _Application(Application):
    def _setup_signal_handlers(self) -> None:
        """Ours stay. Quix's lose a signal that comes while it starts, and outlive an application that has failed."""


def _application(settings: Settings, checkpoint: _Checkpoint) -> Application:
    # Local state is a cache of one changelog. With a topic made anew, it would make new batches look like repeats.
    state_dir = settings.data_dir.joinpath(
        "state", *(quote(id, safe="") for id in kafka_topics.events_identity(settings))
    )
    app = _Application(
        broker_address=settings.brokers,
        consumer_group=f"{settings.topic_prefix}.{kafka_topics.PROCESSOR_GROUP}",
        auto_offset_reset="earliest",
        processing_guarantee="exactly-once",
        commit_interval=_COMMIT_SECONDS,
        consumer_poll_timeout=0.1,
        state_dir=private_folder(state_dir),
        loglevel=None,
        # A killed instance holds its partitions for the length of its session.
        consumer_extra_config={"session.timeout.ms": 10_000, **kafka_topics.client_config(settings)},
        producer_extra_config={"transaction.timeout.ms": 120_000, **kafka_topics.client_config(settings)},
    )
    events = app.dataframe(app.topic(settings.topic("events"), value_deserializer="bytes"))
    (
        events.apply(_arrival)
        .filter(checkpoint.is_at_home, metadata=True)
        .update(checkpoint.count, stateful=True, metadata=True)
        .sink(checkpoint)
    )
    return app
