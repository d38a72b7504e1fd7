"""What every way of delivering batches offers."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Protocol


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
