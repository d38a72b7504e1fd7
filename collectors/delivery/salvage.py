"""Reading what is left of a damaged queue."""

import sqlite3
from collections.abc import Iterator
from typing import Any

from fedgauge.database import Database
from fedgauge.errors import FedgaugeError

_ROWS_PER_READ = 500
_COLUMNS = "id, CAST(federation AS TEXT), local, CAST(payload AS BLOB)"
_NO_ID = 2**63 - 1


def is_damage(error: FedgaugeError) -> bool:
    """Whether the file itself is at fault, and not a full disk, a lock or a permission."""
    cause = error.__cause__
    if not isinstance(cause, sqlite3.Error):
        return False
    name = getattr(cause, "sqlite_errorname", "")
    return name.startswith(("SQLITE_CORRUPT", "SQLITE_NOTADB")) or str(cause).startswith(
        ("no such", "Could not decode")
    )


def readable_rows(damaged: Database) -> Iterator[list[Any]]:
    """Pieces of (id, federation, local, payload), oldest first: all before the first fault, and after the last."""
    unread = 0
    for rows in _sweep(damaged, unread, 1):
        unread = rows[-1][0] + 1
        yield rows
    after_faults = min((rows[-1][0] for rows in _sweep(damaged, _NO_ID, -1)), default=_NO_ID)
    yield from _sweep(damaged, max(unread, after_faults), 1)


def _sweep(damaged: Database, start: int, step: int) -> Iterator[list[Any]]:
    onwards = "id >= ? ORDER BY id" if step > 0 else "id <= ? ORDER BY id DESC"
    for limit in (_ROWS_PER_READ, 1):
        while True:
            try:
                rows = damaged.query(f"SELECT {_COLUMNS} FROM batches WHERE {onwards} LIMIT ?", start, limit)
            except FedgaugeError:
                break
            # Damaged pages may lead in a circle.
            if not rows or (rows[-1][0] - start) * step < 0 or not 0 < rows[-1][0] < _NO_ID:
                return
            start = rows[-1][0] + step
            yield rows
