"""The record in the event log that deletes a run, and the marks by which a batch says that it is no leftover of one."""

import re
from dataclasses import dataclass, field
from typing import Literal

from pydantic import ValidationError

from fedgauge.model.codec import decode, encode
from fedgauge.model.events import MAX_BATCH_BYTES
from fedgauge.model.values import Name

# The HTTP route, the relay and imports take a record to a line, so none of them can carry this.
_HEADING = b"deletion\n"
# As a spool names its streams, with the relay's prefix, or for a report of lost batches.
_SPOOLED = re.compile(r"(.+\.(lost-)?)?[0-9a-f]{16}")
_IMPORTED = b',"imported":true}'


@dataclass(frozen=True, slots=True)
class Deletion:
    """Deletes all that the log holds of a federation before it. `at` is a Unix time.

    Where those records are then erased, it keeps what a replay would have learnt from them: `since` when the run was
    stored, and the highest number of each of its `streams`.
    """

    federation: Name
    id: str
    at: float
    since: float | None = None
    streams: dict[str, int] = field(default_factory=dict)
    v: Literal[1] = 1

    def payload(self) -> bytes:
        """The record."""
        return _HEADING + encode(self)


def parse_deletion(payload: bytes) -> Deletion | None:
    """The deletion that a record is, or None for any other record."""
    try:
        return decode(Deletion, payload[len(_HEADING) :]) if payload.startswith(_HEADING) else None
    except ValidationError:
        return None


def is_spooled(stream: str) -> bool:
    """Whether a collector's spool named this stream, and so never uses one of its numbers twice."""
    return _SPOOLED.fullmatch(stream) is not None


def as_imported(payload: bytes, stream: str) -> bytes:
    """A valid batch from a file, marked as sent on purpose if it could be taken for a spool's redelivery."""
    return _ending_with(payload, _IMPORTED) if is_spooled(stream) else payload


def as_exported(payload: bytes, deleted_seq: int) -> bytes:
    """A valid batch without that mark, and with the last number of its stream that was a deleted run's, if any."""
    if payload.endswith(_IMPORTED):
        payload = payload.removesuffix(_IMPORTED) + b"}"
    return _ending_with(payload, b',"deleted_seq":%d}' % deleted_seq) if deleted_seq else payload


def _ending_with(payload: bytes, ending: bytes) -> bytes:
    marked = payload.rstrip().removesuffix(b"}") + ending
    return payload if payload.endswith(ending) or len(marked) > MAX_BATCH_BYTES else marked
