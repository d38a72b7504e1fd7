"""Batches and their events, and `parse_batch`, which makes one of a record. `schema` defines and describes them.

Each is a msgspec struct with the fields of the pydantic model of its name. msgspec decodes a usual batch, several times
faster. Whatever it does not take goes to pydantic, which alone refuses a record and says why.
"""

import re
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import msgspec
from pydantic import ValidationError
from pydantic_core import ErrorDetails, from_json

from fedgauge.model import schema
from fedgauge.model.structs import as_struct, struct_of
from fedgauge.model.values import LARGEST, NAME_RULE, WIRE_VERSION, is_name
from fedgauge.text import describe, printable

if TYPE_CHECKING:  # which cannot follow the making of a class, and finds the same fields in the model
    Accept = schema.Accept
    Batch = schema.Batch
    Caveat = schema.Caveat
    Config = schema.Config
    Dataset = schema.Dataset
    Energy = schema.Energy
    Evaluation = schema.Evaluation
    Finish = schema.Finish
    Grid = schema.Grid
    Hardware = schema.Hardware
    Machine = schema.Machine
    Membership = schema.Membership
    Model = schema.Model
    Predictions = schema.Predictions
    Probe = schema.Probe
    Processor = schema.Processor
    RoundEnd = schema.RoundEnd
    RoundStart = schema.RoundStart
    Transfer = schema.Transfer
    UnknownEvent = schema.UnknownEvent
    Updates = schema.Updates
else:
    Accept = struct_of(schema.Accept)
    Batch = struct_of(schema.Batch)
    Caveat = struct_of(schema.Caveat)
    Config = struct_of(schema.Config)
    Dataset = struct_of(schema.Dataset)
    Energy = struct_of(schema.Energy)
    Evaluation = struct_of(schema.Evaluation)
    Finish = struct_of(schema.Finish)
    Grid = struct_of(schema.Grid)
    Hardware = struct_of(schema.Hardware)
    Machine = struct_of(schema.Machine)
    Membership = struct_of(schema.Membership)
    Model = struct_of(schema.Model)
    Predictions = struct_of(schema.Predictions)
    Probe = struct_of(schema.Probe)
    Processor = struct_of(schema.Processor)
    RoundEnd = struct_of(schema.RoundEnd)
    RoundStart = struct_of(schema.RoundStart)
    Transfer = struct_of(schema.Transfer)
    UnknownEvent = struct_of(schema.UnknownEvent)
    Updates = struct_of(schema.Updates)

EvidenceEvent = Config | Model | Dataset | Evaluation | Probe | Predictions | Membership

MAX_BATCH_BYTES = 900_000  # under Kafka's default record limit
MAX_NODES_PER_BATCH = 50_000
MAX_NODES_PER_FEDERATION = 1_000_000

# A reason travels beside its record, in a Kafka header, and may quote any part of it.
_REASON_CHARS = 600
_MAX_PROBLEMS = 1_000

_DECODER = msgspec.json.Decoder(Batch)
# msgspec rounds a time to microseconds, where pydantic cuts it. An escape could hide such a time.
_FINE_TIME = re.compile(rb"\.(?<=:\d\d\.)\d{7}")
_BACKSLASH = ord("\\")
_ESCAPED_DIGIT = re.compile(rb"\\u00[23]")
# msgspec sets no limits on a time. One in these years is within the schema's, whatever its zone.
_FIRST_YEAR, _LAST_YEAR = schema.EARLIEST.year + 1, schema.END_OF_TIME.year - 2


@dataclass(frozen=True, slots=True)
class Invalid:
    """A record that is not a batch, with as much of its identity as can be read."""

    payload: bytes
    reason: str
    federation: str | None
    place: tuple[str, int] | None = None  # its stream and number


def parse_batch(payload: bytes) -> Batch | Invalid:
    """Decode one record. No input makes this raise."""
    if len(payload) > MAX_BATCH_BYTES:
        reason = f"the batch is over {MAX_BATCH_BYTES:,} bytes: split its events"
    else:
        try:
            batch: Batch = decode_usual(payload) or as_struct(schema.Batch.model_validate_json(payload))
        except ValidationError as error:
            many = error.error_count() > _MAX_PROBLEMS
            reason = f"the batch has over {_MAX_PROBLEMS:,} faults" if many else _reason(error.errors())
        else:
            # A name takes four bytes or more, so only a large batch needs counting.
            if len(payload) < 4 * MAX_NODES_PER_BATCH or len(nodes_named(batch)) <= MAX_NODES_PER_BATCH:
                return batch
            reason = f"the batch names over {MAX_NODES_PER_BATCH:,} nodes: split its events"
    return Invalid(payload, printable(reason, _REASON_CHARS), *_identity(payload))


def decode_usual(payload: bytes) -> Batch | None:
    """The batch, if msgspec is sure to read it as pydantic does. None leaves open whether it is valid.

    That is so of unknown fields and events, of numbers in quotes, and of times in other forms than a collector's.
    """
    try:
        batch = _DECODER.decode(payload)
    except (msgspec.DecodeError, ValueError, RecursionError):
        return None
    event: Any  # none is an UnknownEvent
    for event in batch.events:
        if not _FIRST_YEAR <= event.at.year <= _LAST_YEAR:
            return None
    return None if _FINE_TIME.search(payload) or (_BACKSLASH in payload and _ESCAPED_DIGIT.search(payload)) else batch


def nodes_named(batch: Batch) -> list[str]:
    """The selected, the failed and the checked clients, with any repeats."""
    selected = [node for event in batch.events if isinstance(event, RoundStart) for node in event.selected]
    failed = [node for event in batch.events if isinstance(event, RoundEnd) for node in event.failed]
    return selected + failed + [node for event in batch.events if isinstance(event, Updates) for node in event.flags]


def _reason(problems: list[ErrorDetails]) -> str:
    shown = []
    for problem in problems:
        place = problem["loc"]
        if place == ("v",) and isinstance(problem["input"], int):
            return f"v: wire version {problem['input']!r:.20} is unknown; this release reads {WIRE_VERSION}"
        if "UnknownEvent" in place:
            continue
        if problem["type"] == "string_pattern_mismatch" and "counts" not in place:
            problem["msg"] = f"A name is {NAME_RULE}"
        if problem["type"] == "union_tag_not_found":
            problem["msg"] = "An event needs a type"
        # The steps that name union members are pydantic's, not the user's.
        problem["loc"] = (*place[:2], *place[4:]) if place[:1] == ("events",) else place
        shown.append(problem)
    return describe(shown)


def _identity(payload: bytes) -> tuple[str | None, tuple[str, int] | None]:
    """The federation that an invalid record names, and its stream and number."""
    try:
        document: Any = from_json(payload, allow_partial=True)
    except ValueError:
        return None, None
    if not isinstance(document, dict) or not is_name(document.get("federation")):
        return None, None
    stream, seq = document.get("stream"), document.get("seq")
    is_numbered = type(seq) is int and 1 <= seq <= LARGEST and is_name(stream)
    return document["federation"], (document["stream"], document["seq"]) if is_numbered else None
