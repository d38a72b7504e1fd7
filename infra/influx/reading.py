"""Reading rows out of their points, in few requests of bounded size.

InfluxDB shows a new point field by field. One that lacks a field we read is still being written, and is left out.
A log that is replayed in another order stamps its rows anew. Of two points for one row, that written last stands.
"""

from array import array
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby
from operator import itemgetter
from typing import Any, Generic, TypeVar

from fedgauge.errors import FormatError
from fedgauge.infra.influx.blocks import FIRST_WIDE_ROUND, block_of, blocks_in, in_blocks, rounds_in
from fedgauge.infra.influx.connection import ANY_TIME, Connection, Table, rows_of
from fedgauge.model.codec import decode
from fedgauge.model.readings import Reading
from fedgauge.model.rows import SERIES_VERSION, RoundRow, ScoreRow
from fedgauge.model.site_round import SiteRound
from fedgauge.pieces import in_pieces

T = TypeVar("T")
Numbered = TypeVar("Numbered", RoundRow, ScoreRow)

_PACKED: dict[type, Callable[[str], object]] = {SiteRound: SiteRound.unpack, Reading: Reading.unpack}
_ROUNDS_PER_READ = 1000
_POINTS_PER_PAGE = 2000
_BLOCKS_PER_INDEX = 8


def matching(tags: Iterable[str]) -> str:
    """A condition that each tag equals the parameter of its name."""
    return " AND ".join(f'"{name}" = ${name}' for name in tags) or "true"


def stored_blocks(measurement: str, tags: Iterable[str]) -> str:
    """A statement for the values of `block` in some series."""
    # Version 3 looks at the last day only, unless it is given a time.
    return f'SHOW TAG VALUES FROM "{measurement}" WITH KEY = "block" WHERE {matching(tags)} AND time >= 0'


@dataclass(frozen=True)
class Rows(Generic[T]):
    """The rows of one kind, in the series of a measurement that have some tags."""

    connection: Connection
    kind: type[T]
    measurement: str
    tags: dict[str, str]

    def latest(self, identity: Callable[[T], Any], condition: str = ANY_TIME, **parameters: str) -> list[T]:
        """The rows that stand, in the order of their identities."""
        return [row for _, row in self._standing(self._points(condition, **parameters), identity)]

    def by_time_of_writing(self) -> list[tuple[int, T]]:
        """The rows of all points, also those that later ones have replaced, each after the time it was written."""
        return sorted(((written, row) for _, written, row in self.decoded(self._points(ANY_TIME))), key=itemgetter(0))

    def latest_of_many(self, identity: Callable[[T], Any], condition: str) -> list[T]:
        """As `latest`, where there may be too many points for one reply."""
        rows, times_written = list[T](), array("q")
        for _, written, row in self.paged(condition):
            rows.append(row)
            times_written.append(written)
        rows = [rows[index] for index in sorted(range(len(rows)), key=times_written.__getitem__)]
        rows.sort(key=identity)
        return [last for _, (*_, last) in groupby(rows, identity)]

    def paged(self, condition: str = ANY_TIME) -> Iterator[tuple[int, int, T]]:
        """As `decoded` gives them, some points by time. One at the end of a page comes again."""
        start = 0
        while True:
            points = self._points(f"{condition} AND time >= {start} LIMIT {_POINTS_PER_PAGE}")
            yield from self.decoded(points)
            if len(points) < _POINTS_PER_PAGE:
                return
            start = max(start + 1, points[-1][0])

    def decoded(self, points: Iterable[Sequence[Any]]) -> Iterator[tuple[int, int, T]]:
        """The time, the time of writing, and the row of each whole point."""
        unpack: Any = _PACKED.get(self.kind)
        for stamp_ns, written, version, doc in points:
            if version not in (SERIES_VERSION, None):
                raise FormatError(f"The InfluxDB measurement {self.measurement!r}", version, SERIES_VERSION)
            if version is not None and doc is not None:
                yield stamp_ns, written or 0, unpack(doc) if unpack else decode(self.kind, doc)

    def _points(self, condition: str, **parameters: str) -> list[list[Any]]:
        return self.connection.query(self._statement(condition), **self.tags, **parameters)

    def _statement(self, condition: str, columns: str = '"written", "v", "doc"') -> str:
        return f'SELECT {columns} FROM "{self.measurement}" WHERE {matching(self.tags)} AND {condition}'

    def _standing(self, points: list[list[Any]], identity: Callable[[T], Any]) -> list[tuple[int, T]]:
        points.sort(key=lambda point: point[1] or 0)
        rows = {identity(row): (stamp_ns, row) for stamp_ns, _, row in self.decoded(points)}
        return [rows[key] for key in sorted(rows)]


