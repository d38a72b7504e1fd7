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
    streams are named after the data and the processor deduplicates them.
    """

    complete: bool = False
    streams: dict[str, dict[int, dict[str, Any]]] = field(default_factory=dict)
    last_rounds: dict[str, int] = field(default_factory=dict)  # by node
    caveats: set[str] = field(default_factory=set)
    named: set[str] = field(default_factory=set)  # marks of the lines that caveats have named

    def has(self, batch: dict[str, Any]) -> bool:
        """Whether the log holds an imported batch with this one's stream and sequence number."""
        return batch["seq"] in self.streams.get(batch["stream"], ())

    def latest(self, stream: str) -> dict[str, Any] | None:
        """The last batch of an imported stream."""
        batches = self.streams.get(stream)
        return batches[max(batches)] if batches else None


def summarise_log(payloads: Iterable[bytes], counted_batches: int) -> LogSummary:
    """Summarise a federation's records. The summary is complete if they hold all the batches that were counted."""
    logged, seen = LogSummary(), set()
    for payload in payloads:
        batch = parse_batch(payload)
        if not isinstance(batch, Batch) or (batch.stream, batch.seq) in seen:
            continue
        seen.add((batch.stream, batch.seq))
        rounds = [event.round for event in batch.events if not isinstance(event, UnknownEvent | Caveat)]
        logged.last_rounds[batch.node] = max([logged.last_rounds.get(batch.node, 0), *rounds])
        if batch.stream.startswith(IMPORTED):
            document = logged.streams.setdefault(batch.stream, {})[batch.seq] = json.loads(payload)
            logged.caveats.update(event.text for event in batch.events if isinstance(event, Caveat))
            if isinstance(named := document.get("named"), list):
                logged.named.update(map(str, named))
    logged.complete = len(seen) >= counted_batches
    return logged
