"""The files of a data folder that a backup keeps, and copying them while they are in use."""

import re
import shutil
import sqlite3
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path

from fedgauge.errors import InputError, UnavailableError
from fedgauge.files import private_folder
from fedgauge.infra.embedded.read_only import is_read_only

_LOG, _SERIES = "log.db", "series.db"
# All else in a data folder is a cache, a lock, or the local servers'.
_SMALL_FILES = ("alerts.db", "key", "hardware.json")
_FOLDERS = ("relay", "spool", "imports")
_PASSING = ("-wal", "-shm", "-journal", ".lock", ".new")
_WAIT_SECONDS = 60


def is_kept(name: str) -> bool:
    """Whether a backup may hold a file at this path within the data folder."""
    return name in (_LOG, _SERIES, *_SMALL_FILES) or bool(re.fullmatch(rf"({'|'.join(_FOLDERS)})/\w[\w.-]*", name))


def require_unused(data_dir: Path) -> None:
    """Raise InputError if the folder has anything that a restored file would replace, or be mixed with."""
    # A write-ahead log that was left behind would be applied to the restored file.
    patterns = (f"{_LOG}*", f"{_SERIES}*", "alerts.db*", *_SMALL_FILES, *_FOLDERS)
    if found := sorted({path.name for pattern in patterns for path in data_dir.glob(pattern)}):
        raise InputError(
            f"{data_dir} already has {', '.join(found)}. Stop all that uses it and move it away, "
            "or set FEDGAUGE_DATA_DIR to a new folder."
        )


def copy_small_files(data_dir: Path, copy: Path) -> None:
    """Copy the alerts, the key, the hardware table, the spools and the journals of imports."""
    # Listed as they are reached, since a batch goes from a relay's spool to the other kind.
    for pattern in (*_SMALL_FILES, *(f"{folder}/*" for folder in _FOLDERS)):
        for source in sorted(data_dir.glob(pattern)):
            name = source.relative_to(data_dir)
            if is_kept(name.as_posix()) and source.is_file() and not source.name.endswith(_PASSING):
                target = private_folder(copy / name.parent) / name.name
                with suppress(FileNotFoundError):  # its owner has just removed it
                    (_copy_small_database if source.suffix == ".db" else shutil.copyfile)(source, target)


def copy_log_and_series(data_dir: Path, copy: Path) -> None:
    """Copy both as they stood at one instant. Writers wait for that instant, and not for the copying.

    Series that were newer than the log would pass over the next batches. Older ones would lack any that had since been
    counted and pruned.
    """
    if not (data_dir / _LOG).is_file():
        raise InputError(f"{data_dir} has no event log to back up. Check FEDGAUGE_DATA_DIR and FEDGAUGE_URL.")
    if is_read_only(data_dir):
        raise InputError(
            f"{data_dir} is read-only. Run this as its owner, or if nothing writes there, copy the folder."
        )
    with ExitStack() as opened:
        with closing(_connect(data_dir / _LOG)) as lock:
            lock.execute("BEGIN IMMEDIATE")
            names = [name for name in (_SERIES, _LOG) if (data_dir / name).is_file()]
            snapshots = {name: opened.enter_context(_snapshot(data_dir / name)) for name in names}
        for name, snapshot in snapshots.items():
            _save(snapshot, copy / name)


def _copy_small_database(source: Path, target: Path) -> None:
    try:
        with _snapshot(source) as snapshot:
            _save(snapshot, target)
    except sqlite3.DatabaseError as error:
        if source.exists() and not error.sqlite_errorname.startswith(("SQLITE_CORRUPT", "SQLITE_NOTADB")):
            raise UnavailableError(f"No backup was made: cannot copy {source}: {error}.") from error
        # A damaged spool stays in its folder, and some of its batches may yet be read.
        shutil.copyfile(source, target)


def _connect(path: Path) -> sqlite3.Connection:
    """Connect to a file without creating or migrating it."""
    return sqlite3.connect(f"{path.absolute().as_uri()}?mode=rw", _WAIT_SECONDS, isolation_level=None, uri=True)


@contextmanager
def _snapshot(path: Path) -> Iterator[sqlite3.Connection]:
    """A connection that goes on seeing the file as it is now."""
    with closing(_connect(path)) as connection:
        connection.execute("BEGIN")
        connection.execute("SELECT count(*) FROM sqlite_master").fetchall()
        yield connection


def _save(snapshot: sqlite3.Connection, target: Path) -> None:
    """SQLite's online backup. It would begin again after each write by another process, but a snapshot sees none."""
    with closing(sqlite3.connect(target)) as copy:
        snapshot.backup(copy)
