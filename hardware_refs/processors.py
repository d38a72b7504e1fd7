"""Processor efficiency: PassMark mark per watt of thermal design power."""

from dataclasses import dataclass

from fedgauge.events import ProcessorKind
from fedgauge.hardware_refs.names import part_key

# The figures printed in the FederatedTrust thesis (Zumtaugwald 2023, chapter 6), which has them from PassMark.
_THESIS_CPUS = {
    "Intel Core i7-1250U": 1447.0,
    "Intel Core i5-1335U": 1268.0,
    "Intel Core i7-8650U": 423.89,
    "Intel Xeon E5-2650 v2": 105.21,
    "Intel Xeon E5-4620 v3": 100.24,
    "Intel Core i7-6800K": 76.29,
    "Intel Xeon E5-4627 v2": 71.69,
    "Intel Xeon W-2104": 51.67,
    "AMD FX-9590": 30.76,
}


@dataclass(frozen=True, slots=True)
class Efficiency:
    match: str | None
    mark_per_watt: float | None
    source: str


UNKNOWN = Efficiency(None, None, "unknown")
_BUILT_IN = {("cpu", part_key(name)): Efficiency(name, mark, "table") for name, mark in _THESIS_CPUS.items()}


def efficiency(kind: ProcessorKind, name: str) -> Efficiency:
    """The figure for exactly this part. A near miss is unknown."""
    return _BUILT_IN.get((kind, part_key(name)), UNKNOWN)
