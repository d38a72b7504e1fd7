"""What a backup keeps of Kafka and InfluxDB, in one SQLite file: the log, its deletions and the saved variants.

The processor makes everything else again from the restored log.
"""

import logging
import sqlite3
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from typing import Any

from confluent_kafka import Consumer, KafkaError, KafkaException, Producer, TopicPartition

from fedgauge.errors import FedgaugeError, InputError, UnavailableError
from fedgauge.infra.embedded.read_only import open_read_only
from fedgauge.infra.influx.client import Influx
from fedgauge.infra.influx.series import InfluxSeries
from fedgauge.infra.kafka import records
from fedgauge.infra.kafka import topics as kafka_topics
from fedgauge.infra.kafka.deletions import Deletions
from fedgauge.infra.kafka.rebuilds import Rebuild, Rebuilds
from fedgauge.model.codec import decode, encode
from fedgauge.model.deletion import Deletion, parse_deletion
from fedgauge.model.events import MAX_BATCH_BYTES
from fedgauge.model.rows import ScoreRow, VariantRow
from fedgauge.pieces import in_pieces
from fedgauge.settings import Settings
from fedgauge.transports.kafka import routing_key

_TABLES = """
    CREATE TABLE log (position INTEGER PRIMARY KEY, key BLOB NOT NULL, received_ms INTEGER, payload BLOB NOT NULL);
    CREATE TABLE deletions (position INTEGER PRIMARY KEY REFERENCES log);
    CREATE TABLE variants (id INTEGER PRIMARY KEY, doc BLOB NOT NULL);
    CREATE TABLE scores (variant INTEGER REFERENCES variants, doc BLOB NOT NULL);
    CREATE INDEX scores_by_variant ON scores (variant);
"""
_BYTES_PER_SEND = 4_000_000
_DELIVERY_SECONDS = 60
_ELSEWHERE = "Restore under a new FEDGAUGE_TOPIC_PREFIX and FEDGAUGE_INFLUX_DATABASE"


def copy_cluster(settings: Settings, path: Path) -> None:
    """Write the file. It holds the log up to where that ended at the start, however much arrives meanwhile."""
    with closing(sqlite3.connect(path)) as sql, closing(Influx(settings)) as influx, sql:
        sql.executescript(_TABLES)
        _copy_variants(InfluxSeries(influx), sql, without=_copy_log(settings, sql))


def restore_cluster(settings: Settings, path: Path) -> None:
    """Send the file's log to a deployment whose processor has yet to run, and store its variants there."""
    with closing(open_read_only(path)) as sql, closing(Influx(settings)) as influx:
        influx.create_database()
        kafka_topics.create_topics(settings)
        series = InfluxSeries(influx)
        _require_unused(settings, series)
        _restore_log(settings, sql)
        for variant, doc in sql.execute("SELECT id, doc FROM variants"):
            scores = sql.execute("SELECT doc FROM scores WHERE variant = ? ORDER BY rowid", (variant,))
            series.write_scores([decode(ScoreRow, score) for (score,) in scores])
            series.write_variant(decode(VariantRow, doc))


def _copy_log(settings: Settings, sql: sqlite3.Connection) -> set[str]:
    """Returns the federations that have a deletion in the log which the processor has yet to carry out."""
    topic, waiting = settings.topic("events"), set[str]()
    with (
        kafka_topics.consumer(settings, kafka_topics.PROCESSOR_GROUP, kafka_topics.TELL_THE_END) as client,
        closing(Rebuilds(settings)) as rebuilds,
    ):
        partitions = client.committed(kafka_topics.partitions(client, topic), timeout=kafka_topics.TIMEOUT_SECONDS)
        spans = [client.get_watermark_offsets(one, timeout=kafka_topics.TIMEOUT_SECONDS) for one in partitions]
        if any(first for first, _ in spans):
            raise FedgaugeError(
                f"No backup was made: {topic} has lost its oldest records, so a copy of it would give smaller totals. "
                "docs/backup.md says how to copy the servers' own files instead."
            )
        deletions, copied = Deletions(settings).read(), set[str]()
        if kafka_topics.exists(settings, settings.topic(kafka_topics.REBUILDS)):
            rebuilds.read()
        for partition, (_, end) in zip(partitions, spans, strict=True):
            for message in _messages(settings, client, partition, end):
                record = records.read(payload := records.payload_of(message))
                key = routing_key(record.federation)
                is_home = (message.key(), message.partition()) == (key, kafka_topics.partition_of(key, len(spans)))
                if not is_home and message.offset() < partition.offset:
                    continue  # the processor has sent it on, so the log has it again in its place
                if isinstance(record, Rebuild) and rebuilds.was_asked_for(record):
                    continue  # it names offsets of this log, and a restored one is counted anew anyway
                row = (key, max(0, message.timestamp()[1]), payload)
                position = sql.execute("INSERT INTO log VALUES (NULL, ?, ?, ?)", row).lastrowid
                # Of a deletion that was sent twice, the first counts.
                if is_home and isinstance(record, Deletion) and deletions.was_asked_for(record):
                    if record.id not in copied:
                        sql.execute("INSERT INTO deletions VALUES (?)", (position,))
                    copied.add(record.id)
                    if deletions.done_at(record) is None:
                        waiting.add(record.federation)
    return waiting


