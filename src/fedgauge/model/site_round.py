"""What one site did in one round, and what that adds to the round's sums.

There is one of these for each site and round, so this is most of the processor's time, and it keeps to tuples.
"""

from collections.abc import Iterable
from copy import copy
from functools import lru_cache

from fedgauge.model.codec import decode_plain, encode_plain
from fedgauge.model.consumption import Consumption, GridUse
from fedgauge.model.events import Energy, Grid, Hardware, Transfer
from fedgauge.model.exact import ONE, SCALE, ExactSums, exact, rounded
from fedgauge.model.layouts import FAILED, TRAINED, Layout, Rated, layout_of
from fedgauge.model.machines import MachineUse
from fedgauge.model.phases import COMPUTE_PHASES, PHASE_KEYS
from fedgauge.model.pricing import Price, price_of
from fedgauge.model.remarks import Remarks
from fedgauge.model.rows import PackedRow, PartRow, Site, UsedProcessor, site_key
from fedgauge.model.sums import SOURCES
from fedgauge.model.values import Role

# Keeps a state value small whatever a node sends.
_MAX_PROCESSORS = 32

_SOURCE_OF_METHOD = {"rapl": "measured", "nvml": "measured", "nvml_power": "measured", "declared": "declared"}
_COMPUTE_KEY = {source: f"compute_kwh.from.{source}" for source in SOURCES}
_exact_intensity = lru_cache(maxsize=1024)(exact)


