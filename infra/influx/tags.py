"""Which sites and regions get a tag, for the sake of users' GROUP BY. fedgauge itself needs none.

Each costs a series and a tag value, of which all federations share a limited number. So only a run's first few get one,
while the database has room. A row must never move to another series, where it would count twice. So a key keeps the tag
that any release gave it, and a run gets no new tag in a measurement in which it has a point without one.
"""

import math
import threading
import time
from collections import defaultdict
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field

from fedgauge.infra.influx.connection import ANY_TIME, Connection
from fedgauge.model.rows import AggregateRow, PackedRow, PartRow
from fedgauge.pieces import in_pieces

TAGGED_PER_RUN = 100
TAGGED_PER_DATABASE = 10_000
_PARTS = '"site", "region", "site_total", "region_total"'
_REMEMBERED_SECONDS = 120
_ROOM_SECONDS, _NO_ROOM_SECONDS = 60, 3600
_FEDERATIONS_PER_READ = 50

# By federation and measurement, the keys that have a tag.
Tagged = dict[tuple[str, str], Collection[str]]


@dataclass(slots=True)
class _Stored:
    keys: set[str] = field(default_factory=set)
    is_closed: bool = False


def measurement_of(row: PackedRow | PartRow) -> str:
    """The measurement of a site's or a region's row."""
    return "site" if isinstance(row, PackedRow) else row.dimension if row.round else f"{row.dimension}_total"


class Tags:
    """Gives out the tags `site` and `region`. All that it knows is read from the database, so any process agrees."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._lock = threading.Lock()
        self._runs: dict[str, defaultdict[str, _Stored]] = {}
        self._forget_at = -math.inf
        self._room: dict[str, int] = {}
        self._count_at: dict[str, float] = {}

    def choose(self, rows: Iterable[AggregateRow]) -> Tagged:
        """The keys that are to be written with a tag. Call `forget` if the rows are then not stored."""
        wanted: defaultdict[tuple[str, str], set[str]] = defaultdict(set)
        for row in rows:
            if isinstance(row, PackedRow | PartRow):
                keys = wanted[row.federation, measurement_of(row)]
                if row.number <= TAGGED_PER_RUN:
                    keys.add(row.key)
        with self._lock:
            if (now := time.monotonic()) > self._forget_at:
                self._runs, self._forget_at = {}, now + _REMEMBERED_SECONDS
            # Another processor may have had the run since we last looked.
            self._read(
                {name for (name, of), keys in wanted.items() if name not in self._runs or self._new(name, of, keys)}
            )
            for (name, of), keys in sorted(wanted.items()):  # each run's totals last, since they use the room up
                if new := self._new(name, of, keys):
                    if self._take_room(of, len(new)):
                        self._runs[name][of].keys |= new
                    else:
                        self._runs[name][of].is_closed = True
            return {(name, of): self._runs[name][of].keys for name, of in wanted}

    def forget(self, federations: Iterable[str]) -> None:
        """Have the tags of some runs read again."""
        with self._lock:
            for name in federations:
                self._runs.pop(name, None)

    def stop_giving(self) -> None:
        """Give no new tags for a while, since the server has refused a series."""
        with self._lock:
            for dimension in ("site", "region"):
                self._room[dimension], self._count_at[dimension] = 0, time.monotonic() + _NO_ROOM_SECONDS

    def _new(self, federation: str, measurement: str, keys: set[str]) -> set[str]:
        stored = self._runs[federation][measurement]
        return set() if stored.is_closed else keys - stored.keys

    def _take_room(self, measurement: str, count: int) -> bool:
        """Whether so many more fit. The totals are what is counted, since each has a series and a single point."""
        dimension, now = measurement.removesuffix("_total"), time.monotonic()
        if now > self._count_at.get(dimension, -math.inf):
            query = f'SELECT count("v") FROM "{dimension}_total" WHERE "{dimension}" != \'\' AND {ANY_TIME}'
            room = self._room[dimension] = TAGGED_PER_DATABASE - sum(used for _, used in self._connection.query(query))
            self._count_at[dimension] = now + (_ROOM_SECONDS if room >= TAGGED_PER_RUN else _NO_ROOM_SECONDS)
        fits = count <= self._room[dimension]
        if fits and measurement != dimension:
            self._room[dimension] -= count
        return fits

    def _read(self, federations: Iterable[str]) -> None:
        for piece in in_pieces(federations, lambda _: 1, _FEDERATIONS_PER_READ):
            names = {f"name{number}": name for number, name in enumerate(piece)}
            # Not finding a run in the index is quicker than opening its series in every shard.
            shown = [
                f'SHOW TAG VALUES FROM {_PARTS} WITH KEY IN ("federation", "site", "region") '
                f'WHERE "federation" = ${key} AND time >= 0'
                for key in names
            ]
            runs: dict[str, defaultdict[str, _Stored]] = {name: defaultdict(_Stored) for name in piece}
            for name, tables in zip(piece, self._connection.tables(shown, **names), strict=True):
                for table in tables:
                    runs[name][table.measurement].keys.update(key for tag, key in table.rows if tag != "federation")
            stored = {key: name for key, name in names.items() if runs[name]}
            untagged = [
                f"""SELECT "v" FROM {_PARTS} WHERE "federation" = ${key} AND "site" = '' AND "region" = '' """
                f"AND {ANY_TIME} LIMIT 1"
                for key in stored
            ]
            for name, tables in zip(stored.values(), self._connection.tables(untagged, **stored), strict=True):
                for table in tables:
                    runs[name][table.measurement].is_closed = True
            self._runs |= runs
