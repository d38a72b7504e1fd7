"""The changes that reprice or rerate a site's work. Each is made for one pass over one federation."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cache
from operator import is_

from fedgauge.hardware_refs.intensity import IntensitySeries
from fedgauge.hardware_refs.names import part_key
from fedgauge.hardware_refs.processors import Catalogue, Efficiency
from fedgauge.model.consumption import GridUse
from fedgauge.model.phases import COMPUTE_PHASES
from fedgauge.model.pricing import Price
from fedgauge.model.rows import RoundRow, UsedProcessor
from fedgauge.scoring.rescoring.revision import Revision
from fedgauge.scoring.rescoring.targets import Targets
from fedgauge.text import counted


@dataclass
class Change:
    """One what-if, which is applied to each site's round in turn. `option` is how the user would write it.

    `applied` counts the site-rounds that it changed, and `missed` those that it fits but could not change.
    """

    option: str
    applied: int = field(default=0, init=False)
    missed: int = field(default=0, init=False)

    def apply(self, site: Revision, round: RoundRow) -> Revision:
        """The site's round after this change. It is the same object if nothing changes."""
        raise NotImplementedError

    def why_unused(self) -> str | None:
        """After the pass: why it applied nowhere, if that shows a mistake."""
        return None

    def notes(self) -> Iterator[str]:
        """After the pass: its warnings for the report."""
        yield from ()

    def _with_uses(self, site: Revision, uses: list[GridUse]) -> Revision:
        if all(map(is_, uses, site.uses)):
            return site
        self.applied += 1
        return site.with_uses(uses)


@dataclass
class _Targeted(Change):
    name: str
    targets: Targets
    position: int

    def why_unused(self) -> str | None:
        return None if self.applied else self.targets.unmatched(self.name)

    def _fits(self, site: Revision, region: str) -> bool:
        return self.targets.chosen(site.work, region) == self.position


@dataclass
class Move(_Targeted):
    """Prices sites at another place's intensity, or with a `region` of None, at another intensity in the same place.

    It goes by the reported region, so that two moves can swap places.
    """

    region: str | None
    g_per_kwh: float

    def apply(self, site: Revision, round: RoundRow) -> Revision:
        uses = None
        for index, origin in enumerate(site.origins):
            if self.targets.chosen(site.work, origin) == self.position:
                uses = uses or list(site.uses)
                uses[index] = uses[index].at(Price(self.region or uses[index].price.region, self.g_per_kwh, "override"))
        return self._with_uses(site, uses) if uses else site


@dataclass
class Reprice(_Targeted):
    """Prices sites by a time series: at its mean over the round, since rows keep no time of a site's own."""

    series: IntensitySeries

    def apply(self, site: Revision, round: RoundRow) -> Revision:
        fits = [self._fits(site, use.price.region) for use in site.uses]
        if not any(fits):
            return site
        if (period := self.series.over(round.first_at, round.last_at)) is None:
            self.missed += 1
            return site
        uses = [
            use.at(Price(use.price.region, period.g_per_kwh, "series")) if fit else use
            for use, fit in zip(site.uses, fits, strict=True)
        ]
        return self._with_uses(site, uses)

    def why_unused(self) -> str | None:
        return "the series covers none of the rounds." if self.missed and not self.applied else super().why_unused()

    def notes(self) -> Iterator[str]:
        if self.missed and self.applied:
            share = f"{self.missed:,} of {counted(self.missed + self.applied, 'site-round')}"
            yield f"{share} lie outside the series, and keep their price."


@dataclass
class PerByte(Change):
    """Gives communication another energy per byte."""

    kwh_per_byte: float

    def apply(self, site: Revision, round: RoundRow) -> Revision:
        return self._with_uses(site, [use.per_byte(self.kwh_per_byte) for use in site.uses])


@dataclass
class Rerate(Change):
    """Rates the processors again, by another table. A figure that a site stated itself stands, as it does live."""

    catalogue: Catalogue

    def __post_init__(self) -> None:
        self._rated = cache(self._rate)

    def apply(self, site: Revision, round: RoundRow) -> Revision:
        old = site.work.site().processors
        if (new := [self._rated(processor) for processor in old]) == old:
            return site
        self.applied += 1
        return site.with_processors(new)

    def notes(self) -> Iterator[str]:
        if not self.applied:
            yield "it gives none of the processors another figure."

    def _rate(self, processor: UsedProcessor) -> UsedProcessor:
        found = None if processor.source == "override" else self.catalogue.local(processor.kind, processor.name)
        return processor if found is None else _used(processor, processor.name, found)


# Gives a processor's successor, or None for one that is not meant.
Exchange = Callable[[UsedProcessor], UsedProcessor | None]


def exchange(old: str, new: str | None, rate: Callable[[UsedProcessor], Efficiency]) -> Exchange:
    """Replace the model `old`, or with `cpu` or `gpu`, all of that kind. A `new` of None keeps the name."""

    @cache
    def successor(processor: UsedProcessor) -> UsedProcessor | None:
        same = old == processor.name or part_key(old) == part_key(processor.name) != ""
        meant = same or old.casefold() == processor.kind
        return _used(processor, new or processor.name, rate(processor)) if meant else None

    return successor


@dataclass
class Swap(Change):
    """Exchanges processors for others: all at once, so none is exchanged twice. A model wins over its kind."""

    exchanges: dict[str, Exchange]
    scale_energy: bool

    def __post_init__(self) -> None:
        self._order = sorted(self.exchanges, key=lambda old: old.casefold() in ("cpu", "gpu"))
        self._unused = set(self.exchanges)
        self._seen: set[str] = set()
        self._successor = cache(self._find)

    def apply(self, site: Revision, round: RoundRow) -> Revision:
        old = site.work.site().processors
        successors = [self._successor(processor) for processor in old]
        if not any(successors):
            return site
        self.applied += 1
        new = [after or before for before, after in zip(old, successors, strict=True)]
        site = site.with_processors(new, "override")
        if not self.scale_energy:
            return site
        # A row does not say how the energy was divided among several processors.
        if len(old) > 1 or not old[0].mark_per_watt:
            self.missed += 1
            return site
        factor = old[0].mark_per_watt / new[0].mark_per_watt
        return site.with_uses([use.scaled(COMPUTE_PHASES, factor) for use in site.uses], estimated=True)

    def why_unused(self) -> str | None:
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
