"""Where batches wait: in a spool on disk, or in memory while the disk refuses them."""

from collections.abc import Callable, Iterator, Sequence

from fedgauge.collectors.notices import warn_once
from fedgauge.collectors.spool import Spool
from fedgauge.errors import FedgaugeError

_MEMORY_BATCHES = 20_000
_FULL = "the queue in memory is full, so events are being dropped"


class Backlog:
    """`local` marks the batches as bound for the data folder."""

    def __init__(self, federation: str, disk: Spool, *, local: bool) -> None:
        self._federation, self.disk, self._local = federation, disk, local
        self._memory: Spool | None = None

    def append(self, owner: str, encode: Callable[[str, int], bytes]) -> bytes:
        """Store the next batch of `owner`, and return it."""
        try:
            return self.disk.append(self._federation, owner, encode, local=self._local)
        except FedgaugeError as error:
            memory = self._fall_back(error)
            if memory.waiting() >= _MEMORY_BATCHES:
                # Taking a number and storing nothing lets the report count the batch as missing.
                memory.skip(owner)
                raise FedgaugeError(_FULL) from error
            return memory.append(self._federation, owner, encode, local=self._local)

    def extend(self, payloads: Sequence[bytes]) -> None:
        """Store batches that already have their numbers: all of them, or none."""
        try:
            self.disk.extend(self._federation, payloads, local=self._local)
        except FedgaugeError as error:
            memory = self._fall_back(error)
            if memory.waiting() >= _MEMORY_BATCHES:
                raise FedgaugeError(_FULL) from error
            memory.extend(self._federation, payloads, local=self._local)

    def spools(self) -> Iterator[Spool]:
        """A disk that has failed is left out for as long as it does not open."""
        if self._memory is not None:
            yield self._memory
        if self._memory is None or self.disk.opens():
            yield self.disk

    def _fall_back(self, error: FedgaugeError) -> Spool:
        warn_once("spool", f"{error} Events wait in memory, and are lost if this process ends first.")
        self._memory = self._memory or Spool(None)
        return self._memory
