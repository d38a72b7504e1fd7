"""Telling a dirtier grid from a grid's own swings.

A real grid's intensity varies severalfold within a day, so its level says little. But it gets there gradually. So a
change is a *step*: the site has moved, or its figure has jumped by more than a grid does in that time.
"""

import math
from typing import NamedTuple

from fedgauge.model.readings import Reading
from fedgauge.model.sharing import shared
from fedgauge.scoring.incidents.by_site import BySite, Places
from fedgauge.scoring.incidents.changes import LASTING, Change, Detector, Round
from fedgauge.scoring.incidents.levels import LARGE_RATIO, MINOR_SHARE
from fedgauge.scoring.incidents.measures import Measure

# A smaller step is no change. One from here up to LARGE_RATIO is a minor one.
_NOTABLE_RATIO = 1.25
_VARYING_SOURCES = frozenset({"series", "service"})
_LEAST_G_PER_KWH = 1.0

# In 2022, Spain's and California's hourly figures rose at most 1.65 times in an hour, 2.3 in two, 2.9 in three and
# 4.9 in a hundred, and each stayed within a range of 290 g/kWh (Electricity Maps). These limits lie above that.
_GROWTH_WITH_HOURS = 0.45
_WIDEST_RATIO = 6.5
_WIDEST_RANGE_G_PER_KWH = 350.0
_LEAST_JUMP_G_PER_KWH = 50.0

# Going back to where a site was this few rounds ago is no change.
_AWAY_ROUNDS = 20


class _Grid(NamedTuple):
    """A site's grid as it was last seen. `steady` is its figure without the swings: only steps alter it."""

    region: str | None
    g_per_kwh: float
    steady: float
    swing: float = 1.0  # the largest ratio between two figures in a row that was no step
    has_moved: bool = False  # in its last round, whose figure may then be a mean of two places
    has_jumped: bool = False  # in its last round. If it changes again at once, that was a swing.
    left: tuple[int, float] = (0, 0.0)  # when it last stepped down, and from what


class _Rise(NamedTuple):
    change: Change
    origin: _Grid  # before it


