"""What one site did in one round, and what that adds to the round's sums.

Every update is a sum, a maximum or a union, so the order of events cannot matter. There is one of these per site and
round, so this file is most of the processor's time: it keeps to tuples, and works out once what many have in common.
"""

from dataclasses import dataclass
from functools import lru_cache

from pydantic_core import from_json, to_json

from fedgauge.model.events import Energy, Grid, Hardware, ProcessorKind, Role, Transfer
from fedgauge.model.exact import ONE, SCALE, ExactSums, add, add_all, exact, packed, unpacked
from fedgauge.model.phases import PHASES
from fedgauge.model.sums import SOURCES, known_source
from fedgauge.model.units import WORLD_G_PER_KWH, WORLD_REGION

# Limits that keep a state value small whatever a node sends.
_MAX_PROCESSORS = 32
_MAX_REGIONS = 16

_SOURCE_OF_METHOD = {"rapl": "measured", "nvml": "measured", "nvml_power": "measured", "declared": "declared"}

_KEYS = {phase: (f"{phase}_kwh", f"{phase}_g", f"{phase}_bytes") for phase in PHASES}
_REGION_KEYS = frozenset(key for keys in _KEYS.values() for key in keys[:2])
_COMPUTE_KEY = {source: f"compute_kwh.from.{source}" for source in SOURCES}
_PRICED_KEY = {source: f"priced_kwh.from.{source}" for source in SOURCES}

# The bits of `SiteRound.flags`.
REPORTED, SELECTED, TRAINED, FAILED, FINISHED = 1, 2, 4, 8, 16

# The fields of a UsedProcessor.
Rated = tuple[ProcessorKind, str, str, float]

# A region, a phase, and the energy, emissions and bytes that an event adds to them.
Priced = tuple[str, str, int, int, int]


def region_sums(phase: str, kwh: int, grams: int, size: int) -> ExactSums:
    return dict(zip(_KEYS[phase], (kwh, grams, size * ONE), strict=True))


@dataclass(frozen=True, slots=True, eq=False)
class Layout:
    """What site-rounds of one kind have in common: the sums that are the same for all, and the keys of the others."""

    fixed: ExactSums
    keys: tuple[str, ...]


# Site-rounds' varying amounts, in the order of their layout's keys.
Tally = dict[Layout, list[tuple[int, ...]]]


def add_tally(sums: ExactSums, tally: Tally, sign: int = 1) -> None:
    for layout, rows in tally.items():
        totals = rows[0] if len(rows) == 1 else map(sum, zip(*rows, strict=True))
        add_all(sums, dict(zip(layout.keys, totals, strict=True)), sign)
        add_all(sums, layout.fixed, sign * len(rows))


