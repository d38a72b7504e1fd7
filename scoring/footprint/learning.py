"""A run's learning curve against its emissions, kept as the rounds in which the model set a new best."""

import math
from collections.abc import Iterable
from typing import NamedTuple

from fedgauge.model.fields import FIELDS
from fedgauge.model.quantities import Evidence
from fedgauge.model.rows import RoundRow
from fedgauge.model.run_state import RunState
from fedgauge.scoring.evidence import finding
from fedgauge.scoring.footprint.network import Split
from fedgauge.scoring.incidents.changes import State

ACCURACY_DECIMALS = 4
# The model has stopped improving once it is this near its best: in accuracy, or as a share of its lowest loss.
ACCURACY_MARGIN, LOSS_MARGIN = 0.005, 0.01

_ACCURACY, _LOSS = (FIELDS[f"performance/test_{name}_avg"].readers for name in ("acc", "loss"))
_SUMS = ("accuracy.sum", "accuracy.n", "accuracy.above_zero", "accuracy.unusable")
_FACTS = ("accuracy.usable", "server_accuracy", "client_loss", "server_loss")
# A mean of sums can fall short of the figure that every client reported, by its last digits.
_ROUNDING = 1e-9
_STEPS_PER_E_OF_LOSS = 1000


class Best(NamedTuple):
    """A result that beat all before it, with the grams and the number of rounds up to and including its round."""

    round: int
    value: float
    grams: Split
    rounds: int


class Learning(State):
    """The bests of a run, by the step of accuracy or loss that each was first to reach, which bounds their number."""

    def __init__(self) -> None:
        self.grams, self.rounds = Split(), 0
        self.best_accuracy: float | None = None
        self.lowest_loss: float | None = None
        self._accuracies: dict[int, Best] = {}
        self._losses: dict[int, Best] = {}
        self._sums: dict[str, float] = {}
        self._facts: dict[str, float | str] = {}

    def add(self, row: RoundRow) -> None:
        """Take the next round."""
        self.grams = self.grams.plus(Split.of(row.sums, "g"))
        self.rounds += "rounds" in row.sums
        sums = {key: self._sums.get(key, 0.0) + row.sums[key] for key in _SUMS if key in row.sums}
        facts = {name: row.facts[name] for name in _FACTS if name in row.facts}
        if not sums and not facts:
            return
        self._sums |= sums
        self._facts |= facts
        run = RunState(self._sums, {}, self._facts, None, 0, 0, 0)
        accuracy, loss = (finding(readers, run, self._sums) for readers in (_ACCURACY, _LOSS))
        if isinstance(accuracy, Evidence) and (self.best_accuracy is None or accuracy.value > self.best_accuracy):
            self.best_accuracy = accuracy.value
            step = math.floor((accuracy.value + _ROUNDING) * 10**ACCURACY_DECIMALS)
            self._accuracies.setdefault(step, Best(row.round, accuracy.value, self.grams, self.rounds))
        if isinstance(loss, Evidence) and (self.lowest_loss is None or loss.value < self.lowest_loss):
            self.lowest_loss = loss.value
            size = math.log(max(abs(loss.value), _ROUNDING) / _ROUNDING) * _STEPS_PER_E_OF_LOSS
            step = math.floor(math.copysign(size, loss.value))
            self._losses.setdefault(step, Best(row.round, loss.value, self.grams, self.rounds))

    def reaching(self, accuracy: float) -> Best | None:
        """The first round with at least this accuracy, which has `ACCURACY_DECIMALS` decimals at most."""
        return _first(best for best in self._accuracies.values() if best.value >= accuracy - _ROUNDING)

    def plateau(self) -> tuple[str, Best] | None:
        """The first round within the margin of the run's best, by `accuracy`, or by `loss` if there is none."""
        if self.best_accuracy is not None:
            best = self.reaching(round(self.best_accuracy - ACCURACY_MARGIN, ACCURACY_DECIMALS))
            return best and ("accuracy", best)
        if self.lowest_loss is not None:
            enough = self.lowest_loss + max(LOSS_MARGIN * abs(self.lowest_loss), 2 * _ROUNDING)
            best = _first(best for best in self._losses.values() if best.value <= enough)
            return best and ("loss", best)
        return None


def _first(bests: Iterable[Best]) -> Best | None:
    return next(iter(bests), None)
