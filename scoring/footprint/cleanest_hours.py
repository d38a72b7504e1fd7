"""A what-if: the saving and the delay if a run had worked only in each day's cleanest hours.

The whole federation works or pauses together, at the pace that it had. Days are counted from the run's first hour.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from itertools import cycle
from statistics import fmean
from typing import Any

from fedgauge.errors import InputError, suggestion
from fedgauge.hardware_refs.intensity import IntensitySeries
from fedgauge.model.rows import PartRow
from fedgauge.scoring.footprint.hours import HOUR, Hours
from fedgauge.scoring.footprint.network import Split
from fedgauge.text import brief

CLEAN_HOURS = 8
EVERY_REGION = "all"
_DAY = 24

# An hour's g/kWh, or None if it is not known.
_Hourly = Callable[[int], float | None]


def cleanest_hours(
    hours: Hours, regions: Sequence[PartRow], given: Mapping[str, IntensitySeries], network_scale: float
) -> dict[str, Any] | None:
    """The what-if, for the regions that have a series: a `given` one, or else the one that they were priced by.

    It is None unless some whole day of the run is known. Raises InputError if a given series does not fit the run.
    """
    kwh = {part.key: own for part in regions if (own := Split.of(part.sums, "kwh").total(network_scale))}
    files = _by_region(given, list(kwh))
    if not hours.kwh or not (files or hours.priced):
        return None
    intensity, share = _mixed(hours, kwh, files, network_scale)
    hourly_kwh = {hour: own.total(network_scale) for hour, own in hours.kwh.items()}
    seconds = min(hours.last_at - hours.first_at, HOUR * len(hours.kwh))
    start, needed = math.floor(hours.first_at / HOUR), math.floor(seconds / HOUR / CLEAN_HOURS) + 1
    days = [[intensity(start + _DAY * day + hour) for hour in range(_DAY)] for day in range(needed)]
    whole = [[value for value in day if value is not None] for day in days if None not in day]
    then = [(own, value) for hour, own in hourly_kwh.items() if (value := intensity(hour)) is not None]
    if not whole or (covered := sum(own for own, _ in then)) < sum(hourly_kwh.values()) / 2:
        if files:
            raise InputError("The grid series must cover half of the run or more, and a whole day from its start.")
        return None

    before = sum(own * value for own, value in then) / covered
    after, lasts = _in_clean_hours(whole, seconds)
    moved_kwh = share * sum(hourly_kwh.values())
    return {
        "hours_per_day": CLEAN_HOURS,
        "share_of_energy": share,
        "energy_kwh": moved_kwh,
        "g_per_kwh_as_run": before,
        "g_per_kwh": after,
        "saving_g": moved_kwh * (before - after),
        "saving_share": 1 - after / before if before else 0.0,
        "duration_seconds": seconds,
        "delay_seconds": max(0.0, start * HOUR + lasts - hours.first_at - seconds),
    }


def _by_region(given: Mapping[str, IntensitySeries], regions: Sequence[str]) -> dict[str, IntensitySeries]:
    """Each region's series. One that is given for the region itself wins over one for all."""
    by_fold = {name.casefold(): series for name, series in given.items()}
    for name in given:
        if name.casefold() not in (EVERY_REGION, *map(str.casefold, regions)):
            choices = f"Write REGION=FILE, with one of {', '.join([*regions, EVERY_REGION])}."
            raise InputError(
                f"The run has no region {brief(name)} for a grid series.{suggestion(name, regions)} {choices}"
            )
    found = {region: by_fold.get(region.casefold(), by_fold.get(EVERY_REGION)) for region in regions}
    return {region: series for region, series in found.items() if series}


def _mixed(
    hours: Hours, kwh: Mapping[str, float], files: Mapping[str, IntensitySeries], network_scale: float
) -> tuple[_Hourly, float]:
    """The mean intensity of the regions with a series, and their share of the energy.

    Each region weighs the same in every hour, or an hour would seem clean for the sites that were selected in it.
    """
    stored: dict[str, dict[int, float]] = {}
    weights = {region: kwh[region] for region in files}
    for (region, hour), (own, grams) in hours.priced.items():
        if region not in files and own.total():
            stored.setdefault(region, {})[hour] = grams / own.total()
            weights[region] = weights.get(region, 0.0) + own.total(network_scale)
    usual = {region: fmean(by_hour.values()) for region, by_hour in stored.items()}
    total = sum(weights.values())

    @cache
    def intensity(hour: int) -> float | None:
        grams, is_known = 0.0, bool(files)
        for region, series in files.items():
            if (period := series.over(hour * HOUR, (hour + 1) * HOUR)) is None:
                return None
            grams += weights[region] * period.g_per_kwh
        for region, by_hour in stored.items():
            grams += weights[region] * by_hour.get(hour, usual[region])
            is_known |= hour in by_hour
        return grams / total if is_known else None

    return intensity, min(1.0, total / (sum(kwh.values()) or total))


def _in_clean_hours(days: Sequence[Sequence[float]], seconds: float) -> tuple[float, float]:
    """The mean intensity of so much work in the clean hours, and the seconds until it ends. The days repeat."""
    work = left = max(seconds, 1.0)
    grams = 0.0
    for number, day in enumerate(cycle(days)):
        for hour in sorted(sorted(range(_DAY), key=day.__getitem__)[:CLEAN_HOURS]):
            grams += min(left, HOUR) * day[hour]
            if left <= HOUR:
                return grams / work, (number * _DAY + hour) * HOUR + left
            left -= HOUR
    raise AssertionError("there is no day")
