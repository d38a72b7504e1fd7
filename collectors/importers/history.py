"""What a federation already holds, so that an import adds only what is new."""

import json
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from fedgauge.model.events import Batch, UnknownEvent, parse_batch

# Every stream that an importer writes starts with this.
IMPORTED = "import/"


@dataclass(slots=True)
class History:
    """`complete` is false where the log is out of reach or has been pruned.

    Nothing is counted twice even then, because streams are named after the data and the processor knows them all.
    """

    complete: bool = False
    streams: dict[str, dict[int, dict[str, Any]]] = field(default_factory=dict)
    last_rounds: dict[str, int] = field(default_factory=dict)  # by node

    def has(self, batch: dict[str, Any]) -> bool:
        return batch["seq"] in self.streams.get(batch["stream"], ())

    def latest(self, stream: str) -> dict[str, Any] | None:
        batches = self.streams.get(stream)
        return batches[max(batches)] if batches else None


def read_history(payloads: Iterable[bytes], counted_batches: int) -> History:
    """From a federation's records in the log, and the number of batches that the processor has counted."""
    history, seen = History(), set()
    for payload in payloads:
        batch = parse_batch(payload)
        if not isinstance(batch, Batch) or (batch.stream, batch.seq) in seen:
            continue
        seen.add((batch.stream, batch.seq))
        rounds = [event.round for event in batch.events if not isinstance(event, UnknownEvent)]
        history.last_rounds[batch.node] = max([history.last_rounds.get(batch.node, 0), *rounds])
        if batch.stream.startswith(IMPORTED):
            history.streams.setdefault(batch.stream, {})[batch.seq] = json.loads(payload)
    history.complete = len(seen) >= counted_batches
    return history
