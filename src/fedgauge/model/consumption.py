"""A site's energy and emissions in one round, and the grids that they came from."""

import math
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from fedgauge.model.exact import ONE, SCALE, ExactSums, add_all, exact, packed, unpacked
from fedgauge.model.phases import DIRECTIONS, PHASE_KEYS
from fedgauge.model.pricing import WORLD_PRICE, Price, energy_and_emissions, transfer_kwh
from fedgauge.model.sums import SOURCES, source_shares
from fedgauge.model.units import WORLD_REGION

# Limits that keep a state value small whatever a node sends.
_MAX_REGIONS = 16
_MAX_PRICES = 32

_PRICED_KEY = {source: f"priced_kwh.from.{source}" for source in (*SOURCES, "other")}
_KEYS = {phase: tuple(keys) for phase, keys in PHASE_KEYS.items()}  # which unpack faster than named ones
_PHASE_AMOUNTS = frozenset(key for keys in PHASE_KEYS.values() for key in keys)
_KWH_AND_GRAMS = [(keys.kwh, keys.g) for keys in PHASE_KEYS.values()]
_REGION_AMOUNTS = frozenset(key for keys in _KWH_AND_GRAMS for key in keys)


class GridUse(NamedTuple):
    """What was used at one price: each phase's energy, emissions and bytes. A grid may be stated and never used."""

    price: Price
    amounts: ExactSums

    def at(self, price: Price) -> "GridUse":
        """The same energy at another price."""
        amounts = dict(self.amounts)
        for kwh, grams, _ in PHASE_KEYS.values():
            if kwh in amounts:
                amounts[kwh], amounts[grams] = energy_and_emissions(amounts[kwh] / SCALE, price)
        return GridUse(price, amounts)

    def scaled(self, phases: Iterable[str], factor: float) -> "GridUse":
        """With some phases' energy, and so their emissions, multiplied by a factor."""
        keys = [key for phase in phases for key in PHASE_KEYS[phase][:2] if key in self.amounts]
        return GridUse(self.price, self.amounts | {key: exact(self.amounts[key] / SCALE * factor) for key in keys})

    def per_byte(self, kwh_per_byte: float) -> "GridUse":
        """With another energy for each byte that was sent. It is the same object if none was."""
        use = self
        for direction in DIRECTIONS:
            keys = PHASE_KEYS[direction]
            if size := self.amounts.get(keys.bytes):
                kwh = transfer_kwh(size / SCALE, kwh_per_byte)
                if counted := self.amounts.get(keys.kwh):
                    use = use.scaled([direction], kwh / (counted / SCALE))
                else:  # at 0 kWh per byte
                    energy, grams = energy_and_emissions(kwh, self.price)
                    use = GridUse(self.price, use.amounts | {keys.kwh: energy, keys.g: grams})
        return use


