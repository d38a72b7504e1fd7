"""What is known of one noisy series, and the compact form in which that is kept for every site."""

from struct import Struct
from typing import Any, NamedTuple

from fedgauge.scoring.incidents.by_site import PackedBySite
from fedgauge.scoring.incidents.changes import Change

# The level starts as the median of a few values, since a first round often includes warming up.
SEEDS = 3
_NO_SEEDS = (0.0,) * (SEEDS - 1)


class Run(NamedTuple):
    """Values in a row that are far from the level, on one side of it."""

    change: Change
    sign: int
    values: tuple[float, ...] = ()  # the latest few
    far: int = 0
    ordinary: int = 0  # all of them until it is reported, and then only the latest in a row
    ordinary_excess_g: float = 0.0
    is_reported: bool = False


class Track(NamedTuple):
    """What is known of one series."""

    values: int
    level: float
    recent: float  # a moving average, if the series improves
    variance: float
    round: int  # of its latest value
    run: Run | None = None
    seeds: tuple[float, ...] = ()  # its first values, while they are fewer than SEEDS


# Twice as fast as calling the class, which is done for every value of every series.
make = tuple.__new__


class SiteTracks(PackedBySite[Track]):
    """Each site's Track."""

    layout = Struct(f"=IdddIB{SEEDS - 1}d")

    @staticmethod
    def split(value: Track) -> tuple[object, tuple[float, ...]]:
        values, level, recent, variance, round, run, seeds = value
        return run or (), (values, level, recent, variance, round, len(seeds), *seeds, *_NO_SEEDS[len(seeds) :])

    @staticmethod
    def join(rest: Any, numbers: tuple[Any, ...]) -> Track:
        return make(Track, (*numbers[:5], rest or None, numbers[6 : 6 + numbers[5]]))
