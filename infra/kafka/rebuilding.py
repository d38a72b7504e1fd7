"""Having the running processor write all of a federation's rows again.

Quix's state cannot be listed, but its changelog can, and the keys there name every row.
"""

from collections import defaultdict
from collections.abc import Iterator

from confluent_kafka import OFFSET_BEGINNING, KafkaError, KafkaException, TopicPartition

from fedgauge.errors import UnavailableError
from fedgauge.infra.kafka import topics as kafka_topics
from fedgauge.infra.services import wait_until
from fedgauge.settings import Settings
from fedgauge.transports.kafka import routing_key

_STALLED_SECONDS = 60


def state_keys(settings: Settings, federation: str | None) -> dict[str, set[str]]:
    """The keys of the processor's state of one federation, or with None of each."""
    found = defaultdict[str, set[str]](set)
    for record_key, has_value in _changelog_keys(settings):
        # Quix joins the two with a bar, and our own keys have a backslash in place of theirs.
        owner, _, key = record_key.rpartition(b"|")
        if owner != routing_key(None) and federation in (None, name := owner.decode()):
            (found[name].add if has_value else found[name].discard)(key.decode().replace("\\", "|"))
    return {name: keys for name, keys in sorted(found.items()) if "federation" in keys}


def _changelog_keys(settings: Settings) -> Iterator[tuple[bytes, bool]]:
    topic = f"changelog__{settings.topic_prefix}.{kafka_topics.PROCESSOR_GROUP}--{settings.topic('events')}--default"
    # Or a transaction that a killed processor left open would hide all that came after it.
    options = {"isolation.level": "read_uncommitted", "enable.partition.eof": True}
    with kafka_topics.consumer(settings, "export", options) as client:
        unread = {partition.partition for partition in kafka_topics.partitions(client, topic)}
        client.assign([TopicPartition(topic, number, OFFSET_BEGINNING) for number in unread])
        while unread:
            if (message := client.poll(kafka_topics.TIMEOUT_SECONDS)) is None:
                raise UnavailableError(f"Kafka at {settings.brokers} stopped answering.")
            if (error := message.error()) is None:
                yield message.key() or b"", message.value() is not None
            elif error.code() == KafkaError._PARTITION_EOF:
                unread.discard(message.partition())
            else:
                raise KafkaException(error)


def wait_for_group(settings: Settings, group: str, topic: str) -> bool:
    """Wait until a consumer group has committed what the topic holds now. False if it stops getting nearer."""
    ends = {number: offsets.stop for number, offsets in kafka_topics.backlog(settings, group, topic).items()}

    def left() -> int:
        waiting = kafka_topics.backlog(settings, group, topic)
        return sum(max(0, ends.get(number, 0) - offsets.start) for number, offsets in waiting.items())

    while before := left():
        if not wait_until(lambda: left() < before, _STALLED_SECONDS, step=0.5):
            return False
    return True