class Grids(Detector):
    """Watches each site's grid. `vary` says whether any of them has swings."""

    def __init__(self, places: Places) -> None:
        self.vary = False
        self._grids: BySite[_Grid] = BySite(places)
        self._seen: BySite[tuple[int, float]] = BySite(places)  # each site's last round with a figure, and its time
        self._rises: dict[str, _Rise] = {}
        self._first_figures: dict[str | None, float] = {}

    def observe(self, reading: Reading, round: Round) -> tuple[float, float, float] | None:
        """Take a site's grid, if there is evidence of it.

        Returns its intensity before any rise; its intensity without swings or large rises; and a minor rise's grams.
        """
        key, region, stated = reading.key, reading.region, reading.g_per_kwh
        if stated is None:
            return None
        last, seen = self._grids.get(key), self._seen.get(key)
        self._seen[key] = round.time
        if last and last[:2] == (region, stated) and not (last.has_moved or last.has_jumped or key in self._rises):
            return stated, last.steady, 0.0
        figure = max(stated, _LEAST_G_PER_KWH)
        if last is None or seen is None:
            # Sites that are first seen at different hours of one grid's day must not differ by that.
            steady = self._first_figures.setdefault(region, figure) if _varies(reading) else figure
            self._grids[key] = shared(_Grid(region, figure, steady))
            return stated, steady, 0.0

        grid = self._next(last, reading, figure, round.number, seconds=abs(round.at - seen[1]))
        rise = self._rises.get(key) or self._new_rise(key, last, grid, round, normal_round=seen[0])
        if rise and _has_recovered(rise, grid, is_step=grid.steady != last.steady):
            del self._rises[key]
            if round.number - rise.change.first_round >= LASTING:
                round.changes.append(rise.change._replace(has_ended=True))
            grid, rise = grid._replace(steady=min(grid.steady, rise.origin.steady), left=(0, 0.0)), None
        self._grids[key] = grid
        if rise is None:
            return stated, grid.steady, 0.0
        excess_g = reading.kwh * (stated - rise.change.before)
        is_large = grid.steady >= LARGE_RATIO * rise.origin.steady
        matters = excess_g >= MINOR_SHARE * round.emitted_g / len(round.readings)
        is_minor = rise.change.is_minor and not (is_large and matters)
        detail = f"{rise.origin.region} to {region}" if region != rise.origin.region else ""
        change = rise.change._replace(last_round=round.number, after=stated, is_minor=is_minor, detail=detail)
        self._rises[key] = _Rise(change._replace(excess_g=change.excess_g + excess_g), rise.origin)
        return (change.before, rise.origin.steady, 0.0) if is_large else (change.before, grid.steady, excess_g)

    def steady_before(self, key: str) -> float:
        """The intensity without swings that a site had before the rise that it is in."""
        return self._rises[key].origin.steady

    def add(self, round: Round) -> None:
        """Report the rises that have lasted. A step is no noise, so its site need not have been seen again."""
        round.changes += (one.change for one in self._rises.values() if round.number - one.change.first_round >= 2)

    def close(self, change: Change, *, accept: bool) -> None:
        if change.measure is Measure.SITE_GRID and change.site in self._rises:
            del self._rises[change.site]
            if not accept:
                del self._grids[change.site]

    def _next(self, last: _Grid, reading: Reading, figure: float, round: int, seconds: float) -> _Grid:
        ratio, has_moved = figure / last.g_per_kwh, reading.region != last.region
        size, limit = max(ratio, 1 / ratio), LARGE_RATIO
        is_jump = size >= limit
        if last.swing > 1 or last.has_jumped or _varies(reading):
            hours = max(1, math.ceil(seconds / 3600))
            limit = max(min(limit * hours**_GROWTH_WITH_HOURS, _WIDEST_RATIO), _NOTABLE_RATIO * last.swing)
            is_jump = size >= limit and abs(figure - last.g_per_kwh) >= _LEAST_JUMP_G_PER_KWH
        steady, swing, left = last.steady, last.swing, last.left
        if has_moved or is_jump or (last.has_moved and swing == 1 and not _varies(reading)):
            steady *= ratio
            left = (round, last.g_per_kwh) if ratio < 1 else left
        elif figure >= max(3 * steady, steady + _WIDEST_RANGE_G_PER_KWH):
            steady = figure  # it has crept further than a grid swings
        elif size > swing:
            swing, self.vary = size, True
        has_jumped = is_jump and not has_moved
        return _Grid(reading.region, figure, steady, swing, has_moved, has_jumped, left)

    def _new_rise(self, key: str, last: _Grid, grid: _Grid, round: Round, normal_round: int) -> _Rise | None:
        step = grid.steady / last.steady
        before, (left_in, left_at) = grid.g_per_kwh / step, last.left
        if round.number - left_in <= _AWAY_ROUNDS and left_at > before:
            last, before = last._replace(steady=last.steady * left_at / before), left_at
        if step == 1 or grid.g_per_kwh < _NOTABLE_RATIO * before:
            return None
        change = round.change(Measure.SITE_GRID, key, normal_round, before, grid.g_per_kwh)
        return _Rise(change._replace(is_minor=True), last)


def _varies(reading: Reading) -> bool:
    return not _VARYING_SOURCES.isdisjoint(reading.grid_sources)


def _has_recovered(rise: _Rise, grid: _Grid, *, is_step: bool) -> bool:
    is_back = grid.has_moved and grid.region == rise.origin.region and grid.g_per_kwh < rise.change.after
    leeway = _NOTABLE_RATIO if is_step or grid.swing == 1 else 1.0
    return is_back or grid.g_per_kwh <= leeway * rise.change.before or grid.steady < _NOTABLE_RATIO * rise.origin.steady
