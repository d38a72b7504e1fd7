"""State that cannot be read. Its federation is set aside until it is rebuilt or deleted, and the others go on."""

from collections.abc import Sequence

from fedgauge.errors import FedgaugeError
from fedgauge.model.deletion import Deletion
from fedgauge.stream_processor.deleted_runs import erasable, erase
from fedgauge.stream_processor.replay import DAMAGE
from fedgauge.stream_processor.state import Store

# The key that marks such a state.
DAMAGED = "damaged"


def is_damage(error: Exception) -> bool:
    """Whether this is what counting raises on a value that is missing, or is not what was written."""
    return isinstance(error, DAMAGE) or type(error) is FedgaugeError


def erase_anyway(store: Store, keys: Sequence[str], deletion: Deletion) -> None:
    """Remove some of a run's keys, as `erase` does, without the values that it cannot read."""
    watched = _Watched(store)
    while True:
        try:
            erase(watched, erasable(keys), deletion)
            return
        except DAMAGE:
            if watched.last_found is None:
                raise
            store.delete(watched.last_found)
            watched.last_found = None


class _Watched:
    """A Store that remembers the key of the value that it has just given out."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self.last_found: str | None = None

    def get(self, key: str) -> bytes | None:
        self.last_found = None
        value = self._store.get(key)
        self.last_found = None if value is None else key
        return value

    def set(self, key: str, value: bytes) -> None:
        self.last_found = None
        self._store.set(key, value)

    def delete(self, key: str) -> None:
        self.last_found = None
        self._store.delete(key)
