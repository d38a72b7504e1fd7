"""The counts and sums over a site's held-out rows, which make a `predictions` event."""

import numpy as np

from fedgauge.collectors.arguments import Fields
from fedgauge.collectors.identity import Pseudonyms
from fedgauge.collectors.predictions.arrays import Array
from fedgauge.collectors.predictions.inputs import Groups, Rows
from fedgauge.collectors.predictions.small_cells import FEWEST_ROWS, shown

# A bin includes its upper edge, as in scikit-learn. The margin keeps 0.6 there in single precision too.
_INNER_EDGES = np.arange(1, 10) / 10 + 1e-7


def predictions_event(rows: Rows, groups: Groups | None, pseudonyms: Pseudonyms) -> Fields:
    """The event for these rows, without its small cells."""
    event: Fields = {"type": "predictions", "key_id": pseudonyms.key_id}
    if len(rows.labels) < FEWEST_ROWS:
        return event | ({} if groups is None else {"groups": {}})
    predicted = rows.probabilities.argmax(axis=1)
    right = predicted == rows.labels
    classes = {str(column): counts for column, counts in _class_counts(rows, right).items()}
    event |= {"rows": len(rows.labels), "classes": _hashed(classes, pseudonyms)}
    if groups is not None:
        # The prefix keeps group 1 from having the hash of class 1.
        named = {f"group:{name}": counts for name, counts in _group_counts(rows, predicted, groups).items()}
        event["groups"] = _hashed(named, pseudonyms)
    return event | _gaps(rows.probability_of(predicted), right) | {"brier": _brier(rows)}


def _class_counts(rows: Rows, right: Array) -> dict[int, list[int]]:
    counts = _tally(rows.labels, right, rows.classes)
    return {column: counts[column].tolist() for column in shown(counts[:, :1])}


def _group_counts(rows: Rows, predicted: Array, groups: Groups) -> dict[str, list[int]]:
    if rows.classes == 2:
        is_second_cell, hits = rows.labels == 0, predicted == 1
    else:
        is_second_cell, hits = np.zeros(len(predicted), bool), predicted == rows.labels
    counts = _tally(2 * groups.places + is_second_cell, hits, 2 * len(groups.names)).reshape(-1, 4)
    return {groups.names[place]: counts[place].tolist() for place in shown(counts[:, ::2])}


def _tally(cells: Array, hits: Array, size: int) -> Array:
    """For each of `size` cells, its rows and the hits among them."""
    return np.column_stack([np.bincount(cells, minlength=size), np.bincount(cells[hits], minlength=size)])


def _gaps(confidence: Array, right: Array) -> Fields:
    bins = np.searchsorted(_INNER_EDGES, confidence)
    variances = np.bincount(bins, confidence * (1 - confidence))
    return {
        "calibration_gap": float(abs(np.bincount(bins, right - confidence)).sum()),
        "chance_gap": float(np.sqrt(2 / np.pi * variances).sum()),
    }


def _brier(rows: Rows) -> float:
    # The square multiplied out, which needs no second table of the probabilities' size.
    squares = np.einsum("ij,ij->i", rows.probabilities, rows.probabilities, dtype=np.float64)
    return max(0.0, float((squares - 2 * rows.probability_of(rows.labels) + 1).sum()))


def _hashed(counts: dict[str, list[int]], pseudonyms: Pseudonyms) -> dict[str, list[int]]:
    # In the order of the hashes, since the order of the names would tell which is which.
    return dict(sorted((pseudonyms.label(name), cells) for name, cells in counts.items()))
