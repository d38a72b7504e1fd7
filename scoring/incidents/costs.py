"""Watching energy, traffic, grids and emissions.

A round's total says little where unequal sites take turns. So it is taken apart: each site against its own level, the
median site against its own, and what remains of the totals once the changes found there are taken out. That way no
gram is counted in two changes.
"""

from array import array
from heapq import nlargest
from statistics import median_low

from fedgauge.model.layouts import FAILED, TRAINED
from fedgauge.model.readings import Reading
from fedgauge.scoring.incidents.by_site import BySite, Places
from fedgauge.scoring.incidents.changes import FEDERATION, Change, Detector, Round
from fedgauge.scoring.incidents.grids import Grids
from fedgauge.scoring.incidents.levels import LARGE_RATIO, MINOR_SHARE, Levels
from fedgauge.scoring.incidents.measures import TOGETHER, TOTALS, Measure
from fedgauge.scoring.incidents.scales import AMOUNT, RATIO
from fedgauge.scoring.incidents.totals import Rest, Totals

_SUSPECTS = 5
_SUSPECT_SHARE = 0.2  # of the first suspect's grams
# The median is of the sites whose level is known, once there are this many.
_ENOUGH_KNOWN = 3


class _Amount(Detector):
    """One amount that sites use, energy or traffic: at each site, and at the median one."""

    def __init__(self, measure: Measure, places: Places, fall: Measure | None = None) -> None:
        self.sites, self.common = Levels(measure, AMOUNT, places, fall), Levels(TOGETHER[measure], RATIO)
        self.common.fix(FEDERATION, 1.0)
        self._measure = measure
        self._common_ratio = 1.0
        # Of the round in hand.
        self._ratios: list[float] = []
        self._rough_ratios: list[float] = []  # of sites that have been seen once or twice
        self._sum = self._explained_g = 0.0

    def observe(self, key: str, value: float, price: float, round: Round) -> float:
        """Take a site's value, at `price` grams a unit. Returns the part of it that no change accounts for."""
        last, rest = self.sites.tracks.get(key), value / self._common_ratio
        self._sum += value
        if last is not None:
            # A site's own change, which was found earlier, is no part of a common one that begins now.
            is_its_own = self._common_ratio == 1 and last.run and last.run.is_reported
            (self._rough_ratios if last.seeds else self._ratios).append(1.0 if is_its_own else value / last.level)
            rest = value if self._common_ratio == 1 else last.level
        # A site that is new while most have risen would learn the risen level as its normal one.
        if self._common_ratio == 1 or not self.sites.is_new(key):
            track = self.sites.observe(key, value, round, price)
            if (run := track.run) and run.sign > 0 and (run.is_reported or value >= LARGE_RATIO * track.level):
                rest = track.level
        self._explained_g += (value - rest) * price
        return rest

    def add(self, round: Round) -> None:
        """Finish a round, whose sites have all been observed."""
        if ratios := self._ratios if len(self._ratios) >= _ENOUGH_KNOWN else self._ratios + self._rough_ratios:
            self.common.observe(FEDERATION, median_low(ratios), round, extra_g=self._explained_g)
            self._common_ratio = rise.after if (rise := self.common.rise(FEDERATION)) else 1.0
            self.sites.typical = self._sum / len(round.readings)
        self._ratios, self._rough_ratios, self._sum, self._explained_g = [], [], 0.0, 0.0

    def close(self, change: Change, *, accept: bool) -> None:
        self.sites.close(change, accept=accept)
        if change.measure is TOGETHER[self._measure]:
            self.common.fix(FEDERATION, 1.0)
            self.sites.forget_unreported()
            self._common_ratio = 1.0

    def copy(self) -> "_Amount":
        twin = super().copy()
        twin._ratios, twin._rough_ratios = [], []
        return twin


