"""Creating and reading our Kafka topics."""

import logging
import time
from collections.abc import Generator, Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager, suppress
from functools import cached_property
from typing import Any

from confluent_kafka import Consumer, KafkaError, KafkaException, TopicCollection, TopicPartition
from confluent_kafka.admin import AdminClient, NewTopic
from kafka.partitioner import murmur2

from fedgauge.errors import UnavailableError
from fedgauge.settings import Settings, Topic
from fedgauge.transports.kafka import EVENT_PARTITIONS, KEEP_FOR_EVER
from fedgauge.transports.kafka_login import diagnosis

PROCESSOR_GROUP = "processor"
DELETIONS: Topic = "deletions"
REBUILDS: Topic = "rebuilds"
TIMEOUT_SECONDS = 10
# A transaction's closing marker takes an offset and is no record, so a reader could wait for the last offset in vain.
TELL_THE_END = {"enable.partition.eof": True}
_WAIT_SECONDS = 0.01


def client_config(settings: Settings) -> dict[str, Any]:
    """What every librdkafka client needs besides the brokers' addresses: the login, TLS, and telemetry off."""
    config: dict[str, Any] = {"enable.metrics.push": False, "security.protocol": settings.kafka_protocol}
    if settings.kafka_protocol.endswith("SSL"):
        # Without "probe", a wheel's librdkafka looks for the system's authorities where its build machine had them.
        config["ssl.ca.location"] = str(settings.ca_file or "probe")
    if settings.kafka_password:
        config |= {"sasl.mechanism": settings.kafka_mechanism, "sasl.username": settings.kafka_user}
        config["sasl.password"] = settings.kafka_password.get_secret_value()
    return config


def _config(settings: Settings) -> dict[str, Any]:
    # librdkafka prints to standard error unless it is given a logger.
    return {"bootstrap.servers": settings.brokers, "logger": logging.getLogger("kafka"), **client_config(settings)}


def partition_of(key: bytes, partitions: int) -> int:
    """Where Kafka's standard partitioner puts a key."""
    return int(murmur2(key) & 0x7FFFFFFF) % partitions


@contextmanager
def reaching(settings: Settings) -> Iterator[None]:
    """Turn a Kafka client's errors into UnavailableError, with the likely cause."""
    try:
        yield
    except KafkaException as error:
        cause = error.args[0].str() if isinstance(error.args[0], KafkaError) else error
        # librdkafka says the same of a broker that is down, a certificate and a password.
        silent = isinstance(error.args[0], KafkaError) and error.args[0].code() == KafkaError._TRANSPORT
        hint = f" {diagnosis(settings)}" if silent else ""
        raise UnavailableError(f"Cannot use Kafka at {settings.brokers}: {cause}.{hint}") from error


def create_topics(settings: Settings) -> None:
    """Create the topics that are missing. Replication is the broker's default."""
    topics = [
        NewTopic(settings.topic("events"), EVENT_PARTITIONS, config=KEEP_FOR_EVER),
        NewTopic(settings.topic("rejected"), 1, config=KEEP_FOR_EVER),
        NewTopic(settings.topic(DELETIONS), 1, config=KEEP_FOR_EVER),
        NewTopic(settings.topic(REBUILDS), 1, config=KEEP_FOR_EVER),
        NewTopic(settings.topic("changes"), 1),
        NewTopic(settings.topic("scores"), 1),
    ]
    with reaching(settings):
        admin = AdminClient(_config(settings))
        existing = admin.list_topics(timeout=TIMEOUT_SECONDS).topics
        if missing := [topic for topic in topics if topic.topic not in existing]:
            for creation in admin.create_topics(missing, request_timeout=TIMEOUT_SECONDS).values():
                error = creation.exception()
                if error and error.args[0].code() != KafkaError.TOPIC_ALREADY_EXISTS:
                    raise error
            _await_leaders(settings, [topic.topic for topic in missing])


def exists(settings: Settings, topic: str) -> bool:
    """Whether there is such a topic."""
    with reaching(settings):
        admin = AdminClient(_config(settings))
        return topic in admin.list_topics(timeout=TIMEOUT_SECONDS).topics


def _await_leaders(settings: Settings, topics: list[str]) -> None:
    """A new topic is listed a moment before it can be read."""
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while True:
        try:
            with consumer(settings, "export") as client:
                for partition in (each for topic in topics for each in partitions(client, topic)):
                    client.get_watermark_offsets(partition, timeout=TIMEOUT_SECONDS)
            return
        except UnavailableError:
            if time.monotonic() > deadline:
                raise
            time.sleep(0.1)


def events_identity(settings: Settings) -> tuple[str, str]:
    """The ids of the cluster and of its events topic, which differ from those of any made in their place."""
    topic = settings.topic("events")
    with reaching(settings):
        admin = AdminClient(_config(settings))
        description = admin.describe_topics(TopicCollection([topic]), request_timeout=TIMEOUT_SECONDS)[topic].result()
        return admin.list_topics(topic, timeout=TIMEOUT_SECONDS).cluster_id, str(description.topic_id)


@contextmanager
def consumer(settings: Settings, group: str, options: Mapping[str, Any] = {}) -> Iterator[Consumer]:
    """A consumer that is assigned its partitions. It never joins the group, which only names its stored offsets."""
    config = {
        "group.id": f"{settings.topic_prefix}.{group}",
        "enable.auto.commit": False,
        "auto.offset.reset": "earliest",
        "fetch.wait.max.ms": 100,
        **options,
    }
    with reaching(settings), closing(Consumer(config | _config(settings))) as client:
        yield client


