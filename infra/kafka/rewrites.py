"""Having rows written again that a failed commit may have left out of date.

Kafka fences off a processor that has lost its partitions, and InfluxDB cannot. One that wakes from a long pause may
write its old rows over its successor's, and learns so only when its commit fails. It then names them in a record on
the events topic, and whoever has the federation's state writes them once more.
"""

import json
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import chain
from typing import Literal

from pydantic import TypeAdapter, ValidationError

from fedgauge.model.rows import AggregateRow
from fedgauge.pieces import in_pieces
from fedgauge.stream_processor.commit import RowName, name_of
from fedgauge.transports.transport import Record, Transport

# With the longest keys, this many still fit in a record.
_NAMES_PER_RECORD = 400
# While every commit fails, the same rows would fill the topic.
_PAUSE_SECONDS = 20.0


@dataclass(frozen=True, slots=True)
class _Request:
    rewrite: list[RowName]
    v: Literal[1]


_REQUEST = TypeAdapter(_Request)


def requests(federation: str, names: Iterable[RowName]) -> Iterator[Record]:
    """The records that ask to have these rows written again."""
    for piece in in_pieces(names, lambda _: 1, _NAMES_PER_RECORD):
        yield Record(federation, json.dumps({"rewrite": piece, "v": 1, "federation": federation}).encode())


def requested(payload: bytes) -> list[RowName] | None:
    """The rows that a record asks to have written again, or None for any other record.

    Sites write to this topic too, so an unknown version is only a dead letter.
    """
    try:
        return _REQUEST.validate_json(payload).rewrite if payload.startswith(b'{"rewrite":') else None
    except ValidationError:
        return None


class UncommittedRows:
    """The rows that have been written by commits that did not succeed."""

    def __init__(self, events: Transport) -> None:
        self._events = events
        self._writing: list[Iterable[AggregateRow]] = []
        self._names: defaultdict[str, set[RowName]] = defaultdict(set)
        self._ask_at = 0.0

    def writing(self, rows: Iterable[AggregateRow]) -> None:
        """Note the rows of a commit, before they are written. Another commit may begin and end meanwhile."""
        self._writing.append(rows)

    def committed(self) -> None:
        """The latest commit succeeded."""
        self._writing.pop()
        self._ask_at = 0.0

    def failed(self) -> None:
        """No open commit will succeed, so their rows may be out of date."""
        for row in chain.from_iterable(self._writing):
            if row.federation is not None:
                self._names[row.federation].add(name_of(row))
        self._writing = []

    def request_rewrites(self, *, now: bool = False) -> None:
        """Name the rows of failed commits on the events topic, unless that has just been done."""
        if not self._names or not (now or time.monotonic() >= self._ask_at):
            return
        self._events.send([one for federation, names in self._names.items() for one in requests(federation, names)])
        self._names.clear()
        self._ask_at = time.monotonic() + _PAUSE_SECONDS
