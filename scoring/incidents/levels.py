"""Telling a lasting change in a noisy series from its noise, in constant work for each value.

A series has a normal *level*. A value far from it starts a *run*, which two ordinary values end. The run is a change
once it is large, and both of these are too unlikely: its mean, by Student's t test, and its length, given how often
the series have outliers. Nothing in a run that lasts is learnt, so the level cannot drift towards it.
"""

import math
from collections.abc import MutableMapping
from statistics import fmean, median

from fedgauge.scoring.incidents.by_site import Places
from fedgauge.scoring.incidents.changes import FEDERATION, LASTING, Change, Detector, Round
from fedgauge.scoring.incidents.measures import EMISSIONS_ROSE, ENERGY_ROSE, Measure
from fedgauge.scoring.incidents.noise import Noise, t_evidence, with_own_spread
from fedgauge.scoring.incidents.scales import AMOUNT, Scale
from fedgauge.scoring.incidents.tracks import SEEDS, Run, SiteTracks, Track, make

LARGE_RATIO = 1.9
# A change is minor if it adds less than this share of what the average site uses.
MINOR_SHARE = 0.05

# Deviations: under which a value is back to normal, from which a run is a change, and under which it may be noise.
_RECOVERED, _LARGE, _MILD = 0.6, AMOUNT.deviation(LARGE_RATIO, 1), 1.5
# While a neighbour shares its core, the same work is metered at about twice the energy. That much must last a while.
_BUSY, _BUSY_SECONDS, _BUSY_VALUES = AMOUNT.deviation(2.6, 1), 600, 100

# After so many values, the level is fixed.
_LEVEL_VALUES = 32
# The weight of a new value in a moving average, and by how many standard deviations the best of those is too good.
_AVERAGE_WEIGHT, _BEST_SIGMAS = 0.3, 2.0
# A run's size is that of its latest values.
_RECENT = 8
# Less energy or traffic is the new normal once it has been seen this often. It is not urgent, and is told halfway.
_FALL_VALUES = 20


