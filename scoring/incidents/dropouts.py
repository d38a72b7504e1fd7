"""Watching dropouts: their share of the federation's sites, and each site's misses in a row.

Both are counts, and in a small federation very small ones, so the tests are binomial.
"""

import math
from typing import NamedTuple

from fedgauge.model.layouts import FAILED, FINISHED, REPORTED, SELECTED, TRAINED
from fedgauge.model.sharing import shared
from fedgauge.scoring.incidents.by_site import BySite, Places
from fedgauge.scoring.incidents.changes import FEDERATION, LASTING, Change, Detector, Round
from fedgauge.scoring.incidents.measures import DROPOUTS_ROSE, Measure

# A round's share of dropouts is far from the usual one when it is this much higher, and a run's is large at this.
_FAR_SHARE = 0.15
_LARGE_SHARE = 0.2
# The usual share is that of the first rounds: of a few to begin with, and of this many in the end.
_FIRST_ROUNDS, _LEVEL_ROUNDS = 3, 32
# A first round with this share of failures, and this many, is no level to learn.
_FAILING_SHARE, _LEAST_FAILURES = 0.5, 2
# Without selections, sites are expected in every round only while they miss less than this share of them.
_REGULAR_MISSES = 0.1
_SUSPECTS = 20


class _Rate(NamedTuple):
    """A count of the times that sites were expected, and of those that they missed."""

    expected: float = 0.0
    missed: float = 0.0

    @property
    def share(self) -> float:
        return self.missed / (self.expected or 1)

    @property
    def chance(self) -> float:
        """The chance of a miss, by Jeffreys' prior, which is never 0 or 1."""
        return (self.missed + 0.5) / (self.expected + 1)

    def plus(self, expected: float, missed: float) -> "_Rate":
        return _Rate(self.expected + expected, self.missed + missed)


class _Absence(NamedTuple):
    """A site's misses in a row."""

    change: Change
    misses: int
    is_reported: bool = False
    is_accepted: bool = False


class _Run(NamedTuple):
    """Rounds in a row with many dropouts."""

    change: Change
    rate: _Rate = _Rate()
    far: int = 0
    ordinary: int = 0
    is_reported: bool = False


