"""Facts: values that are stated and not summed, such as the plan or a probe's result. Each holds until replaced."""

from collections.abc import Callable
from itertools import accumulate
from typing import Any

from fedgauge.model.fields import FIELDS, QUANTITIES
from fedgauge.model.quantities import Highest, Lowest, ProbeMean, Quantity, RoundMean
from fedgauge.model.values import Scalar

PROBES = tuple(sorted(one.name for one in QUANTITIES if isinstance(one, ProbeMean)))

# The facts that are the mean of a round's reports.
ROUND_MEANS = tuple(one.name for one in QUANTITIES if isinstance(one, RoundMean))

# For each field of a `config` event, the FactSheet field whose value it decides.
CONFIG_PATHS = {
    first.key: path
    for path, field in FIELDS.items()
    if isinstance(first := field.readers[0], Quantity) and first.event == "config"
}

_EXTREMES: dict[str, Callable[[Any, Any], Scalar]] = {
    one.name: min if isinstance(one, Lowest) else max for one in QUANTITIES if isinstance(one, Lowest | Highest)
}


def standing(name: str, older: Scalar, newer: Scalar) -> Scalar:
    """Which of two statements of a fact holds."""
    return _EXTREMES[name](older, newer) if name in _EXTREMES else newer


def standing_after_each(name: str, statements: list[Scalar]) -> list[Scalar]:
    """The value that holds after each of a fact's statements, which are given in order."""
    return list(accumulate(statements, _EXTREMES[name])) if name in _EXTREMES else statements
