"""Checks of the data folder's files, and of whether a processor works on them."""

import math
import sqlite3
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import replace
from pathlib import Path

from filelock import ReadWriteLock, Timeout

from fedgauge.errors import UnavailableError
from fedgauge.files import private_folder
from fedgauge.infra.embedded.read_only import open_read_only
from fedgauge.infra.health import Check, Fault, processor_faults

_LOCK = "processor.lock"
_START_SECONDS = 5
# A sound file that nothing writes to is read again only this often, or an idle service would pay for its size.
_RESTING_SECONDS = 600
_MTIME_STEP_SECONDS = 2  # of the coarsest file systems


def file_checks(part: str, path: Path) -> list[Check]:
    """Two checks of a SQLite file: a quick one that it is there and opens, and a thorough one of every page.

    They connect anew each time, since the service's own connections answer from their caches.
    """
    inode, sound_at = path.stat().st_ino, -math.inf
    damaged = Fault(part, f"The {part}'s file is damaged, or cannot be read.")

    def opens() -> Iterator[Fault]:
        if not path.exists() or path.stat().st_ino != inode:
            yield Fault(part, f"The {part}'s file has been removed or replaced. Restart the service.")
        elif not _has_header(path):
            yield replace(damaged, detail=f"{path} does not begin as a SQLite file does.")
        else:
            _ask(path, "SELECT count(*) FROM sqlite_master")

    def is_sound() -> Iterator[Fault]:
        nonlocal sound_at
        now = time.time()
        if any(opens()) or (0 <= now - sound_at < _RESTING_SECONDS and not _is_written_since(path, sound_at)):
            return
        if (verdict := _ask(path, "PRAGMA quick_check(1)")) == "ok":
            sound_at = now
        else:
            yield replace(damaged, detail=f"{path}: {verdict!r}")

    return [Check(opens, damaged), Check(is_sound, damaged, thorough=True)]


def _is_written_since(path: Path, at: float) -> bool:
    """Whether a SQLite file or its write-ahead log may have changed since the Unix time `at`."""
    written_at = path.stat().st_mtime
    with suppress(FileNotFoundError):  # the log goes with the last connection
        written_at = max(written_at, Path(f"{path}-wal").stat().st_mtime)
    return written_at > at - _MTIME_STEP_SECONDS


def _has_header(path: Path) -> bool:
    """Whether the file's own first page is SQLite's. A copy in the write-ahead log hides that from any other reader."""
    try:
        # By SQLite, because to open and close the file by hand would drop this process's locks.
        with closing(open_read_only(path, "&immutable=1")) as connection:
            return bool(connection.execute("PRAGMA page_count").fetchone()[0])
    except sqlite3.Error as error:
        return error.sqlite_errorname != "SQLITE_NOTADB"  # any other may come of reading during a checkpoint


def _ask(path: Path, query: str) -> object:
    try:
        with closing(open_read_only(path)) as connection:
            return connection.execute(query).fetchone()[0]
    except sqlite3.Error as error:
        raise UnavailableError(f"Cannot use {path}: {error}.") from error


@contextmanager
def as_a_processor(data_dir: Path) -> Iterator[None]:
    """Share the processors' lock, which shows that one is running. It ends with the process, however that dies."""
    with ExitStack() as held:
        try:
            # Never open an existing file by hand: closing it would drop this process's locks.
            with suppress(FileExistsError):
                (private_folder(data_dir) / _LOCK).touch(mode=0o600, exist_ok=False)
            lock = held.enter_context(closing(ReadWriteLock(data_dir / _LOCK, is_singleton=False)))
            held.enter_context(lock.read_lock())
        except (OSError, sqlite3.Error) as error:
            raise UnavailableError(f"Cannot use {data_dir / _LOCK}: {error}.") from error
        yield


def _has_processor(data_dir: Path) -> bool:
    if not (data_dir / _LOCK).exists():
        return False
    try:
        with closing(ReadWriteLock(data_dir / _LOCK, is_singleton=False)) as lock, lock.write_lock(blocking=False):
            return False
    except Timeout:
        return True
    except sqlite3.Error as error:
        raise UnavailableError(f"Cannot use {data_dir / _LOCK}: {error}.") from error


def damage_check(set_aside: Callable[[], Iterable[str]]) -> Check:
    """A check that the processor has set no federation aside for damage to its state."""
    cause = "The state of a federation is damaged, so its new batches wait. `fedgauge rebuild` makes it again."

    def look() -> Iterator[Fault]:
        if names := list(set_aside()):
            yield Fault("state", cause, detail=f"It is that of {names[0]!r}.")

    return Check(look, Fault("store", "The store's file is damaged, or cannot be read.", patience=_START_SECONDS))


def processor_check(series: Path, consumer_lag: Callable[[], int]) -> Check:
    """A check that a processor is running, and that the series are being written while records wait.

    Any write will do, because the processor must take turns with the scoring service, whose turn can be long.
    """

    def look() -> Iterator[Fault]:
        waiting_at = [Path(f"{series}-wal").stat().st_mtime_ns] if consumer_lag() else []
        is_running = _has_processor(series.parent)
        return processor_faults(is_running=is_running, start_seconds=_START_SECONDS, waiting_at=waiting_at)

    return Check(look, Fault("processor", "The processor's progress cannot be read.", patience=_START_SECONDS))