class Levels(Detector):
    """Watches one measure, in a series for each site if it has their `places`, or else in the federation's one.

    The series pool their noise, so a site is judged soon after it joins. Falls are reported as `fall`, if it is given.
    """

    def __init__(
        self, measure: Measure, scale: Scale, places: Places | None = None, fall: Measure | None = None
    ) -> None:
        self.tracks: MutableMapping[str, Track] = {} if places is None else SiteTracks(places)
        self.typical = 0.0  # the average site's value, against which a change may be minor
        self.least_outlier_rate = 0.0
        self.takes_falls = True  # as the new normal, once they have lasted
        self._measure, self._fall = measure, fall
        self._is_metered = measure.kind in (ENERGY_ROSE, EMISSIONS_ROSE) and measure is not Measure.SITES
        self._deviation, self._improves, self._one_sided = scale
        self._noise = Noise()

    def fix(self, key: str, level: float) -> None:
        """Give a series a level that is known beforehand."""
        self.tracks[key] = Track(_LEVEL_VALUES, level, level, 0.0, 0)

    def borrow(self, key: str, level: float, other: "Levels") -> None:
        """Start a series at a known level, with the noise of the one that `other` has for the same site."""
        self.tracks[key] = other.tracks[key]._replace(level=level, run=None)
        self._noise = other._noise.copy()

    def observe(self, key: str, value: float, round: Round, price: float = 0.0, extra_g: float = 0.0) -> Track:
        """Take a series' next value. Each unit above the level emitted `price` grams, and `extra_g` came with it."""
        track = self.tracks.get(key)
        if track is None or track.seeds:
            track = self._seeded(track, value, round.number)
        else:
            deviation = 0.0 if value == track.level else self._deviation(value, track.level)
            if track.run is None and (-1 < deviation < 1 or self._is_ordinary(deviation)):
                track = self._learnt(track, value, deviation, round.number)
            else:
                track = self._followed(key, track, value, deviation, round, (value - track.level) * price + extra_g)
        self.tracks[key] = track
        return track

    def is_new(self, key: str) -> bool:
        """Whether a series has too few values for a level."""
        return (track := self.tracks.get(key)) is None or bool(track.seeds)

    def rise(self, key: str) -> Change | None:
        """The rise that a series is in, whether or not it has lasted long enough to be reported."""
        track = self.tracks.get(key)
        return track.run.change if track and track.run and track.run.sign > 0 else None

    def close(self, change: Change, *, accept: bool) -> None:
        if change.measure in (self._measure, self._fall) and (track := self.tracks.get(change.site)):
            self.tracks[change.site] = track._replace(run=None)
            if accept and math.isnan(change.after):
                del self.tracks[change.site]
            elif accept:
                self.tracks[change.site] = _at_new_level(track, change.after)

    def forget_unreported(self) -> None:
        """Learn every series anew, except those with a change that stands."""
        for key in [key for key, track in self.tracks.items() if not (track.run and track.run.is_reported)]:
            del self.tracks[key]

    def _is_ordinary(self, deviation: float) -> bool:
        """Whether a far value starts no run: it is for the better, or these series are so noisy that it is usual."""
        if deviation < 0:
            return self._one_sided or deviation * deviation < 4 * self._noise.variance
        return deviation * deviation < self._noise.variance

    def _seeded(self, track: Track | None, value: float, round: int) -> Track:
        seeds = (*(track.seeds if track else ()), value)
        if math.isnan(value):  # there is no level that it could have left
            return track or Track(0, value, value, 0.0, round, None, (value,))
        seeds = tuple(seed for seed in seeds if not math.isnan(seed))
        level = median(seeds)
        if len(seeds) < SEEDS:
            return Track(len(seeds), level, level, 0.0, round, None, seeds)
        # The nearer of the other two is a first sight of the noise, which one outlier cannot spoil.
        noise = 1.5 * sorted(abs(self._deviation(seed, level)) for seed in seeds)[1]
        if self._improves:
            noise = max(0.0, *map(self._deviation, seeds[1:], seeds)) / 2
        return self._learnt(Track(SEEDS - 1, level, level, 0.0, round), level, min(1.0, noise), round)

    def _learnt(self, track: Track, value: float, deviation: float, round: int) -> Track:
        """The track with one more ordinary value, or a passing outlier, in its level and its noise."""
        values, level, recent, variance, _, _, _ = track
        square = 0.0 if deviation < 0 and self._one_sided else deviation * deviation
        if square > 1 and self._noise.is_outlier(square, variance):
            return Track(values, level, recent, variance, round)
        if self._one_sided:  # the worse side counts for both
            square *= 2
        self._noise.learn(square)
        values += 1
        variance += (square - variance) / (values - SEEDS + 1 if values < _LEVEL_VALUES else _LEVEL_VALUES)
        if self._improves:
            recent += (value - recent) * _AVERAGE_WEIGHT
            if self._deviation(recent, level) < 0:
                level = recent
        elif values <= _LEVEL_VALUES:
            level += (value - level) / values
        return make(Track, (values, level, recent, variance, round, None, ()))

    def _followed(self, key: str, track: Track, value: float, deviation: float, round: Round, excess_g: float) -> Track:
        """The track after a value that starts a run, or comes during one."""
        run = track.run
        if run is None or self._is_overtaken(track.level, run, deviation):
            sign = 1 if deviation > 0 else -1
            measure = self._measure if sign > 0 else self._fall or self._measure
            run = Run(round.change(measure, key, track.round, track.level, value), sign)
        if run.sign * deviation >= (_RECOVERED if run.is_reported else 1):
            run = _extended(run, value, round.number, excess_g)
        else:
            values = run.values if run.is_reported else (*run.values, value)[-_RECENT:]
            run = run._replace(values=values, ordinary=run.ordinary + 1)
            run = run._replace(ordinary_excess_g=run.ordinary_excess_g + excess_g)

        if not run.is_reported:
            if run.ordinary >= min(2, run.far):
                self._noise.repeats += run.far - 1
                for passed in run.values:
                    track = self._learnt(track, passed, self._deviation(passed, track.level), round.number)
                return track
            # Where values are this scattered, a few unlucky first ones are likelier than a change right after them.
            if run.far >= LASTING and track.values < 2 * SEEDS and self._noise.variance > 1 and not self._improves:
                return _at_new_level(track._replace(round=round.number), run.change.after)
            if self._is_change(track, run, round):
                run = run._replace(is_reported=True, ordinary=0)
        is_settled = run.sign < 0 and run.far >= _FALL_VALUES and self.takes_falls
        has_ended = is_settled or run.ordinary >= LASTING
        # Less work on a server mostly follows from its clients'.
        if run.is_reported and (run.sign > 0 or (self._fall and not key.startswith("server/"))):
            is_minor = abs(run.change.after - track.level) < MINOR_SHARE * self.typical
            round.changes.append(run.change._replace(is_minor=is_minor, has_ended=has_ended))
        track = track._replace(round=round.number, run=None if has_ended else run)
        return _at_new_level(track, run.change.after) if is_settled else track

    def _is_overtaken(self, level: float, run: Run, deviation: float) -> bool:
        """Whether a run was mere noise that came just before a far larger value, which is then the start."""
        mean = run.sign * self._deviation(run.change.after, level)
        return not run.is_reported and mean < _MILD and run.sign * deviation > 2 * max(mean, 1)

    def _is_change(self, track: Track, run: Run, round: Round) -> bool:
        threshold = round.federation_threshold if run.change.site == FEDERATION else round.site_threshold
        is_long = run.far >= (LASTING if run.sign > 0 else _FALL_VALUES // 2)
        if not is_long or self._noise.length_evidence(run.far, self.least_outlier_rate) < threshold:
            return False
        level_values = min(track.values, _LEVEL_VALUES)
        variance, freedom = self._noise.of_series(track.variance, level_values - SEEDS + 1)
        most = max(2.5, 5 * math.sqrt(variance))  # that one value may count for
        clipped = [max(-most, min(most, run.sign * self._deviation(value, track.level))) for value in run.values]
        # Without the run's own values, a change in the first rounds could never be told from noise.
        variance, freedom = with_own_spread(variance, freedom, clipped)
        level_variance, luck = variance / level_values, 0.0
        if self._improves:  # the best of a moving average is less certain than a mean, and always a little too good
            level_variance = max(level_variance, variance * _AVERAGE_WEIGHT / (2 - _AVERAGE_WEIGHT))
            luck = _BEST_SIGMAS * math.sqrt(level_variance)
        size = run.sign * self._deviation(run.change.after, track.level) - luck
        error = math.sqrt(variance / (run.far + run.ordinary) + level_variance)
        is_brief = run.far < _BUSY_VALUES and round.at - run.change.first_at < _BUSY_SECONDS
        if size < _LARGE or (self._is_metered and is_brief and size + error < _BUSY):
            return False
        return t_evidence(max(0.0, fmean(clipped) - luck) / error, freedom) >= threshold


def _extended(run: Run, value: float, round: int, excess_g: float) -> Run:
    """The run with one more far value. The ordinary ones before it were part of the change after all."""
    values = (*run.values, value)[-_RECENT:]
    excess_g += run.change.excess_g + run.ordinary_excess_g
    change = run.change._replace(last_round=round, after=fmean(values), excess_g=excess_g)
    return Run(change, run.sign, values, run.far + 1, 0 if run.is_reported else run.ordinary, 0.0, run.is_reported)


def _at_new_level(track: Track, level: float) -> Track:
    return Track(min(track.values, _RECENT), level, level, track.variance, track.round)