class SiteRound:
    __slots__ = (
        "amounts",
        "by_region",
        "fallback_g",
        "flags",
        "hardware",
        "intensity",
        "local_steps",
        "place",
        "processors",
        "region",
        "role",
        "round",
        "samples",
        "stamp_ns",
        "update_bytes",
    )

    def __init__(self, role: Role, round: int, stamp_ns: int) -> None:
        self.role, self.round, self.stamp_ns = role, round, stamp_ns
        self.flags = 0
        self.amounts: ExactSums = {}
        # The one region of all its energy; or, once there are several, each one's sums, which are none if too many.
        self.region: str | None = None
        self.by_region: dict[str, ExactSums] | None = None
        # The lowest and highest g/kWh, and their sources. A fallback is no evidence, so its grams are kept apart.
        self.intensity: tuple[float, float, tuple[str, ...]] | None = None
        self.fallback_g = 0
        self.processors: tuple[Rated, ...] = ()
        # The latest (time, region, place source), and the latest (time, hardware source).
        self.place: tuple[float, str, str] | None = None
        self.hardware: tuple[float, str] | None = None
        self.samples: int | None = None
        self.local_steps: int | None = None
        self.update_bytes: int | None = None

    def see_grid(self, grid: Grid, at: float) -> None:
        source, g_per_kwh = grid.source, grid.g_per_kwh
        place = (at, grid.region, grid.place_source or source)
        if self.place is None or place > self.place:
            self.place = place
        if source != "fallback":
            alone = (g_per_kwh, g_per_kwh, (known_source(source),))
            if self.intensity is None:
                self.intensity = alone
            elif self.intensity != alone:
                lowest, highest, sources = self.intensity
                self.intensity = (min(lowest, g_per_kwh), max(highest, g_per_kwh), tuple(sorted({*sources, *alone[2]})))

    def see_hardware(self, hardware: Hardware, at: float, used: tuple[Rated, ...]) -> None:
        mark = (at, hardware.source)
        if self.hardware is None or mark > self.hardware:
            self.hardware = mark
        used = self.processors + used
        self.processors = used if len(used) < 2 else tuple(sorted(set(used))[:_MAX_PROCESSORS])

    def see_energy(self, energy: Energy, grid: Grid | None) -> Priced:
        """`grid` must have been seen."""
        phase, amounts = energy.phase, self.amounts
        priced = self._price(phase, energy.kwh, 0, grid)
        source = energy.source or _SOURCE_OF_METHOD.get(energy.method, "estimated")
        key = _COMPUTE_KEY.get(source, "compute_kwh.from.other")
        amounts[key] = amounts.get(key, 0) + priced[2]
        amounts["compute_seconds"] = amounts.get("compute_seconds", 0) + int(energy.seconds * SCALE)
        if phase == "training" and self.role != "server":
            self.flags |= TRAINED | FAILED if energy.failed else TRAINED
            # Several spans in a round are several passes over the same data.
            if (samples := energy.samples) is not None and (self.samples is None or samples > self.samples):
                self.samples = samples
            if (steps := energy.local_steps) is not None:
                self.local_steps = steps + (self.local_steps or 0)
        return priced

    def see_transfer(self, transfer: Transfer, grid: Grid | None, kwh_per_byte: float) -> Priced:
        """`grid` must have been seen."""
        direction, size = transfer.direction, transfer.bytes
        if direction == "uplink" and self.role == "client" and (self.update_bytes is None or size > self.update_bytes):
            self.update_bytes = size
        key = _KEYS[direction][2]
        self.amounts[key] = self.amounts.get(key, 0) + size * ONE
        return self._price(direction, size * kwh_per_byte, size, grid)

    def _price(self, phase: str, kwh: float, size: int, grid: Grid | None) -> Priced:
        if grid is None:
            region, g_per_kwh, source = WORLD_REGION, WORLD_G_PER_KWH, "fallback"
        else:
            region, g_per_kwh, source = grid.region, grid.g_per_kwh, grid.source
        energy, grams = int(kwh * SCALE), int(kwh * g_per_kwh * SCALE)
        amounts, (kwh_key, g_key, _) = self.amounts, _KEYS[phase]
        if self.region is None and self.by_region is None:
            self.region = region
        elif region != self.region:
            self._split(region, {kwh_key: energy, g_key: grams})
        priced_key = _PRICED_KEY.get(source, "priced_kwh.from.other")
        amounts[kwh_key] = amounts.get(kwh_key, 0) + energy
        amounts[g_key] = amounts.get(g_key, 0) + grams
        amounts[priced_key] = amounts.get(priced_key, 0) + energy
        if source == "fallback":
            self.fallback_g += grams
        return region, phase, energy, grams, size

    def _split(self, region: str, amounts: ExactSums) -> None:
        self.region, self.by_region = None, self.regions()
        if self.by_region:
            add_all(self.by_region.setdefault(region, {}), amounts)
            if len(self.by_region) > _MAX_REGIONS:
                self.by_region = {}

    def regions(self) -> dict[str, ExactSums]:
        if self.region is None:
            return self.by_region or {}
        return {self.region: {key: amount for key, amount in self.amounts.items() if key in _REGION_KEYS}}

    def figures(self) -> tuple[Layout, tuple[int, ...]]:
        """Its sums, in a form that is quick to add up. Each site weighs the same in a mean, however much it reports."""
        amounts, samples, steps, size = self.amounts, self.samples, self.local_steps, self.update_bytes
        mean, sources = 0.0, None
        if self.intensity is not None:
            lowest, highest, sources = self.intensity
            mean = lowest if lowest == highest else self._mean_intensity(lowest, highest)
        layout = _layout(
            self.role, self.flags, self.processors, sources, samples is None, steps is None, size is None, *amounts
        )
        figures = (*amounts.values(), int(mean * SCALE), (samples or 0) * ONE, (steps or 0) * ONE, (size or 0) * ONE)
        if self.flags & FAILED:
            figures += (amounts.get("training_kwh", 0), amounts.get("training_g", 0))
        return layout, figures

    def sums(self) -> ExactSums:
        layout, figures = self.figures()
        return layout.fixed | dict(zip(layout.keys, figures, strict=True))

    def totals(self) -> tuple[float, float]:
        """kWh and grams, over all phases."""
        kwh = grams = 0
        for kwh_key, g_key, _ in _KEYS.values():
            if kwh_key in self.amounts:
                kwh += self.amounts[kwh_key]
                grams += self.amounts[g_key]
        return kwh / SCALE, grams / SCALE

    def _mean_intensity(self, lowest: float, highest: float) -> float:
        """Over its energy, so that slicing a span changes nothing."""
        kwh = sum(self.amounts.get(keys[0], 0) for keys in _KEYS.values())
        kwh -= self.amounts.get(_PRICED_KEY["fallback"], 0)
        grams = sum(self.amounts.get(keys[1], 0) for keys in _KEYS.values()) - self.fallback_g
        return min(max(grams / kwh, lowest), highest) if kwh else (lowest + highest) / 2

    def pack(self, node: str, number: int) -> bytes:
        """One line of JSON, which is both the processor's state and the stored row. Its form is SERIES_VERSION's."""
        return to_json(
            (
                node,
                number,
                self.role,
                self.round,
                self.stamp_ns,
                self.flags,
                packed(self.amounts),
                self.region,
                self.by_region,
                self.intensity,
                self.fallback_g,
                self.processors,
                self.place,
                self.hardware,
                self.samples,
                self.local_steps,
                self.update_bytes,
            )
        )

    @classmethod
    def unpack(cls, line: bytes | str) -> tuple[str, int, "SiteRound"]:
        """The site's node and number, and its work."""
        node, number, role, round, stamp_ns, *fields = from_json(line)
        work = cls(role, round, stamp_ns)
        work.flags, amounts, work.region, work.by_region, intensity, work.fallback_g, *fields = fields
        processors, place, hardware, work.samples, work.local_steps, work.update_bytes = fields
        work.amounts, work.processors = unpacked(amounts), tuple(map(tuple, processors))
        work.intensity = intensity and (intensity[0], intensity[1], tuple(intensity[2]))
        work.place, work.hardware = place and tuple(place), hardware and tuple(hardware)
        return node, number, work


