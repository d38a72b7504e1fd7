"""The pipeline on Kafka and InfluxDB."""

import json
import secrets
import threading
import time
import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from confluent_kafka import KafkaException

from fedgauge.errors import FormatError, UnavailableError
from fedgauge.infra.health import Check, Fault, processor_faults
from fedgauge.infra.influx.client import Influx
from fedgauge.infra.influx.fleet import FleetPoints
from fedgauge.infra.influx.points import status_points
from fedgauge.infra.influx.series import InfluxSeries
from fedgauge.infra.kafka import topics as kafka_topics
from fedgauge.infra.kafka.deletions import Deletions
from fedgauge.infra.kafka.rebuilding import state_keys, wait_for_group
from fedgauge.infra.kafka.rewrites import UncommittedRows, requests
from fedgauge.infra.services import wait_until
from fedgauge.infra.watch_cache import WatchFiles
from fedgauge.model.deletion import Deletion
from fedgauge.model.rows import ScoreRow
from fedgauge.pieces import in_pieces
from fedgauge.scoring.alerts.health import Health, Heartbeat
from fedgauge.scoring.alerts.rules import Rule
from fedgauge.scoring.incidents.watcher import Watcher
from fedgauge.scoring.profile import Profile
from fedgauge.scoring.scoreboard import score_document
from fedgauge.scoring.scorer import Scorer
from fedgauge.settings import Settings
from fedgauge.stream_processor.commit import names_in
from fedgauge.transports.kafka import KafkaTransport
from fedgauge.transports.transport import Record

_NOTICES_PER_PASS = 10_000
_POLL_SECONDS = 0.1
_BYTES_PER_SEND = 2_000_000
_PROCESSOR_START_SECONDS = 20
# A service that starts for the first time needs a moment to create the topics and the database.
_NO_KAFKA = Fault("log", "Kafka does not answer, or the events topic cannot be read.", patience=10)
_NO_DATABASE = Fault("store", "InfluxDB has lost the database. `fedgauge rebuild` makes it again.", patience=5)
_NO_INFLUXDB = Fault("store", "InfluxDB does not answer, or refuses queries.")
_NO_NAME = "\\"
_NO_DELETE = "Deleting needs InfluxQL's DELETE, which InfluxDB 3 lacks, and a login that may write."