class Costs(Detector):
    """Watches what a round costs."""

    def __init__(self, places: Places) -> None:
        self._grids, self._totals = Grids(places), Totals()
        self._energy = _Amount(Measure.SITE_ENERGY, places, Measure.SITE_ENERGY_FALL)
        self._evaluation = _Amount(Measure.SITE_EVALUATION, places)
        self._traffic = _Amount(Measure.SITE_TRAFFIC, places, Measure.SITE_TRAFFIC_FALL)
        self._emissions = Levels(Measure.SITE_EMISSIONS, AMOUNT, places)
        self._first_trained: BySite[int] = BySite(places)

    @property
    def grids_swing(self) -> bool:
        """Whether the mean grid goes up and down by itself: with the hour, or with the sites that are selected."""
        return self._grids.vary or self._totals.sites_take_turns

    def add(self, round: Round) -> None:
        reported, rests, width = len(round.changes), array("d"), len(Rest._fields)
        for reading in round.readings:
            if reading.sent_bytes or reading.kwh:
                rests.extend(self._observe(reading, round))
        for detector in (self._grids, self._energy, self._evaluation, self._traffic):
            detector.add(round)
        if rests:
            rest = Rest._make([sum(rests[field::width]) for field in range(width)])
            self._emissions.typical = rest.steady_g / (len(rests) // width)
            self._totals.observe(rest, len(self._first_trained), round)
        round.changes[reported:] = [self._with_suspects(change, round) for change in round.changes[reported:]]

    def close(self, change: Change, *, accept: bool) -> None:
        if accept and change.measure.kind.family == "cost" and change.measure not in TOTALS:
            # What was taken out of these is part of them from now on.
            self._totals.forget_unreported()
            self._emissions.forget_unreported()
        for detector in (self._grids, self._energy, self._evaluation, self._traffic, self._emissions, self._totals):
            detector.close(change, accept=accept)

    def _observe(self, reading: Reading, round: Round) -> tuple[float, ...]:
        """Take one site's round. Returns its part of the `Rest`."""
        key, _, flags, kwh, evaluation_kwh, link_kwh, size, grams = reading[:8]
        actual = grams / (kwh + evaluation_kwh + link_kwh or 1)
        # What a dirtier grid adds is the grid's to account for, so the other changes are at the earlier price.
        price, steady, minor_g = self._grids.observe(reading, round) or (actual, actual, 0.0)
        if evaluation_kwh:
            evaluation_kwh = self._evaluation.observe(key, evaluation_kwh, price, round)
        if self._is_comparable(key, flags, round.number):
            if kwh:
                kwh = self._energy.observe(key, kwh, price, round)
            if size:
                kwh_per_byte = link_kwh / size
                size = self._traffic.observe(key, size, price * kwh_per_byte, round)
                link_kwh = size * kwh_per_byte
            if kwh and (minor_g or key in self._emissions.tracks):
                self._observe_emissions(reading, (kwh + link_kwh) * steady, minor_g, round)
        total = kwh + evaluation_kwh + link_kwh
        return kwh, kwh * price, size, link_kwh * price, total, total * price, total * steady, minor_g

    def _observe_emissions(self, reading: Reading, grams: float, minor_g: float, round: Round) -> None:
        """Watch a site's emissions while its grid is a little dirtier. Otherwise they only follow its energy."""
        key, levels = reading.key, self._emissions
        if key not in levels.tracks:
            if self._energy.sites.is_new(key):
                return
            energy, traffic = self._energy.sites.tracks[key], self._traffic.sites.tracks.get(key)
            link_kwh = traffic.level * reading.traffic_kwh / reading.sent_bytes if traffic and reading.sent_bytes else 0
            levels.borrow(key, (energy.level + link_kwh) * self._grids.steady_before(key), self._energy.sites)
        if not levels.observe(key, grams, round, 1.0, -minor_g).run and not minor_g:
            del levels.tracks[key]

    def _is_comparable(self, key: str, flags: int, round: int) -> bool:
        """Whether this is a site's usual kind of round. Once it has trained, one in which it only evaluates is not."""
        if not flags & TRAINED:
            return key not in self._first_trained
        if key not in self._first_trained:
            self._first_trained[key] = round
            self._traffic.sites.tracks.pop(key, None)
        return not flags & FAILED

    def _with_suspects(self, change: Change, round: Round) -> Change:
        """A change in the federation, with the sites that emit the most beyond their level. A new site has none."""
        if change.site != FEDERATION:
            return change
        excess = {one.key: self._excess_g(one, change.first_round) for one in round.readings}
        heaviest = nlargest(_SUSPECTS, excess, key=excess.__getitem__)
        average_g = round.emitted_g / len(excess)
        least = max(_SUSPECT_SHARE * excess[heaviest[0]], MINOR_SHARE * average_g)
        return change._replace(suspects=tuple(key for key in heaviest if excess[key] > least))

    def _excess_g(self, reading: Reading, since: int) -> float:
        if self._first_trained.get(reading.key, 0) >= since:
            return reading.grams
        excess_kwh = sum(
            kwh * (1 - rise.before / value)
            for amount, value, kwh in (
                (self._energy, reading.work_kwh, reading.work_kwh),
                (self._evaluation, reading.evaluation_kwh, reading.evaluation_kwh),
                (self._traffic, reading.sent_bytes, reading.traffic_kwh),
            )
            if value and (rise := amount.sites.rise(reading.key))
        )
        return reading.grams * excess_kwh / (reading.kwh or 1)
