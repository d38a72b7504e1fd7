"""Spans: measured blocks of work, such as one round's training, each reported in slices while it runs."""

import os
import threading
import time
from collections.abc import Callable, Collection
from contextlib import AbstractContextManager
from typing import NamedTuple

from fedgauge.collectors.meters.idle import IdlePower
from fedgauge.collectors.meters.ledger import Account, Ledger
from fedgauge.collectors.meters.meter import Draw
from fedgauge.collectors.ticker import process_ticker
from fedgauge.collectors.uninterrupted import uninterrupted


class Slice(NamedTuple):
    """The energy that a span has used since it last reported, and the meters' doubts about it.

    `failed` is true if its block raised. `idle` is the machine's idle power, as measured so far.
    """

    draws: list[Draw]
    seconds: float
    first: bool
    failed: bool
    doubts: Collection[str] = ()
    idle: IdlePower | None = None


class Span:
    """One measured block of work, which reports a slice every `slice_seconds` and when it ends.

    No method raises: each runs inside `contained()`, which reports what goes wrong.
    """

    def __init__(
        self,
        owner: object,
        slice_seconds: float,
        report: Callable[[Slice], None],
        contained: Callable[[], AbstractContextManager[None]],
    ) -> None:
        self._slice_seconds, self._report, self._contained = slice_seconds, report, contained
        self._lock = threading.RLock()
        self._open: tuple[Ledger, Account] | None = None
        self._first, self._since = True, 0.0
        self.owner, self.pid = owner, os.getpid()
        self.tick_seconds = slice_seconds

    @uninterrupted
    def begin(self, ledger_of: Callable[[], Ledger]) -> None:
        """Start measuring."""
        with self._contained():
            ledger = ledger_of()
            self.tick_seconds = min(self._slice_seconds, ledger.poll_seconds)
            self._since = time.monotonic()
            self._open = ledger, ledger.open()
            process_ticker().add(self)

    @uninterrupted
    def cut(self, *, failed: bool = False) -> None:
        """Report what has been used so far."""
        self._take(last=False, failed=failed)

    @uninterrupted
    def end(self, *, failed: bool) -> None:
        """Report the last slice, unless the span has ended or never began."""
        process_ticker().remove(self)
        self._take(last=True, failed=failed)

    def tick(self) -> None:
        """Report a slice if one is due, or else read the meters that must be polled."""
        if time.monotonic() - self._since >= self._slice_seconds:
            self.cut()
        elif opened := self._open:
            with self._contained():
                opened[0].keep_up()

    def _take(self, *, last: bool, failed: bool) -> None:
        with self._lock, self._contained():
            if self._open is None:
                return
            ledger, account = self._open
            if last:
                self._open = None
            taken = ledger.take(account, close=last)
            start, self._since = self._since, time.monotonic()
            first, self._first = self._first, False
            draws = list(taken.draws.values())
            self._report(Slice(draws, self._since - start, first, failed, taken.doubts, ledger.idle_power()))


def open_spans() -> list[Span]:
    """This process's spans that have begun and not ended."""
    return [one for one in process_ticker().tasks() if isinstance(one, Span)]
