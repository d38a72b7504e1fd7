"""The cluster's series store.

InfluxDB shows a new point field by field. One that lacks a field we read is still being written, and is left out.
"""

from collections.abc import Callable, Iterator, Sequence
from itertools import groupby, takewhile
from typing import Any, TypeVar

from fedgauge.errors import FormatError
from fedgauge.infra.influx.client import Influx
from fedgauge.infra.influx.points import ROUNDS_PER_BLOCK, WITHDRAWN, aggregate_lines, block, score_point, variant_point
from fedgauge.model.codec import decode
from fedgauge.model.readings import Reading
from fedgauge.model.rows import (
    SERIES_VERSION,
    AggregateRow,
    Dimension,
    FederationRow,
    PartRow,
    RejectedRow,
    RoundRow,
    ScoreRow,
    TrendPoint,
    VariantRow,
)
from fedgauge.model.site_round import SiteRound
from fedgauge.pieces import in_pieces

T = TypeVar("T")
Numbered = TypeVar("Numbered", RoundRow, ScoreRow)
Part = TypeVar("Part", PartRow, SiteRound, Reading)

_PACKED: dict[type, Callable[[str], object]] = {SiteRound: SiteRound.unpack, Reading: Reading.unpack}
_ROW_MEASUREMENTS = ("round", "site", "region", "site_total", "region_total", "score", "variant", "rejected")
_SERVICE_MEASUREMENTS = ("status", "alert_signal", "run", "incident")
_PARTS_PER_READ = 10_000
_WIDEST_READ_IN_FULL = 100
# Without an upper bound, some versions leave out points from the future, where a fast clock puts them.
_ANY_TIME = "time >= 0 AND time < '2262-01-01T00:00:00Z'"


