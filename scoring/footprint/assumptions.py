"""How far a figure may be off, by the way in which it was obtained.

These spreads are fedgauge's own choice of scenarios. They rank the methods, and are no statistics of them.
"""

from typing import NamedTuple

from fedgauge.scoring.footprint.factors import Factor


class Origin(NamedTuple):
    """One way of obtaining a figure: its short name, how to cite it, and the multipliers of its two scenarios."""

    name: str
    source: str
    spread: tuple[float, float]


MEASURED = Origin("measured", "measured by the sites' meters", (0.9, 1.1))
DECLARED = Origin("declared", "declared by the sites", (0.8, 1.2))
ESTIMATED = Origin("estimated", "estimated at the sites, as from processor time and rated power", (0.5, 2.0))
_GUESSED = Origin("fallback", "a fallback at the sites", (0.25, 4.0))
_AMOUNTS = {origin.name: origin for origin in (MEASURED, DECLARED, ESTIMATED, _GUESSED)}

_HOURLY = Origin("hourly", "the sites' hourly grid series or service", MEASURED.spread)
_GRIDS = {
    "series": _HOURLY,
    "service": _HOURLY,
    "measured": MEASURED,
    "declared": DECLARED,
    "override": DECLARED,
    "table": Origin("yearly", "the region's yearly mean, from the tables that CodeCarbon ships", (0.7, 1.3)),
    "inferred": Origin("inferred", "the yearly mean of a country that was inferred, and not declared", (0.5, 2.0)),
    # About the span from the cleanest national grids to the dirtiest.
    "fallback": Origin("fallback", "a fallback where no grid is known, such as the world average", (0.05, 2.0)),
}
_OTHER_GRID = Origin("estimated", "estimated at the sites", ESTIMATED.spread)

IDLE_SHARE = Factor(
    "idle power as a share of working power",
    0.1,
    0.21,
    0.5,
    "ratio",
    "Cloud Carbon Footprint's mean server thread at rest and at full load, 0.74 of 3.5 W; the scenarios are fedgauge's",
)


def amount_origin(source: str) -> Origin:
    """The origin of an energy or a power, by the source that it was reported with."""
    return _AMOUNTS.get(source, ESTIMATED)


def grid_origin(source: str) -> Origin:
    """The origin of a grid intensity, by the source that it was reported with."""
    return _GRIDS.get(source, _OTHER_GRID)
