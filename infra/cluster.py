"""The pipeline on Kafka and InfluxDB."""

import json
import threading
import warnings
from collections.abc import Iterator, Sequence
from typing import Any

from confluent_kafka import KafkaException

from fedgauge.errors import FormatError
from fedgauge.infra.influx.client import Influx
from fedgauge.infra.influx.points import status_points
from fedgauge.infra.influx.series import InfluxSeries
from fedgauge.infra.kafka import topics as kafka_topics
from fedgauge.infra.kafka.rewrites import UncommittedRows
from fedgauge.model.rows import ScoreRow
from fedgauge.scoring.alerts.health import Health
from fedgauge.scoring.alerts.rules import Rule
from fedgauge.scoring.profile import Profile
from fedgauge.scoring.scoreboard import score_document
from fedgauge.scoring.scorer import Scorer
from fedgauge.settings import Settings
from fedgauge.transports.kafka import KafkaTransport, routing_key
from fedgauge.transports.transport import Record

_NOTICES_PER_PASS = 10_000
_POLL_SECONDS = 0.1


class Cluster:
    """The Pipeline on Kafka and InfluxDB."""

    def __init__(self, settings: Settings, profile: Profile) -> None:
        self._settings = settings
        self._influx = Influx(settings)
        self._scores = KafkaTransport(settings, "scores")
        self.log = KafkaTransport(settings, "events")
        self._uncommitted = UncommittedRows(self.log)
        self.series = InfluxSeries(self._influx)
        self.scorer = Scorer(self.series, profile, settings.window_rounds)
        self._scorer_group = f"scorer.{self.scorer.profile.name}"

    def prepare(self) -> None:
        self._influx.create_database()
        kafka_topics.create_topics(self._settings)

    def payloads(self, federation: str) -> Iterator[bytes]:
        return kafka_topics.read_key(self._settings, self._settings.topic("events"), routing_key(federation))

    def run_processor(self, stop: threading.Event) -> None:
        # A library under Quix's schema registry, which we do not use, switches its own warnings on.
        with warnings.catch_warnings(record=True):
            from fedgauge.infra.kafka.quix_processor import run_processor

        self.prepare()
        run_processor(self._settings, self.series, self._uncommitted, stop)

    def run_scorer(self, stop: threading.Event) -> None:
        """Score until `stop` is set. It reads every notice, so a second instance is a full replica."""
        self.prepare()
        with kafka_topics.consumer(self._settings, self._scorer_group) as notices:
            notices.assign(kafka_topics.partitions(notices, self._settings.topic("changes")))
            self.scorer.revise(self.scorer.outdated(), self._emit)
            while not stop.is_set():
                if messages := notices.consume(_NOTICES_PER_PASS, _POLL_SECONDS):
                    self.scorer.revise(_changes(messages), self._emit)
                    notices.commit(asynchronous=False)

    def catch_up(self, *, scores: bool) -> None:
        """Nothing: on a cluster the services do the work."""

    def settled(self, *, scores: bool) -> bool:
        settings = self._settings
        if self.consumer_lag():
            return False
        return not (scores and kafka_topics.consumer_lag(settings, self._scorer_group, settings.topic("changes")))

    def consumer_lag(self) -> int:
        return kafka_topics.consumer_lag(self._settings, kafka_topics.PROCESSOR_GROUP, self._settings.topic("events"))

    def publish_status(self, federations: Sequence[Health], rules: Sequence[Rule], consumer_lag: int | None) -> None:
        self._influx.write(status_points(federations, rules, consumer_lag))

    def close(self) -> None:
        self.log.close()
        self._scores.close()
        self._influx.close()

    def _emit(self, rows: Sequence[ScoreRow]) -> None:
        # The topic first: the stored scores tell a restarted service what it has yet to do.
        self._scores.send([Record(row.federation, json.dumps({"v": 1} | score_document(row)).encode()) for row in rows])
        self.series.write_scores(rows)


def _changes(messages: Sequence[Any]) -> dict[str, int]:
    first: dict[str, int] = {}
    for message in messages:
        if message.error():
            raise KafkaException(message.error())
        notice = json.loads(message.value())
        if notice["v"] != 1:
            raise FormatError(f"A notice in the Kafka topic {message.topic()}", notice["v"], 1)
        first[notice["federation"]] = min(notice["round"], first.get(notice["federation"], notice["round"]))
    return first
