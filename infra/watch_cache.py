"""Keeping a long run's checkpoints in the data folder, so that the next process need not read all its rounds again.

It is only a cache. A checkpoint is used if this very code made it, and if the rounds that it has seen are the same.
"""

import hashlib
import logging
import pickle
from contextlib import suppress
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import Any, Generic, TypeVar

from fedgauge import model
from fedgauge.files import atomic_write, private_folder
from fedgauge.model import progress, rows, tally
from fedgauge.scoring import footprint, incidents, timeline
from fedgauge.scoring.incidents.watch import Watch
from fedgauge.text import digest

_log = logging.getLogger("fedgauge")
# The packages whose classes make up a watch.
_PACKAGES = {package.__name__: Path(package.__path__[0]) for package in (incidents, footprint)}
# The other classes in a checkpoint.
_CLASSES = (rows.RoundRow, rows.Acceptance, tally.Tally, timeline.Snapshot, timeline.ClassCounts)

_PROTOCOL = 5  # the first to store a bytearray without naming its class

T = TypeVar("T")


class RunCaches:
    """The checkpoints of each run's incidents, `watches`, and of its totals, `snapshots`."""

    def __init__(self, data_dir: Path) -> None:
        self.watches = CheckpointFiles[Watch](data_dir / "watches")
        self.snapshots = CheckpointFiles[tuple[int, timeline.Snapshot]](data_dir / "snapshots")

    def remove(self, federation: str) -> None:
        """Remove a federation's files."""
        self.watches.remove(federation)
        self.snapshots.remove(federation)


class CheckpointFiles(Generic[T]):
    """A folder with a file of checkpoints for each federation."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def load(self, federation: str) -> list[T]:
        """The checkpoints that were saved last. There are none if the file is missing, damaged or from other code."""
        try:
            with (self._folder / digest(federation)).open("rb") as file:
                checksum, start = file.read(hashlib.sha256().digest_size), file.tell()
                if hashlib.file_digest(file, _of_this_code().copy).digest() != checksum:
                    return []
                file.seek(start)
                return list(_Unpickler(file).load())
        except (OSError, pickle.UnpicklingError):
            return []

    def save(self, federation: str, checkpoints: list[T]) -> None:
        """Replace a federation's checkpoints. A failure costs only time, and is logged."""
        content, checksum = pickle.dumps(checkpoints, _PROTOCOL), _of_this_code().copy()
        checksum.update(content)
        try:
            with atomic_write(private_folder(self._folder) / digest(federation)) as file:
                file.write(checksum.digest() + content)
        except OSError as error:
            _log.warning("A run cannot be cached in %s: %s", self._folder, error.strerror)

    def remove(self, federation: str) -> None:
        """Remove a federation's file, if it has one. One that stays is never used, since its rounds are gone."""
        with suppress(OSError):
            (self._folder / digest(federation)).unlink()


class _Unpickler(pickle.Unpickler):
    """Builds nothing but a checkpoint's own values, since a data folder may have come from somebody else."""

    def find_class(self, module: str, name: str) -> Any:
        if module == progress.__name__ or module.rpartition(".")[0] in _PACKAGES:
            found = vars(import_module(module)).get(name)
            if getattr(found, "__module__", None) == module:
                return found
        for known in _CLASSES:
            if (known.__module__, known.__name__) == (module, name):
                return known
        raise pickle.UnpicklingError(f"{module}.{name} is no part of a checkpoint")


@cache
def _of_this_code() -> Any:
    """A hash that has been given the source of everything that a checkpoint depends on."""
    folders = (*_PACKAGES.values(), Path(model.__path__[0]))
    sources = [Path(timeline.__file__), *(path for folder in folders for path in sorted(folder.glob("*.py")))]
    return hashlib.sha256(b"".join(path.read_bytes() for path in sources))
