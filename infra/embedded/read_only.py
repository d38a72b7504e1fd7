"""A working copy of a data folder that this user cannot write to.

Reading takes writing: SQLite keeps an index beside each file, an older file is migrated, and outstanding batches are
counted. In a copy, all of that goes as usual.
"""

import os
import shutil
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from fedgauge.errors import UnavailableError
from fedgauge.files import private_folder
from fedgauge.hardware_refs.stored_table import table_path


def is_read_only(data_dir: Path) -> bool:
    """Whether the folder, its log or its series exist and cannot be written."""
    paths = (data_dir, *data_dir.glob("log.db*"), *data_dir.glob("series.db*"))
    return any(not os.access(path, os.W_OK) and path.exists() for path in paths)


def open_read_only(path: Path, options: str = "") -> sqlite3.Connection:
    """Connect to a SQLite file without creating or changing it. `options` are further parameters of its URI."""
    return sqlite3.connect(f"{path.absolute().as_uri()}?mode=ro{options}", uri=True)


@contextmanager
def working_copy(data_dir: Path) -> Iterator[Path]:
    """A temporary folder with the series, the log, the hardware table and the spools."""
    # Against the flow of batches, so that the log has all that the series have counted.
    files = [data_dir / "series.db", data_dir / "log.db", table_path(data_dir), *(data_dir / "spool").glob("*")]
    with TemporaryDirectory(prefix="fedgauge-") as scratch:
        for source in files:
            target = private_folder(scratch / source.parent.relative_to(data_dir)) / source.name
            try:
                if source.is_file() and not source.name.endswith(("-wal", "-shm")):
                    (_copy_database if source.suffix == ".db" else shutil.copyfile)(source, target)
            except (OSError, sqlite3.Error) as error:
                raise UnavailableError(f"{data_dir} is read-only, and {source} cannot be copied: {error}.") from error
        yield Path(scratch)


def _copy_database(source: Path, target: Path) -> None:
    """Copy a SQLite file, with the commits that are still in its write-ahead log."""
    index, journal = Path(f"{source}-shm"), Path(f"{source}-wal")
    if index.exists() and journal.exists():
        # Its owner may be writing, and only SQLite can then make a consistent copy. It needs these two files for that.
        with closing(open_read_only(source)) as original, closing(sqlite3.connect(target)) as copy:
            original.backup(copy)
        return
    modified = source.stat().st_mtime_ns
    shutil.copyfile(source, target)
    if journal.exists():
        shutil.copyfile(journal, f"{target}-wal")
    if source.stat().st_mtime_ns != modified:
        raise UnavailableError(f"{source} changed while it was being read. Try again.")
