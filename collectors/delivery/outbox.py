"""The spool and the background thread that empties it, shared by a process's collectors of one federation."""

import atexit
import os
import random
import threading
import time
from collections.abc import Callable, Sequence
from operator import attrgetter

from fedgauge.collectors.delivery.buffer import BatchBuffer
from fedgauge.collectors.delivery.spool import Spool
from fedgauge.collectors.delivery.spool_files import UnsavedCount
from fedgauge.collectors.notices import warn_once
from fedgauge.settings import Settings
from fedgauge.text import digest
from fedgauge.transports import open_transport
from fedgauge.transports.transport import Record

_FIRST_RETRY_SECONDS = 0.25
_LONGEST_RETRY_SECONDS = 30.0
_BUSY_RETRY_SECONDS = 0.02
# A round's batches come close together, and one send for them all spares the disk and the training thread.
_GATHER_SECONDS = 0.05
# After this long without work the thread ends and closes its connections. The next batch starts another.
_IDLE_SECONDS = 120.0


class Outbox:
    """A federation's undelivered batches, and the background thread that sends them and retries with backoff.

    Only `flush` ever waits for the destination.
    """

    def __init__(self, federation: str, settings: Settings) -> None:
        # Now, and not on the thread that sends: a fork during an import leaves the child unable to finish it.
        import filelock  # noqa: F401

        self._settings = settings
        self._transport = open_transport(settings)
        spool = Spool.of(settings.data_dir, federation, settings.spool_max_mb * 1e6)
        unsaved_count = UnsavedCount(spool.files) if spool.files else None
        self._buffer = BatchBuffer(federation, spool, local=settings.url is None, unsaved_count=unsaved_count)
        # A destination that was not sent a stream's first batches would report them missing.
        self._destination = digest(f"{settings.url} {settings.topic_prefix}")[:8]
        self._pid = os.getpid()
        # The global generator belongs to the training code, whose results may depend on its state.
        self._jitter = random.Random()

        self._changed = threading.Condition()
        self._running = False
        self._hurry = False
        self._requests = 0  # raised by each batch and each flush
        self._tried = 0  # the request that the last finished attempt had seen
        self._delivered = 0  # the same, of the last successful attempt
        self._waited_for = 0
        atexit.register(self._at_exit)

    @property
    def unsaved(self) -> int:
        """The number of batches that are only in memory, and would be lost with this process."""
        return self._buffer.unsaved

    def put(self, owner: str, encode: Callable[[str, int], bytes]) -> bytes:
        """Spool the next batch of `owner`, and return it."""
        payload = self._buffer.append(f"{owner}/{self._destination}", encode)
        self.wake()
        return payload

    def forward(self, payloads: Sequence[bytes]) -> bool:
        """Spool batches that another node has numbered, and say whether there was room for them all."""
        fitted = self._buffer.extend(payloads)
        self.wake()
        return fitted

    def wake(self, *, hurry: bool = False) -> int:
        """Have the sender look at the spool. `hurry` cuts short its wait after a failure."""
        with self._changed:
            is_idle = self._delivered == self._requests
            self._requests += 1
            self._hurry |= hurry
            if not self._running:
                threading.Thread(target=self._run, name="fedgauge-sender", daemon=True).start()
                self._running = True
            if is_idle or hurry:
                self._changed.notify_all()
            return self._requests

    def flush(self, seconds: float) -> bool:
        """Wait for one attempt at everything spooled so far, and say whether it was all delivered."""
        self._buffer.save()
        with self._changed:
            request = self._waited_for = self.wake(hurry=True)
            self._changed.wait_for(lambda: self._tried >= request, timeout=seconds)
            return self._delivered >= request

    def _at_exit(self) -> None:
        # A forked child inherits this handler, but not the thread.
        if os.getpid() == self._pid:
            self._buffer.save()
            if self._running and max(self._delivered, self._waited_for) < self._requests:
                self.flush(self._settings.flush_seconds)

    def _run(self) -> None:
        pause = _FIRST_RETRY_SECONDS
        while request := self._next_request():
            try:
                self._deliver()
            except Exception as error:
                warn_once("send", f"{error} Training goes on, and events wait to be sent.")
                with self._changed:
                    self._tried = request
                    self._changed.notify_all()
                    self._changed.wait_for(lambda: self._hurry, timeout=pause * self._jitter.uniform(0.5, 1))
                pause = min(2 * pause, _LONGEST_RETRY_SECONDS)
            else:
                with self._changed:
                    self._tried = self._delivered = request
                    self._changed.notify_all()
                pause = _FIRST_RETRY_SECONDS
        self._transport.close()
        self._buffer.disk.close()

    def _next_request(self) -> int | None:
        with self._changed:
            self._running = self._changed.wait_for(lambda: self._delivered < self._requests, _IDLE_SECONDS)
            if self._running:
                self._changed.wait_for(lambda: self._hurry, _GATHER_SECONDS)
            self._hurry = False
            return self._requests if self._running else None

    def _deliver(self) -> None:
        self._buffer.save()
        for spool in self._buffer.spools():
            while spool.drain(self._send) is None:
                time.sleep(_BUSY_RETRY_SECONDS)
            self._buffer.recount()

    def _send(self, records: Sequence[Record]) -> None:
        self._buffer.recount()
        self._transport.send(records)


_delivery_settings = attrgetter(
    *("data_dir", "spool_max_mb", "url", "topic_prefix", "token", "ca_file"),
    *("kafka_user", "kafka_password", "kafka_mechanism", "kafka_tls"),
)
_OUTBOXES: dict[tuple[object, ...], Outbox] = {}


def process_outbox(federation: str, settings: Settings) -> Outbox:
    """This process's outbox for a federation and a destination.

    A thousand simulated clients share one thread and one connection. A forked child gets its own.
    """
    key = (os.getpid(), federation, *_delivery_settings(settings))
    return _OUTBOXES.get(key) or _OUTBOXES.setdefault(key, Outbox(federation, settings))
