"""What a federation already holds, so that an import adds only what is new."""

import json
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from fedgauge.model.events import Batch, Caveat, UnknownEvent, parse_batch
from fedgauge.model.rows import IMPORTED


@dataclass(slots=True)
class LogSummary:
    """The imported batches in a federation's log, what their caveats said, and each node's last round.

    `complete` is false where the log is out of reach or has been pruned. Importing is idempotent even then, because
    streams are named after the data and the processor deduplicates them. Where it is out of reach, `journal` has the
    batches that this machine has sent, by stream and number, which the log may or may not hold.
    """

    complete: bool = False
    streams: dict[str, dict[int, dict[str, Any]]] = field(default_factory=dict)
    last_rounds: dict[str, int] = field(default_factory=dict)  # by node
    caveats: set[str] = field(default_factory=set)
    named: set[str] = field(default_factory=set)  # marks of the lines that caveats have named
    journal: dict[str, dict[int, dict[str, Any]]] | None = None

    def add(self, payloads: Iterable[bytes]) -> int:
        """Take in records, and return the number of distinct batches among them."""
        seen = set()
        for payload in payloads:
            batch = parse_batch(payload)
            if not isinstance(batch, Batch) or (batch.stream, batch.seq) in seen:
                continue
            seen.add((batch.stream, batch.seq))
            rounds = [event.round for event in batch.events if not isinstance(event, UnknownEvent | Caveat)]
            self.last_rounds[batch.node] = max([self.last_rounds.get(batch.node, 0), *rounds])
            if batch.stream.startswith(IMPORTED):
                document = self.streams.setdefault(batch.stream, {})[batch.seq] = json.loads(payload)
                self.caveats.update(event.text for event in batch.events if isinstance(event, Caveat))
                if isinstance(named := document.get("named"), list):
                    self.named.update(map(str, named))
        return len(seen)

    def copy(self) -> "LogSummary":
        """A summary that can be added to without changing this one."""
        streams = {stream: dict(batches) for stream, batches in self.streams.items()}
        return LogSummary(self.complete, streams, {**self.last_rounds}, {*self.caveats}, {*self.named}, self.journal)

    def has(self, batch: dict[str, Any]) -> bool:
        """Whether the log holds an imported batch with this one's stream and sequence number."""
        return batch["seq"] in self.streams.get(batch["stream"], ())

    def latest(self, stream: str) -> dict[str, Any] | None:
        """The last batch of an imported stream."""
        batches = self.streams.get(stream)
        return batches[max(batches)] if batches else None


def summarise_log(payloads: Iterable[bytes], counted_batches: int) -> LogSummary:
    """Summarise a federation's records. The summary is complete if they hold all the batches that were counted."""
    logged = LogSummary()
    logged.complete = logged.add(payloads) >= counted_batches
    return logged


def has_finish(batch: dict[str, Any]) -> bool:
    """Whether an imported batch marks its run as finished."""
    return any(event["type"] == "finish" for event in batch["events"])
