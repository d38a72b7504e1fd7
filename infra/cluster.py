"""The pipeline on Kafka and InfluxDB."""

import secrets
import threading
import time
import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from fedgauge.errors import UnavailableError
from fedgauge.infra.health import Check, Fault, processor_faults
from fedgauge.infra.influx.client import Influx
from fedgauge.infra.influx.fleet import FleetPoints
from fedgauge.infra.influx.points import status_points
from fedgauge.infra.influx.series import InfluxSeries
from fedgauge.infra.kafka import topics as kafka_topics
from fedgauge.infra.kafka.deletions import Deletions
from fedgauge.infra.kafka.rebuilding import rebuild, wait_for_group
from fedgauge.infra.kafka.rewrites import UncommittedRows
from fedgauge.infra.kafka.scoring import KafkaScoring
from fedgauge.infra.rebuilt import Rebuilt
from fedgauge.infra.services import wait_until
from fedgauge.model.deletion import Deletion
from fedgauge.scoring.alerts.health import Health, Heartbeat
from fedgauge.scoring.alerts.rules import Rule
from fedgauge.scoring.profile import Profile
from fedgauge.settings import Settings
from fedgauge.transports.kafka import KafkaTransport
from fedgauge.transports.transport import Record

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
        self.log = KafkaTransport(settings, "events")
        self._uncommitted = UncommittedRows(self.log)
        self.series = InfluxSeries(self._influx)
        self._scoring = KafkaScoring(settings, profile, self.series)
        self.scorer = self._scoring.scorer
        self._fleet = FleetPoints(self._influx, self.scorer)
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
        self.prepare()
        self._scoring.run(stop)

    def catch_up(self, *, scores: bool) -> None:
        """Nothing: on a cluster the services do the work."""

    def rebuild(
        self, federation: str | None, notify: Callable[[str], object], *, reprice: bool = False
    ) -> list[Rebuilt]:
        settings = self._settings
        self._require_processor("writes")
        self.prepare()
        if not self._influx.keeps_for_ever():
            raise UnavailableError(
                f"The InfluxDB database {settings.influx_database} has a retention limit, and would not take old rows. "
                "Set its retention policy's duration to INF, and try again."
            )
        done = []
        for name, outcome in rebuild(settings, self.log, federation, self._stored_names(), reprice=reprice):
            if outcome.notice:
                notify(outcome.notice)
            if outcome.source or outcome.obstacle:
                done.append(Rebuilt(name, outcome.source, outcome.obstacle))
        if not wait_for_group(settings, self._scoring.group, settings.topic("changes")):
            notify("The rows are written, and their scores will follow once `fedgauge serve` has got to them.")
        return done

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
        self._scoring.remove_caches(federation)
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
        return self._scoring.deletions

    def settled(self, *, scores: bool) -> bool:
        return not (self.consumer_lag() or (scores and self.backlog(scores=True)))

    def has_caught_up(self, federation: str | None) -> bool:
        """Always: to ask Kafka would take longer than a read may wait."""
        return True

    def backlog(self, *, scores: bool) -> dict[int, range]:
        group = self._scoring.group if scores else kafka_topics.PROCESSOR_GROUP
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
        for name in gone & self._scoring.deletions.keys():
            self.series.delete_status(name)
            self._fleet.forget(name)
        self._published = {name: before[name] for name in gone - self._scoring.deletions.keys()} | runs
        self._fleet.publish(federations, alerts)

    def close(self) -> None:
        self._scoring.close()
        self.log.close()
        self._influx.close()

    def _stored_names(self) -> list[str]:
        """The federations of the series store, or none if a row is so damaged that they cannot be listed."""
        try:
            return [row.federation for row in self.series.federations()]
        except ValueError:
            return []

    def _require_processor(self, verb: str) -> None:
        group = kafka_topics.PROCESSOR_GROUP
        if not wait_until(lambda: kafka_topics.has_members(self._settings, group), _PROCESSOR_START_SECONDS, step=1):
            raise UnavailableError(f"The processor {verb} the rows, and none is running. Start `fedgauge process`.")

    def _wait_for_processor(self, otherwise: str) -> None:
        if not wait_for_group(self._settings, kafka_topics.PROCESSOR_GROUP, self._settings.topic("events")):
            raise UnavailableError(f"The processor is not getting on: see its log. {otherwise}")

    def _processor_faults(self) -> Iterator[Fault]:
        settings, group = self._settings, kafka_topics.PROCESSOR_GROUP
        waiting = kafka_topics.progress(settings, group, settings.topic("events"))
        return processor_faults(
            is_running=kafka_topics.has_members(settings, group),
            start_seconds=_PROCESSOR_START_SECONDS,
            waiting_at=[(partition, offsets.start, commits) for partition, (offsets, commits) in waiting.items()],
        )
