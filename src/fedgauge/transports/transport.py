"""What every way of delivering batches offers."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Protocol

from fedgauge.errors import UnavailableError


class TooFastError(UnavailableError):
    """The destination limits the sender's rate, and has asked it to wait for `seconds`."""

    def __init__(self, message: str, seconds: float = 1) -> None:
        super().__init__(message)
        self.seconds = seconds


@dataclass(frozen=True, slots=True)
class Record:
    """One batch as bytes. `federation` is None only for an invalid one that names none."""

    federation: str | None
    payload: bytes
    headers: Mapping[str, str] = field(default_factory=dict)  # carried by Kafka alone


class Transport(Protocol):
    """A way to deliver batches to the event log, at least once."""

    def send(self, records: Sequence[Record]) -> None:
        """Store the records durably. After an error some may have arrived, and all may be sent again."""

    def close(self) -> None:
        """Release connections."""
