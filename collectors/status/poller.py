"""The thread that reads a federation's totals for as long as a loop asks for them."""

import _thread
import math
import threading
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from queue import Empty, SimpleQueue
from weakref import WeakSet

from fedgauge.collectors.notices import warn_once
from fedgauge.collectors.published import Account, Contributor, Usage
from fedgauge.collectors.status.estimate import Known, learn
from fedgauge.collectors.status.totals import Source
from fedgauge.errors import FedgaugeError

# A span's meter sees this thread too, so it rests for a multiple of a read's CPU time. The cheapest read shows what
# polling itself costs. Pricing new batches costs the same however seldom it is done, so that earns a shorter rest.
_REST_PER_CHEAPEST_READ, _REST_PER_READ = 100, 10
_SHORTEST_REST_SECONDS, _LONGEST_REST_SECONDS = 0.02, 10.0
_RETRY_SECONDS = 1.0
_LONGEST_UNASKED_SECONDS = 30.0
_JOIN_SECONDS, _POLL_SECONDS = 0.25, 0.001
_DELIVERIES_KEPT = 100


class Poller:
    """Reads one source for all of a process's collectors. `known` and `trouble` can be read without a lock.

    It reads after each `ask`, and less and less often between two, so the figures are fresh for a loop of any pace.
    `is_delivered` says whether all that the process has spooled has reached its destination.
    """

    def __init__(self, source: Source, account: Account, kwh_per_byte: float, is_delivered: Callable[[], bool]) -> None:
        self._source, self._account, self._kwh_per_byte = source, account, kwh_per_byte
        self._is_delivered = is_delivered
        self.known: Known | None = None
        self.trouble: str | None = None
        self._askers: WeakSet[Contributor] = WeakSet()
        self._is_asked, self._asked_at, self._not_before = False, 0.0, 0.0
        self._wake: SimpleQueue[None] = SimpleQueue()
        self._serving = threading.Lock()
        self._is_starting, self._cheapest_seconds = False, math.inf
        self._thread: threading.Thread | None = None
        self._deliveries: deque[tuple[float, int, Usage]] = deque(maxlen=_DELIVERIES_KEPT)

    def ask(self, asker: Contributor) -> None:
        """Have the totals read soon, and go on reading them until `asker` is closed. It never waits."""
        if not asker.is_closed:
            self._askers.add(asker)
        was_asked, self._is_asked, self._asked_at = self._is_asked, True, time.monotonic()
        if self._serving.locked():
            if not was_asked:
                self._wake.put(None)
        elif self._askers or self._asked_at >= self._not_before:
            self._is_starting = True
            # `Thread.start` waits for the thread, and an interrupt there can leave a lock held.
            _thread.start_new_thread(self._start, ())

    def release(self, asker: Contributor) -> None:
        """Stop reading for a collector. The last one ends the thread."""
        if asker not in self._askers:
            return
        self._askers.discard(asker)
        if not self._askers:
            self._wake.put(None)
            deadline = time.monotonic() + _JOIN_SECONDS
            while self._is_starting and time.monotonic() < deadline:
                time.sleep(_POLL_SECONDS)
            if self._thread:
                self._thread.join(deadline - time.monotonic())

    def _start(self) -> None:
        if self._serving.acquire(blocking=False):
            thread = threading.Thread(target=self._serve, name="fedgauge-status", daemon=True)
            try:
                thread.start()
                self._thread = thread
            except RuntimeError:  # out of threads, or the interpreter is ending
                self._serving.release()
        self._is_starting = False

    def _serve(self) -> None:
        try:
            while self._wait_until_due():
                self._is_asked, used = False, time.thread_time()
                self._read()
                self._not_before = time.monotonic() + self._rest_after(time.thread_time() - used)
        finally:
            self._serving.release()

    def _rest_after(self, cpu_seconds: float) -> float:
        if self.trouble:
            return _RETRY_SECONDS
        # The first read also sets things up, and so says little of the next.
        is_first, self._cheapest_seconds = self._cheapest_seconds == math.inf, min(cpu_seconds, self._cheapest_seconds)
        rest = max(_REST_PER_READ * cpu_seconds, 0 if is_first else _REST_PER_CHEAPEST_READ * self._cheapest_seconds)
        return min(max(rest, _SHORTEST_REST_SECONDS), _LONGEST_REST_SECONDS)

    def _wait_until_due(self) -> bool:
        """False, which ends the thread, once no open collector has asked."""
        now = time.monotonic()
        unasked_due = max(self._not_before, now + min((now - self._asked_at) / 2, _LONGEST_UNASKED_SECONDS))
        while (left := (self._not_before if self._is_asked else unasked_due) - time.monotonic()) > 0 and self._askers:
            with suppress(Empty):
                self._wake.get(timeout=left)
        return left <= 0 and (self._is_asked or bool(self._askers))

    def _read(self) -> None:
        try:
            before = self._account.now
            if self._is_delivered():
                self._deliveries.append((time.monotonic(), before.attempt, before.spooled))
            asked_at = time.monotonic()
            totals = self._source.read()
            after = self._account.now
            if after.attempt == before.attempt:
                counted = before.spooled if totals.has_spool else self._delivered(asked_at, totals.lag_seconds)
                self.known = learn(self.known, totals, asked_at, after, counted, self._kwh_per_byte)
            self.trouble = None
        except Exception as error:
            self.trouble = str(error) if isinstance(error, FedgaugeError) else f"Reading failed: {error!r}."
            warn_once("status", f"status() cannot read the federation's totals. {self.trouble}")

    def _delivered(self, asked_at: float, lag_seconds: float | None) -> Usage | None:
        """What was delivered so early that a source with this lag has counted it."""
        if lag_seconds is not None:
            for at, attempt, usage in reversed(self._deliveries):
                if at <= asked_at - lag_seconds and attempt == self._account.now.attempt:
                    return usage
        return None