class Rounds(Rows[Numbered]):
    """Rows that have a round each, and the tag `block`."""

    def timed(self, first: int) -> Iterator[tuple[int, Numbered]]:
        """The rows from round `first` on, ascending, each after the time of its point."""
        own = block_of(max(0, first))
        if first < FIRST_WIDE_ROUND:  # most readers need no more than this one request
            blocks, tables = self._blocks_and(
                self._statement(f'{in_blocks([own])} AND "round" >= {first} AND {ANY_TIME}')
            )
            yield from self._standing(rows_of(tables), _round)
        else:
            blocks, tables = self._blocks_and(self._index([own], first))
            yield from self._indexed(rows_of(tables))
        blocks, count = [block for block in blocks if block > own], _BLOCKS_PER_INDEX
        while blocks:
            index = self.connection.query(self._index(blocks[:count], first), **self.tags)
            yield from self._indexed(index)
            blocks = blocks[count:]
            count = _BLOCKS_PER_INDEX * (count if len(index) < _ROUNDS_PER_READ else 1)

    def last(self) -> Numbered | None:
        """The row of the highest round."""
        blocks, tables = self._blocks_and(self._highest(0))
        for block in reversed(blocks):
            index = self.connection.query(self._highest(block), **self.tags) if block else rows_of(tables)
            if not index:
                continue
            highest = max(round for _, round in index)
            rows = list(self._indexed([point for point in index if point[1] == highest]))
            if rows := rows or list(self._indexed(self.connection.query(self._index([block], 0), **self.tags))):
                return rows[-1][1]
        return None

    def _blocks_and(self, statement: str) -> tuple[list[int], list[Table]]:
        shown, tables = self.connection.tables([stored_blocks(self.measurement, self.tags), statement], **self.tags)
        return blocks_in(tag for _, tag in rows_of(shown)), tables

    def _highest(self, block: int) -> str:
        # Several, since replays may have left more than one point of that round.
        return self._statement(f"{in_blocks([block])} AND {ANY_TIME}", 'top("round", 16)')

    def _index(self, blocks: Sequence[int], first: int) -> str:
        """A statement for the time and the round of each point, which are quick to read."""
        later = f' AND "round" >= {first}' if first > rounds_in(blocks[0]).start else ""
        return self._statement(f"{in_blocks(blocks)} AND {ANY_TIME}{later}", '"round"')

    def _indexed(self, index: list[list[Any]]) -> Iterator[tuple[int, Numbered]]:
        index.sort(key=lambda point: point[1])
        by_round = ((int(round), [point[0] for point in own]) for round, own in groupby(index, lambda point: point[1]))
        for piece in in_pieces(by_round, lambda _: 1, _ROUNDS_PER_READ - 1):
            times = [stamp_ns for _, own in piece for stamp_ns in own]
            blocks = in_blocks({block_of(round) for round, _ in piece})
            rounds = f'"round" >= {piece[0][0]} AND "round" <= {piece[-1][0]}'
            points = self._points(f"{blocks} AND {rounds} AND time >= {min(times)} AND time <= {max(times)}")
            yield from self._standing(points, _round)


def _round(row: RoundRow | ScoreRow) -> int:
    return row.round
