"""What every meter gives."""

import math
from dataclasses import dataclass
from typing import NamedTuple, Protocol

from fedgauge.model.values import ProcessorKind


@dataclass(frozen=True, slots=True)
class Device:
    """A processor and the way its energy is obtained. `index` tells equal GPUs apart."""

    kind: ProcessorKind
    name: str
    method: str
    source: str
    index: int = 0


class Draw(NamedTuple):
    """The energy that one device used. `worked` is false for a GPU that was held but left idle."""

    device: Device
    kwh: float
    worked: bool = True


class EnergyCounter(NamedTuple):
    """A running total of a device's energy, whoever used it. Totals of one `name` can be compared across processes.

    It starts again from 0 at `range_joules`, and follows the draw too slowly for gaps under `shortest_gap_seconds`.
    """

    name: str
    device: Device
    joules: float
    range_joules: float = math.inf
    shortest_gap_seconds: float = 0.05


class HasCounters(Protocol):
    """A meter whose counters go on between spans, and so can show idle power."""

    @property
    def counters(self) -> list[EnergyCounter]:
        """The counters as the latest read found them, without any that it failed to read."""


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
