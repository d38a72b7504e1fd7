"""What one site did in one round, and what that adds to the round's sums.

Every update is a sum, a maximum or a union, so the order of events cannot matter.
"""

from dataclasses import dataclass, field

from fedgauge.events import Energy, Grid, Hardware, Role, Transfer
from fedgauge.hardware_refs.processors import BUILT_IN, Catalogue
from fedgauge.series import UsedProcessor
from fedgauge.stream_processor.exact import ONE, ExactSums, add, add_all, exact
from fedgauge.sums import known_source
from fedgauge.units import WORLD_G_PER_KWH, WORLD_REGION

# Limits that keep a state value small whatever a node sends.
_MAX_PROCESSORS = 32
_MAX_REGIONS = 16

_SOURCE_OF_METHOD = {"rapl": "measured", "nvml": "measured", "nvml_power": "measured", "declared": "declared"}


@dataclass(frozen=True, slots=True)
class Priced:
    """Energy and its emissions, under the keys that a region's sums have."""

    region: str
    sums: ExactSums


@dataclass(slots=True)
class Intensity:
    """A site's grid during a round: the mean over its energy, so that slicing a span changes nothing."""

    lowest: float
    highest: float
    kwh: int = 0
    grams: int = 0
    sources: list[str] = field(default_factory=list)

    def mean(self) -> float:
        if not self.kwh:
            return (self.lowest + self.highest) / 2
        return min(max(self.grams / self.kwh, self.lowest), self.highest)


@dataclass(slots=True)
class SiteRound:
    role: Role
    node: str
    round: int
    stamp_ns: int
    amounts: ExactSums = field(default_factory=dict)
    by_region: dict[str, ExactSums] | None = field(default_factory=dict)
    intensity: Intensity | None = None
    processors: list[UsedProcessor] = field(default_factory=list)
    # The latest (time, region, place source), and the latest (time, hardware source).
    place: tuple[float, str, str] | None = None
    hardware: tuple[float, str] | None = None
    samples: int | None = None
    local_steps: int | None = None
    update_bytes: int | None = None
    reported: bool = False
    selected: bool = False
    trained: bool = False
    failed: bool = False
    finished: bool = False

    def see_grid(self, grid: Grid) -> Intensity | None:
        """Returns the intensity that the grid is evidence for. A fallback is evidence for none."""
        place = (grid.at.timestamp(), grid.region, grid.place_source or grid.source)
        self.place = max(place, self.place or place)
        if grid.source == "fallback":
            return None
        seen = self.intensity = self.intensity or Intensity(grid.g_per_kwh, grid.g_per_kwh)
        seen.lowest, seen.highest = min(seen.lowest, grid.g_per_kwh), max(seen.highest, grid.g_per_kwh)
        seen.sources = sorted({*seen.sources, known_source(grid.source)})
        return seen

    def see_hardware(self, hardware: Hardware, catalogue: Catalogue = BUILT_IN) -> None:
        mark = (hardware.at.timestamp(), hardware.source)
        self.hardware = max(mark, self.hardware or mark)
        used = set(self.processors)
        for processor in hardware.processors:
            if processor.used:
                found = catalogue.reconciled(processor)
                used.add(UsedProcessor(processor.kind, processor.name, found.source, found.mark_per_watt or 0.0))
        self.processors = sorted(used)[:_MAX_PROCESSORS]

    def see_energy(self, energy: Energy, grid: Grid | None) -> Priced:
        source = known_source(energy.source or _SOURCE_OF_METHOD.get(energy.method, "estimated"))
        add(self.amounts, f"compute_kwh.from.{source}", exact(energy.kwh))
        add(self.amounts, "compute_seconds", exact(energy.seconds))
        if energy.phase == "training" and self.role != "server":
            self.trained = True
            self.failed |= energy.failed
            # Several spans in a round are several passes over the same data.
            if energy.samples is not None:
                self.samples = max(energy.samples, self.samples or 0)
            if energy.local_steps is not None:
                self.local_steps = energy.local_steps + (self.local_steps or 0)
        return self._price(energy.phase, energy.kwh, grid)

    def see_transfer(self, transfer: Transfer, grid: Grid | None, kwh_per_byte: float) -> Priced:
        if transfer.direction == "uplink" and self.role == "client":
            self.update_bytes = max(transfer.bytes, self.update_bytes or 0)
        priced = self._price(transfer.direction, transfer.bytes * kwh_per_byte, grid)
        for sums in (self.amounts, priced.sums):
            add(sums, f"{transfer.direction}_bytes", transfer.bytes * ONE)
        return priced

    def _price(self, phase: str, kwh: float, grid: Grid | None) -> Priced:
        region, g_per_kwh = (grid.region, grid.g_per_kwh) if grid else (WORLD_REGION, WORLD_G_PER_KWH)
        energy, grams = exact(kwh), exact(kwh * g_per_kwh)
        amounts = {f"{phase}_kwh": energy, f"{phase}_g": grams}
        if grid and (intensity := self.see_grid(grid)):
            intensity.kwh += energy
            intensity.grams += grams
        add_all(self.amounts, amounts)
        add(self.amounts, f"priced_kwh.from.{known_source(grid.source) if grid else 'fallback'}", energy)
        if self.by_region is not None:
            add_all(self.by_region.setdefault(region, {}), amounts)
            if len(self.by_region) > _MAX_REGIONS:
                self.by_region = None
        return Priced(region, amounts)

    def sums(self) -> ExactSums:
        """Each site weighs the same in a round's means, however much it works or reports."""
        side = "server" if self.role == "server" else "client"
        sums = dict(self.amounts)
        for key, holds in (
            (f"{side}_rounds", self.reported),
            ("peer_rounds", self.reported and self.role == "peer"),
            ("peers_finished", self.finished),
            ("selected", self.selected),
            ("trained", self.trained),
            ("failed", self.failed),
            ("participants", self.trained and not self.failed),
        ):
            if holds:
                sums[key] = ONE
        for unit in ("kwh", "g") if self.failed else ():
            add(sums, f"wasted_{unit}", sums.get(f"training_{unit}", 0))
        for name, value in (
            ("samples", self.samples),
            ("local_steps", self.local_steps),
            ("update_bytes", self.update_bytes),
        ):
            if value is not None:
                _observe(sums, name, value, ONE)
        if self.intensity:
            _observe(sums, f"{side}_intensity", self.intensity.mean(), ONE)
            for source in self.intensity.sources:
                add(sums, f"{side}_intensity.from.{source}", ONE // len(self.intensity.sources))
        for processor in self.processors:
            weight = ONE // len(self.processors)
            if processor.source == "unknown":
                add(sums, f"{side}_unrated", weight)
            else:
                _observe(sums, f"{side}_{processor.kind}", processor.mark_per_watt, weight)
                add(sums, f"{side}_{processor.kind}.from.{processor.source}", weight)
        return sums


def _observe(sums: ExactSums, name: str, value: float, weight: int) -> None:
    add(sums, f"{name}.sum", exact(value) * weight // ONE)
    add(sums, f"{name}.n", weight)