class Consumption:
    """Adds up a site's priced energy in one round. Every update is a sum, a bound or a union, so order cannot matter.

    Most rounds have one price, and then `amounts` is all there is. With more, the amounts are also kept by region,
    for the site's row, and by price, for rescoring. Either split is empty once it has outgrown its limit.
    """

    __slots__ = ("amounts", "by_price", "by_region", "fallback_g", "intensity", "price", "region")

    def __init__(self) -> None:
        self.amounts: ExactSums = {}
        self.price: Price | None = None  # the only one so far
        self.by_price: dict[Price, ExactSums] | None = None
        self.region: str | None = None  # the only one of all its energy so far
        self.by_region: dict[str, ExactSums] | None = None
        # The lowest and highest g/kWh, and their sources. A fallback is no evidence, so its grams are kept apart.
        self.intensity: tuple[float, float, tuple[str, ...]] | None = None
        self.fallback_g = 0

    @classmethod
    def of(cls, uses: Iterable[GridUse]) -> "Consumption":
        """The sum of some uses."""
        total = cls()
        for price, amounts in uses:
            total.see(price)
            for phase, (kwh, grams, size) in PHASE_KEYS.items():
                if kwh in amounts:
                    total.add(phase, price, amounts[kwh], amounts[grams], amounts.get(size, 0))
        return total

    def see(self, price: Price) -> None:
        """Note that a price held for the site, whether or not it used anything at it."""
        if price == self.price:
            return
        g_per_kwh, source = price.g_per_kwh, price.source
        if source != "fallback":
            if self.intensity is None:
                self.intensity = (g_per_kwh, g_per_kwh, (source,))
            else:
                lowest, highest, sources = self.intensity
                self.intensity = (min(lowest, g_per_kwh), max(highest, g_per_kwh), tuple(sorted({*sources, source})))
        if self.by_price is None:
            # A fallback's figure is in no other stored field, so only the world average can stand alone.
            if self.price is None and (source != "fallback" or price == WORLD_PRICE):
                self.price = price
            else:
                self.price, self.by_price = None, dict(self._only_use()) | {price: {}}
        elif self.by_price:
            self.by_price.setdefault(price, {})
            if len(self.by_price) > _MAX_PRICES:
                self.by_price = {}

    def add(self, phase: str, price: Price, kwh: int, grams: int, size: int) -> None:
        """Add a phase's energy, emissions and bytes, all in fixed point."""
        region, source = price.region, price.source
        kwh_key, g_key, bytes_key = _KEYS[phase]
        amounts, priced_key = self.amounts, _PRICED_KEY[source]
        if price is not self.price and price != self.price:
            self.see(price)
            if self.by_price:
                own = self.by_price[price]
                own[kwh_key] = own.get(kwh_key, 0) + kwh
                own[g_key] = own.get(g_key, 0) + grams
                if size:
                    own[bytes_key] = own.get(bytes_key, 0) + size
        if self.region is None and self.by_region is None:
            self.region = region
        elif region != self.region:
            self._add_to_region(region, {kwh_key: kwh, g_key: grams})
        if size:
            amounts[bytes_key] = amounts.get(bytes_key, 0) + size
        if kwh_key in amounts:
            amounts[kwh_key] += kwh
            amounts[g_key] += grams
        else:
            amounts[kwh_key], amounts[g_key] = kwh, grams
        amounts[priced_key] = amounts.get(priced_key, 0) + kwh
        if source == "fallback":
            self.fallback_g += grams

    def totals(self) -> tuple[int, int]:
        """The energy and the emissions of all phases, in fixed point."""
        amounts, kwh, grams = self.amounts, 0, 0
        for kwh_key, g_key in _KWH_AND_GRAMS:
            if kwh_key in amounts:
                kwh += amounts[kwh_key]
                grams += amounts[g_key]
        return kwh, grams

    def mean_intensity(self) -> float | None:
        """The mean g/kWh, weighted by energy so that slicing a span changes nothing. None without evidence."""
        if self.intensity is None:
            return None
        lowest, highest, _ = self.intensity
        if lowest == highest:
            return lowest
        kwh, grams = self.totals()
        kwh -= self.amounts.get(_PRICED_KEY["fallback"], 0)
        return min(max((grams - self.fallback_g) / kwh, lowest), highest) if kwh else (lowest + highest) / 2

    def regions(self) -> dict[str, ExactSums]:
        """Each region's energy and emissions. Empty if there were too many regions."""
        if self.region is None:
            return self.by_region or {}
        return {self.region: {key: amount for key, amount in self.amounts.items() if key in _REGION_AMOUNTS}}

    def uses(self, last_region: str | None) -> list[GridUse]:
        """What was used at each price. `last_region` is the one that the site stated last, if any."""
        if self.by_price is None:
            return list(self._only_use())
        return [GridUse(*entry) for entry in sorted(self.by_price.items())] or list(self._estimated_uses(last_region))

    def pack(self) -> tuple[Any, ...]:
        """Its part of a site's stored round. Where there is a split by price, it follows the amounts."""
        amounts: tuple[Any, ...] = packed(self.amounts)
        if self.by_price is not None:
            amounts += ([(*price, packed(own)) for price, own in self.by_price.items()],)
        return amounts, self.region, self.by_region, self.intensity, self.fallback_g

    @classmethod
    def unpack(cls, stored: list[Any], last_region: str | None) -> "Consumption":
        """The reverse of `pack`."""
        found = cls()
        amounts, found.region, found.by_region, intensity, found.fallback_g = stored
        found.amounts = unpacked(amounts)
        found.intensity = intensity and (intensity[0], intensity[1], tuple(intensity[2]))
        if len(amounts) > 2:
            found.by_price = {Price(*price): unpacked(own) for *price, own in amounts[2]}
        elif region := found.region or last_region:
            found.price = found._only_price(region) if last_region in (region, None) else None
        if found.price is None and found.by_price is None and (found.amounts or last_region):
            found.by_price = {}  # several prices, stored by a release that did not keep them apart
        return found

    def _only_price(self, region: str) -> Price | None:
        """The price of a stored round that has no split by price, unless its other fields show several."""
        if self.by_region is not None:
            return None
        if self.intensity is None:
            kwh, grams = self.totals()
            is_world = region == WORLD_REGION and math.isclose(grams, kwh * WORLD_PRICE.g_per_kwh, abs_tol=1e6)
            return WORLD_PRICE if is_world else None
        lowest, highest, sources = self.intensity
        is_alone = lowest == highest and len(sources) == 1 and _PRICED_KEY["fallback"] not in self.amounts
        return Price(region, lowest, sources[0]) if is_alone else None

    def _only_use(self) -> Iterator[GridUse]:
        if self.price is not None:
            yield GridUse(self.price, {key: amount for key, amount in self.amounts.items() if key in _PHASE_AMOUNTS})

    def _add_to_region(self, region: str, amounts: ExactSums) -> None:
        self.region, self.by_region = None, self.regions()
        if self.by_region:
            add_all(self.by_region.setdefault(region, {}), amounts)
            if len(self.by_region) > _MAX_REGIONS:
                self.by_region = {}

    def _estimated_uses(self, last_region: str | None) -> Iterator[GridUse]:
        """Uses that add up to the stored amounts, for a round whose split by price was not kept.

        Each region's phases are at their mean price, and the sources and the bytes are spread in proportion to energy.
        """
        home = last_region or WORLD_REGION
        regions = self.regions() or {home: self.amounts}
        stated = self.intensity[2] if self.intensity else ("fallback",)
        usual = self.mean_intensity()
        usual = WORLD_PRICE.g_per_kwh if usual is None else usual
        priced = {key: float(amount) for key, amount in self.amounts.items() if key in _PRICED_KEY.values()}
        if WORLD_REGION in regions and len(regions) > 1:
            priced.pop(_PRICED_KEY["fallback"], None)  # energy without a place is always a fallback
        shares = source_shares(priced, "priced_kwh") or {stated[0]: 1.0}

        for keys in PHASE_KEYS.values():
            size, total = self.amounts.get(keys.bytes, 0), self.amounts.get(keys.kwh, 0)
            if size and not total:  # counted at 0 kWh per byte
                yield GridUse(Price(home, usual, stated[0]), {keys.kwh: 0, keys.g: 0, keys.bytes: size})
            for region, amounts in regions.items():
                if kwh := amounts.get(keys.kwh, 0):
                    whole = {keys.kwh: kwh, keys.g: amounts.get(keys.g, 0), keys.bytes: size * kwh // total}
                    sources = {"fallback": 1.0} if region == WORLD_REGION and len(regions) > 1 else shares
                    for source, share in sources.items():
                        part = {key: amount * int(share * ONE) // ONE for key, amount in whole.items()}
                        yield GridUse(Price(region, whole[keys.g] / kwh, source), part)
        if last_region is not None and not regions.get(last_region):
            yield from (GridUse(Price(last_region, usual, source), {}) for source in stated)
