"""Grid intensity that varies with time. Times are Unix seconds."""

from bisect import bisect_right
from collections.abc import Iterable
from itertools import pairwise
from typing import NamedTuple


class Period(NamedTuple):
    """One intensity over an interval. `basis` is what it counts, such as `lifecycle` or `direct`, if that is known."""

    start: float
    end: float
    g_per_kwh: float
    basis: str | None = None


class IntensitySeries:
    """A grid's intensity over time.

    Periods may come in any order, with gaps. Where two overlap, the later start wins. `zone` is their grid's code.
    """

    def __init__(self, periods: Iterable[Period], zone: str | None = None) -> None:
        ordered = sorted({period.start: period for period in periods}.values())
        self.periods = [
            period._replace(end=min(period.end, following.start)) for period, following in pairwise(ordered)
        ] + ordered[-1:]
        self.zone = zone
        self._ends = [period.end for period in self.periods]

    def over(self, start: float, end: float) -> Period | None:
        """The time-weighted mean from `start` to `end`, which may be equal. None unless half of that is covered."""
        first = last = bisect_right(self._ends, start)
        while last < len(self.periods) and (self.periods[last].start < end or self.periods[last].start <= start):
            last += 1
        touched = self.periods[first:last]
        seconds = [min(end, period.end) - max(start, period.start) for period in touched]
        if not touched or sum(seconds) < (end - start) / 2:
            return None
        mean = touched[0].g_per_kwh
        if len(touched) > 1:
            mean = sum(period.g_per_kwh * part for period, part in zip(touched, seconds, strict=True)) / sum(seconds)
        return Period(start, end, mean, touched[seconds.index(max(seconds))].basis)
