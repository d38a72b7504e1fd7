"""A federation's undelivered batches, which all of a process's collectors with one destination share."""

import time
from collections.abc import Callable, Sequence
from contextlib import closing
from weakref import WeakSet

from fedgauge.collectors.delivery.buffer import BatchBuffer
from fedgauge.collectors.delivery.spool import Spool
from fedgauge.collectors.delivery.spool_files import UnsavedCount, destination_id
from fedgauge.collectors.uninterrupted import uninterrupted
from fedgauge.settings import Settings
from fedgauge.transports.transport import Record

_POLL_SECONDS = 0.001


class Outbox:
    """The batches of one federation that wait for one destination. Only `flush` ever waits for that.

    `ask` has its sender make an attempt, at once if its second argument is true, and gives the request's number.
    """

    def __init__(self, federation: str, settings: Settings, ask: Callable[["Outbox", bool], int]) -> None:
        self.federation, self._ask, self._is_local = federation, ask, settings.url is None
        # A destination that was not sent a stream's first batches would report them missing.
        self._destination = destination_id(settings)
        spool = Spool.for_destination(settings, federation)
        unsaved_count = UnsavedCount(spool.files) if spool.files else None
        self._buffer = BatchBuffer(federation, spool, local=self._is_local, unsaved_count=unsaved_count)
        # Earlier releases kept every destination's batches in the data folder's spool.
        self._shared = None if self._is_local else Spool.of(settings.data_dir, federation)
        self.users: WeakSet[object] = WeakSet()  # the collectors that are open on it
        self.requests = 0  # raised by each batch and each flush
        self.tried = 0  # the request that the last finished attempt had seen
        self.delivered = 0  # the same, of the last successful attempt
        self.waited_for = 0

    @property
    def unsaved(self) -> int:
        """The number of batches that are only in memory, and would be lost with this process."""
        return self._buffer.unsaved

    @uninterrupted
    def put(self, owner: str, encode: Callable[[str, int], bytes]) -> bytes:
        """Spool the next batch of `owner`, and return it."""
        payload = self._buffer.append(f"{owner}/{self._destination}", encode)
        self.wake()
        return payload

    @uninterrupted
    def forward(self, payloads: Sequence[bytes]) -> bool:
        """Spool batches that another node has numbered, and say whether there was room for them all."""
        fitted = self._buffer.extend(payloads)
        self.wake()
        return fitted

    @uninterrupted
    def wake(self) -> None:
        """Have the sender look at the spool."""
        self._ask(self, False)

    def flush(self, seconds: float) -> bool:
        """Wait for one attempt at everything spooled so far, and say whether it was all delivered."""
        return self.wait_for(self.hurry(), time.monotonic() + seconds)

    @uninterrupted
    def hurry(self) -> int:
        """Ask for an attempt now, even just after a failure, and give the request's number."""
        self.save()
        return self._ask(self, True)

    def wait_for(self, request: int, deadline: float) -> bool:
        """Wait for the attempt that answers a request, and say whether it delivered everything."""
        # It polls, since an interrupt in a condition's wait can leave its lock held.
        while self.tried < request and time.monotonic() < deadline:
            time.sleep(_POLL_SECONDS)
        self.waited_for = request
        return self.delivered >= request

    @uninterrupted
    def save(self) -> None:
        """Move what waits in memory to the disk, if that now takes it."""
        self._buffer.save()

    def deliver(self, send: Callable[[Sequence[Record]], None]) -> bool:
        """Make one attempt to send everything. False if another process is sending from the same spool."""

        def counted(records: Sequence[Record]) -> None:
            self._buffer.recount()
            send(records)

        self._buffer.save()
        for spool in self._buffer.spools():
            if spool.drain(counted, local=self._is_local) is None:
                return False
            self._buffer.recount()
        if self._shared and self._shared.exists():
            with closing(self._shared) as shared:
                if shared.opens() and shared.drain(send, local=False) is None:
                    return False
        self._shared = None
        return True

    def close(self) -> None:
        """Close the spool, which opens again on next use."""
        self._buffer.disk.close()
