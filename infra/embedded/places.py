"""How far the log has been counted.

One cursor says up to where every record is counted. A federation that has gone ahead of it has a cursor of its own,
until the first catches up. A release that knows only the first takes the records in between for repeats.
"""

from typing import NamedTuple

from fedgauge.infra.embedded.changes import Change
from fedgauge.infra.embedded.series import SqliteSeries

# What the names of a federation's other cursors begin with.
PENDING, HOLDS, DAMAGED = "pending/", "holds/", "damaged/"


class Place(NamedTuple):
    """Where a federation stands. Its records are counted up to the position `counted`.

    `holds` rises by one when a rebuild takes hold of it, and again when that lets go. While it `is_pending`, a commit
    of its own waits in the journal.
    """

    counted: int
    holds: int
    is_pending: bool
    is_damaged: bool

    @property
    def is_held(self) -> bool:
        """Whether the processor must leave it to a rebuild."""
        return self.holds % 2 == 1


class Places:
    """The cursors into the log with the id `identity`. The records of no federation go by the name ""."""

    def __init__(self, series: SqliteSeries, identity: str) -> None:
        self._series, self.identity = series, identity
        self._all, self._ahead, self._gaps = f"log/{identity}", f"ahead/{identity}/", f"gaps/{identity}"

    def counted(self) -> int:
        """The position up to which all records are counted."""
        return self._series.cursor(self._all)

    def ahead(self) -> dict[str, int]:
        """The federations that are counted further than that, each with its position."""
        return self._series.cursors(self._ahead)

    def of(self, federation: str) -> Place:
        """A federation's place, as of one commit."""
        names = (self._all, *(prefix + federation for prefix in (self._ahead, HOLDS, PENDING, DAMAGED)))
        query = "SELECT name, position FROM cursors WHERE name IN (?, ?, ?, ?, ?)"
        found = dict(self._series.database.query(query, *names))
        counted, ahead, holds, pending, damaged = (found.get(name, 0) for name in names)
        return Place(max(counted, ahead), holds, bool(pending), bool(damaged))

    def move(self, federation: str, position: int) -> Change:
        """The change that has a federation counted up to a position."""
        return "cursors", (self._ahead + federation, position)

    def move_all(self, position: int) -> None:
        """Note that all records are counted up to a position, unless they are known to be further."""
        with self._series.database.transaction() as sql:
            self._series.set_cursor(self._all, position := max(position, self.counted()))
            sql.execute("DELETE FROM cursors WHERE name GLOB ? AND position <= ?", (f"{self._ahead}*", position))

    def set_held(self, federation: str, is_held: bool) -> None:
        """Hold a federation for a rebuild, or let go of it."""
        with self._series.database.transaction():
            if (place := self.of(federation)).is_held != is_held:
                self._series.set_cursor(HOLDS + federation, place.holds + 1)

    def note_gaps(self, end: int) -> None:
        """Note that some records up to a position were gone before they could be counted."""
        self._series.set_cursor(self._gaps, end)

    def gaps_until(self) -> int:
        """The position that was last given to `note_gaps`, or 0."""
        return self._series.cursor(self._gaps)

    def follows_another_log(self) -> bool:
        """Whether the series have also counted a log that is no longer there."""
        return bool(self._series.cursors("log/").keys() - {self.identity})
