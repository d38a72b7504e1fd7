"""Spans: measured blocks of work, such as one round's training, each reported in slices while it runs."""

import os
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass

from fedgauge.collectors.meters.ledger import Ledger
from fedgauge.collectors.meters.meter import Draw


@dataclass(frozen=True, slots=True)
class Slice:
    """The energy that a span has used since it last reported. `failed` is true if its block raised."""

    draws: list[Draw]
    seconds: float
    first: bool
    failed: bool


class Span:
    """One measured block of work, which reports a slice every `slice_seconds` and when it ends.

    Starts measuring when it is made. `on_error` gets the failures of the slicing thread.
    """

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
        self._ended = False
        self.pid = os.getpid()
        self._first = True
        self._since = time.monotonic()
        self.tick_seconds = min(slice_seconds, ledger.poll_seconds)
        self._ticker = _TICKERS.get(self.pid) or _TICKERS.setdefault(self.pid, _Ticker())
        self._account = ledger.open()
        try:
            self._ticker.add(self)
        except RuntimeError as error:  # out of threads: the span still reports when it ends
            on_error(error)

    def cut(self) -> None:
        """Report what has been used so far."""
        self._take(last=False, failed=False)

    def end(self, *, failed: bool) -> None:
        """Report the last slice."""
        self._ticker.remove(self)
        self._take(last=True, failed=failed)

    def _take(self, *, last: bool, failed: bool) -> None:
        with self._lock:
            if self._ended:
                return
            self._ended = last
            draws = self._ledger.take(self._account, close=last)
            start, self._since = self._since, time.monotonic()
            first, self._first = self._first, False
            self._report(Slice(draws, self._since - start, first, failed))

    def tick(self) -> None:
        """Report a slice if one is due, or else read the meters that must be polled. It never raises."""
        try:
            if time.monotonic() - self._since >= self._slice_seconds:
                self.cut()
            else:
                self._ledger.keep_up()
        except Exception as error:
            self._on_error(error)


class _Ticker:
    """One thread for a process's open spans. Starting one for each would make training wait for the scheduler."""

    def __init__(self) -> None:
        self._due: dict[Span, float] = {}
        self._changed = threading.Condition()
        self._running = False
        self._wakes_at = 0.0

    def add(self, span: Span) -> None:
        with self._changed:
            self._due[span] = time.monotonic() + span.tick_seconds
            if not self._running:
                self._wakes_at = self._due[span]
                threading.Thread(target=self._run, name="fedgauge-spans", daemon=True).start()
                self._running = True
            elif self._due[span] < self._wakes_at:
                self._changed.notify()

    def remove(self, span: Span) -> None:
        with self._changed:
            self._due.pop(span, None)

    def _run(self) -> None:
        while span := self._next():
            span.tick()
            with self._changed:
                if span in self._due:
                    self._due[span] = time.monotonic() + span.tick_seconds

    def _next(self) -> Span | None:
        """Waits for a span that is due. None, which ends the thread, if none is open by then."""
        with self._changed:
            while self._due or time.monotonic() < self._wakes_at:
                if self._due:
                    span = min(self._due, key=self._due.__getitem__)
                    self._wakes_at = self._due[span]
                    if self._wakes_at <= time.monotonic():
                        return span
                self._changed.wait(self._wakes_at - time.monotonic())
            self._running = False
            return None


# By process, since a forked child inherits no thread.
_TICKERS: dict[int, _Ticker] = {}