class InfluxSeries:
    """The series store in an InfluxDB database."""

    def __init__(self, influx: Influx) -> None:
        self._influx = influx

    def federations(self) -> list[FederationRow]:
        return self._select(FederationRow, "federation", lambda row: row.federation, {})

    def rounds(self, federation: str, first: int = 1) -> Iterator[RoundRow]:
        return self._from_round(RoundRow, "round", {"federation": federation}, first)

    def count_rounds(self, federation: str) -> int:
        query = f'SELECT count("round") FROM "round" WHERE "federation" = $federation AND {_ANY_TIME}'
        return sum(count for _, count in self._influx.query(query, federation=federation))

    def parts(self, federation: str, dimension: Dimension) -> list[PartRow]:
        return self._select(PartRow, f"{dimension}_total", lambda row: row.key, {"federation": federation})

    def round_parts(self, federation: str, dimension: Dimension, first: int, last: int) -> Iterator[PartRow]:
        if dimension == "site":
            return (work.row(federation) for work in self.site_rounds(federation, first, last))
        return self._parts_by_round(PartRow, federation, dimension, first, last)

    def site_rounds(self, federation: str, first: int, last: int) -> Iterator[SiteRound]:
        return self._parts_by_round(SiteRound, federation, "site", first, last)

    def readings(self, federation: str, first: int, last: int) -> Iterator[Reading]:
        return self._parts_by_round(Reading, federation, "site", first, last)

    def rejected(self, limit: int) -> list[RejectedRow]:
        newest = f"{_ANY_TIME} ORDER BY time DESC LIMIT {int(limit)}"
        rows = self._select(RejectedRow, "rejected", lambda row: row.digest, {}, newest)
        return sorted(rows, key=lambda row: -row.stamp_ns)

    def scores(self, federation: str, profile: str, first: int = 1) -> Iterator[ScoreRow]:
        return self._from_round(ScoreRow, "score", {"federation": federation, "profile": profile}, first)

    def last_score(self, federation: str, profile: str) -> ScoreRow | None:
        tags = {"federation": federation, "profile": profile}
        for number in reversed(self._blocks("score", tags)):
            in_block = tags | {"block": str(number)}
            query = f'SELECT max("round") FROM "score" WHERE {_matching(in_block)} AND {_ANY_TIME}'
            for _, highest in self._influx.query(query, **in_block):
                for first in (int(highest), number * ROUNDS_PER_BLOCK):
                    if rows := self._in_block(ScoreRow, "score", tags, first, int(highest)):
                        return rows[-1]
        return None

    def trend(self, federation: str, profile: str, width: int, rounds: range) -> list[TrendPoint]:
        scores = [
            f"{scope}_{name}" for name in ("trust", "pillar_sustainability") for scope in ("cumulative", "window")
        ]
        fields = {"round": "max", "v": "count"} | dict.fromkeys(scores, "min")
        grams = ("compute_g", "uplink_g", "downlink_g")
        fields |= dict.fromkeys(grams, "sum")
        # The server can merge rounds only by their block, and reading every one takes seconds in a long run.
        by_block = width >= _WIDEST_READ_IN_FULL
        columns = ", ".join(f'{merge}("{name}")' if by_block else f'"{name}"' for name, merge in fields.items())
        tags = {"federation": federation, "profile": profile}
        query = f'SELECT {columns} FROM "score" WHERE {_matching(tags)} AND {{}} AND {_ANY_TIME} GROUP BY "block"'
        parts = _within(rounds, self._blocks("score", tags))
        found = (row for condition in parts for row in self._influx.query(query.format(condition), **tags))
        points = {
            round: TrendPoint(int(round), count if by_block else 1, *(None if v == WITHDRAWN else v for v in values))  # type: ignore[arg-type]
            for _, round, count, *values in found
            if round and count and None not in values[-len(grams) :]
        }
        return [points[round] for round in sorted(points)]

    def write_scores(self, rows: Sequence[ScoreRow]) -> None:
        for (federation, profile, _), grouped in groupby(rows, lambda r: (r.federation, r.profile, block(r.round))):
            group = list(grouped)
            tags, rounds = {"federation": federation, "profile": profile}, [row.round for row in group]
            stored = {row.round: row for row in self._in_block(ScoreRow, "score", tags, min(rounds), max(rounds))}
            self._influx.write(score_point(row, stored.get(row.round)) for row in group)

    def variants(self, federation: str) -> list[VariantRow]:
        return self._select(VariantRow, "variant", lambda row: row.name, {"federation": federation})

    def write_variant(self, row: VariantRow) -> None:
        self._influx.write([variant_point(row)])

    def write(self, rows: Sequence[AggregateRow]) -> None:
        # The points of one request appear in any order.
        for _, stage in groupby(sorted(rows, key=_stage), _stage):
            self._influx.write(aggregate_lines(stage))

    def delete(self, federation: str) -> None:
        """Remove all of a federation's points. Its own row goes last, so that it is listed while any other is left."""
        for measurement in (*_ROW_MEASUREMENTS, *_SERVICE_MEASUREMENTS, "federation"):
            self._delete(measurement, {"federation": federation})

    def delete_scores(self, federation: str, profile: str) -> None:
        """Remove a federation's scores under one profile."""
        self._delete("score", {"federation": federation, "profile": profile})

    def delete_status(self, federation: str) -> None:
        """Remove the points that a service writes for Grafana."""
        for measurement in _SERVICE_MEASUREMENTS:
            self._delete(measurement, {"federation": federation})

    def _delete(self, measurement: str, tags: dict[str, str]) -> None:
        # Version 2 has no DROP SERIES.
        self._influx.query(f'DELETE FROM "{measurement}" WHERE {_matching(tags)} AND {_ANY_TIME}', **tags)

    def _parts_by_round(
        self, kind: type[Part], federation: str, dimension: Dimension, first: int, last: int
    ) -> Iterator[Part]:
        tags = {"federation": federation}
        wanted = takewhile(lambda row: row.round <= last, self.rounds(federation, first))
        for rounds in in_pieces(wanted, _sites_in, _PARTS_PER_READ):
            # A round's parts are stamped within its second.
            seconds = [row.stamp_ns // 10**9 for row in rounds]
            within = (
                f'"round" >= {rounds[0].round} AND "round" <= {rounds[-1].round} '
                f"AND time >= {min(seconds) * 10**9} AND time < {(max(seconds) + 1) * 10**9}"
            )
            yield from self._select(kind, dimension, lambda row: (row.round, row.key), tags, within)

    def _from_round(
        self, kind: type[Numbered], measurement: str, tags: dict[str, str], first: int
    ) -> Iterator[Numbered]:
        for number in self._blocks(measurement, tags):
            start, end = number * ROUNDS_PER_BLOCK, (number + 1) * ROUNDS_PER_BLOCK - 1
            if end >= first:
                yield from self._in_block(kind, measurement, tags, max(first, start), end)

    def _blocks(self, measurement: str, tags: dict[str, str]) -> list[int]:
        query = f'SHOW TAG VALUES FROM "{measurement}" WITH KEY = "block" WHERE {_matching(tags)}'
        # Version 3 looks at the last day only, unless it is given a time.
        return sorted(int(value) for _, value in self._influx.query(f"{query} AND time >= 0", **tags))

    def _in_block(
        self, kind: type[Numbered], measurement: str, tags: dict[str, str], first: int, last: int
    ) -> list[Numbered]:
        between = f'"round" >= {int(first)} AND "round" <= {int(last)} AND {_ANY_TIME}'
        return self._select(kind, measurement, lambda row: row.round, tags | {"block": block(first)}, between)

    def _select(
        self,
        kind: type[T],
        measurement: str,
        identity: Callable[[T], Any],
        tags: dict[str, str],
        condition: str = _ANY_TIME,
    ) -> list[T]:
        where = f"{_matching(tags)} AND {condition}" if tags else condition
        points = self._influx.query(f'SELECT "written", "v", "doc" FROM "{measurement}" WHERE {where}', **tags)
        # A log that is replayed in another order stamps its rows anew. The one written last stands.
        rows = {}
        for _, _, version, doc in sorted(points, key=lambda point: point[1] or 0):
            if version not in (SERIES_VERSION, None):
                raise FormatError(f"The InfluxDB measurement {measurement!r}", version, SERIES_VERSION)
            if version is None or doc is None:
                continue
            row: Any = _PACKED[kind](doc) if kind in _PACKED else decode(kind, doc)
            rows[identity(row)] = row
        return [rows[key] for key in sorted(rows)]


def _stage(row: AggregateRow) -> int:
    """When a row is written: those that count other rows go after them."""
    if isinstance(row, PartRow) and row.dimension == "site":
        return 1
    return 2 if isinstance(row, FederationRow) else 0


def _within(rounds: range, blocks: Sequence[int]) -> Iterator[str]:
    """Conditions that together choose some rounds. One on a field is slow, so only the blocks at the ends get it."""
    first, last = rounds[0] // ROUNDS_PER_BLOCK, rounds[-1] // ROUNDS_PER_BLOCK
    yield f'"block" =~ /^({first}|{last})$/ AND "round" >= {rounds[0]} AND "round" <= {rounds[-1]}'
    if between := [str(number) for number in blocks if first < number < last]:
        yield f'"block" =~ /^({"|".join(between)})$/'


def _matching(tags: dict[str, str]) -> str:
    return " AND ".join(f'"{name}" = ${name}' for name in tags)


def _sites_in(row: RoundRow) -> float:
    return 1 + row.sums.get("client_rounds", 0) + row.sums.get("selected", 0)
