"""A membership attack on a site's own rows: it takes those with the lower loss for the training rows."""

import numpy as np

from fedgauge.collectors.arguments import Fields
from fedgauge.collectors.predictions.arrays import Array
from fedgauge.collectors.predictions.inputs import Rows
from fedgauge.model.values import MIN_MEMBERSHIP_ROWS


class MembershipAttack:
    """Holds one split of a round until the other arrives."""

    def __init__(self) -> None:
        self._waiting: tuple[float | None, str, Array] | None = None

    def add(self, round: float | None, split: str, rows: Rows) -> Fields | None:
        """Take in a split, and return the `membership` event if the other split of its round was waiting."""
        # The probability of the true class orders the rows as minus the loss does, and needs no logarithm of 0.
        scores = rows.probability_of(rows.labels)
        waiting, self._waiting = self._waiting, None
        if waiting is None or waiting[0] != round or waiting[1] == split:
            self._waiting = (round, split, scores)
            return None
        train, test = (scores, waiting[2]) if split == "train" else (waiting[2], scores)
        if min(len(train), len(test)) < MIN_MEMBERSHIP_ROWS:
            return {"type": "membership"}
        counts = {"train_rows": len(train), "test_rows": len(test), "pairs_won": _pairs_won(train, test)}
        return {"type": "membership"} | counts


def _pairs_won(train: Array, test: Array) -> float:
    """Mann and Whitney's U: the pairs in which the training row scores higher, with a tie as half."""
    train, test = np.sort(train), np.sort(test)  # searching for sorted values is several times as quick
    return int(test.searchsorted(train, "left").sum() + test.searchsorted(train, "right").sum()) / 2
