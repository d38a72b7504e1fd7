"""Processor efficiency: PassMark mark per watt of thermal design power."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import lru_cache

from fedgauge.hardware_refs.estimates import estimate
from fedgauge.hardware_refs.names import part_key, same_part
from fedgauge.hardware_refs.passmark import Benchmark
from fedgauge.hardware_refs.specs import tdp_watts
from fedgauge.model.events import Processor
from fedgauge.model.values import ProcessorKind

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
    """A processor's mark per watt and its source. `match` is the table row that names it, even one without a TDP."""

    match: str | None
    mark_per_watt: float | None
    source: str


class Catalogue:
    """A look-up of processors' efficiency, from the given overrides and rows and from what is built in.

    A name's figure never changes.
    """

    def __init__(self, rows: Iterable[Benchmark] = (), overrides: Mapping[str, float] | None = None) -> None:
        self._rows: dict[str, dict[str, Benchmark]] = {"cpu": {}, "gpu": {}}
        for row in rows:
            self._rows[row.kind][row.name] = row
        self._overrides = {part_key(name): figure for name, figure in (overrides or {}).items()}
        self.efficiency = lru_cache(maxsize=4096)(self._efficiency)

    def local(self, kind: ProcessorKind, name: str) -> Efficiency | None:
        """A processor's efficiency, if it rests on an override or an imported row, which another machine may lack."""
        if part_key(name) in self._overrides or same_part(name, self._rows[kind]):
            found = self.efficiency(kind, name)
            return found if found.mark_per_watt else None
        return None

    def reconciled(self, processor: Processor) -> Efficiency:
        """The better of a site's own figure and ours. Between two tables ours wins, so sites compare fairly."""
        figure, source = processor.mark_per_watt, processor.mark_source
        if figure is not None and source not in ("table", "estimated"):
            return Efficiency(None, figure, "override")
        ours = self.efficiency(processor.kind, processor.name)
        if figure is None or source is None or ours.source in ("override", "table"):
            return ours
        return ours if source == ours.source and ours.match else Efficiency(None, figure, source)

    def _efficiency(self, kind: ProcessorKind, name: str) -> Efficiency:
        match = same_part(name, self._rows[kind])
        row = self._rows[kind][match] if match else None
        if figure := self._overrides.get(part_key(name)):
            return Efficiency(match, figure, "override")
        if row and row.tdp_watts:
            return Efficiency(match, row.mark / row.tdp_watts, "table")
        if kind == "cpu" and (printed := same_part(name, _THESIS_CPUS)):
            return Efficiency(match or printed, _THESIS_CPUS[printed], "table")
        watts = row and tdp_watts(kind, name)
        figure = row.mark / watts if row and watts else estimate(kind, name)
        return Efficiency(match, figure, "estimated" if figure else "unknown")


BUILT_IN = Catalogue()


def efficiency(kind: ProcessorKind, name: str) -> Efficiency:
    """A processor's efficiency from the built-in figures alone, without any imported table."""
    return BUILT_IN.efficiency(kind, name)
