"""The names under which training code usually passes its settings and results. No other value is read."""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from fedgauge.collectors.arguments import Fields, positive

_HELD_OUT = ("eval", "val", "test")
_NAMES = {
    "samples": ("num_examples", "num_samples"),
    "local_steps": ("local_epochs", "epochs"),
    "learning_rate": ("lr", "learning_rate"),
    "accuracy": ("accuracy", "acc"),
    "loss": ("loss", "logloss", "log_loss"),
    "local_accuracy": ("local_accuracy", "local_acc"),
}


def named(records: Iterable[Mapping[str, Any]], *quantities: str) -> Fields:
    """Each quantity from the first record that has it."""
    return _first(records, {quantity: _NAMES[quantity] for quantity in quantities})


def results(records: Iterable[Mapping[str, Any]], *, of_evaluation: bool) -> Fields:
    """Accuracy and loss on test data. After training, a name with no prefix may be about the training data."""
    prefixes = [*(f"{prefix}_" for prefix in _HELD_OUT), *([""] if of_evaluation else [])]
    return _first(
        records,
        {what: [prefix + name for prefix in prefixes for name in _NAMES[what]] for what in ("accuracy", "loss")},
    )


def site_results(records: Sequence[Mapping[str, Any]], *, of_evaluation: bool) -> Fields:
    """A site's `results`, and the accuracy of its own model."""
    return results(records, of_evaluation=of_evaluation) | named(records, "local_accuracy")


def amount_of_training(records: Iterable[Mapping[str, Any]]) -> float | None:
    """Examples times epochs, to which a client's local steps are proportional. None if it reports neither."""
    factors = [positive(value) for value in named(records, "samples", "local_steps").values()]
    return math.prod(filter(None, factors)) if any(factors) else None


def _first(records: Iterable[Mapping[str, Any]], wanted: Mapping[str, Iterable[str]]) -> Fields:
    found: Fields = {}
    for record in records:
        values = {str(key).lower().replace("-", "_"): value for key, value in record.items()}
        for quantity, names in wanted.items():
            for name in filter(values.__contains__, names):
                found.setdefault(quantity, values[name])
    return found