def partitions(client: Consumer, topic: str) -> list[TopicPartition]:
    """All the partitions of a topic."""
    found = client.list_topics(topic, timeout=TIMEOUT_SECONDS).topics[topic]
    if found.error:
        raise UnavailableError(
            f"The Kafka topic {topic} is not ready ({found.error.str()}). `fedgauge process` creates it."
        )
    return [TopicPartition(topic, number) for number in sorted(found.partitions)]


def backlog(settings: Settings, group: str, topic: str) -> dict[int, range]:
    """By partition, the offsets that the consumer group has not committed yet, where there are any."""
    return {partition: offsets for partition, (offsets, _) in progress(settings, group, topic).items()}


def progress(settings: Settings, group: str, topic: str) -> dict[int, tuple[range, int]]:
    """The `backlog`, with the number of commits since each partition's offset last moved, as during long work."""
    # Or it would wait, and time out, while a killed processor's transaction is open.
    with consumer(settings, group, {"isolation.level": "read_uncommitted"}) as client:
        waiting = {}
        for partition in client.committed(partitions(client, topic), timeout=TIMEOUT_SECONDS):
            low, high = client.get_watermark_offsets(partition, timeout=TIMEOUT_SECONDS)
            if offsets := range(max(low, partition.offset), high):
                note = partition.metadata or ""
                waiting[partition.partition] = offsets, int(note) if note.isdecimal() else 0
        return waiting


def consumer_lag(settings: Settings, group: str, topic: str) -> int:
    """The number of a topic's records that the consumer group has not committed yet."""
    return sum(map(len, backlog(settings, group, topic).values()))


def has_members(settings: Settings, group: str) -> bool:
    """Whether any consumer has joined the group, and is still heard from."""
    name = f"{settings.topic_prefix}.{group}"
    with reaching(settings):
        admin = AdminClient(_config(settings))
        return bool(admin.describe_consumer_groups([name], request_timeout=TIMEOUT_SECONDS)[name].result().members)


def read_records(
    settings: Settings, topic: str, key: bytes | None, first: int = 0
) -> Iterator[tuple[int, bytes, float]]:
    """The offset, payload and Unix time of every record under a key, or with None, in a topic of one partition.

    It begins at the offset `first`.
    """
    with consumer(settings, "export", TELL_THE_END) as client:
        home = TopicPartition(topic, 0 if key is None else partition_of(key, len(partitions(client, topic))))
        oldest, end = client.get_watermark_offsets(home, timeout=TIMEOUT_SECONDS)
        for message in messages(settings, client, home, range(first if oldest < first <= end else oldest, end)):
            if key in (None, message.key()):
                yield message.offset(), message.value() or b"", received_at(message)


def messages(
    settings: Settings, client: Consumer, place: TopicPartition, offsets: range, patience: float = TIMEOUT_SECONDS
) -> Iterator[Any]:
    """A partition's records at some offsets, from a consumer with TELL_THE_END. Each may take `patience` seconds."""
    client.assign([TopicPartition(place.topic, place.partition, offsets.start)])
    position = offsets.start
    while position < offsets.stop:
        if (message := client.poll(patience)) is None:
            raise UnavailableError(f"Kafka at {settings.brokers} stopped answering.")
        if error := message.error():
            if error.code() == KafkaError._PARTITION_EOF:
                return
            raise KafkaException(error)
        position = message.offset() + 1
        yield message


class PartitionReader:
    """Reads a partition of the events topic from any offset, one stretch at a time. It connects on first use."""

    def __init__(self, settings: Settings) -> None:
        self._settings, self._topic, self._opened = settings, settings.topic("events"), ExitStack()

    def first_offset(self, partition: int) -> int:
        """The offset of the oldest record that a partition still holds."""
        place = TopicPartition(self._topic, partition)
        return int(self._client.get_watermark_offsets(place, timeout=TIMEOUT_SECONDS)[0])

    def read(self, partition: int, offset: int) -> Generator[Any, None, None]:
        """The records from an offset on, and None whenever one is awaited. The caller must stop before their end."""
        client, silent = self._client, 0.0
        client.assign([TopicPartition(self._topic, partition, offset)])
        try:
            while silent < 3 * TIMEOUT_SECONDS:
                found = client.consume(500, 0) or [client.poll(_WAIT_SECONDS)]
                silent = silent + _WAIT_SECONDS if found[0] is None else 0.0
                for message in found:
                    if message is not None and message.error():
                        raise KafkaException(message.error())
                    yield message
            raise UnavailableError(f"Kafka at {self._settings.brokers} stopped answering.")
        finally:
            with suppress(RuntimeError):  # it has been closed
                client.unassign()

    def close(self) -> None:
        """Close the connection, if there is one."""
        self._opened.close()

    @cached_property
    def _client(self) -> Consumer:
        # Records that have been deleted since they were seen must not be passed over.
        options = {"auto.offset.reset": "error", "queued.max.messages.kbytes": 8192, "fetch.queue.backoff.ms": 10}
        return self._opened.enter_context(consumer(self._settings, "export", options))


def received_at(message: Any) -> float:
    """A record's Unix time in the log."""
    return float(max(0, message.timestamp()[1])) / 1000
