"""The changes that reprice or rerate a site's work. Each is made for one pass over one federation."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import cache

from fedgauge.hardware_refs.intensity import IntensitySeries
from fedgauge.hardware_refs.names import part_key
from fedgauge.hardware_refs.processors import Catalogue, Efficiency
from fedgauge.model.rows import RoundRow, UsedProcessor
from fedgauge.model.units import WORLD_G_PER_KWH
from fedgauge.scoring.rescoring.targets import Targets
from fedgauge.scoring.rescoring.work import Stay, Work
from fedgauge.text import counted


@dataclass
class Change:
    """`label` is the option as the user would write it. `missed` counts the work that it fits but could not change."""

    label: str
    applied: int = field(default=0, init=False)
    missed: int = field(default=0, init=False)

    def apply(self, work: Work, round: RoundRow) -> Work:
        """Returns the same object where it changes nothing."""
        raise NotImplementedError

    def futility(self) -> str | None:
        """After the pass: why it applied nowhere, if that shows a mistake."""
        return None

    def notes(self) -> Iterator[str]:
        yield from ()

    def _with_stays(self, work: Work, stays: list[Stay]) -> Work:
        if all(new is old for new, old in zip(stays, work.stays, strict=True)):
            return work
        self.applied += 1
        return work.with_stays(stays)


@dataclass
class _Targeted(Change):
    name: str
    targets: Targets
    position: int

    def futility(self) -> str | None:
        return None if self.applied else self.targets.unmatched(self.name)


@dataclass
class Move(_Targeted):
    """Goes by the reported region, so that two moves can swap places. A `region` of None keeps the name."""

    region: str | None
    g_per_kwh: float

    def apply(self, work: Work, round: RoundRow) -> Work:
        stays = [
            stay.priced(self.g_per_kwh, "override", self.region)
            if self.targets.chosen(work, stay.origin) == self.position
            else stay
            for stay in work.stays
        ]
        return self._with_stays(work, stays)


@dataclass
class Reprice(_Targeted):
    """Rows keep no time of a site's own, so the price is the series' mean from the round's first event to its last."""

    series: IntensitySeries

    def apply(self, work: Work, round: RoundRow) -> Work:
        fits = [self.targets.chosen(work, stay.region) == self.position for stay in work.stays]
        if not any(fits):
            return work
        if (period := self.series.over(round.first_at, round.last_at)) is None:
            self.missed += 1
            return work
        pairs = zip(work.stays, fits, strict=True)
        return self._with_stays(work, [stay.priced(period.g_per_kwh, "series") if fit else stay for stay, fit in pairs])

    def futility(self) -> str | None:
        return "the series covers none of the rounds." if self.missed and not self.applied else super().futility()

    def notes(self) -> Iterator[str]:
        if self.missed and self.applied:
            share = f"{self.missed:,} of {counted(self.missed + self.applied, 'site-round')}"
            yield f"{share} lie outside the series, and keep their price."


@dataclass
class PerByte(Change):
    kwh_per_byte: float

    def apply(self, work: Work, round: RoundRow) -> Work:
        stays = list(work.stays)
        for link in ("uplink", "downlink"):
            kwh = work.sums.get(f"{link}_bytes", 0.0) * self.kwh_per_byte
            if before := work.sums.get(f"{link}_kwh"):
                stays = [stay.scaled([link], kwh / before) for stay in stays]
            elif kwh:  # the run was counted at 0 kWh per byte
                stay = stays[-1]
                price = next(p for p in (stay.g_per_kwh, work.intensity, WORLD_G_PER_KWH) if p is not None)
                stays[-1] = replace(stay, amounts={**stay.amounts, f"{link}_kwh": kwh, f"{link}_g": kwh * price})
        return self._with_stays(work, stays)


@dataclass
class Rerate(Change):
    """A figure that a site stated itself stands, as it does live."""

    catalogue: Catalogue

    def __post_init__(self) -> None:
        self._rated = cache(self._rate)

    def apply(self, work: Work, round: RoundRow) -> Work:
        processors = [self._rated(processor) for processor in work.site.processors]
        if processors == work.site.processors:
            return work
        self.applied += 1
        return work.with_processors(processors, work.site.hardware_source)

    def notes(self) -> Iterator[str]:
        if not self.applied:
            yield "it gives none of the processors another figure."

    def _rate(self, processor: UsedProcessor) -> UsedProcessor:
        found = None if processor.source == "override" else self.catalogue.local(processor.kind, processor.name)
        return processor if found is None else _used(processor, processor.name, found)


# Gives a processor's successor, or None for one that is not meant.
Exchange = Callable[[UsedProcessor], UsedProcessor | None]


def exchange(old: str, new: str | None, rate: Callable[[UsedProcessor], Efficiency]) -> Exchange:
    """`old` is a model, or `cpu` or `gpu` for all of that kind. A `new` of None keeps the name."""

    @cache
    def successor(processor: UsedProcessor) -> UsedProcessor | None:
        same = old == processor.name or part_key(old) == part_key(processor.name) != ""
        meant = same or old.casefold() == processor.kind
        return _used(processor, new or processor.name, rate(processor)) if meant else None

    return successor


@dataclass
class Swap(Change):
    """All exchanges at once, so that one's result is never another's subject. A model wins over its kind."""

    exchanges: dict[str, Exchange]
    scale_energy: bool

    def __post_init__(self) -> None:
        self._order = sorted(self.exchanges, key=lambda old: old.casefold() in ("cpu", "gpu"))
        self._unused = set(self.exchanges)
        self._seen: set[str] = set()
        self._successor = cache(self._find)

    def apply(self, work: Work, round: RoundRow) -> Work:
        old = work.site.processors
        new = [self._successor(processor) for processor in old]
        if not any(new):
            return work
        self.applied += 1
        work = work.with_processors((after or before for before, after in zip(old, new, strict=True)), "override")
        if not self.scale_energy:
            return work
        # A row does not say how the energy was divided among several processors.
        if len(old) > 1 or not old[0].mark_per_watt:
            self.missed += 1
            return work
        return work.with_compute_scaled(old[0].mark_per_watt / work.site.processors[0].mark_per_watt)

    def futility(self) -> str | None:
        if not self._unused:
            return None
        seen = "; ".join(sorted(self._seen)[:12]) or "none"
        return f"no processor is left that {min(self._unused)!r} names. Name `cpu`, `gpu`, or one of these: {seen}."

    def notes(self) -> Iterator[str]:
        if not self.scale_energy:
            yield "energy stays as it was measured. --scale-energy estimates it from the ratings."
        elif self.missed:
            share = f"{self.missed:,} of {counted(self.applied, 'site-round')}"
            yield f"{share} keep their energy, since they used several processors or an unrated one."

    def _find(self, processor: UsedProcessor) -> UsedProcessor | None:
        self._seen.add(processor.name)
        for old in self._order:
            if successor := self.exchanges[old](processor):
                self._unused.discard(old)
                return successor
        return None


def _used(processor: UsedProcessor, name: str, rating: Efficiency) -> UsedProcessor:
    return UsedProcessor(processor.kind, name, rating.source, rating.mark_per_watt or 0.0)