class Dropouts(Detector):
    """Watches for sites that are expected in a round and do not complete it."""

    def __init__(self, places: Places) -> None:
        # The last round that each site completed, how many it has completed, and its misses.
        self._sites: BySite[tuple[int, int, int]] = BySite(places)
        self._absences: dict[str, _Absence] = {}
        self._pooled = _Rate()  # of the sites' absences that have ended
        self._present: tuple[str, ...] = ()
        self._turnout = _Rate()  # without selections: of those who were in one round, who was not in the next
        self._usual, self._rounds = _Rate(), 0
        self._last_round = 0
        self._run: _Run | None = None

    def add(self, round: Round) -> None:
        sums, readings = round.row.sums, round.readings
        if "rounds" not in sums:
            return
        completed = [one.key for one in readings if one.flags & (TRAINED | FAILED) == TRAINED]
        if "selected" in sums:
            missing = [
                one.key for one in readings if one.flags & FAILED or one.flags & (SELECTED | TRAINED) == SELECTED
            ]
            expected, missed = sums["selected"], sums.get("dropouts", 0.0)
            if not round.row.ended:  # a later round has begun, so they will not be waited for
                missed = max(missed, expected - len(completed)) if self._sites else missed
            elif not missed:
                missing = []
        else:
            missing = self._missing_regulars(round) + [one.key for one in readings if one.flags & FAILED]
            expected, missed = len(completed) + len(missing), len(missing)
        self._follow_sites(completed, missing, round)
        unexcused = [key for key in missing if not (key in self._absences and self._absences[key].is_accepted)]
        excused = len(missing) - len(unexcused)
        if expected > excused:
            self._follow_share(expected - excused, max(0, min(missed, expected) - excused), unexcused, round)
            self._last_round = round.number
        round.has_absences = any(change.measure.kind is DROPOUTS_ROSE for change in round.changes)

    def close(self, change: Change, *, accept: bool) -> None:
        if change.measure is Measure.SITE_DROPOUTS and change.site in self._absences:
            self._absences[change.site] = self._absences[change.site]._replace(is_accepted=True)
        elif change.measure is Measure.DROPOUTS:
            self._usual, self._rounds, self._run = _Rate(), 1, None

    def _missing_regulars(self, round: Round) -> list[str]:
        """Who is missing from a round without selections: those who were in the last one, or missing from it too."""
        if "trained" not in round.row.sums:
            return []
        seen = {one.key for one in round.readings if one.flags & REPORTED}
        gone = [key for key in self._present if key not in seen]
        is_regular = self._turnout.expected > 0 and self._turnout.share < _REGULAR_MISSES
        if not (self._run and self._run.is_reported):
            self._turnout = self._turnout.plus(len(self._present), len(gone))
        self._present = tuple(one.key for one in round.readings if one.flags & (TRAINED | FINISHED) == TRAINED)
        away = [key for key, one in self._absences.items() if key not in seen and not one.is_accepted]
        return list(dict.fromkeys([*away, *gone] if is_regular else away))

    def _follow_sites(self, completed: list[str], missing: list[str], round: Round) -> None:
        sites, absences, ended = self._sites, self._absences, 0
        for key in completed:
            _, rounds, misses = sites.get(key, (0, 0, 0))
            if absences and (absence := absences.pop(key, None)):
                if not absence.is_reported:
                    misses, ended = misses + absence.misses, ended + absence.misses
                elif not absence.is_accepted:
                    round.changes.append(absence.change._replace(has_ended=True))
            sites[key] = shared((round.number, rounds + 1, misses))
        self._pooled = self._pooled.plus(len(completed) + ended, ended)
        # One that has never completed a round may be reporting under another hash.
        for key in filter(sites.__contains__, missing):
            last_round, rounds, misses = sites[key]
            usual = misses / (rounds + misses)
            absence = absences.get(key) or _Absence(round.change(Measure.SITE_DROPOUTS, key, last_round, usual, 1.0), 0)
            change = absence.change._replace(last_round=round.number)
            absence = absence._replace(change=change, misses=absence.misses + 1)
            chance = max(self._pooled.chance, self._usual.share, misses / (rounds + misses + 1))
            if absence.misses >= LASTING and -absence.misses * math.log(min(chance, 0.99)) >= round.site_threshold:
                absence = absence._replace(is_reported=True)
            absences[key] = absence
            if absence.is_reported and not absence.is_accepted:
                round.changes.append(absence.change)

    def _follow_share(self, expected: float, missed: float, missing: list[str], round: Round) -> None:
        usual, run, share = self._usual, self._run, missed / expected
        # Silent sites may only lack a collector, but failures from the start are not to be learnt as normal.
        if not self._rounds and round.row.sums.get("failed", 0.0) >= max(_LEAST_FAILURES, _FAILING_SHARE * expected):
            usual = self._usual = _Rate(_FIRST_ROUNDS * expected)
            self._rounds = _FIRST_ROUNDS
        margin = _FAR_SHARE / 2 if run and run.is_reported else _FAR_SHARE
        if self._rounds >= _FIRST_ROUNDS and share >= usual.share + margin:
            run = run or _Run(round.change(Measure.DROPOUTS, FEDERATION, self._last_round, usual.share, share))
            rate = run.rate.plus(expected, missed)
            change = run.change._replace(last_round=round.number, after=rate.share, suspects=self._longest(missing))
            run = _Run(change, rate, run.far + 1, 0 if run.is_reported else run.ordinary, run.is_reported)
            if not run.is_reported and run.far >= LASTING and _is_change(usual, rate, round.federation_threshold):
                run = run._replace(is_reported=True, ordinary=0)
        elif run and run.is_reported:
            run = run._replace(ordinary=run.ordinary + 1)
        elif run and run.far > 1 and not run.ordinary:
            run = run._replace(rate=run.rate.plus(expected, missed), ordinary=1)
        else:
            passed = run.rate.plus(expected, missed) if run else _Rate(expected, missed)
            if self._rounds < _LEVEL_ROUNDS:
                self._usual, self._rounds = usual.plus(*passed), self._rounds + 1
            run = None
        if run and run.is_reported:
            # A few sites often all turn up by chance, so it takes more rounds to be sure of them.
            has_ended = run.ordinary >= max(LASTING, _LEVEL_ROUNDS / expected / 2)
            round.changes.append(run.change._replace(has_ended=has_ended))
            run = None if has_ended else run
        self._run = run

    def _longest(self, missing: list[str]) -> tuple[str, ...]:
        """The missing sites, those that have been away the longest first."""
        away = self._absences
        return tuple(sorted(missing, key=lambda key: -away[key].misses if key in away else 0)[:_SUSPECTS])


def _is_change(usual: _Rate, run: _Rate, threshold: float) -> bool:
    """Whether a run's share is large, and by the likelihood ratio too far from the usual one to be the same."""
    ratio = _log_likelihood(usual) + _log_likelihood(run) - _log_likelihood(usual.plus(*run))
    # The root of twice the ratio is about normal, and this is the negative logarithm of its one tail.
    evidence = ratio + math.log(max(1.0, 2 * math.sqrt(math.pi * abs(ratio))))
    return run.share >= usual.share + _LARGE_SHARE and evidence >= threshold


def _log_likelihood(rate: _Rate) -> float:
    counts = (rate.missed, rate.expected - rate.missed)
    return sum(count * math.log(count / rate.expected) for count in counts if count > 0)