def _messages(settings: Settings, client: Consumer, partition: TopicPartition, end: int) -> Iterator[Any]:
    try:
        yield from kafka_topics.messages(settings, client, partition, range(end), _DELIVERY_SECONDS)
    except UnavailableError as error:
        raise UnavailableError(f"No backup was made: {error}") from error


def _copy_variants(series: InfluxSeries, sql: sqlite3.Connection, without: set[str]) -> None:
    for name in sorted({row.federation for row in series.federations()} - without):
        for variant in series.variants(name):
            number = sql.execute("INSERT INTO variants VALUES (NULL, ?)", (encode(variant),)).lastrowid
            scores = ((number, encode(row)) for row in series.scores(name, f"@{variant.name}"))
            sql.executemany("INSERT INTO scores VALUES (?, ?)", scores)


def _require_unused(settings: Settings, series: InfluxSeries) -> None:
    group = kafka_topics.PROCESSOR_GROUP
    with kafka_topics.consumer(settings, group) as client:
        partitions = kafka_topics.partitions(client, settings.topic("events"))
        has_counted = any(one.offset > 0 for one in client.committed(partitions, timeout=kafka_topics.TIMEOUT_SECONDS))
    if has_counted or series.federations():
        raise InputError(f"This deployment has counted events of its own. {_ELSEWHERE}.")
    if kafka_topics.has_members(settings, group):
        raise InputError("A processor is running. Stop it, restore, and then start it.")


def _restore_log(settings: Settings, sql: sqlite3.Connection) -> None:
    """Send the records with their first times of arrival, and vouch for the deletions among them.

    Collectors may be sending already. Order matters only to a deletion, which would take their batches with it.
    """
    topic, deletions = settings.topic("events"), Deletions(settings).read()
    deleted = dict(sql.execute("SELECT position, key FROM deletions JOIN log USING (position)"))
    ours = {key: set[int]() for key in deleted.values()}
    ends = dict[bytes, int]()

    def require_only_ours() -> None:
        for key, offsets in ours.items():
            found = (offset for offset, _, _ in kafka_topics.read_records(settings, topic, key))
            if any(offset not in offsets and offset < ends.get(key, offset + 1) for offset in found):
                raise InputError(
                    f"{topic} has records of {key.decode()!r}, which a deletion in the backup would remove. "
                    f"{_ELSEWHERE}, with nothing sending there."
                )

    require_only_ours()
    done = []
    for position, key, payload, offset in _sent(settings, sql):
        if key in ours:
            ours[key].add(offset)
        if position in deleted and (deletion := parse_deletion(payload)):
            done.append((deletion, offset))
            ends[key] = offset
    require_only_ours()
    for deletion, offset in done:
        deletions.ask_for(deletion)
        # So that the processor writes no row of that run, and leaves the next run's variants alone.
        deletions.done(deletion, offset)


def _sent(settings: Settings, sql: sqlite3.Connection) -> Iterator[tuple[int, bytes, bytes, int]]:
    """Send the log, and yield each record's position, key, payload and new offset once Kafka has confirmed it."""
    topic = settings.topic("events")
    config = {
        "bootstrap.servers": settings.brokers,
        "logger": logging.getLogger("kafka"),
        "partitioner": "murmur2",
        "enable.idempotence": True,  # which keeps the order through retries
        "message.max.bytes": 2 * MAX_BATCH_BYTES,
        "batch.size": 256 * 1024,
        "queue.buffering.max.messages": 0,
        "message.timeout.ms": 1000 * _DELIVERY_SECONDS,
    }
    with kafka_topics.reaching(settings):
        producer = Producer(config | kafka_topics.client_config(settings))
        log = sql.execute("SELECT position, key, received_ms, payload FROM log ORDER BY position")
        for piece in in_pieces(log, lambda record: len(record[1]) + len(record[3]), _BYTES_PER_SEND):
            receipts = dict[int, Any]()
            for position, key, received_ms, payload in piece:

                def note(error: Any, message: Any, position: int = position, receipts: Any = receipts) -> None:
                    receipts[position] = error or message.offset()

                producer.produce(topic, payload, key, timestamp=received_ms, on_delivery=note)
            producer.flush()
            for position, key, _, payload in piece:
                if isinstance(offset := receipts[position], KafkaError):
                    raise KafkaException(offset)
                yield position, key, payload, offset
