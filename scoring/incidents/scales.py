"""How far a value is from its series' level. A *deviation* of 1 is far, and a positive one is for the worse."""

import math
from collections.abc import Callable
from typing import NamedTuple

# For an amount, far is halfway to threefold on a logarithmic scale.
_FAR = math.log(3) / 2
_FAR_ACCURACY = 0.08
_SMALLEST_LOSS = 0.01
_BEYOND_MEASURE = 100.0  # the deviation of a result that is not a number


class Scale(NamedTuple):
    """How a series is compared with its level.

    The level of a series that `improves`, as a model does, is the best that it has held. Any other keeps its first.
    Where a series is `one_sided`, a better value is neither a change nor noise.
    """

    deviation: Callable[[float, float], float]
    improves: bool = False
    one_sided: bool = False


def _more(value: float, level: float) -> float:
    return math.log(value / level) / _FAR


def _worse_accuracy(value: float, level: float) -> float:
    return _BEYOND_MEASURE if math.isnan(value) else (level - value) / min(_FAR_ACCURACY, max(level / 3, 0.01))


def _worse_loss(value: float, level: float) -> float:
    if math.isnan(value):
        return _BEYOND_MEASURE
    # A loss may be zero or negative, which a ratio would not survive.
    return math.copysign(math.log1p(abs(value - level) / max(abs(level), _SMALLEST_LOSS)), value - level) / _FAR


AMOUNT = Scale(_more)
RATIO = AMOUNT._replace(one_sided=True)
ACCURACY = Scale(_worse_accuracy, improves=True, one_sided=True)
LOSS = Scale(_worse_loss, improves=True, one_sided=True)
