"""Pricing: from bytes to energy, and from energy to emissions. The processor and rescoring both call this."""

from bisect import bisect_right
from collections.abc import Sequence
from functools import lru_cache
from typing import Any, Generic, NamedTuple, TypeVar

from fedgauge.model.events import Batch, Energy, Grid, Hardware, Transfer
from fedgauge.model.exact import SCALE
from fedgauge.model.sums import known_source
from fedgauge.model.units import WORLD_G_PER_KWH, WORLD_REGION

_Context = TypeVar("_Context", Grid, Hardware)


class Price(NamedTuple):
    """What a kWh emits on one grid, and the source of that figure."""

    region: str
    g_per_kwh: float
    source: str


# For energy from an unknown place.
WORLD_PRICE = Price(WORLD_REGION, WORLD_G_PER_KWH, "fallback")

# A priced event: the event, the grid and the hardware behind it, its price, and its kWh and grams in fixed point.
Charge = tuple[Energy | Transfer, Grid | None, Hardware | None, Price, int, int]


def price_of(grid: Grid) -> Price:
    """The price that a grid event states."""
    return _price(grid.region, grid.g_per_kwh, grid.source)


@lru_cache(maxsize=1024)  # every batch repeats its site's grid
def _price(region: str, g_per_kwh: float, source: str) -> Price:
    return Price(region, g_per_kwh, known_source(source))


def transfer_kwh(size: float, kwh_per_byte: float) -> float:
    """The energy of sending `size` bytes."""
    return size * kwh_per_byte


def energy_and_emissions(kwh: float, price: Price) -> tuple[int, int]:
    """An amount of energy, and the grams that it emits at a price, both in fixed point."""
    return int(kwh * SCALE), int(kwh * price.g_per_kwh * SCALE)


def price_batch(batch: Batch, kwh_per_byte: float) -> list[Charge]:
    """Price each of a batch's energy and transfer events, in their order.

    It looks at this batch alone, so the order in which batches arrive can never change a price.
    """
    events: Sequence[Any] = batch.events  # asked for their types directly, since `match` takes five times as long
    grid = hardware = None
    has_several = False
    uses: list[tuple[int, Energy | Transfer, float]] = []
    for position, event in enumerate(events):
        if (kind := type(event)) is Grid:
            has_several, grid = has_several or grid is not None, event
        elif kind is Hardware:
            has_several, hardware = has_several or hardware is not None, event
        elif kind is Energy:
            uses.append((position, event, event.kwh))
        elif kind is Transfer:
            uses.append((position, event, transfer_kwh(event.bytes, kwh_per_byte)))
    # A collector's batch has at most one grid and one hardware event, and then there is nothing to choose.
    choice = (_InForce(events, Grid), _InForce(events, Hardware)) if has_several else None

    charges: list[Charge] = []
    for position, use, kwh in uses:
        if choice is not None:
            grid, hardware = choice[0].at(use, position), choice[1].at(use, position)
        price = WORLD_PRICE if grid is None else _price(grid.region, grid.g_per_kwh, grid.source)
        energy, grams = energy_and_emissions(kwh, price)
        charges.append((use, grid, hardware, price, energy, grams))
    return charges


class _InForce(Generic[_Context]):
    """Finds the grid event, or the hardware event, that stands behind another event of the same batch."""

    def __init__(self, events: Sequence[Any], kind: type[_Context]) -> None:
        stated = (
            (event.at.timestamp(), position, event) for position, event in enumerate(events) if type(event) is kind
        )
        self._all: list[tuple[float, int, _Context]] = sorted(stated)
        self._by_round: dict[int, list[tuple[float, int, _Context]]] = {}
        for entry in self._all:
            self._by_round.setdefault(entry[2].round, []).append(entry)

    def at(self, event: Energy | Transfer, position: int) -> _Context | None:
        """The latest one not after the event, or else the earliest; of the same round if there is any."""
        entries = self._by_round.get(event.round, self._all)
        return entries[max(0, bisect_right(entries, (event.at.timestamp(), position)) - 1)][2] if entries else None
