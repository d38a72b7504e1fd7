"""Sharing one thread among federations, so that neither the long work nor the failure of one holds up another."""

import logging
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

from fedgauge.errors import FedgaugeError, UnavailableError
from fedgauge.model.series import Series

# Work that has taken this much CPU time is long, and so is that federation's next.
_LONG_SECONDS = 0.25
_FIRST_RETRY_SECONDS, _LONGEST_RETRY_SECONDS = 2.0, 300.0

_log = logging.getLogger("fedgauge")


class Turns:
    """The federations that have work waiting, in two queues: short work, and long work or a backlog.

    `step` does one slice of a federation's work, and returns whether there is more.
    """

    def __init__(self, step: Callable[[str], bool]) -> None:
        self._step = step
        # Each in the order of turns, with the CPU time that the work has taken so far.
        self.short: dict[str, float] = {}
        self.long: dict[str, float] = {}
        self._were_long: set[str] = set()

    def __bool__(self) -> bool:
        return bool(self.short or self.long)

    def add(self, federation: str, *, is_backlog: bool = False) -> None:
        """Queue a federation. One that is queued keeps its place, unless that is in a backlog."""
        if federation in self._were_long or (is_backlog and federation not in self.short):
            self.long.setdefault(federation, 0.0)
        else:
            self.short.setdefault(federation, self.long.pop(federation, 0.0))

    def drop(self, federation: str) -> None:
        """Forget a federation."""
        self.short.pop(federation, None)
        self.long.pop(federation, None)
        self._were_long.discard(federation)

    def take(self, short_seconds: float, long_seconds: float) -> None:
        """Give each queue turns until it is empty or has had its time. Any time above 0 is at least one turn."""
        for queue, seconds in ((self.short, short_seconds), (self.long, long_seconds)):
            deadline = time.monotonic() + seconds
            while queue and seconds > 0:
                self._turn(queue)
                seconds = deadline - time.monotonic()

    def _turn(self, queue: dict[str, float]) -> None:
        name, began = next(iter(queue)), time.thread_time()
        has_more = self._step(name)  # if it raises, the federation keeps its place
        taken = queue.pop(name) + time.thread_time() - began
        if taken > _LONG_SECONDS:
            self._were_long.add(name)
            queue = self.long
        elif not has_more:
            self._were_long.discard(name)
        if has_more:
            queue[name] = taken


class _Failure(NamedTuple):
    kind: type
    pause: float
    retry_at: float


class Failures:
    """The federations for which some work fails. Each is logged when it begins, and tried again ever less often.

    `what` names the work in the log, with %r for the federation.
    """

    def __init__(self, series: Series, what: str) -> None:
        self._series, self._what = series, what
        self._failures: dict[str, _Failure] = {}

    def __contains__(self, federation: str) -> bool:
        return federation in self._failures

    @contextmanager
    def caught(self, federation: str, now: float) -> Iterator[None]:
        """Note an error of the block as this federation's. That of a store which is away as a whole is raised."""
        try:
            yield
        except Exception as error:
            if isinstance(error, UnavailableError):
                self._series.federation("")
            before = self._failures.get(federation)
            if before is None or before.kind is not type(error):
                message, is_expected = f"{self._what}, and will be tried again: %s", isinstance(error, FedgaugeError)
                _log.error(message, federation, error, exc_info=not is_expected)
            pause = min(2 * before.pause, _LONGEST_RETRY_SECONDS) if before else _FIRST_RETRY_SECONDS
            self._failures[federation] = _Failure(type(error), pause, now + pause)

    def clear(self, federation: str) -> None:
        """Note that a federation's work has succeeded, or that it is gone."""
        self._failures.pop(federation, None)

    def due(self, now: float) -> list[str]:
        """The federations that are to be tried again."""
        return [name for name, failure in self._failures.items() if not 0 < failure.retry_at - now <= failure.pause]
