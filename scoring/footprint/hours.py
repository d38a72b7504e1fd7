"""A run's energy hour by hour, and the hourly grid intensities that it was priced at."""

import math
from collections.abc import Sequence

from fedgauge.model.readings import Reading
from fedgauge.model.rows import RoundRow
from fedgauge.scoring.footprint.network import Split
from fedgauge.scoring.incidents.changes import State

HOUR = 3600
# A round that seems longer has a site with a wrong clock in it.
_LONGEST_ROUND = 48 * HOUR
_VARYING = frozenset({"series", "service"})
_UNPRICED = Split(), 0.0


class Hours(State):
    """Hours are counted from the Unix epoch. A round's energy is spread evenly over its time.

    `priced` has the kWh and grams of each region and hour that were priced by a series or a service.
    """

    def __init__(self) -> None:
        self.kwh: dict[int, Split] = {}
        self.priced: dict[tuple[str, int], tuple[Split, float]] = {}
        self.first_at, self.last_at = math.inf, -math.inf

    def add(self, row: RoundRow, readings: Sequence[Reading]) -> None:
        """Take the next round."""
        if not (energy := Split.of(row.sums, "kwh")).total():
            return
        longest, regions = 0.0, dict[str, tuple[Split, float]]()
        for reading in readings:
            longest = max(longest, reading.seconds)
            if reading.region and not _VARYING.isdisjoint(reading.grid_sources) and reading.kwh:
                kwh, grams = regions.get(reading.region, _UNPRICED)
                own = Split(reading.work_kwh + reading.evaluation_kwh, reading.traffic_kwh)
                regions[reading.region] = kwh.plus(own), grams + reading.grams
        end = row.last_at
        start = min(max(row.first_at, end - _LONGEST_ROUND), end - min(longest, _LONGEST_ROUND))
        self.first_at, self.last_at = min(self.first_at, start), max(self.last_at, end)
        for hour in range(int(start // HOUR), max(int(start // HOUR) + 1, math.ceil(end / HOUR))):
            part = (min(end, (hour + 1) * HOUR) - max(start, hour * HOUR)) / (end - start) if end > start else 1.0
            self.kwh[hour] = self.kwh.get(hour, Split()).plus(energy, part)
            for region, (kwh, grams) in regions.items():
                kwh_before, grams_before = self.priced.get((region, hour), _UNPRICED)
                self.priced[region, hour] = kwh_before.plus(kwh, part), grams_before + part * grams
