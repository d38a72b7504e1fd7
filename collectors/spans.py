"""A stretch of measured work, reported in slices while it runs."""

import os
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass

from fedgauge.collectors.meters.ledger import Ledger
from fedgauge.collectors.meters.meter import Draw


@dataclass(frozen=True, slots=True)
class Slice:
    draws: list[Draw]
    seconds: float
    first: bool
    failed: bool


class Span:
    """Starts measuring when it is made. `on_error` gets the failures of the slicing thread."""

    def __init__(
        self,
        ledger: Ledger,
        slice_seconds: float,
        report: Callable[[Slice], None],
        on_error: Callable[[Exception], None],
    ) -> None:
        self._ledger, self._slice_seconds = ledger, slice_seconds
        self._report, self._on_error = report, on_error
        self._lock = threading.RLock()
        self._ended = threading.Event()
        self.pid = os.getpid()
        self._first = True
        self._since = time.monotonic()
        self._account = ledger.open()
        try:
            threading.Thread(target=self._tick, name="fedgauge-span", daemon=True).start()
        except RuntimeError as error:  # out of threads: the span still reports when it ends
            on_error(error)

    def cut(self) -> None:
        """Report what has been used so far."""
        self._take(last=False, failed=False)

    def end(self, *, failed: bool) -> None:
        self._take(last=True, failed=failed)

    def _take(self, *, last: bool, failed: bool) -> None:
        with self._lock:
            if self._ended.is_set():
                return
            if last:
                self._ended.set()
            draws = self._ledger.take(self._account, close=last)
            start, self._since = self._since, time.monotonic()
            first, self._first = self._first, False
            self._report(Slice(draws, self._since - start, first, failed))

    def _tick(self) -> None:
        while not self._ended.wait(min(self._slice_seconds, self._ledger.poll_seconds)):
            try:
                if time.monotonic() - self._since >= self._slice_seconds:
                    self.cut()
                else:
                    self._ledger.keep_up()
            except Exception as error:
                self._on_error(error)
