"""Taking in what killed training processes had spooled for the data folder.

Every run leaves a spool behind. So one is opened only if its files have changed, and listed only if the folder has.
"""

import logging
import os
import sqlite3
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import closing, suppress
from pathlib import Path

from fedgauge.collectors.delivery.spool import Spool
from fedgauge.errors import FedgaugeError
from fedgauge.infra.embedded.read_only import open_read_only
from fedgauge.transports.transport import Transport

# A file's time is coarse, so one that has changed this recently may change again without showing it.
_RECENT_SECONDS = 2.0

_log = logging.getLogger("fedgauge")


class LocalSpools:
    """The spools whose batches are bound for this folder's log."""

    def __init__(self, data_dir: Path, log: Transport) -> None:
        self._folder, self._log = data_dir / "spool", log
        self._listed: object = None
        # By stem, the files of each spool that may hold something, or may come to without a change to the folder.
        self._watched: dict[str, list[str]] = {}
        self._emptied: dict[str, object] = {}
        self._unreadable: set[str] = set()

    def collect(self) -> Iterator[None]:
        """Send what the spools hold to the log. It yields after each spool, so that the caller can do other work."""
        if (version := self._version(["."])) is None or version != self._listed:
            self._listed, self._watched = version, self._list()
        for stem, names in list(self._watched.items()):
            version = self._version(names)
            is_known = version is not None and version == self._emptied.get(stem)
            if is_known or self._empty(stem, names):
                # A count of unsaved batches is reported when its process ends, which changes no file.
                self._emptied[stem] = None if any(name.endswith(".unsaved") for name in names) else version
                if all(name.endswith(".db") for name in names):
                    self._watched.pop(stem, None)
            yield

    def _list(self) -> dict[str, list[str]]:
        found = defaultdict[str, list[str]](list)
        with suppress(OSError):
            for name in sorted(os.listdir(self._folder)):  # noqa: PTH208
                stem = name.partition(".")[0]  # any other destination follows it after a dash
                if "-" not in stem and name.endswith((".db", ".db-wal", ".db-journal", ".unsaved")):
                    found[stem].append(name)
        return {stem: names for stem, names in found.items() if any(name.endswith(".db") for name in names)}

    def _version(self, names: list[str]) -> object:
        """A value that changes when these files do, or None if there is no telling."""
        try:
            found = [(self._folder / name).stat() for name in names]
        except OSError:
            return None
        is_recent = any(abs(time.time() - one.st_mtime) < _RECENT_SECONDS for one in found)
        return None if is_recent else [(one.st_ino, one.st_mtime_ns, one.st_size) for one in found]

    def _empty(self, stem: str, names: list[str]) -> bool:
        """Send all that a spool holds. False if some may be left."""
        path = self._folder / f"{stem}.db"
        if names == [path.name]:  # nobody had it open, and this look leaves no trace in the folder
            with suppress(sqlite3.Error), closing(open_read_only(path, "&immutable=1")) as queue:
                if not queue.execute("SELECT 1 FROM batches LIMIT 1").fetchone():
                    return True
        try:
            with closing(Spool(path)) as spool:
                return spool.drain(self._log.send, local=True) is not None
        except (FedgaugeError, OSError) as error:
            if str(error) not in self._unreadable:
                self._unreadable.add(str(error))
                _log.warning("Spooled events cannot be collected: %s", error)
            return False
