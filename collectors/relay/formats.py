"""The relay's two messages: a note with each task from the server, and a parcel with each reply. Both are JSON text."""

from typing import Annotated, Literal, TypeVar

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from fedgauge.errors import InputError
from fedgauge.model.values import Count, Name, Positive, Round

RELAY_VERSION = 1
# The name under which a note or a parcel is carried.
KEY = "fedgauge"
# Well above what one parcel is filled to, even after escaping.
_MAX_CHARS = 20_000_000


class _Carried(BaseModel):
    model_config = ConfigDict(frozen=True)

    v: Literal[1] = 1


class Note(_Carried):
    """The server's message to a client. It assigns the client's name, so that the two need not share a key.

    `turn` counts the rounds in which the client has been asked to train. `received` gives, for each stream
    of the client's last parcel, the highest `seq` that the server has stored.
    """

    federation: Name
    node: Annotated[str, Field(pattern=r"^[0-9a-f]{16,64}$")]
    round: Round
    phase: Literal["training", "evaluation"]
    turn: Count = 0
    received: dict[Name, Positive] = {}


class WorkerTime(BaseModel):
    """The CPU seconds so far of one of a simulation's processes, within its sites' tasks and outside them."""

    id: Annotated[str, Field(max_length=32)]
    in_tasks: Annotated[float, Field(ge=0, le=1e12)]
    outside: Annotated[float, Field(ge=0, le=1e12)]


class Parcel(_Carried):
    """A client's message to the server: its oldest unacknowledged batches, with no gap between them."""

    batches: Annotated[list[str], Field(max_length=1_000)]
    worker: WorkerTime | None = None


_Kind = TypeVar("_Kind", Note, Parcel)


def unpack(kind: type[_Kind], carried: object) -> _Kind:
    """Parse a note or a parcel. Raises InputError, whose message quotes nothing of what was carried."""
    what = f"a relay {kind.__name__.lower()}"
    if not isinstance(carried, str) or len(carried) > _MAX_CHARS:
        raise InputError(f"{what} is not text of at most {_MAX_CHARS:,} characters.")
    try:
        return kind.model_validate_json(carried)
    except ValidationError as error:
        if any(problem["loc"] == ("v",) for problem in error.errors()):
            raise InputError(f"{what} is not of version {RELAY_VERSION}. Upgrade fedgauge on this machine.") from None
        raise InputError(f"{what} is damaged.") from None
