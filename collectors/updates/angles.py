"""How the directions of a round's updates lie to each other, in work that grows in step with their number.

Each function takes one direction of length 1 a row. A gap is 1 less a cosine.
"""

from typing import Any

import numpy as np

# So many rows or columns are worked on at a time, which bounds the memory.
_SLAB = 256


def gap(one: Any, other: Any) -> Any:
    """The gap between directions. It is taken from their difference, since a cosine near 1 has few digits left."""
    return np.square(one - other).sum(axis=-1, dtype=np.float64) / 2


def cosines_with_the_others(directions: Any, norms: Any) -> Any:
    """Each update's cosine with the coordinate-wise median of the others; 0 where that is zero. It takes 3 or more."""
    count = len(directions)
    middle, products, squares = count // 2, np.zeros(count), np.zeros(count)
    for first in range(0, directions.shape[1], _SLAB):
        own = directions[:, first : first + _SLAB]
        values = own * norms[:, None]
        # Leaving one value out moves a median only among those in the middle.
        below, at, above = np.sort(values, axis=0)[middle - 1 : middle + 2]
        if count % 2:
            medians = np.where(values < at, at + above, np.where(values > at, below + at, below + above)) / 2
        else:
            medians = np.where(values < at, at, below)
        products += (own * medians).sum(axis=1)
        squares += np.square(medians).sum(axis=1)
    return np.divide(products, np.sqrt(squares), out=np.zeros(count), where=squares > 0)


def nearest_gaps(directions: Any) -> Any:
    """Each direction's gap to the nearest other.

    Beyond 512, each is compared only with those that lie beside it along one axis, where a near copy lies too.
    """
    axis = np.sin(np.arange(directions.shape[1], dtype=np.float32) ** 2)
    order, gaps = np.argsort(directions @ axis), np.full(len(directions), np.inf)
    centre = directions.mean(axis=0)  # without what they all share, single precision tells close ones apart
    for first in range(0, max(1, len(order) - _SLAB), _SLAB):
        rows = order[first : first + 2 * _SLAB]
        near = directions[rows] - centre
        # On a busy machine, waking the threads of a matrix product takes longer than a small one does without them.
        products = near @ near.T if len(rows) > _SLAB // 2 else np.einsum("ik,jk->ij", near, near)
        distances = np.diagonal(products) - 2 * products
        np.fill_diagonal(distances, np.inf)
        gaps[rows] = np.minimum(gaps[rows], gap(near, near[distances.argmin(axis=1)]))
    return gaps
