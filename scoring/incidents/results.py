"""Watching the model's accuracy and loss: at each site, in the mean of the sites, and on the server."""

import math
from statistics import fmean

from fedgauge.scoring.incidents.by_site import Places
from fedgauge.scoring.incidents.changes import FEDERATION, Change, Detector, Round
from fedgauge.scoring.incidents.levels import Levels
from fedgauge.scoring.incidents.measures import Measure
from fedgauge.scoring.incidents.scales import ACCURACY, LOSS

_MEASURES = {
    "accuracy": (ACCURACY, Measure.SITE_ACCURACY, Measure.ACCURACY, Measure.SERVER_ACCURACY),
    "loss": (LOSS, Measure.SITE_LOSS, Measure.LOSS, Measure.SERVER_LOSS),
}
_SUSPECTS = 5


class Results(Detector):
    """Watches one test result, `accuracy` or `loss`. One that was NaN or out of range is the worst there is."""

    def __init__(self, name: str, places: Places) -> None:
        scale, site, self._mean_measure, server = _MEASURES[name]
        self._name, self._deviation = name, scale.deviation
        self._sites = Levels(site, scale, places)
        self._mean, self._server = Levels(self._mean_measure, scale), Levels(server, scale)
        self._accuracy_sum = self._accuracy_sites = 0.0

    def add(self, round: Round) -> None:
        name, facts, values = self._name, round.row.facts, {}
        for reading in round.readings:
            if reading.remarks and (result := reading.remarks.results.get(name)):
                values[reading.key] = result[1] if len(result) > 1 else math.nan
                self._sites.observe(reading.key, values[reading.key], round)
        reported, pooled = len(round.changes), self._pooled(round)
        if values:
            pooled = fmean([value for value in values.values() if not math.isnan(value)] or [math.nan])
        if pooled is not None:
            self._mean.observe(FEDERATION, pooled, round)
        if len(round.changes) > reported:
            round.changes[-1] = round.changes[-1]._replace(suspects=self._suspects(list(values)))
        if (value := facts.get(f"server_{name}")) is not None:
            self._server.observe(FEDERATION, _number(value), round)

    def close(self, change: Change, *, accept: bool) -> None:
        for levels in (self._sites, self._mean, self._server):
            levels.close(change, accept=accept)
        if accept and change.measure is self._mean_measure:
            self._sites.forget_unreported()

    def _pooled(self, round: Round) -> float | None:
        """The sites' mean by the round's own row, for rounds that were stored without each site's results."""
        sums = round.row.sums
        if self._name == "loss":
            return None if (loss := round.row.facts.get("client_loss")) is None else _number(loss)
        self._accuracy_sum += sums.get("accuracy.sum", 0.0)
        self._accuracy_sites += sums.get("accuracy.n", 0.0)
        # A result that did not change leaves no trace there, so any round with a loss counts as evaluated too.
        was_evaluated = "accuracy.sum" in sums or "client_loss.n" in sums
        return self._accuracy_sum / self._accuracy_sites if was_evaluated and self._accuracy_sites >= 1 else None

    def _suspects(self, keys: list[str]) -> tuple[str, ...]:
        rises = [rise for key in keys if (rise := self._sites.rise(key))]
        rises.sort(key=lambda rise: -self._deviation(rise.after, rise.before))
        return tuple(rise.site for rise in rises[:_SUSPECTS])


def _number(fact: object) -> float:
    return float(fact) if isinstance(fact, int | float) else math.nan
