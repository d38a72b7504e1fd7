"""Shares a machine evenly among the processes that have a span open on it, for meters that cannot tell them apart."""

import json
import os
import platform
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from fedgauge.collectors.notices import doubt
from fedgauge.files import private_folder
from fedgauge.text import digest

_FILE_VERSION = 1
_LOCK_SECONDS = 1
# A worker that has not been heard of for this long was killed, even if another process now has its id.
_SILENT_SECONDS = 60


class TimeShare:
    """This process's share of the machine's time, among the processes that have a span open.

    A file holds who is working, and a clock that runs at one over their number. A share is read off that clock.
    """

    def __init__(self, data_dir: Path, clock: Callable[[], float] = time.monotonic) -> None:
        self._path = data_dir / "turns" / f"{digest(platform.node())}.v{_FILE_VERSION}.json"
        self._me, self._clock = f"{os.getpid()}/{id(self)}", clock
        self._working = False
        self._last = (clock(), 0.0)

    def set_working(self, working: bool) -> None:
        """Tell the other processes whether this one has a span open."""
        self._working = working
        self._lap()

    def lap(self) -> float:
        """This process's share of the time since the previous call."""
        return self._lap() if self._working else 0.0

    def _lap(self) -> float:
        try:
            now, shared = self._advance()
        except OSError as error:
            doubt("this machine's energy cannot be shared with its other clients, so all of it counts.", error)
            return 1.0
        (before, shared_before), self._last = self._last, (now, shared)
        return min((shared - shared_before) / (now - before), 1.0) if now > before and shared > shared_before else 1.0

    def _advance(self) -> tuple[float, float]:
        from filelock import FileLock
        from psutil import pid_exists

        private_folder(self._path.parent)
        with FileLock(self._path.with_suffix(".lock"), timeout=_LOCK_SECONDS, mode=0o600):
            now = self._clock()
            at, shared, workers = now, 0.0, {}
            with suppress(FileNotFoundError, ValueError, TypeError):
                at, shared, workers = json.loads(self._path.read_bytes())
            workers = {
                name: seen
                for name, seen in workers.items()
                if name == self._me or (0 <= now - seen < _SILENT_SECONDS and pid_exists(int(name.split("/")[0])))
            }
            shared += max(0.0, now - at) / max(1, len(workers))
            workers.pop(self._me, None)
            self._path.write_text(json.dumps([now, shared, workers | ({self._me: now} if self._working else {})]))
        return now, shared
