"""The arguments of `Collector.predictions`, checked and brought into one form."""

from typing import Any, NamedTuple

import numpy as np

from fedgauge.collectors.predictions.arrays import Array, UnusableError, as_array, as_floats, distinct, plain
from fedgauge.model.values import MAX_GROUPS, MAX_PREDICTED_CLASSES

# How far outside 0 to 1 single precision can leave a probability.
_ROUNDING = 1e-6


class DivergedError(UnusableError):
    """Probabilities that are not finite. Unlike other faults, this one tells of the model."""


class Rows(NamedTuple):
    """A split's samples: each one's class as a column index, and the model's probability for every class."""

    labels: Array
    probabilities: Array

    @property
    def classes(self) -> int:
        """The number of classes that the model tells apart."""
        return int(self.probabilities.shape[1])

    def probability_of(self, columns: Array) -> Array:
        """Each row's probability for the class that `columns` gives it, as a new array in double precision."""
        chosen: Array = self.probabilities[np.arange(len(columns)), columns]
        return chosen.astype(np.float64).clip(0, 1)


class Groups(NamedTuple):
    """The names of a split's groups, sorted, and each row's place among them."""

    names: list[str]
    places: Array


def read_rows(labels: object, probabilities: object) -> Rows:
    """Match labels with the columns of their probabilities. Raises UnusableError."""
    given, table = as_array(labels, "labels"), _table(as_array(probabilities, "probabilities"))
    if len(given) != len(table):
        raise UnusableError("labels and probabilities must have the same number of rows")
    if given.ndim == 2:
        return Rows(_one_hot_columns(given, table.shape[1]), table)
    values, places = distinct(given, "labels")
    names = [str(plain(name)) for name in getattr(probabilities, "columns", ())]
    return Rows(np.array(_columns(values, names, table.shape[1]), np.intp)[places], table)


def read_groups(groups: object, rows: int) -> Groups:
    """Each row's group. 3, 3.0 and "3" are one. Raises UnusableError."""
    column = as_array(groups, "groups")
    if column.shape != (rows,):
        raise UnusableError("groups must have one value for each sample")
    values, places = distinct(column, "groups")
    # Sorted, so that the order of the rows has no say in which of two equal groups is withheld.
    names = sorted(set(map(str, values)))
    if len(names) > MAX_GROUPS:
        raise UnusableError(f"groups must have at most {MAX_GROUPS} different values")
    return Groups(names, np.array([names.index(str(value)) for value in values], np.intp)[places])


def _table(array: Array) -> Array:
    """Probabilities with a column for every class."""
    if array.ndim == 2 and not 2 <= array.shape[1] <= MAX_PREDICTED_CLASSES:
        raise UnusableError(f"probabilities must be for 2 to {MAX_PREDICTED_CLASSES:,} classes")
    table = as_floats(array, "probabilities")
    low, high = table.min(initial=0), table.max(initial=0)
    if not np.isfinite([low, high]).all():
        raise DivergedError("probabilities must have no NaN, infinite or missing values")
    if low < -_ROUNDING or high > 1 + _ROUNDING:
        raise UnusableError("probabilities must be from 0 to 1 (logits need a softmax or a sigmoid first)")
    if table.ndim == 1:
        return np.column_stack([1 - table.astype(np.float64), table])
    # Half precision is off by under 0.01 in all, and rounding to two decimals by up to 0.005 a class.
    tolerance = min(0.01 + 0.005 * table.shape[1], 0.1)
    if (abs(np.einsum("ij->i", table) - 1) > tolerance).any():
        raise UnusableError("each row of probabilities must sum to 1")
    return table


def _one_hot_columns(labels: Array, classes: int) -> Array:
    if labels.shape[1] != classes:
        raise UnusableError("one-hot labels must have as many columns as there are classes in probabilities")
    marks = labels if labels.dtype.kind in "biu" else as_floats(labels, "one-hot labels")
    columns: Array = marks.argmax(axis=1)
    if np.count_nonzero(marks) != len(marks) or (marks[np.arange(len(marks)), columns] != 1).any():
        raise UnusableError("each row of one-hot labels must have a single 1, and otherwise 0")
    return columns


def _columns(labels: list[Any], names: list[str], classes: int) -> list[int]:
    """The column of each distinct label. `names` are a DataFrame's column names."""
    if not all(isinstance(label, int | str) for label in labels):
        raise UnusableError("labels must be whole numbers or text, and not measurements")
    texts = list(map(str, labels))
    if len(set(names)) == classes and set(texts) <= set(names):
        return [names.index(text) for text in texts]
    if all(isinstance(label, int) and 0 <= label < classes for label in labels):
        return labels
    if len(labels) > classes:
        raise UnusableError("labels must have no more classes than probabilities")
    # Numbers that only count the columns name no class.
    if names != [str(column) for column in range(len(names))] and set(texts) & set(names):
        if len(names) == 1:  # it names the positive class
            return [int(text == names[0]) for text in texts]
        raise UnusableError("if the column names of probabilities are classes, every label must be one of them")
    if len(labels) < classes:
        raise UnusableError(
            "labels that lack a class must be column indices, or column names of a DataFrame of probabilities"
        )
    if len({isinstance(label, str) for label in labels}) > 1:
        raise UnusableError("labels must be all numbers or all text")
    in_order = sorted(labels)
    return [in_order.index(label) for label in labels]
