"""What every meter gives."""

from dataclasses import dataclass
from typing import Protocol

from fedgauge.model.values import ProcessorKind


@dataclass(frozen=True, slots=True)
class Device:
    """A processor and the way its energy is obtained. `index` tells equal GPUs apart."""

    kind: ProcessorKind
    name: str
    method: str
    source: str
    index: int = 0


@dataclass(frozen=True, slots=True)
class Draw:
    """The energy that one device used. `worked` is false for a GPU that was held but left idle."""

    device: Device
    kwh: float
    worked: bool = True


class Meter(Protocol):
    """A source of energy readings for this process."""

    @property
    def devices(self) -> list[Device]:
        """What it can meter, whether or not this process uses it."""

    @property
    def poll_seconds(self) -> float:
        """The longest gap between reads that still gives a right figure."""

    def read(self) -> list[Draw]:
        """This process's share of the energy used since the previous read."""
