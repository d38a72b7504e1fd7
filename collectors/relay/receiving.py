"""The server's end of the relay. It publishes with its own credentials, so it checks what it is handed."""

import json
from dataclasses import dataclass, field
from typing import Any

from fedgauge.collectors.notices import warn_once
from fedgauge.collectors.relay.formats import Parcel, WorkerTime, unpack
from fedgauge.errors import InputError
from fedgauge.model.events import Batch, Finish, Invalid, RoundEnd, RoundStart, Transfer, UnknownEvent, parse_batch
from fedgauge.model.values import WIRE_VERSION, is_name
from fedgauge.text import digest

# An honest client has one stream on disk and one in memory.
_MAX_STREAMS = 8


@dataclass(slots=True)
class ParcelContents:
    """A checked parcel: the records to publish, and what to acknowledge once they are spooled.

    `uplink_bytes` is the payload that its batches say the client has sent.
    """

    payloads: list[bytes] = field(default_factory=list)
    received: dict[str, int] = field(default_factory=dict)
    uplink_bytes: int = 0
    worker: WorkerTime | None = None


def open_parcel(carried: object, federation: str, node: str, last_round: int) -> ParcelContents:
    """Check a client's parcel, and return what to publish.

    No input makes this raise. What is refused becomes a dead letter of this federation, so the report says so.
    """
    contents = ParcelContents()

    def refuse(reason: str, text: str) -> None:
        warn_once("relay", f"events from the client {node} are not counted: {reason}")
        letter = {"v": WIRE_VERSION, "federation": federation, "node": node, "refused": reason}
        contents.payloads.append(json.dumps(letter | {"digest": digest(text)}).encode())

    try:
        parcel = unpack(Parcel, carried)
    except InputError as error:
        refuse(str(error), str(last_round))
        return contents
    contents.worker = parcel.worker
    for text in parcel.batches:
        try:
            document = json.loads(text)
            # Written anew, a batch is one line, and cannot hold a key twice for two readers to differ on.
            payload = json.dumps(document, separators=(",", ":")).encode()
        except (ValueError, RecursionError):
            refuse("a batch is not JSON.", text)
            continue
        batch = parse_batch(payload)
        if isinstance(batch, Invalid):
            refuse(batch.reason, text)
        elif reason := _reason_to_refuse(batch, federation, node, last_round):
            refuse(reason, text)
        else:
            contents.payloads.append(payload)
            contents.uplink_bytes += sum(event.bytes for event in batch.events if isinstance(event, Transfer))
        # A refused batch is acknowledged too, or it would block the ones behind it.
        if isinstance(document, dict):
            _acknowledge(contents.received, document.get("stream"), document.get("seq"))
    return contents


def _reason_to_refuse(batch: Batch, federation: str, node: str, last_round: int) -> str | None:
    is_own = (batch.federation, batch.node, batch.role) == (federation, node, "client")
    if not is_own or not batch.stream.startswith(f"{node}."):
        return "a batch names another federation, node, role or stream than its sender's."
    for event in batch.events:
        if isinstance(event, RoundStart | RoundEnd | Finish):
            return f"only the server may send {event.type}."
        if not isinstance(event, UnknownEvent) and event.round > last_round:
            return f"round {event.round} has not begun."
    return None


def _acknowledge(received: dict[str, int], stream: Any, seq: Any) -> None:
    usable = is_name(stream) and type(seq) is int and 1 <= seq <= 10**15
    if usable and (stream in received or len(received) < _MAX_STREAMS):
        received[stream] = max(seq, received.get(stream, 0))
