"""A log that stays small, however often something goes wrong."""

import logging
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import TextIO

_MESSAGES_PER_PERIOD = 20
_FIRST_PERIOD_SECONDS, _LONGEST_PERIOD_SECONDS = 60.0, 3600.0
_LONGEST_ENTRY_CHARS = 8_000


@dataclass(slots=True)
class _Period:
    """What one place in the code has logged since `start`."""

    start: float
    seconds: float
    room: int
    left_out: int = 0
    last: str = ""


class BoundedHandler(logging.StreamHandler[TextIO]):
    """Writes to standard error, but only so many messages from each place in the code, and counts the others.

    A place may write 20 messages a minute, or one traceback of each type of error. A line at the end of the minute
    gives the number that were left out, and the last of them. While that goes on, the period doubles, up to an hour.
    """

    def __init__(self, stream: TextIO | None = None, clock: Callable[[], float] = time.monotonic) -> None:
        super().__init__(stream)
        self._clock = clock
        self._periods: dict[object, _Period] = {}

    def emit(self, record: logging.LogRecord) -> None:
        """Write a message, or only count it."""
        try:
            is_written = self._has_room_for(record)
        except Exception:  # such as arguments that do not fit the message, which must not reach the caller
            self.handleError(record)
            return
        if is_written:
            super().emit(record)

    def format(self, record: logging.LogRecord) -> str:
        """A message as text. A long one loses its middle."""
        entry, half = super().format(record), _LONGEST_ENTRY_CHARS // 2
        return entry if len(entry) <= 2 * half else f"{entry[:half]} [...] {entry[-half:]}"

    def close(self) -> None:
        """Write the counts that are still due."""
        for period in list(self._periods.values()):
            self._write_count(period)
        super().close()

    def _has_room_for(self, record: logging.LogRecord) -> bool:
        # By place and not by text, which may hold an address or a number that differs each time.
        error = record.exc_info[1] if record.exc_info else None
        place, now = (record.name, record.pathname, record.lineno, type(error)), self._clock()
        period = self._periods.get(place)
        if period is None or now >= period.start + period.seconds:
            seconds = _FIRST_PERIOD_SECONDS
            if period is not None:
                self._write_count(period)
                if period.last and now < period.start + 2 * period.seconds:
                    seconds = min(2 * period.seconds, _LONGEST_PERIOD_SECONDS)
            period = self._periods[place] = _Period(now, seconds, _MESSAGES_PER_PERIOD if error is None else 1)
        if period.room:
            period.room -= 1
            return True
        if not period.last:
            timer = threading.Timer(period.start + period.seconds - now, self._write_count, [period])
            timer.daemon = True
            timer.start()
        period.last = record.getMessage().strip() + ("" if error is None else f": {error!r}") or "(empty)"
        period.left_out += 1
        return False

    def _write_count(self, period: _Period) -> None:
        self.acquire()
        try:
            if period.left_out:
                message = f"Left out {period.left_out:,} more of the same kind. The last: {period.last}"
                period.left_out = 0
                super().emit(logging.makeLogRecord({"msg": message}))
        finally:
            self.release()