class SiteRound:
    """One site's work in one round: its energy, grids, processors and counts.

    The processor builds it up event by event. Every update is a sum, a maximum or a union, so their order cannot
    matter. Rescoring makes changed copies, with the methods that begin with `with_`.
    """

    __slots__ = (
        *("node", "number", "role", "round", "stamp_ns", "flags", "consumption", "processors"),
        *("place", "hardware", "machine", "samples", "local_steps", "update_bytes", "remarks"),
    )

    def __init__(self, role: Role, node: str, number: int, round: int, stamp_ns: int) -> None:
        self.role, self.node, self.number, self.round, self.stamp_ns = role, node, number, round, stamp_ns
        self.flags = 0
        self.consumption = Consumption()
        self.processors: tuple[Rated, ...] = ()
        # The latest (time, region, place source), and the latest (time, hardware source).
        self.place: tuple[float, str, str] | None = None
        self.hardware: tuple[float, str] | None = None
        self.machine: MachineUse | None = None  # None unless it has said more than `processors` does
        self.samples: int | None = None
        self.local_steps: int | None = None
        self.update_bytes: int | None = None
        self.remarks: Remarks | None = None

    def __copy__(self) -> "SiteRound":
        # `copy`'s own way with slots is several times slower, and rescoring copies every round that it changes.
        same = object.__new__(SiteRound)
        same.node, same.number, same.role, same.round = self.node, self.number, self.role, self.round
        same.stamp_ns, same.flags, same.consumption = self.stamp_ns, self.flags, self.consumption
        same.processors, same.place, same.hardware = self.processors, self.place, self.hardware
        same.machine, same.samples, same.local_steps = self.machine, self.samples, self.local_steps
        same.update_bytes, same.remarks = self.update_bytes, self.remarks
        return same

    @property
    def key(self) -> str:
        """The site's key within its federation."""
        return site_key(self.role, self.node)

    @property
    def region(self) -> str | None:
        """The region that the site stated last."""
        return self.place[1] if self.place else None

    def add_grid(self, grid: Grid, at: float) -> None:
        """Note a grid event, which happened at the Unix time `at`."""
        price = price_of(grid)
        place = (at, price.region, grid.place_source or grid.source)
        if self.place is None or place > self.place:
            self.place = place
        if price is not self.consumption.price:
            self.consumption.see(price)

    def add_hardware(self, hardware: Hardware, at: float, used: tuple[Rated, ...]) -> None:
        """Note a hardware event, and the ratings of the processors that it says were used."""
        mark = (at, hardware.source)
        if self.hardware is None or mark > self.hardware:
            self.hardware = mark
        gpus = 0
        for processor in hardware.processors:
            if processor.kind == "gpu" and processor.used:
                gpus += processor.count
        if gpus > 1 or hardware.machine is not None:
            self.machine = self.machine or MachineUse()
            self.machine.add_hardware(hardware, at, gpus)
        used = self.processors + used
        self.processors = used if len(used) < 2 else tuple(sorted(set(used))[:_MAX_PROCESSORS])

    def add_energy(self, energy: Energy, price: Price, kwh: int, grams: int) -> None:
        """Add a priced energy event."""
        phase, amounts = energy.phase, self.consumption.amounts
        self.consumption.add(phase, price, kwh, grams, 0)
        source = energy.source or _SOURCE_OF_METHOD.get(energy.method, "estimated")
        key = _COMPUTE_KEY.get(source, "compute_kwh.from.other")
        amounts[key] = amounts.get(key, 0) + kwh
        amounts["compute_seconds"] = amounts.get("compute_seconds", 0) + int(energy.seconds * SCALE)
        if phase == "training" and self.role != "server":
            self.flags |= TRAINED | FAILED if energy.failed else TRAINED
            # Several spans in a round are several passes over the same data.
            if (samples := energy.samples) is not None and (self.samples is None or samples > self.samples):
                self.samples = samples
            if (steps := energy.local_steps) is not None:
                self.local_steps = steps + (self.local_steps or 0)

    def add_transfer(self, transfer: Transfer, price: Price, kwh: int, grams: int) -> None:
        """Add a priced transfer event."""
        direction, size = transfer.direction, transfer.bytes
        if direction == "uplink" and self.role == "client" and (self.update_bytes is None or size > self.update_bytes):
            self.update_bytes = size
        self.consumption.add(direction, price, kwh, grams, size * ONE)

    def remark(self) -> Remarks:
        """Its remarks, for adding to."""
        if self.remarks is None:
            self.remarks = Remarks()
        return self.remarks

    def with_uses(self, uses: Iterable[GridUse], *, estimated: bool = False) -> "SiteRound":
        """A copy with other energy or prices. `estimated` says that its computing is no longer as it was metered."""
        changed = copy(self)
        changed.consumption = Consumption.of(uses)
        before, after = self.consumption.amounts, changed.consumption.amounts
        kept = "compute_seconds" if estimated else "compute_"
        after |= {key: amount for key, amount in before.items() if key.startswith(kept)}
        if estimated:
            after[_COMPUTE_KEY["estimated"]] = sum(after.get(PHASE_KEYS[phase].kwh, 0) for phase in COMPUTE_PHASES)
        return changed

    def with_region(self, region: str) -> "SiteRound":
        """A copy that is shown in a region that the user chose."""
        changed = copy(self)
        changed.place = (0.0, region, "override")
        return changed

    def with_processors(self, processors: Iterable[UsedProcessor], source: str | None = None) -> "SiteRound":
        """A copy with other processors, and with `source` as their origin if it is given."""
        changed = copy(self)
        changed.processors = tuple(sorted({(one.kind, one.name, one.source, one.mark_per_watt) for one in processors}))
        if source is not None:
            changed.hardware = (0.0, source)
        return changed

    def figures(self) -> tuple[Layout, tuple[int, ...]]:
        """Its sums, in a form that is quick to add up. Each site weighs the same in a mean, however much it reports."""
        consumption, samples, steps, size = self.consumption, self.samples, self.local_steps, self.update_bytes
        amounts, bounds = consumption.amounts, consumption.intensity
        sources = bounds and bounds[2]
        layout = layout_of(
            self.role, self.flags, self.processors, sources, samples is None, steps is None, size is None, *amounts
        )
        intensity = _exact_intensity(consumption.mean_intensity() or 0.0)
        figures = (*amounts.values(), intensity, (samples or 0) * ONE, (steps or 0) * ONE, (size or 0) * ONE)
        if self.flags & FAILED:
            figures += (amounts.get("training_kwh", 0), amounts.get("training_g", 0))
        return layout, figures

    def sums(self) -> ExactSums:
        """What it adds to the sums of its round, and of its site."""
        layout, figures = self.figures()
        return layout.fixed | dict(zip(layout.keys, figures, strict=True))

    def site(self) -> Site:
        """Who the site is, and where and on what it worked in this round."""
        region, place_source = self.place[1:] if self.place else (None, None)
        processors = [UsedProcessor(*rated) for rated in self.processors]
        return Site(self.role, self.node, None, region, place_source, self.hardware and self.hardware[1], processors)

    def row(self, federation: str) -> PartRow:
        """The site's round as the row that readers get."""
        consumption, by_region = self.consumption, None
        if consumption.region != self.region or consumption.by_region:
            by_region = {name: rounded(sums) for name, sums in sorted(consumption.regions().items())} or None
        sums = rounded(self.sums())
        return PartRow(
            federation, "site", self.key, self.round, sums, self.site(), by_region, self.number, self.stamp_ns
        )

    def packed_row(self, federation: str, key: str) -> PackedRow:
        """The row that stores keep. Its `doc` is one line of JSON, which is the processor's state too."""
        head = (self.node, self.number, self.role, self.round, self.stamp_ns, self.flags)
        # The machine goes inside the hardware's entry, where a release that does not know of it passes it over.
        hardware = (*self.hardware, self.machine.pack()) if self.hardware and self.machine else self.hardware
        tail = (self.processors, self.place, hardware, self.samples, self.local_steps, self.update_bytes)
        remarks = () if self.remarks is None else self.remarks.pack()
        doc = encode_plain(head + self.consumption.pack() + tail + remarks)
        kwh, grams = self.consumption.totals()
        return PackedRow(federation, key, self.round, self.number, self.stamp_ns, kwh / SCALE, grams / SCALE, doc)

    @classmethod
    def unpack(cls, doc: bytes | str) -> "SiteRound":
        """Rebuild a site's round from the `doc` of its packed row."""
        stored = decode_plain(doc)
        node, number, role, round, stamp_ns, flags = stored[:6]
        processors, place, hardware, samples, steps, size, *remarks = stored[11:]
        work = cls(role, node, number, round, stamp_ns)
        work.flags, work.processors = flags, tuple(map(tuple, processors))
        work.place, work.hardware = place and tuple(place), hardware and (hardware[0], hardware[1])
        if hardware and len(hardware) > 2:
            work.machine = MachineUse.unpack(hardware[2])
        work.samples, work.local_steps, work.update_bytes = samples, steps, size
        work.consumption = Consumption.unpack(stored[6:11], work.region)
        if remarks:
            work.remarks = Remarks(*remarks)
        return work
