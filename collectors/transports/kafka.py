"""Delivery to a Kafka topic, keyed by federation."""

import logging
import threading
from collections.abc import Sequence
from typing import Any

from kafka import KafkaProducer
from kafka.errors import KafkaError

from fedgauge.collectors.transports.transport import Record
from fedgauge.errors import UnavailableError
from fedgauge.settings import Settings, Topic

_TIMEOUT_SECONDS = 10

# Without a handler, the client's retries would fill the training job's standard error.
logging.getLogger("kafka").addHandler(logging.NullHandler())


def routing_key(federation: str | None) -> bytes:
    """Records that name no federation share a key that no federation can have."""
    return (federation or "\\").encode()


class KafkaTransport:
    """Connects on first use, because the client's constructor blocks while the broker is down."""

    def __init__(self, settings: Settings, topic: Topic) -> None:
        self._brokers, self._topic = settings.brokers, settings.topic(topic)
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
                    f"Kafka at {self._brokers} did not take the records for {self._topic}: {error}. Check that "
                    "it is running, and that `fedgauge process` has been started once to create the topics."
                ) from error

    def close(self) -> None:
        with self._lock:
            producer, self._producer = self._producer, None
            if producer is not None:
                producer.close(timeout=1)

    def _connect(self) -> Any:
        return KafkaProducer(
            bootstrap_servers=self._brokers.split(","),
            client_id="fedgauge",
            acks="all",
            # A topic made by the broker would have one partition, and delete its events after a week.
            allow_auto_create_topics=False,
            bootstrap_timeout_ms=_TIMEOUT_SECONDS * 1000,
            max_block_ms=_TIMEOUT_SECONDS * 1000,
            request_timeout_ms=_TIMEOUT_SECONDS * 1000,
            delivery_timeout_ms=2 * _TIMEOUT_SECONDS * 1000,
            batch_size=256 * 1024,
            metrics_enabled=False,
        )