_COUNTS = ("samples", "local_steps", "update_bytes")


@lru_cache(maxsize=4096)
def _layout(
    role: Role,
    flags: int,
    processors: tuple[Rated, ...],
    intensity_sources: tuple[str, ...] | None,
    no_samples: bool,
    no_steps: bool,
    no_update: bool,
    *amounts: str,
) -> Layout:
    side = "server" if role == "server" else "client"
    counted = {
        f"{side}_rounds": flags & REPORTED,
        "peer_rounds": flags & REPORTED and role == "peer",
        "peers_finished": flags & FINISHED,
        "selected": flags & SELECTED,
        "trained": flags & TRAINED,
        "failed": flags & FAILED,
        "participants": flags & (TRAINED | FAILED) == TRAINED,
        f"{side}_intensity.n": intensity_sources,
        "samples.n": not no_samples,
        "local_steps.n": not no_steps,
        "update_bytes.n": not no_update,
    }
    fixed = {key: ONE for key, holds in counted.items() if holds}
    if intensity_sources:
        fixed |= {f"{side}_intensity.from.{source}": ONE // len(intensity_sources) for source in intensity_sources}
    for kind, _, source, mark_per_watt in processors:
        weight = ONE // len(processors)
        if source == "unknown":
            add(fixed, f"{side}_unrated", weight)
        else:
            add(fixed, f"{side}_{kind}.sum", exact(mark_per_watt) * weight // ONE)
            add(fixed, f"{side}_{kind}.n", weight)
            add(fixed, f"{side}_{kind}.from.{source}", weight)
    means = (f"{name}.sum" for name in (f"{side}_intensity", *_COUNTS))
    return Layout(fixed, (*amounts, *means, *(("wasted_kwh", "wasted_g") if flags & FAILED else ())))
