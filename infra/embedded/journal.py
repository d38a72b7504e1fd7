"""A commit that is too large for one turn at the write lock.

Its changes are stored in a few large values, and one mark makes them binding. Any processor then makes them, piece by
piece, before it counts anything else of that federation. So a kill leaves either none of them or, in the end, all.
"""

import zlib
from collections.abc import Iterable, Iterator

from msgspec import DecodeError, msgpack

from fedgauge.infra.embedded.changes import Change, apply
from fedgauge.infra.embedded.places import PENDING
from fedgauge.infra.embedded.series import ASIDE, SqliteSeries
from fedgauge.pieces import in_pieces

# A piece takes some 10 ms to make. A change costs as much as this many bytes of its value.
_PIECE_BYTES, _CHANGE_BYTES = 1_000_000, 800
# The federation's state until the last piece. A release without a journal refuses this, and so cannot miscount.
UNFINISHED = b'{"second":0,"version":2}'
_PIECES = msgpack.Decoder(list[Change])


def as_one_piece(changes: list[Change]) -> bytes:
    """Changes as a piece of a journal, which is made all at once."""
    return zlib.compress(msgpack.encode(changes), 1)  # all the pieces may be stored in one turn at the lock


def packed(changes: Iterable[Change]) -> Iterator[bytes]:
    """Changes as the pieces of a journal."""

    def cost(change: Change) -> int:
        return _CHANGE_BYTES + (len(value) if type(value := change[1][-1]) is bytes else 0)

    return map(as_one_piece, in_pieces(changes, cost, _PIECE_BYTES))


def _unpacked(piece: bytes) -> list[Change]:
    try:
        return _PIECES.decode(zlib.decompress(piece))
    except (zlib.error, DecodeError) as error:
        raise ValueError(f"a piece of its last commit cannot be read: {error}") from error


class Journal:
    """One federation's journal. It is kept in the table of states, under a name that no federation can have."""

    def __init__(self, series: SqliteSeries, federation: str) -> None:
        self._series, self._federation, self._name = series, federation, ASIDE + federation

    def write(self, pieces: Iterable[bytes], last: list[Change]) -> None:
        """Store a commit in place of any unfinished one. `last` is made at once, and must set or remove `federation`.

        Outside a transaction, each piece has its own, and the federation must be held.
        """
        self.discard()
        database, number = self._series.database, 0
        for number, piece in enumerate(pieces, 1):
            with database.transaction() as sql:
                apply(sql, [("state", (self._name, f"{number:09}", piece))])
        with database.transaction() as sql:
            apply(sql, [("state", (self._name, f"{number + 1:09}", as_one_piece(last)))])
            apply(sql, [("state", (self._federation, "federation", UNFINISHED))])
            self._series.set_cursor(PENDING + self._federation, 1)

    def advance(self) -> bool:
        """Make the next piece of a binding commit. False if there is none. Raises ValueError if it is damaged."""
        series = self._series
        with series.database.transaction() as sql:
            if not series.cursor(PENDING + self._federation):
                return False
            query = "SELECT key, CAST(value AS BLOB) FROM state WHERE federation = ? ORDER BY key LIMIT 1"
            if found := sql.execute(query, (self._name,)).fetchone():
                changes, revision = _unpacked(found[1]), series.revision() + 1
                if any(name == "no rounds" for name, _ in changes):
                    series.keep_revision()
                apply(sql, [*changes, ("no state", (self._name, found[0]))], revision)
            if not sql.execute("SELECT 1 FROM state WHERE federation = ?", (self._name,)).fetchone():
                series.remove_cursor(PENDING + self._federation)
        return True

    def discard(self) -> None:
        """Remove whatever is stored, binding or not."""
        self._series.remove_cursor(PENDING + self._federation)
        for (key,) in self._series.database.query("SELECT key FROM state WHERE federation = ?", self._name):
            with self._series.database.transaction() as sql:
                apply(sql, [("no state", (self._name, key))])
