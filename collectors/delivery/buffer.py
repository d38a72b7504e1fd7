"""Where batches wait: in a spool on disk, or in memory while the disk refuses them."""

import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from typing import TypeVar

from fedgauge.collectors.delivery.spool import Spool
from fedgauge.collectors.delivery.spool_files import UnsavedCount
from fedgauge.collectors.notices import warn_once
from fedgauge.errors import FedgaugeError
from fedgauge.transports.transport import Record

_MEMORY_BYTES = 32_000_000
# A disk that is slow to fail, as under another process's lock, may take a twentieth of the time and no more.
_SLOW_SECONDS, _REST_FACTOR = 1.0, 20

_Result = TypeVar("_Result")


class BatchBuffer:
    """One federation's undelivered batches: in the spool on disk, or in memory while the disk refuses them.

    `local` marks them as bound for the data folder. `unsaved_count` is kept at the number that only memory has.
    """

    def __init__(self, federation: str, disk: Spool, *, local: bool, unsaved_count: UnsavedCount | None = None) -> None:
        self._federation, self.disk, self._local, self._unsaved_count = federation, disk, local, unsaved_count
        self._memory: Spool | None = None
        self.unsaved = 0  # batches that would be lost with this process
        self._resting_until = 0.0
        self._lock = threading.RLock()

    def append(self, owner: str, encode: Callable[[str, int], bytes]) -> bytes:
        """Store the next batch of `owner`, and return it."""
        return self._store(lambda spool: spool.append(self._federation, owner, encode, local=self._local))

    def extend(self, payloads: Sequence[bytes]) -> bool:
        """Store batches that already have their numbers, and say whether there was room for them all."""
        return self._store(lambda spool: spool.extend(self._federation, payloads, local=self._local))

    def spools(self) -> Iterator[Spool]:
        """The spools that may hold batches. A disk that has failed is left out for as long as it does not open."""
        if self._memory is not None:
            yield self._memory
        if self._memory is None or self.disk.opens():
            yield self.disk

    def save(self) -> None:
        """Move what waits in memory to the disk, if that now takes it."""
        if self.unsaved and self._memory is not None and time.monotonic() >= self._resting_until:
            with suppress(FedgaugeError):
                self._memory.drain(self._to_disk)
            self.recount()

    def recount(self) -> None:
        """Update `unsaved`, after batches have entered or left the memory."""
        with self._lock:
            if self._memory is not None:
                if not (waiting := self._memory.waiting()):
                    self._memory.dropped = 0  # the batches that show their gaps have left
                self.unsaved = waiting + self._memory.dropped
                if self._unsaved_count:
                    self._unsaved_count.set(self.unsaved)

    def _store(self, write: Callable[[Spool], _Result]) -> _Result:
        if time.monotonic() >= self._resting_until:
            with suppress(FedgaugeError):
                return self._on_disk(write)
        with self._lock:
            self._memory = self._memory or Spool(None, _MEMORY_BYTES)
            stored = write(self._memory)
            self.recount()
        return stored

    def _to_disk(self, records: Sequence[Record]) -> None:
        payloads = [record.payload for record in records]
        self._on_disk(lambda spool: spool.extend(self._federation, payloads, local=self._local))

    def _on_disk(self, write: Callable[[Spool], _Result]) -> _Result:
        started = time.monotonic()
        try:
            return write(self.disk)
        except FedgaugeError as error:
            warn_once("spool", f"{error} Events wait in memory, and are lost if this process ends first.")
            if (seconds := time.monotonic() - started) > _SLOW_SECONDS:
                self._resting_until = time.monotonic() + _REST_FACTOR * seconds
            raise
