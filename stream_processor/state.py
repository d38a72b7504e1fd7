"""One federation's working state: small values under small keys, in whatever store the runtime has."""

from collections.abc import Callable
from typing import Protocol, TypeVar

from fedgauge.errors import FedgaugeError
from fedgauge.model.codec import decode, encode

STATE_VERSION = 1
_BYTES_PER_WEIGHT = 2000

T = TypeVar("T")


class Store(Protocol):
    """A key-value store for one federation's state. Its writes must commit together with the position in the log."""

    def get(self, key: str) -> bytes | None:
        """The value under `key`, if any."""

    def set(self, key: str, value: bytes) -> None:
        """Store a value under `key`, in place of any other."""

    def delete(self, key: str) -> None:
        """Remove `key`, if it is there."""


class MemoryStore:
    """A Store that is not kept."""

    def __init__(self) -> None:
        self._values: dict[str, bytes] = {}

    def get(self, key: str) -> bytes | None:
        return self._values.get(key)

    def set(self, key: str, value: bytes) -> None:
        self._values[key] = value

    def delete(self, key: str) -> None:
        self._values.pop(key, None)


class State:
    """A write-back cache over a Store. It decodes and encodes each value once per commit, however often it is used."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._values: dict[str, object | None] = {}
        self._edited: dict[str, object | None] = {}
        self.weight = 0  # the work and memory of this commit so far, in site-rounds
        self.walked: dict[str, list[int]] = {}  # by site's history, the rounds that have been walked, from the last

    def read(self, key: str, kind: type[T]) -> T | None:
        """The value under `key`, if any. Changes to it are not saved."""
        if key in self._values:
            return self._values[key]  # type: ignore[return-value]
        stored = self._store.get(key)
        self.weight += 1 if stored is None else 1 + len(stored) // _BYTES_PER_WEIGHT
        value = self._values[key] = None if stored is None else decode(kind, stored)
        return value

    def edit(self, key: str, kind: type[T], create: Callable[[], T]) -> T:
        """The value under `key`, made if absent. Changes to it are saved."""
        if (value := self._edited.get(key)) is None:
            if (value := self.read(key, kind)) is None:
                value = self._values[key] = create()
            self._edited[key] = value
        return value  # type: ignore[return-value]

    def required(self, key: str, kind: type[T]) -> T:
        """Like `read`, for a value that other state refers to."""
        if (value := self.read(key, kind)) is None:
            raise FedgaugeError(f"The processor's state is damaged: {key!r} is missing.")
        return value

    def existing(self, key: str, kind: type[T]) -> T:
        """Like `edit`, for a value that other state refers to."""
        value = self._edited[key] = self.required(key, kind)
        return value

    def keep(self, key: str, kind: type[T]) -> T | None:
        """Like `edit`, but an absent value stays absent."""
        if (value := self.read(key, kind)) is not None:
            self._edited[key] = value
        return value

    def delete(self, key: str) -> None:
        """Remove the value under `key` at the next `save`."""
        self._values[key] = None
        self._edited[key] = None

    def edited(self, kind: type[T]) -> list[T]:
        """The values of one kind that `save` would write."""
        return [value for value in self._edited.values() if type(value) is kind]

    def save(self) -> list[object]:
        """Write the edited values to the store, and return them."""
        saved = []
        for key, value in self._edited.items():
            if value is None:
                self._store.delete(key)
            else:
                self._store.set(key, encode(value))
                saved.append(value)
        self._edited.clear()
        return saved
