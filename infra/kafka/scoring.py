"""The scoring service on the cluster."""

import json
import threading
from collections import deque
from collections.abc import Sequence
from typing import Any

from confluent_kafka import KafkaException, TopicPartition
from pydantic_core import to_json

from fedgauge.errors import FormatError
from fedgauge.infra.influx.series import InfluxSeries
from fedgauge.infra.kafka import topics as kafka_topics
from fedgauge.infra.kafka.deletions import Deletions
from fedgauge.infra.watch_cache import RunCaches
from fedgauge.model.rows import ScoreRow
from fedgauge.scoring.incidents.watcher import Watcher
from fedgauge.scoring.profile import Profile
from fedgauge.scoring.scoreboard import score_document
from fedgauge.scoring.scorer import Scorer
from fedgauge.settings import Settings
from fedgauge.transports.kafka import KafkaTransport
from fedgauge.transports.transport import Record

_NOTICES_PER_PASS = 10_000
_POLL_SECONDS = 0.1


class KafkaScoring:
    """Scores the rounds that the changes topic names. `deletions` has the Unix time of each federation's latest."""

    def __init__(self, settings: Settings, profile: Profile, series: InfluxSeries) -> None:
        self._settings, self._series = settings, series
        self._scores = KafkaTransport(settings, "scores")
        self._caches = RunCaches(settings.data_dir)
        watcher = Watcher(settings.budget_of, self._caches.watches)
        self.scorer = Scorer(series, profile, settings.window_rounds, watcher, self._caches.snapshots)
        self.group = f"scorer.{profile.name}"
        self.deletions: dict[str, float] = {}
        self._taken = 0  # the number of batches of notices so far

    def run(self, stop: threading.Event) -> None:
        """Score until `stop` is set. It reads every notice, so a second instance is a full replica."""
        with kafka_topics.consumer(self._settings, self.group) as notices:
            notices.assign(kafka_topics.partitions(notices, self._settings.topic("changes")))
            self.deletions = Deletions(self._settings).read().times()
            self.scorer.note(self.scorer.outdated(), self._taken)
            # After each batch of notices, its number and the offsets to commit once its work is done.
            uncommitted: deque[tuple[int, list[TopicPartition]]] = deque()
            while not stop.is_set():
                is_idle = self.scorer.turns.oldest_position() is None
                if messages := notices.consume(_NOTICES_PER_PASS, _POLL_SECONDS if is_idle else 0):
                    self._note(messages)
                    uncommitted.append((self._taken, notices.position(notices.assignment())))
                self.scorer.work(self._emit)
                self.scorer.save()
                oldest, done = self.scorer.turns.oldest_position(), []
                while uncommitted and (oldest is None or uncommitted[0][0] < oldest):
                    done = uncommitted.popleft()[1]
                if done:
                    notices.commit(offsets=[one for one in done if one.offset >= 0], asynchronous=False)

    def remove_caches(self, federation: str) -> None:
        """Remove what the data folder has cached of a run."""
        self._caches.remove(federation)

    def close(self) -> None:
        """Cache what has been read, and close the connection to the scores topic."""
        self.scorer.save()
        self.scorer.watcher.save()
        self._scores.close()

    def _note(self, messages: Sequence[Any]) -> None:
        """Note from which round each federation has changed, once all is dropped of any run that was replaced."""
        changes: dict[str, int] = {}
        for notice in map(_notice, messages):
            federation = notice["federation"]
            changes[federation] = min(notice["round"], changes.get(federation, notice["round"]))
            has_lost_rounds = "deleted_at" in notice or notice.get("rounds_removed")
            if has_lost_rounds or notice.get("rebuilt"):
                self.scorer.forget(federation)
                self._caches.remove(federation)
                # Also after a deletion, since this service may have written some in the meantime.
                if has_lost_rounds or self._has_surplus_scores(federation):
                    self._series.delete_scores(federation, self.scorer.profile.name)
            if "deleted_at" in notice:
                self.deletions = self.deletions | {federation: notice["deleted_at"]}
        self._taken += 1
        self.scorer.note(changes, self._taken)

    def _has_surplus_scores(self, federation: str) -> bool:
        last = self._series.last_score(federation, self.scorer.profile.name)
        return last is not None and next(self._series.rounds(federation, last.round), None) is None

    def _emit(self, rows: Sequence[ScoreRow]) -> None:
        # The topic first: the stored scores tell a restarted service what it has yet to do.
        self._scores.send([Record(row.federation, to_json({"v": 1} | score_document(row))) for row in rows])
        self._series.write_scores(rows)


def _notice(message: Any) -> dict[str, Any]:
    if message.error():
        raise KafkaException(message.error())
    notice: dict[str, Any] = json.loads(message.value())
    if notice["v"] != 1:
        raise FormatError(f"A notice in the Kafka topic {message.topic()}", notice["v"], 1)
    return notice
