"""A client's end of the relay."""

import json
from collections.abc import Callable, Mapping
from contextlib import suppress

from fedgauge.collectors.delivery.buffer import BatchBuffer
from fedgauge.collectors.delivery.spool import Spool
from fedgauge.collectors.notices import warn_once
from fedgauge.collectors.uninterrupted import uninterrupted
from fedgauge.errors import FedgaugeError
from fedgauge.settings import Settings


class RelayOutbox:
    """An outbox with no thread and no connection, whose batches stay until a note acknowledges them."""

    def __init__(self, settings: Settings, federation: str, node: str) -> None:
        self._node = node
        spool = Spool.for_relay(settings.data_dir, federation, node, settings.spool_max_mb * 1e6)
        self._buffer = BatchBuffer(federation, spool, local=False)

    @property
    def unsaved(self) -> int:
        """The number of batches that are only in memory, and would be lost with this process."""
        return self._buffer.unsaved

    @uninterrupted
    def put(self, owner: str, encode: Callable[[str, int], bytes]) -> bytes:
        """Spool the next batch of `owner`, and return it."""
        # The prefix lets the server check that no client uses up the numbers of another's stream.
        return self._buffer.append(owner, lambda stream, seq: encode(f"{self._node}.{stream}", seq))

    @uninterrupted
    def waiting(self) -> list[str]:
        """The oldest unacknowledged batches, as many as one parcel takes."""
        batches: list[str] = []
        for spool in self._buffer.spools():
            try:
                batches += [payload.decode(errors="replace") for _, _, payload in spool.oldest()]
            except (FedgaugeError, OSError) as error:  # what waits in memory can still go
                warn_once("spool", f"the spool cannot be read: {error}")
        return batches

    @uninterrupted
    def acknowledge(self, received: Mapping[str, int]) -> None:
        """Delete the batches that the server has stored. `received` has each stream's highest `seq`."""
        for spool in self._buffer.spools():
            if received and spool.opens():
                spool.forget([row for row, _, payload in spool.oldest() if _is_acknowledged(payload, received)])

    def wake(self) -> None:
        """Do nothing, since no batch can leave before the next reply."""

    @uninterrupted
    def flush(self, seconds: float) -> bool:
        """Say, without waiting, whether every batch has been acknowledged."""
        return not any(spool.waiting() for spool in self._buffer.spools())

    @uninterrupted
    def close(self) -> None:
        """Close the spool, which opens again on next use."""
        self._buffer.disk.close()


def _is_acknowledged(payload: bytes, received: Mapping[str, int]) -> bool:
    """A batch that is too damaged to name itself can never be acknowledged. Its number shows as missing."""
    with suppress(ValueError, LookupError, TypeError):
        batch = json.loads(payload)
        return bool(batch["seq"] <= received.get(batch["stream"], 0))
    return True
