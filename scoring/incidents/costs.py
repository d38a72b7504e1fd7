"""Watching energy, traffic, grids and emissions.

A round's total says little where unequal sites take turns. So it is taken apart: each site against its own level, the
median site against its own, and what remains of the totals once the changes found there are taken out. That way no
gram is counted in two changes.
"""

from heapq import nlargest
from statistics import median_low

from fedgauge.model.layouts import FAILED, TRAINED
from fedgauge.scoring.incidents.changes import FEDERATION, Change, Detector, Round
from fedgauge.scoring.incidents.grids import Grids
from fedgauge.scoring.incidents.levels import AMOUNT, LARGE_RATIO, RATIO, Levels
from fedgauge.scoring.incidents.measures import TOGETHER, TOTALS, Measure

_SUSPECTS = 5
_SUSPECT_SHARE = 0.2  # of the first suspect's grams
# Where nearly every site is in every round, who takes part is no matter of chance.
_EVERY_SITE = 0.9
# The median is of the sites whose level is known, once there are this many.
_ENOUGH_KNOWN = 3


class _Amount(Detector):
    """One amount that sites use, energy or traffic: at each site, and at the median one."""

    def __init__(self, measure: Measure, fall: Measure) -> None:
        self.sites, self.common = Levels(measure, AMOUNT, fall), Levels(TOGETHER[measure], RATIO)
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
        if self._common_ratio == 1 or (last is not None and not last.seeds):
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

    def __init__(self) -> None:
        self.grids = Grids()
        self._energy = _Amount(Measure.SITE_ENERGY, Measure.SITE_ENERGY_FALL)
        self._traffic = _Amount(Measure.SITE_TRAFFIC, Measure.SITE_TRAFFIC_FALL)
        self._emissions = Levels(Measure.SITE_EMISSIONS, AMOUNT)
        self._count = Levels(Measure.SITES, AMOUNT)
        self._total_energy, self._total_traffic = Levels(Measure.ENERGY, AMOUNT), Levels(Measure.TRAFFIC, AMOUNT)
        self._intensity, self._total_emissions = Levels(Measure.INTENSITY, AMOUNT), Levels(Measure.EMISSIONS, AMOUNT)
        self._first_trained: dict[str, int] = {}

    @property
    def grids_swing(self) -> bool:
        """Whether the mean grid goes up and down by itself: with the hour, or with the sites that are selected."""
        return self.grids.vary or self._intensity.least_outlier_rate > 0

    def add(self, round: Round) -> None:
        reported = len(round.changes)
        compute_kwh = compute_g = sent_bytes = traffic_g = total_kwh = steady_g = minor_g = 0.0
        for reading in round.readings:
            key, _, _, flags, kwh, grams, link_kwh, link_g, size, *_ = reading
            if not (own_kwh := kwh + link_kwh) and not size:
                continue
            steady, minor = self.grids.observe(reading, round)
            actual = (grams + link_g) / own_kwh if own_kwh else 0.0
            # What a dirtier grid adds is the grid's to account for, so the other changes are at the earlier price.
            price = self.grids.price_before(key) or actual
            is_comparable = self._is_comparable(key, flags, round.number)
            if is_comparable and kwh:
                kwh = self._energy.observe(key, kwh, price, round)
            if is_comparable and size:
                kwh_per_byte = link_kwh / size
                size = self._traffic.observe(key, size, price * kwh_per_byte, round)
                link_kwh = size * kwh_per_byte
            own_g = (kwh + link_kwh) * (actual if steady is None else steady)
            if is_comparable and own_g:
                self._emissions.observe(key, own_g, round, 1.0, -minor)
            compute_kwh, compute_g = compute_kwh + kwh, compute_g + kwh * price
            sent_bytes, traffic_g = sent_bytes + size, traffic_g + link_kwh * price
            total_kwh, steady_g, minor_g = total_kwh + kwh + link_kwh, steady_g + own_g, minor_g + minor
        self.grids.add(round)
        self._energy.add(round)
        self._traffic.add(round)
        self._emissions.typical = steady_g / (len(round.readings) or 1)

        engaged, total_g = round.row.sums.get("engaged.sum", 0.0), compute_g + traffic_g
        if engaged and total_g:
            self._count.takes_falls = not round.has_absences
            self._count.observe(FEDERATION, engaged, round, total_g / engaged)
        # One heavy site makes an outlier of each round that selects it, however seldom that has happened so far.
        selection_rate = engaged / (len(self._first_trained) or 1)
        for levels, value, grams, extra_g in (
            (self._total_energy, compute_kwh, compute_g, 0.0),
            (self._total_traffic, sent_bytes, traffic_g, 0.0),
            (self._intensity, total_kwh and steady_g / total_kwh, total_g + minor_g, -minor_g),
            (self._total_emissions, steady_g, total_g + minor_g, -minor_g),
        ):
            if value:
                levels.least_outlier_rate = selection_rate if selection_rate < _EVERY_SITE else 0.0
                levels.takes_falls = not round.has_absences
                levels.observe(FEDERATION, value, round, grams / value, extra_g)
        round.changes[reported:] = (self._with_suspects(change, round) for change in round.changes[reported:])

    def close(self, change: Change, *, accept: bool) -> None:
        totals = (self._count, self._total_energy, self._total_traffic, self._intensity, self._total_emissions)
        if accept and change.measure.kind.family == "cost" and change.measure not in TOTALS:
            # What was taken out of these is part of them from now on.
            for levels in totals:
                levels.forget_unreported()
            if change.site == FEDERATION:
                self._emissions.forget_unreported()
            elif change.measure is not Measure.SITE_EMISSIONS:
                self._emissions.tracks.pop(change.site, None)
        for detector in (self.grids, self._energy, self._traffic, self._emissions, *totals):
            detector.close(change, accept=accept)

    def _is_comparable(self, key: str, flags: int, round: int) -> bool:
        """Whether this is a site's usual kind of round. Once it has trained, one in which it only evaluates is not."""
        if not flags & TRAINED:
            return key not in self._first_trained
        if key not in self._first_trained:
            self._first_trained[key] = round
            for levels in (self._energy.sites, self._traffic.sites, self._emissions):
                levels.tracks.pop(key, None)
        return not flags & FAILED

    def _with_suspects(self, change: Change, round: Round) -> Change:
        """A change in the federation, with the sites that emit the most beyond their level. A new site has none."""
        if change.site != FEDERATION:
            return change
        excess = {}
        for reading in round.readings:
            key, grams = reading.key, 0.0
            is_new = self._first_trained.get(key, 0) >= change.first_round
            for amount, value, emitted in (
                (self._energy, reading.compute_kwh, reading.compute_g),
                (self._traffic, reading.sent_bytes, reading.traffic_g),
            ):
                if is_new:
                    grams += emitted
                elif value and (rise := amount.sites.rise(key)):
                    grams += emitted * (1 - rise.before / value)
            excess[key] = grams
        heaviest = nlargest(_SUSPECTS, excess, key=excess.__getitem__)
        least = _SUSPECT_SHARE * max(excess.values(), default=0.0)
        return change._replace(suspects=tuple(key for key in heaviest if excess[key] > least))
