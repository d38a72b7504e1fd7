"""Deleting a run on the cluster: the topic that vouches for deletions, and what the processor makes of one.

Sites write to the events topic, so a deletion there counts only if the deletions topic, which they cannot write to, has
it too. Once the rows are gone, the processor adds where in the log it stood. A replay then writes no row of that run,
and does not delete the rows of a later one.
"""

from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass, replace
from itertools import chain

from fedgauge.infra.kafka import topics as kafka_topics
from fedgauge.model.codec import decode, encode
from fedgauge.model.deletion import Deletion
from fedgauge.model.events import Batch, parse_batch
from fedgauge.settings import Settings
from fedgauge.stream_processor.deleted_runs import present_run
from fedgauge.transports.kafka import KafkaTransport, routing_key
from fedgauge.transports.transport import Record


@dataclass(frozen=True, slots=True)
class _Entry:
    """A deletion that was asked for. Once it is done, it has its `offset` in the events topic of the id `log`."""

    deletion: Deletion
    log: str | None = None
    offset: int | None = None


class Deletions:
    """The deletions topic, as it stood at the last `read`."""

    def __init__(self, settings: Settings) -> None:
        self._settings, self._log = settings, ""
        self._entries: dict[str, _Entry] = {}
        self._latest: dict[str, tuple[int, Deletion]] = {}

    def read(self) -> "Deletions":
        """Read the topic, which a deployment of an earlier release lacks."""
        settings = self._settings
        if kafka_topics.exists(settings, topic := settings.topic(kafka_topics.DELETIONS)):
            self._log = kafka_topics.events_identity(settings)[1]
            for _, payload, _ in kafka_topics.read_records(settings, topic, None):
                self._note(decode(_Entry, payload))
        return self

    def ask_for(self, deletion: Deletion) -> None:
        """Vouch for a deletion, before it goes to the events topic."""
        self._send(_Entry(deletion))

    def was_asked_for(self, deletion: Deletion) -> bool:
        """Whether this very deletion is vouched for."""
        return deletion.id in self._entries and self._entries[deletion.id].deletion == deletion

    def done_at(self, deletion: Deletion) -> int | None:
        """The offset at which a deletion that was asked for has been carried out, if it has."""
        return self._entries[deletion.id].offset

    def done(self, deletion: Deletion, offset: int) -> None:
        """Store that a deletion's rows are gone."""
        self._send(_Entry(deletion, self._log, offset))

    def covers(self, federation: str | None, offset: int) -> bool:
        """Whether the record at this offset is of a run that has been deleted."""
        return federation in self._latest and offset < self._latest[federation][0]

    def times(self) -> dict[str, float]:
        """By federation, the Unix time of its latest deletion."""
        return {name: deletion.at for name, (_, deletion) in self._latest.items()}

    def payloads(self, federation: str) -> Iterator[bytes]:
        """The records that the events topic holds of a federation's present run."""
        records = kafka_topics.read_records(self._settings, self._settings.topic("events"), routing_key(federation))
        if federation not in self._latest:
            return present_run((payload for _, payload, _ in records), None)
        offset, deletion = self._latest[federation]
        since, streams = deletion.at, dict[str, int]()
        for record in records:
            position, payload, received_at = record
            if position > offset:
                records = chain([record], records)
                break
            since = min(since, int(received_at))
            if isinstance(batch := parse_batch(payload), Batch):
                streams[batch.stream] = max(batch.seq, streams.get(batch.stream, 0))
        return present_run((payload for _, payload, _ in records), replace(deletion, since=since, streams=streams))

    def _send(self, entry: _Entry) -> None:
        with closing(KafkaTransport(self._settings, kafka_topics.DELETIONS)) as topic:
            topic.send([Record(entry.deletion.federation, encode(entry))])
        self._note(entry)

    def _note(self, entry: _Entry) -> None:
        deletion = entry.deletion
        if entry.offset is None:
            self._entries.setdefault(deletion.id, entry)
        elif entry.log == self._log:
            self._entries[deletion.id] = entry
            if not self.covers(deletion.federation, entry.offset):
                self._latest[deletion.federation] = (entry.offset, deletion)
