"""Each site's machine time over a run: how long it worked, waited and held its hardware, and whom it kept waiting."""

from collections.abc import Iterator, Sequence
from struct import Struct
from typing import Any, NamedTuple

from fedgauge.model.machines import StatedMachine
from fedgauge.model.readings import Reading
from fedgauge.model.rows import RoundRow
from fedgauge.model.sharing import shared
from fedgauge.model.units import JOULES_PER_KWH, WORLD_G_PER_KWH
from fedgauge.scoring.footprint.assumptions import IDLE_SHARE
from fedgauge.scoring.footprint.stragglers import stragglers
from fedgauge.scoring.footprint.waiting import Shift, shifts
from fedgauge.scoring.incidents.by_site import BySite, PackedBySite, Places
from fedgauge.scoring.incidents.changes import State

SEVERAL_REGIONS = "several regions"
_UNSTATED = StatedMachine()


class Equipment(NamedTuple):
    """The hardware that a site held. The last three are what it stated of its machine."""

    cpu: str
    gpus: int
    share: float
    embodied_kg: float | None
    lifespan_years: float | None


class SiteTime(NamedTuple):
    """A site's part of its machine's time. Sites that share a machine divide it by how long each worked."""

    worked_seconds: float = 0.0
    waited_seconds: float = 0.0
    work_kwh: float = 0.0
    waited_g_per_kw: float = 0.0  # what its waiting would have emitted at one kilowatt
    idle_watts: float | None = None  # the latest that it reported
    idle_source: str = "estimated"
    is_identified: bool = True  # it always said which machine it is on

    @property
    def working_kw(self) -> float:
        """Its machine's mean power while it works."""
        return self.work_kwh * JOULES_PER_KWH / 1000 / self.worked_seconds

    @property
    def idle_kw(self) -> float:
        """Its machine's power while it waits, as reported or else as estimated."""
        return IDLE_SHARE.value * self.working_kw if self.idle_watts is None else self.idle_watts / 1000


class Delay(NamedTuple):
    """What a straggler cost: its rounds as one, the seconds it added, and the others' idle grams as then known."""

    rounds: int = 0
    seconds: float = 0.0
    grams: float = 0.0


class _SiteTimes(PackedBySite[SiteTime]):
    layout = Struct("=dddd??d")

    @staticmethod
    def split(value: SiteTime) -> tuple[object, tuple[float, ...]]:
        watts = value.idle_watts
        return value.idle_source, (*value[:4], value.is_identified, watts is not None, watts or 0.0)

    @staticmethod
    def join(rest: Any, numbers: tuple[Any, ...]) -> SiteTime:
        is_identified, has_watts, watts = numbers[4:]
        return SiteTime._make((*numbers[:4], watts if has_watts else None, rest, is_identified))


class _Holdings(PackedBySite[tuple[Equipment, float]]):
    layout = Struct("=d")

    @staticmethod
    def split(value: tuple[Equipment, float]) -> tuple[object, tuple[float, ...]]:
        return value[0], value[1:]

    @staticmethod
    def join(rest: Any, numbers: tuple[Any, ...]) -> tuple[Equipment, float]:
        return rest, numbers[0]


class Timesheet(State):
    """The sites' machine time, by their keys.

    `idle_g` adds up all waiting at the idle powers that were known in each round, as the grams in `delays` do.
    """

    def __init__(self, places: Places) -> None:
        self.times = _SiteTimes(places)
        self.regions: BySite[str] = BySite(places)  # empty for a site that states none
        self.delays: dict[str, Delay] = {}
        self.idle_g = 0.0
        # The seconds for which each site has held its first equipment, and any other, which few have.
        self._held_first = _Holdings(places)
        self._held_later: dict[tuple[str, Equipment], float] = {}

    def add(self, row: RoundRow, readings: Sequence[Reading]) -> None:
        """Take the next round."""
        for reading in readings:
            region = reading.region or ""
            if reading.grams and (known := self.regions.get(reading.key)) != region:
                self.regions[reading.key] = region if known is None else SEVERAL_REGIONS
        for key, seconds, grams in stragglers((shift, self._book(shift)) for shift in shifts(row, readings)):
            before = self.delays.get(key, Delay())
            self.delays[key] = Delay(before.rounds + 1, before.seconds + seconds, before.grams + grams)

    def held(self) -> Iterator[tuple[str, Equipment, float]]:
        """Each site's key with each equipment that it has held, and for how many seconds."""
        yield from ((key, *held) for key, held in self._held_first.items())
        yield from ((*held, seconds) for held, seconds in self._held_later.items())

    def _hold(self, key: str, equipment: Equipment, seconds: float) -> None:
        first, before = self._held_first.get(key) or (shared(equipment), 0.0)
        if first == equipment:
            self._held_first[key] = first, before + seconds
        else:
            self._held_later[key, equipment] = self._held_later.get((key, equipment), 0.0) + seconds

    def _book(self, shift: Shift) -> float:
        """Divide a machine's round among its sites, and return the grams that it emits in a second of waiting."""
        in_turn, g_per_second, idle = 0.0, 0.0, _UNSTATED
        for site in shift.sites:
            in_turn += site.seconds
            if site.machine and site.machine.stated.idle_watts is not None:
                idle = site.machine.stated
        for site in shift.sites:
            part, kwh = site.seconds / in_turn, site.kwh
            g_per_kwh = site.grams / kwh if kwh else WORLD_G_PER_KWH if site.g_per_kwh is None else site.g_per_kwh
            worked, waited, work_kwh, g_per_kw, watts, source, is_identified = self.times.get(site.key) or SiteTime()
            if idle is not _UNSTATED:
                watts, source = idle.idle_watts, idle.idle_source
            time = self.times[site.key] = SiteTime(
                worked + part * shift.worked,
                waited + part * shift.waited,
                work_kwh + site.work_kwh + site.evaluation_kwh,
                g_per_kw + part * shift.waited / 3600 * g_per_kwh,
                watts,
                source,
                is_identified and shift.is_identified,
            )
            g_per_second += part * time.idle_kw * g_per_kwh / 3600
            if site.processors is not None:
                self._hold(site.key, _equipment(site), part * (shift.worked + shift.waited))
        self.idle_g += g_per_second * shift.waited
        return g_per_second


def _equipment(site: Reading) -> Equipment:
    cpu, gpus = "", 0
    for kind, name, _, _ in site.processors or ():
        if kind == "gpu":
            gpus = 1  # a site with more has said so in its machine
        else:
            cpu = name
    stated = site.machine.stated if site.machine else _UNSTATED
    gpus = max(gpus, site.machine.gpus) if site.machine else gpus
    return Equipment(cpu, gpus, stated.share, stated.embodied_kg, stated.lifespan_years)
