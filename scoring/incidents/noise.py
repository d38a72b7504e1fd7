"""The noise that the series of one measure share, and how unlikely a run of values is in that noise.

*Evidence* is the negative logarithm of a chance.
"""

import math
from collections.abc import Sequence

from fedgauge.scoring.incidents.changes import State

_REMEMBERED_VALUES = 300
_LEAST_VARIANCE = 0.03**2
_OUTLIER_SIGMAS = 3.5
# The pooled variance weighs as much as this many of a series' own values.
_POOL_WEIGHT = 4


class Noise(State):
    """The pooled variance of ordinary deviations, and how often an outlier has come, and has followed another."""

    def __init__(self) -> None:
        self.variance, self._values = 0.0, 0
        self._outliers = self.repeats = 0

    def is_outlier(self, square: float, own_variance: float) -> bool:
        """Whether a squared deviation is beyond both the pooled noise and its series' own. If so, it is counted."""
        if square <= _OUTLIER_SIGMAS**2 * max(own_variance, self.variance):
            return False
        self._outliers += 1
        return True

    def learn(self, square: float) -> None:
        """Take an ordinary squared deviation."""
        self._values = values = self._values + 1
        self.variance += (square - self.variance) / (values if values < _REMEMBERED_VALUES else _REMEMBERED_VALUES)

    def of_series(self, own_variance: float, own_values: int) -> tuple[float, int]:
        """A series' variance, and its degrees of freedom. One far noisier than the rest has only its own."""
        pooled = max(self.variance, _LEAST_VARIANCE)
        # Chance alone hardly ever takes the variance of so few values this far above the true one.
        if own_variance > pooled * (1 + 8 / math.sqrt(own_values) + 8 / own_values):
            return own_variance, own_values + 2
        blend = pooled + max(0.0, own_variance - pooled) * own_values / (own_values + _POOL_WEIGHT)
        return blend, max(1, min(self._values, _REMEMBERED_VALUES))

    def length_evidence(self, length: int, least_rate: float) -> float:
        """The evidence against so many far values in a row being outliers, which come at `least_rate` or more."""
        rate = self._outliers / (self._outliers + self._values or 1)
        # A heavier round that comes every so often is never followed by another.
        repeat_rate = min(rate, (self.repeats + 1) / (self._outliers + 1))
        if not (rate or least_rate):
            return math.inf
        return -math.log(max(rate, least_rate)) - (length - 1) * math.log(max(repeat_rate, least_rate))


def with_own_spread(variance: float, freedom: int, deviations: Sequence[float]) -> tuple[float, int]:
    """A variance and its degrees of freedom, pooled with a run's own. It never gets smaller by that."""
    mean = sum(deviations) / len(deviations)
    squares = variance * freedom + sum((one - mean) ** 2 for one in deviations)
    freedom += len(deviations) - 1
    return max(variance, squares / freedom), freedom


def t_evidence(t: float, freedom: int) -> float:
    """The evidence against Student's t being above `t`, from an upper bound on its tail."""
    return (freedom - 1) / 2 * math.log1p(t * t / freedom) + math.log(max(1.0, t * math.sqrt(math.tau)))
