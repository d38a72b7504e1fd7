"""Compact mappings by a site's key, for runs of very many sites.

A dictionary takes 40 bytes for each entry, and each float in it 24 more. These take 8 for either, since all the
mappings of a run, and their copies, find a site's place in one shared table.
"""

import threading
from abc import abstractmethod
from collections.abc import Iterator, MutableMapping
from copy import copy
from struct import Struct
from typing import Any, ClassVar, Self, TypeVar

T = TypeVar("T")

# Each site's place in the mappings that share it. It only grows, so that no copy is altered by it.
Places = dict[str, int]
_NEW_PLACE = threading.Lock()


class BySite(MutableMapping[str, T]):
    """A mapping from sites' keys to anything but None.

    It iterates in the order of the keys, since that of the places depends on which events came late.
    """

    def __init__(self, places: Places) -> None:
        self._places, self._count = places, 0
        self._values: list[Any] = []

    def get(self, key: str, default: Any = None) -> Any:
        """A site's value, or `default`."""
        try:
            value = self._values[self._places[key]]
        except LookupError:
            return default
        return default if value is None else value

    def __contains__(self, key: Any) -> bool:
        place = self._places.get(key)
        return place is not None and place < len(self._values) and self._values[place] is not None

    def __getitem__(self, key: str) -> T:
        value: T | None = self.get(key)
        if value is None:
            raise KeyError(key)
        return value

    def __setitem__(self, key: str, value: T) -> None:
        self._put(key, value)

    def __delitem__(self, key: str) -> None:
        if key not in self:
            raise KeyError(key)
        self._values[self._places[key]] = None
        self._count -= 1

    def __iter__(self) -> Iterator[str]:
        return filter(self.__contains__, sorted(self._places))

    def __len__(self) -> int:
        return self._count

    def copy(self) -> Self:
        """A shallow copy."""
        twin = copy(self)
        twin._values = self._values.copy()
        return twin

    def _put(self, key: str, value: object) -> int:
        """Set a site's value, and return its place."""
        values = self._values
        if (place := self._places.get(key)) is None:
            with _NEW_PLACE:  # another thread may be adding to a copy
                place = self._places.setdefault(key, len(self._places))
        if place >= len(values):
            values += [None] * (place + 1 - len(values))
        if values[place] is None:
            self._count += 1
        values[place] = value
        return place


class PackedBySite(BySite[T]):
    """A BySite whose values are mostly numbers. It keeps those packed, by its subclass's `layout`."""

    layout: ClassVar[Struct]

    def __init__(self, places: Places) -> None:
        super().__init__(places)
        self._numbers = bytearray()

    @staticmethod
    @abstractmethod
    def split(value: T) -> tuple[object, tuple[float, ...]]:
        """A value's rest, which is not None, and its numbers."""

    @staticmethod
    @abstractmethod
    def join(rest: Any, numbers: tuple[Any, ...]) -> T:
        """The reverse of `split`."""

    def get(self, key: str, default: Any = None) -> Any:
        try:
            rest = self._values[place := self._places[key]]
        except LookupError:
            return default
        if rest is None:
            return default
        return self.join(rest, self.layout.unpack_from(self._numbers, place * self.layout.size))

    def __setitem__(self, key: str, value: T) -> None:
        (rest, numbers), layout = self.split(value), self.layout
        start = self._put(key, rest) * layout.size
        if start >= len(self._numbers):
            self._numbers += bytes(start + layout.size - len(self._numbers))
        layout.pack_into(self._numbers, start, *numbers)

    def copy(self) -> Self:
        twin = super().copy()
        twin._numbers = self._numbers.copy()
        return twin
