"""One call of `Collector.predictions`, from its arguments to its events."""

import numpy as np

from fedgauge.collectors.arguments import Fields
from fedgauge.collectors.identity import Pseudonyms
from fedgauge.collectors.notices import doubt
from fedgauge.collectors.predictions.arrays import UnusableError
from fedgauge.collectors.predictions.held_out import predictions_event
from fedgauge.collectors.predictions.inputs import DivergedError, Groups, read_groups, read_rows
from fedgauge.collectors.predictions.membership import MembershipAttack


class Reduction:
    """Reduces one site's predictions to events."""

    def __init__(self, pseudonyms: Pseudonyms) -> None:
        self._pseudonyms, self._attack = pseudonyms, MembershipAttack()

    def events(
        self, round: float | None, labels: object, probabilities: object, groups: object, split: object
    ) -> list[Fields]:
        """The events that a call sends. Whatever cannot be used becomes a doubt."""
        # The training code may have told NumPy to raise on an underflow.
        with np.errstate(all="ignore"):
            try:
                if not isinstance(split, str) or split not in ("test", "train"):
                    raise UnusableError('split must be "test" or "train"')
                rows = read_rows(labels, probabilities)
            except UnusableError as error:
                doubt(f"{error}, so the predictions were left out.", error.__cause__ or "")
                withdrawal = {"type": "predictions", "key_id": self._pseudonyms.key_id, "unusable": True}
                return [withdrawal] if isinstance(error, DivergedError) else []
            found = []
            if split == "test":
                found.append(predictions_event(rows, _usable_groups(groups, len(rows.labels)), self._pseudonyms))
            if membership := self._attack.add(round, split, rows):
                found.append(membership)
            return found


def _usable_groups(groups: object, rows: int) -> Groups | None:
    try:
        return None if groups is None else read_groups(groups, rows)
    except UnusableError as error:
        doubt(f"{error}, so the predictions count without them.", error.__cause__ or "")
    except Exception as error:  # from the values' own methods
        doubt(f"reading groups failed with {type(error).__name__}, so the predictions count without them.", error)
    return None
