"""The record that asks the processor to rebuild a run, and the topic that vouches for it and gets the answer.

Sites write to the events topic, so a request there counts only if the rebuilds topic, which they cannot write to, has
it too.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

from pydantic import ValidationError

from fedgauge.infra.kafka import topics as kafka_topics
from fedgauge.model.codec import decode, encode
from fedgauge.model.values import Name
from fedgauge.settings import Settings
from fedgauge.transports.kafka import KafkaTransport
from fedgauge.transports.transport import Record

# The HTTP route, the relay and imports take a record to a line, so none of them can carry this.
HEADING = b"rebuild\n"


@dataclass(frozen=True, slots=True)
class Rebuild:
    """Asks to count again all that the log holds of a federation before this record. None is the nameless records.

    So that the processor need not read the whole partition: below the offset `searched`, the federation has records
    only from `first` and below `end`.
    """

    federation: Name | None
    id: str
    reprice: bool
    first: int
    end: int
    searched: int
    v: Literal[1] = 1

    def record(self) -> Record:
        """The record for the events topic."""
        return Record(self.federation, HEADING + encode(self))


@dataclass(frozen=True, slots=True)
class Outcome:
    """Where a run's rows were made from, why not from the log, and what else to tell. With neither, there is no run."""

    source: Literal["log", "state"] | None = None
    obstacle: str | None = None
    notice: str | None = None


@dataclass(frozen=True, slots=True)
class _Entry:
    request: Rebuild
    outcome: Outcome | None = None


def parse_rebuild(payload: bytes) -> Rebuild | None:
    """The request that a record is, or None for any other record."""
    try:
        return decode(Rebuild, payload[len(HEADING) :]) if payload.startswith(HEADING) else None
    except ValidationError:
        return None


class Rebuilds:
    """The rebuilds topic, as it stood at the last `read`."""

    def __init__(self, settings: Settings) -> None:
        self._settings, self._topic = settings, KafkaTransport(settings, kafka_topics.REBUILDS)
        self._outcomes: dict[Rebuild, Outcome | None] = {}
        self._next = 0

    def read(self) -> "Rebuilds":
        """Read what has been added to the topic."""
        topic = self._settings.topic(kafka_topics.REBUILDS)
        for offset, payload, _ in kafka_topics.read_records(self._settings, topic, None, self._next):
            entry, self._next = decode(_Entry, payload), offset + 1
            self._outcomes[entry.request] = entry.outcome or self._outcomes.get(entry.request)
        return self

    def ask_for(self, requests: Iterable[Rebuild]) -> None:
        """Vouch for requests, before they go to the events topic."""
        self._topic.send([Record(request.federation, encode(_Entry(request))) for request in requests])

    def was_asked_for(self, request: Rebuild) -> bool:
        """Whether this very request is vouched for."""
        return request in self._outcomes

    def outcome(self, request: Rebuild) -> Outcome | None:
        """What came of a request, if it has been carried out."""
        return self._outcomes.get(request)

    def done(self, request: Rebuild, outcome: Outcome) -> None:
        """Store what came of a request."""
        self._topic.send([Record(request.federation, encode(_Entry(request, outcome)))])
        self._outcomes[request] = outcome

    def close(self) -> None:
        """Close the connection."""
        self._topic.close()
