"""One site's work in one round, taken apart so that its places and processors can be exchanged."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cache

from fedgauge.model.phases import PHASES
from fedgauge.model.rows import PartRow, Site, UsedProcessor
from fedgauge.model.sums import Sums, added, mean, source_shares
from fedgauge.model.units import WORLD_REGION

_AMOUNTS = frozenset(f"{phase}_{unit}" for phase in PHASES for unit in ("kwh", "g"))
_PRICED = (*_AMOUNTS, "wasted_", "priced_kwh.", "client_intensity.", "server_intensity.")
_RATED = tuple(f"{side}_{name}" for side in ("client", "server") for name in ("cpu.", "gpu.", "unrated"))
_FALLBACK = {"fallback": 1.0}


@cache
def can_change(key: str) -> bool:
    return key.startswith((*_PRICED, *_RATED, "compute_kwh."))


@dataclass(frozen=True, slots=True)
class Stay:
    """The energy that was used in one region.

    `origin` is the region that was reported. `sources` has the shares of the grid figure's sources, and
    `g_per_kwh` is that figure where it is known without dividing `amounts`, which may be empty.
    """

    origin: str
    region: str
    amounts: Sums
    sources: Mapping[str, float]
    g_per_kwh: float | None = None

    def total(self, unit: str) -> float:
        return sum(self.amounts.get(f"{phase}_{unit}", 0.0) for phase in PHASES)

    def priced(self, g_per_kwh: float, source: str, region: str | None = None) -> "Stay":
        energy = {key: kwh for key, kwh in self.amounts.items() if key.endswith("_kwh")}
        grams = {key.replace("_kwh", "_g"): kwh * g_per_kwh for key, kwh in energy.items()}
        return Stay(self.origin, region or self.region, energy | grams, {source: 1.0}, g_per_kwh)

    def scaled(self, phases: Iterable[str], factor: float) -> "Stay":
        keys = [key for phase in phases for key in (f"{phase}_kwh", f"{phase}_g") if key in self.amounts]
        return replace(self, amounts={**self.amounts, **{key: self.amounts[key] * factor for key in keys}})


@dataclass(frozen=True, slots=True)
class Work:
    """`stays` is in no order. `sums` and `site` are always true to the rest: change it through the methods."""

    key: str
    site: Site
    sums: Sums
    stays: tuple[Stay, ...]

    @classmethod
    def of(cls, part: PartRow, site: Site) -> "Work":
        return cls(part.key, site, part.sums, tuple(_stays(part, site)))

    def with_stays(self, stays: Iterable[Stay]) -> "Work":
        stays, side, site = tuple(stays), _side(self.site), self.site
        sums = added(stay.amounts for stay in stays)
        if "failed" in self.sums:
            sums |= {f"wasted_{unit}": sums.get(f"training_{unit}", 0.0) for unit in ("kwh", "g")}
        sums |= added(
            {f"priced_kwh.from.{source}": share * stay.total("kwh") for source, share in stay.sources.items()}
            for stay in stays
        )
        known = [stay for stay in stays if stay.sources != _FALLBACK]
        if known:
            sources = {source for stay in known for source in stay.sources} - {"fallback"}
            sums |= {f"{side}_intensity.from.{source}": 1 / len(sources) for source in sources}
            sums |= {f"{side}_intensity.sum": _intensity(known, self.intensity), f"{side}_intensity.n": 1.0}
        for old, new in zip(self.stays, stays, strict=True):
            if old.region == (self.site.region or WORLD_REGION) != new.region:
                site = replace(site, region=new.region, place_source="override")
        return Work(self.key, site, _replaced(self.sums, _PRICED, sums), stays)

    def with_processors(self, processors: Iterable[UsedProcessor], source: str | None) -> "Work":
        used, side = sorted(set(processors)), _side(self.site)
        sums = added(_rating(side, processor, 1 / len(used)) for processor in used)
        site = replace(self.site, processors=used, hardware_source=source)
        return Work(self.key, site, _replaced(self.sums, _RATED, sums), self.stays)

    def with_compute_scaled(self, factor: float) -> "Work":
        phases = [phase for phase in PHASES if not phase.endswith("link")]
        work = self.with_stays(stay.scaled(phases, factor) for stay in self.stays)
        estimate = {"compute_kwh.from.estimated": sum(work.sums.get(f"{phase}_kwh", 0.0) for phase in phases)}
        return replace(work, sums=_replaced(work.sums, ("compute_kwh.",), estimate))

    @property
    def intensity(self) -> float | None:
        return mean(self.sums, f"{_side(self.site)}_intensity")


def _side(site: Site) -> str:
    return "server" if site.role == "server" else "client"


def _replaced(sums: Sums, prefixes: tuple[str, ...], new: Sums) -> Sums:
    kept = {key: value for key, value in sums.items() if not key.startswith(prefixes)}
    return kept | {key: value for key, value in new.items() if value}


def _stays(part: PartRow, site: Site) -> Iterator[Stay]:
    name = f"{_side(site)}_intensity"
    amounts = {key: value for key, value in part.sums.items() if key in _AMOUNTS}
    sources, intensity = source_shares(part.sums, "priced_kwh"), mean(part.sums, name)
    stated = source_shares(part.sums, name) or _FALLBACK
    if part.by_region is None:
        if site.region is not None or amounts or any(f"{way}link_bytes" in part.sums for way in ("up", "down")):
            region = site.region or WORLD_REGION
            yield Stay(region, region, amounts, sources or stated, intensity)
        return
    # A row does not say which region had which source, but energy without a place is always a fallback.
    if WORLD_REGION in part.by_region:
        sources.pop("fallback", None)
    sources = {source: share / sum(sources.values()) for source, share in sources.items()} or stated
    for region, sums in part.by_region.items():
        yield Stay(region, region, sums, _FALLBACK if region == WORLD_REGION else sources)
    if site.region is not None and site.region not in part.by_region:
        yield Stay(site.region, site.region, {}, stated, intensity)


def _intensity(stays: list[Stay], before: float | None) -> float:
    """The mean over the site's energy, as the processor takes it."""
    working = [stay for stay in stays if stay.total("kwh")] or stays
    stated = [stay.g_per_kwh for stay in working if stay.g_per_kwh is not None]
    kwh = sum(stay.total("kwh") for stay in working)
    if kwh and (len(working) > len(stated) or len(set(stated)) > 1):
        return sum(stay.total("g") for stay in working) / kwh
    return (min(stated) + max(stated)) / 2 if stated else before or 0.0


def _rating(side: str, processor: UsedProcessor, weight: float) -> Sums:
    if processor.source == "unknown":
        return {f"{side}_unrated": weight}
    name = f"{side}_{processor.kind}"
    return {
        f"{name}.sum": processor.mark_per_watt * weight,
        f"{name}.n": weight,
        f"{name}.from.{processor.source}": weight,
    }
