"""What a record of the events topic is. Counting and replaying both ask here, so that they cannot disagree."""

from typing import Any

from fedgauge.infra.kafka import rewrites
from fedgauge.infra.kafka.rebuilds import Rebuild, parse_rebuild
from fedgauge.model.deletion import Deletion, parse_deletion
from fedgauge.model.events import MAX_BATCH_BYTES, Batch, Invalid, parse_batch
from fedgauge.stream_processor.commit import Rewrite

Request = Deletion | Rebuild


def payload_of(message: Any) -> bytes:
    """A record's value. One too large to be sent on would stop the stream. Cut short it is still too large to count."""
    value: bytes = message.value() or b""
    return value[: MAX_BATCH_BYTES + 1]


def read(payload: bytes) -> Batch | Invalid | Rewrite | Request:
    """What a record says. A Request counts only if its own topic vouches for it."""
    if type(record := parse_batch(payload)) is not Invalid:
        return record
    if (names := rewrites.requested(payload)) is not None:
        return Rewrite(record.federation, names)
    return parse_deletion(payload) or parse_rebuild(payload) or record


def not_asked_for(request: Request, payload: bytes) -> Invalid:
    """The dead letter of a request that nothing vouches for."""
    verb = "delete" if isinstance(request, Deletion) else "rebuild"
    return Invalid(payload, f"only `fedgauge {verb}` can {verb} a run", request.federation)
