"""Watching the federation's totals for what no site's own change explains: more sites, heavier ones or dirtier ones."""

from typing import NamedTuple

from fedgauge.scoring.incidents.changes import FEDERATION, Change, Detector, Round
from fedgauge.scoring.incidents.levels import Levels
from fedgauge.scoring.incidents.measures import Measure
from fedgauge.scoring.incidents.scales import AMOUNT

# Where nearly every site is in every round, who takes part is no matter of chance.
_EVERY_SITE = 0.9
_MANY_DROPOUTS = 0.2


class Rest(NamedTuple):
    """A round's totals, with every site that has changed put back to its earlier level."""

    work_kwh: float
    work_g: float
    sent_bytes: float
    traffic_g: float
    kwh: float
    grams: float
    steady_g: float  # if no grid had swings
    minor_g: float  # from grids that are a little dirtier, which are part of `steady_g`


class Totals(Detector):
    """Watches the rest of each round."""

    def __init__(self) -> None:
        self.sites_take_turns = False
        self._sites = Levels(Measure.SITES, AMOUNT)
        self._energy, self._traffic = Levels(Measure.ENERGY, AMOUNT), Levels(Measure.TRAFFIC, AMOUNT)
        self._intensity, self._emissions = Levels(Measure.INTENSITY, AMOUNT), Levels(Measure.EMISSIONS, AMOUNT)

    def observe(self, rest: Rest, known_sites: int, round: Round) -> None:
        """Take the next round, of a federation in which so many sites have ever trained."""
        engaged, grams = round.row.sums.get("engaged.sum", 0.0), rest.grams + rest.minor_g
        is_depleted = round.row.sums.get("dropouts", 0.0) > _MANY_DROPOUTS * engaged
        self.sites_take_turns = engaged < _EVERY_SITE * known_sites
        # One heavy site makes an outlier of each round that selects it, however seldom that has happened so far.
        chance = engaged / known_sites if self.sites_take_turns else 0.0
        for levels, value, its_g, extra_g, outlier_rate in (
            (self._sites, engaged, grams, 0.0, 0.0),
            (self._energy, rest.work_kwh, rest.work_g, 0.0, chance),
            (self._traffic, rest.sent_bytes, rest.traffic_g, 0.0, chance),
            (self._intensity, rest.kwh and rest.steady_g / rest.kwh, grams, -rest.minor_g, chance),
            (self._emissions, rest.steady_g, grams, -rest.minor_g, chance),
        ):
            # A level that began without a heavy site would make an incident of its return.
            if value and not (is_depleted and levels.is_new(FEDERATION)):
                levels.least_outlier_rate, levels.takes_falls = outlier_rate, not round.has_absences
                levels.observe(FEDERATION, value, round, its_g / value, extra_g)

    def close(self, change: Change, *, accept: bool) -> None:
        for levels in self._all():
            levels.close(change, accept=accept)

    def forget_unreported(self) -> None:
        """Learn each total anew, unless a change in it stands."""
        for levels in self._all():
            levels.forget_unreported()

    def _all(self) -> tuple[Levels, ...]:
        return self._sites, self._energy, self._traffic, self._intensity, self._emissions
