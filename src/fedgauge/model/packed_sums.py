"""Adding site-rounds to a site's stored sums, without making a dictionary of them.

A commit does this for every site that it touches. Sites of one kind have the same keys in the same order, so where
each amount goes is worked out once for all of them.
"""

from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache
from itertools import compress, repeat
from operator import add, itemgetter, mul, sub

from fedgauge.model.exact import SCALE
from fedgauge.model.layouts import FiguresByLayout, Layout

# The keys and the amounts, as `exact.packed` gives them.
PackedSums = tuple[str, str]
_Picker = Callable[[Sequence[int]], Iterable[int]]


def changed(
    stored: PackedSums, added: FiguresByLayout, removed: FiguresByLayout
) -> tuple[PackedSums, dict[str, float]]:
    """Stored sums with some site-rounds added and others taken out: packed again, and as `exact.rounded` gives them."""
    keys, amounts = stored[0], list(map(int, stored[1].split(), repeat(16)))
    for combine, figures in ((add, added), (sub, removed)):
        for layout, rows in figures.items():
            keys, zeros, pick = _merged(keys, len(amounts), layout)
            if len(rows) == 1:
                change = (*rows[0], *layout.fixed.values(), 0)
            else:
                fixed = map(mul, layout.fixed.values(), repeat(len(rows)))
                change = (*map(sum, zip(*rows, strict=True)), *fixed, 0)
            amounts = list(map(combine, amounts + zeros, pick(change)))
    if not all(amounts):  # a zero is stored as no key
        keys, amounts = " ".join(compress(keys.split(), amounts)), list(filter(None, amounts))
    names, pick = _sorted(keys, len(amounts))
    rounded = dict(zip(names, map(SCALE.__rtruediv__, pick(amounts)), strict=True))
    return (keys, "%x " * len(amounts) % tuple(amounts)), rounded


@lru_cache(maxsize=1024)
def _merged(keys: str, count: int, layout: Layout) -> tuple[str, list[int], _Picker]:
    """The keys with a layout's, a zero for each new one, and what puts the layout's amounts and a 0 in that order."""
    places = {key: place for place, key in enumerate((*layout.keys, *layout.fixed))}
    names = dict.fromkeys((*_names(keys, count), *places))
    return " ".join(names), [0] * (len(names) - count), _picker([places.get(name, -1) for name in names])


@lru_cache(maxsize=1024)
def _sorted(keys: str, count: int) -> tuple[list[str], _Picker]:
    """The keys by the alphabet, and what puts their amounts in that order."""
    names = _names(keys, count)
    return sorted(names), _picker(sorted(range(count), key=names.__getitem__))


def _names(keys: str, count: int) -> list[str]:
    if len(names := keys.split()) != count:
        raise ValueError(f"Stored sums have {len(names)} keys and {count} amounts.")
    return names


def _picker(places: list[int]) -> _Picker:
    # Given one place, itemgetter returns the item alone.
    return itemgetter(*places) if len(places) > 1 else lambda amounts: [amounts[place] for place in places]
