"""Delivery to a Kafka topic, keyed by federation."""

import logging
import threading
from collections.abc import Sequence
from contextlib import closing, suppress
from typing import Any

from kafka import KafkaAdminClient, KafkaProducer
from kafka.errors import (
    ClusterAuthorizationFailedError,
    KafkaError,
    PolicyViolationError,
    TopicAlreadyExistsError,
    TopicAuthorizationFailedError,
    UnknownTopicOrPartitionError,
)

from fedgauge.errors import UnavailableError
from fedgauge.settings import Settings, Topic
from fedgauge.transports.kafka_login import client_options, diagnosis
from fedgauge.transports.transport import Record

EVENT_PARTITIONS = 8
KEEP_FOR_EVER = {"retention.ms": "-1"}
_TIMEOUT_SECONDS = 10

# Without a handler, the client's retries would fill the training job's standard error.
logging.getLogger("kafka").addHandler(logging.NullHandler())


def routing_key(federation: str | None) -> bytes:
    """A record's Kafka key. Records that name no federation share a key that no federation can have."""
    return (federation or "\\").encode()


class KafkaTransport:
    """A transport to one Kafka topic.

    It connects on first use, because the client's constructor blocks while the broker is down.
    """

    def __init__(self, settings: Settings, topic: Topic) -> None:
        self._settings, self._topic = settings, settings.topic(topic)
        self._producer: Any = None
        self._lock = threading.RLock()

    def send(self, records: Sequence[Record]) -> None:
        with self._lock:
            try:
                self._producer = self._producer or self._connect()
                results = [
                    self._producer.send(
                        self._topic,
                        record.payload,
                        key=routing_key(record.federation),
                        headers=[(name, value.encode()) for name, value in record.headers.items()],
                    )
                    for record in records
                ]
                # flush() can return although records have expired, so each result is checked.
                for result in results:
                    result.get(timeout=3 * _TIMEOUT_SECONDS)
            except (KafkaError, OSError) as error:
                self.close()
                raise UnavailableError(
                    f"Kafka at {self._settings.brokers} did not take the records for {self._topic}: {error}. "
                    f"{self._advice(error)}"
                ) from error

    def close(self) -> None:
        with self._lock:
            producer, self._producer = self._producer, None
            if producer is None:
                return
            try:
                producer.close(timeout=1)
            except KafkaError:
                # While records wait, close() gives up before it stops its thread, which would send them much later.
                producer._sender.force_close()
                with suppress(KafkaError):
                    producer.close(timeout=1)

    def _advice(self, error: Exception) -> str:
        if isinstance(error, TopicAuthorizationFailedError | ClusterAuthorizationFailedError | PolicyViolationError):
            return "This user must be allowed to write to that topic, which `fedgauge process` creates."
        return diagnosis(self._settings)

    def _create_missing_topic(self, options: dict[str, Any]) -> None:
        """So that training may start before the processor ever has."""
        with closing(KafkaAdminClient(**options)) as admin:
            if admin.describe_topics([self._topic])[0]["error_code"] == UnknownTopicOrPartitionError.errno:
                layout = {"num_partitions": EVENT_PARTITIONS, "configs": KEEP_FOR_EVER}
                with suppress(TopicAlreadyExistsError):
                    admin.create_topics({self._topic: layout}, wait_for_metadata=True)

    def _connect(self) -> Any:
        options = client_options(self._settings, _TIMEOUT_SECONDS)
        if self._topic == self._settings.topic("events"):
            self._create_missing_topic(options)
        return KafkaProducer(
            **options,
            acks="all",
            # A topic made by the broker would have one partition, and delete its events after a week.
            allow_auto_create_topics=False,
            max_block_ms=_TIMEOUT_SECONDS * 1000,
            delivery_timeout_ms=2 * _TIMEOUT_SECONDS * 1000,
            batch_size=256 * 1024,
            metrics_enabled=False,
        )
