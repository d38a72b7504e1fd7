"""Finds the gaps in which none of a machine's processes has a span open."""

import json
import os
import platform
import time
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from fedgauge.files import private_folder
from fedgauge.text import digest

_FOLDER_VERSION = 1
_RENEW_SECONDS = 10
# Meters are read at least every 30 s within a span, so a marker that is this old was left by a killed process.
_SILENT_SECONDS = 90


class Snapshot(NamedTuple):
    """A machine's running totals at one instant: two clocks, the CPU time of all processes, and joules by counter."""

    monotonic_seconds: float
    wall_seconds: float
    busy_seconds: float
    joules: dict[str, float]


class Gaps:
    """One process's view of a folder that tells when the machine's latest gap began. Methods may raise OSError.

    A process keeps a marker there while it works. The last to stop leaves a snapshot, and the first to start takes it.
    There is no lock: a snapshot that is left just as another process starts is ignored while that one works, and
    replaced when it stops.
    """

    def __init__(self, data_dir: Path) -> None:
        self._folder = data_dir / "gaps" / f"{digest(platform.node())}.v{_FOLDER_VERSION}"
        self._marker = self._folder / f"{os.getpid()}-{id(self)}.working"
        self._start = self._folder / "start.json"
        self._renewed_at = 0.0

    def start_work(self) -> Snapshot | None:
        """Mark this process as working. If that ends a gap, give the snapshot from its start."""
        start = None
        with suppress(FileNotFoundError, ValueError, TypeError):  # taken by another process, or still being written
            start = Snapshot(**json.loads(self._start.read_bytes()))
        if start and self._others_work():
            start = None
        self._mark()
        self._start.unlink(missing_ok=True)
        return start

    def keep_working(self) -> None:
        """Show that this process is still alive."""
        if time.monotonic() - self._renewed_at >= _RENEW_SECONDS:
            self._mark()

    def stop_work(self, now: Snapshot) -> None:
        """Remove this process's marker. If it was the last, a gap starts at `now`."""
        self._marker.unlink(missing_ok=True)
        if not self._others_work():
            with open(self._start, "w", opener=lambda path, flags: os.open(path, flags, 0o600)) as file:
                file.write(json.dumps(now._asdict()))

    def _mark(self) -> None:
        self._renewed_at = time.monotonic()
        private_folder(self._folder)
        self._marker.touch(mode=0o600)

    def _others_work(self) -> bool:
        for marker in self._folder.iterdir():
            if marker.suffix == self._marker.suffix and marker != self._marker:
                with suppress(FileNotFoundError):
                    if abs(time.time() - marker.stat().st_mtime) < _SILENT_SECONDS:
                        return True
                    marker.unlink()
        return False
