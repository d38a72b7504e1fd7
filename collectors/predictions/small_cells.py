"""The rule that keeps counts of a few people from leaving a site."""

import numpy as np

from fedgauge.collectors.predictions.arrays import Array

FEWEST_ROWS = 10


def shown(cells: Array) -> list[int]:
    """The classes or groups that may be sent, as indices into `cells`, which has the sizes of each one's cells.

    One that has a small cell is withheld. A column's total is known, so the next smallest are withheld too, until what
    is missing from each column is not small either. If that cannot be reached, all are.
    """
    sizes = cells.sum(axis=1)
    withheld = np.count_nonzero(_is_small(cells), axis=1) > 0
    while (exposed := _is_small(cells[withheld].sum(axis=0))).any():
        helpful = np.flatnonzero(~withheld & cells[:, exposed].any(axis=1))
        if not len(helpful):
            return []
        withheld[helpful[sizes[helpful].argmin()]] = True
    return [int(index) for index in np.flatnonzero(~withheld & (sizes > 0))]


def _is_small(rows: Array) -> Array:
    return (rows > 0) & (rows < FEWEST_ROWS)
