"""Keeping the watch of a long run in the data folder, so that the next process need not read every site's rounds again.

It is only a cache. A watch is used if this very code made it, and if the rounds that it has seen are still the same.
"""

import hashlib
import logging
import pickle
from contextlib import suppress
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import Any

from fedgauge.files import atomic_write, private_folder
from fedgauge.model import machines, progress, quantities, readings
from fedgauge.scoring import footprint, incidents
from fedgauge.scoring.incidents.watch import Watch
from fedgauge.text import digest

_log = logging.getLogger("fedgauge")
# The packages whose classes make up a watch.
_PACKAGES = {package.__name__: Path(package.__path__[0]) for package in (incidents, footprint)}


class WatchFiles:
    """A file of watches for each federation."""

    def __init__(self, data_dir: Path) -> None:
        self._folder = data_dir / "watches"

    def load(self, federation: str) -> list[Watch]:
        """The watches that were saved last. There are none if the file is missing, damaged or from other code."""
        try:
            with (self._folder / digest(federation)).open("rb") as file:
                checksum, start = file.read(hashlib.sha256().digest_size), file.tell()
                if hashlib.file_digest(file, _of_this_code().copy).digest() != checksum:
                    return []
                file.seek(start)
                return list(_Unpickler(file).load())
        except (OSError, pickle.UnpicklingError):
            return []

    def save(self, federation: str, watches: list[Watch]) -> None:
        """Replace a federation's watches. A failure costs only time, and is logged."""
        content, checksum = pickle.dumps(watches), _of_this_code().copy()
        checksum.update(content)
        try:
            with atomic_write(private_folder(self._folder) / digest(federation)) as file:
                file.write(checksum.digest() + content)
        except OSError as error:
            _log.warning("Incidents cannot be cached in %s: %s", self._folder, error.strerror)

    def remove(self, federation: str) -> None:
        """Remove a federation's file, if it has one. One that stays is never used, since its rounds are gone."""
        with suppress(OSError):
            (self._folder / digest(federation)).unlink()


class _Unpickler(pickle.Unpickler):
    """Builds nothing but the detectors' own values, since a data folder may have come from somebody else."""

    def find_class(self, module: str, name: str) -> Any:
        if module == progress.__name__ or module.rpartition(".")[0] in _PACKAGES:
            found = vars(import_module(module)).get(name)
            if getattr(found, "__module__", None) == module:
                return found
        raise pickle.UnpicklingError(f"{module}.{name} is no part of a watch")


@cache
def _of_this_code() -> Any:
    """A hash that has been given the source of everything that a watch depends on."""
    sources = [path for folder in _PACKAGES.values() for path in sorted(folder.glob("*.py"))]
    sources += map(Path, (machines.__file__, progress.__file__, quantities.__file__, readings.__file__))
    return hashlib.sha256(b"".join(path.read_bytes() for path in sources))
