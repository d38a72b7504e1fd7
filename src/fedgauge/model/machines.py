"""What is kept of the machine behind a site's round, for its idle and embodied carbon."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from fedgauge.model.events import Energy, Hardware


class StatedMachine(NamedTuple):
    """The fields of a hardware event's `machine`."""

    id: str | None = None
    idle_watts: float | None = None
    idle_source: str = "declared"
    share: float = 1.0
    embodied_kg: float | None = None
    lifespan_years: float | None = None


class MachineUse:
    """A site's use of its machine in one round. Every update is a bound, so their order cannot matter.

    `spans` has the first start and the last end of each phase, in Unix seconds. They tell whether the sites of one
    machine worked side by side or in turn, so they are kept only for a machine with an id.
    """

    __slots__ = ("gpus", "spans", "stated", "stated_at")

    def __init__(self) -> None:
        self.gpus, self.stated, self.stated_at = 0, StatedMachine(), -1.0
        self.spans: dict[str, Sequence[float]] = {}

    def add_hardware(self, hardware: Hardware, at: float, gpus: int) -> None:
        """Note a hardware event, and how many GPUs it says were used."""
        self.gpus = max(self.gpus, gpus)
        if (machine := hardware.machine) is None:
            return
        # The latest statement stands, but one without an idle power withdraws none.
        new, old = (machine.idle_watts is not None, at), (self.stated.idle_watts is not None, self.stated_at)
        if new >= old:
            stated = StatedMachine._make(getattr(machine, name) for name in StatedMachine._fields)
            self.stated, self.stated_at = stated if new > old else max(stated, self.stated, key=repr), at

    def add_span(self, energy: Energy) -> None:
        """Note when some work was done."""
        end = energy.at.timestamp()
        start = end - energy.seconds
        first, last = self.spans.get(energy.phase, (start, end))
        self.spans[energy.phase] = min(first, start), max(last, end)

    def pack(self) -> tuple[Any, ...]:
        """Its part of a site's stored round."""
        return self.gpus, self.stated_at, tuple(self.stated), dict(sorted(self.spans.items()))

    @classmethod
    def unpack(cls, stored: Sequence[Any]) -> "MachineUse":
        """The reverse of `pack`."""
        use = cls.__new__(cls)
        use.gpus, use.stated_at, stated, use.spans = stored
        use.stated = StatedMachine._make(stated)
        return use
