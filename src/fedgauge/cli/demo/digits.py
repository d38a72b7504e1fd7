"""The demo's data: scikit-learn's digits, dealt out to the sites and augmented there."""

from dataclasses import dataclass
from itertools import product
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.datasets import load_digits

Array = NDArray[Any]

CLASSES = np.arange(10)
_FEWEST_SAMPLES = 5
_SHIFTS = tuple(product((0, -1, 1), repeat=2))


@dataclass(frozen=True, slots=True)
class Split:
    """A site's training or held-out rows: their pixels, their digits, and whether their ink is light or heavy."""

    x: Array
    y: Array
    ink: Array


def site_splits(sites: int, random: np.random.Generator) -> list[tuple[Split, Split]]:
    """Each site's training rows and held-out rows. The copies of an image all lie in one of these."""
    images, labels = load_digits(return_X_y=True)
    images = images / 16
    amounts = images.sum(axis=1)
    ink = np.where(amounts > np.median(amounts), "heavy", "light")

    def augmented(own: Array) -> Split:
        return Split(shifted_copies(images[own]), np.tile(labels[own], len(_SHIFTS)), np.tile(ink[own], len(_SHIFTS)))

    parts = (np.split(own, [len(own) // 4]) for own in uneven_split(labels, sites, random))
    return [(augmented(kept), augmented(held_out)) for held_out, kept in parts]


def shifted_copies(images: Array) -> Array:
    """The images, and then the same moved by half a pixel in each of eight directions.

    The 1,797 digits alone leave a site too few held-out rows to report on its classes, or on membership inference.
    """
    padded = np.pad(images.reshape(-1, 8, 8), ((0, 0), (1, 1), (1, 1)))
    copies = []
    for down, right in _SHIFTS:
        moved = (padded + np.roll(padded, down, axis=1)) / 2
        moved = (moved + np.roll(moved, right, axis=2)) / 2
        copies.append(moved[:, 1:-1, 1:-1].reshape(-1, 64))
    return np.concatenate(copies)


def uneven_split(labels: Array, parts: int, random: np.random.Generator) -> list[Array]:
    """Split the samples' indices into parts that differ both in size and in their mix of classes."""
    owners = np.empty(len(labels), dtype=int)
    sizes = random.uniform(0.3, 1.7, parts)
    for label in CLASSES:
        members = np.flatnonzero(labels == label)
        owners[members] = random.choice(parts, len(members), p=random.dirichlet(3 * sizes))
    guaranteed = random.permutation(len(labels))[: parts * _FEWEST_SAMPLES]
    owners[guaranteed] = np.arange(len(guaranteed)) % parts
    return [random.permutation(np.flatnonzero(owners == part)) for part in range(parts)]
