"""The imported benchmark rows, kept in the data folder.

Every collector asks `has_local_figures`, and few need more, so the modules that rate processors are imported late.
"""

import json
import os
from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING

from fedgauge.errors import FormatError, InputError
from fedgauge.files import atomic_write
from fedgauge.settings import Settings

if TYPE_CHECKING:
    from fedgauge.hardware_refs.passmark import Benchmark
    from fedgauge.hardware_refs.processors import Catalogue

TABLE_VERSION = 1


def table_path(data_dir: Path) -> Path:
    """The file that holds the imported rows."""
    return data_dir / "hardware.json"


def has_local_figures(settings: Settings) -> bool:
    """Whether this machine has an imported table or `mark_per_watt` overrides."""
    return bool(settings.mark_per_watt) or os.access(table_path(settings.data_dir), os.F_OK)


def stored_rows(data_dir: Path) -> list["Benchmark"]:
    """Read the imported rows; none if there is no table. A damaged table raises InputError."""
    from fedgauge.hardware_refs.passmark import Benchmark

    path = table_path(data_dir)
    try:
        document = json.loads(path.read_bytes())
        if document["v"] != TABLE_VERSION:
            raise FormatError(str(path), document["v"], TABLE_VERSION)
        return [
            Benchmark(kind, str(name), float(mark), tdp and float(tdp)) for kind, name, mark, tdp in document["rows"]
        ]
    except (FileNotFoundError, NotADirectoryError):
        return []
    except (ValueError, KeyError, TypeError):
        raise InputError(f"{path} is damaged. Delete it, and run `fedgauge hardware import` again.") from None


def add_rows(data_dir: Path, rows: Sequence["Benchmark"]) -> None:
    """Add rows to the stored table, all or none. A row replaces a stored one of the same name, and the others stay."""
    from filelock import FileLock

    path = table_path(data_dir)
    with FileLock(path.with_suffix(".lock"), mode=0o600):
        merged = {(row.kind, row.name): row for row in (*stored_rows(data_dir), *rows)}
        document = {"v": TABLE_VERSION, "rows": [[r.kind, r.name, r.mark, r.tdp_watts] for r in merged.values()]}
        with atomic_write(path) as file:
            file.write(json.dumps(document).encode())


def load_catalogue(settings: Settings) -> "Catalogue":
    """A catalogue of the stored rows and the user's own figures. The file is read again only once it has changed."""
    try:
        status = table_path(settings.data_dir).stat()
        stamp = (status.st_ino, status.st_mtime_ns, status.st_size)
    except (FileNotFoundError, NotADirectoryError):
        stamp = None
    return _catalogue(settings.data_dir, stamp, tuple(settings.mark_per_watt.items()))


@lru_cache(maxsize=4)
def _catalogue(data_dir: Path, _stamp: object, overrides: tuple[tuple[str, float], ...]) -> "Catalogue":
    from fedgauge.hardware_refs.processors import Catalogue

    return Catalogue(stored_rows(data_dir), dict(overrides))