class Cluster:
    """The Pipeline on Kafka and InfluxDB."""

    def __init__(self, settings: Settings, profile: Profile) -> None:
        self._settings = settings
        self._influx = Influx(settings)
        self._scores = KafkaTransport(settings, "scores")
        self.log = KafkaTransport(settings, "events")
        self._uncommitted = UncommittedRows(self.log)
        self.series = InfluxSeries(self._influx)
        self._watch_files = WatchFiles(settings.data_dir)
        watcher = Watcher(settings.budget_of, self._watch_files)
        self.scorer = Scorer(self.series, profile, settings.window_rounds, watcher)
        self._fleet = FleetPoints(self._influx, self.scorer)
        self._scorer_group = f"scorer.{self.scorer.profile.name}"
        self._deletions: dict[str, float] = {}
        # The runs that Grafana's points were last written of: by name, when the one before it was deleted.
        self._published: dict[str, float] = {}

    def prepare(self) -> None:
        self._influx.create_database()
        kafka_topics.create_topics(self._settings)

    def payloads(self, federation: str) -> Iterator[bytes]:
        return Deletions(self._settings).read().payloads(federation)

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
            self._deletions = Deletions(self._settings).read().times()
            self.scorer.revise(self.scorer.outdated(), self._emit)
            while not stop.is_set():
                if messages := notices.consume(_NOTICES_PER_PASS, _POLL_SECONDS):
                    changes, deletions = _changes(messages)
                    for federation, at in deletions.items():
                        self._forget(federation, at)
                    self.scorer.revise(changes, self._emit)
                    notices.commit(asynchronous=False)

    def catch_up(self, *, scores: bool) -> None:
        """Nothing: on a cluster the services do the work."""

    def rebuild(self, federation: str | None, notify: Callable[[str], object]) -> list[str]:
        settings = self._settings
        self._require_processor("writes")
        self.prepare()
        if not self._influx.keeps_for_ever():
            # It would refuse the old rows, and the processor would wait at the first of them, for every federation.
            raise UnavailableError(
                f"The InfluxDB database {settings.influx_database} has a retention limit, and would not take old rows. "
                "Set its retention policy's duration to INF, and try again."
            )
        state = state_keys(settings, federation)
        for name, keys in state.items():
            for piece in in_pieces(requests(name, names_in(keys)), lambda one: len(one.payload), _BYTES_PER_SEND):
                self.log.send(piece)
        self._wait_for_processor("It will write the rows once it does.")
        if not wait_for_group(settings, self._scorer_group, settings.topic("changes")):
            notify("The rows are written, and their scores will follow once `fedgauge serve` has got to them.")
        return list(state)

    def holds(self, federation: str) -> bool:
        self._require_processor("deletes")
        self._wait_for_processor("Nothing was deleted.")
        return any(row.federation == federation for row in self.series.federations())

    def delete(self, federation: str) -> None:
        settings = self._settings
        self.prepare()
        try:
            # Or the processor would wait at this deletion for good, and hold up every federation.
            self.series.delete_scores(_NO_NAME, _NO_NAME)
        except UnavailableError as error:
            raise UnavailableError(f"Nothing was deleted. {error} {_NO_DELETE}") from error
        self._watch_files.remove(federation)
        deletion = Deletion(federation, secrets.token_hex(16), time.time())
        (deletions := Deletions(settings)).ask_for(deletion)
        self.log.send([Record(federation, deletion.payload())])
        self._wait_for_processor("It will delete the run once it does.")
        if deletions.read().done_at(deletion) is None:
            raise UnavailableError(
                "A processor of an earlier release passed the deletion over. Upgrade it, and try again."
            )
        self.scorer.forget(federation)

    def deletions(self) -> dict[str, float]:
        return self._deletions

    def settled(self, *, scores: bool) -> bool:
        return not (self.consumer_lag() or (scores and self.backlog(scores=True)))

    def backlog(self, *, scores: bool) -> dict[int, range]:
        group = self._scorer_group if scores else kafka_topics.PROCESSOR_GROUP
        return kafka_topics.backlog(self._settings, group, self._settings.topic("changes" if scores else "events"))

    def consumer_lag(self) -> int:
        return kafka_topics.consumer_lag(self._settings, kafka_topics.PROCESSOR_GROUP, self._settings.topic("events"))

    def checks(self) -> list[Check]:
        return [
            Check(self._processor_faults, _NO_KAFKA, pause=2),
            Check(lambda: [] if self._influx.has_database() else [_NO_DATABASE], _NO_INFLUXDB),
        ]

    def publish_status(self, federations: Sequence[Health], rules: Sequence[Rule], beat: Heartbeat) -> None:
        self._influx.write(status_points(federations, rules, beat))

    def publish_fleet(self, federations: Sequence[Health], alerts: Sequence[dict[str, Any]]) -> None:
        before, runs = self._published, {one.totals.federation: one.totals.deleted_at for one in federations}
        # Points may have been written from an evaluation that was older than the deletion.
        gone = {name for name, at in before.items() if runs.get(name) != at}
        for name in gone & self._deletions.keys():
            self.series.delete_status(name)
            self._fleet.forget(name)
        self._published = {name: before[name] for name in gone - self._deletions.keys()} | runs
        self._fleet.publish(federations, alerts)

    def close(self) -> None:
        self.scorer.watcher.save()
        self.log.close()
        self._scores.close()
        self._influx.close()

    def _require_processor(self, verb: str) -> None:
        group = kafka_topics.PROCESSOR_GROUP
        if not wait_until(lambda: kafka_topics.has_members(self._settings, group), _PROCESSOR_START_SECONDS, step=1):
            raise UnavailableError(f"The processor {verb} the rows, and none is running. Start `fedgauge process`.")

    def _wait_for_processor(self, otherwise: str) -> None:
        if not wait_for_group(self._settings, kafka_topics.PROCESSOR_GROUP, self._settings.topic("events")):
            raise UnavailableError(f"The processor is not getting on: see its log. {otherwise}")

    def _forget(self, federation: str, at: float) -> None:
        """Drop what this service holds of a deleted run, and the scores that it may have written since."""
        self.scorer.forget(federation)
        self._watch_files.remove(federation)
        self.series.delete_scores(federation, self.scorer.profile.name)
        self._deletions = self._deletions | {federation: at}

    def _processor_faults(self) -> Iterator[Fault]:
        settings, group = self._settings, kafka_topics.PROCESSOR_GROUP
        waiting = kafka_topics.backlog(settings, group, settings.topic("events"))
        return processor_faults(
            is_running=kafka_topics.has_members(settings, group),
            start_seconds=_PROCESSOR_START_SECONDS,
            waiting_at=[(partition, offsets.start) for partition, offsets in waiting.items()],
        )

    def _emit(self, rows: Sequence[ScoreRow]) -> None:
        # The topic first: the stored scores tell a restarted service what it has yet to do.
        self._scores.send([Record(row.federation, json.dumps({"v": 1} | score_document(row)).encode()) for row in rows])
        self.series.write_scores(rows)


def _changes(messages: Sequence[Any]) -> tuple[dict[str, int], dict[str, float]]:
    """By federation, the first round that has changed, and the time of any deletion."""
    first: dict[str, int] = {}
    deletions: dict[str, float] = {}
    for message in messages:
        if message.error():
            raise KafkaException(message.error())
        notice = json.loads(message.value())
        if notice["v"] != 1:
            raise FormatError(f"A notice in the Kafka topic {message.topic()}", notice["v"], 1)
        first[notice["federation"]] = min(notice["round"], first.get(notice["federation"], notice["round"]))
        if "deleted_at" in notice:
            deletions[notice["federation"]] = notice["deleted_at"]
    return first, deletions
