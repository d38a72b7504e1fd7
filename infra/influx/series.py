"""The cluster's series store."""

from collections.abc import Iterator, Sequence
from functools import cache
from itertools import takewhile
from operator import attrgetter
from typing import TypeVar

from fedgauge.infra.influx.blocks import FIRST_WIDE_ROUND, block_of, block_tag, blocks_in, in_blocks
from fedgauge.infra.influx.client import Influx
from fedgauge.infra.influx.connection import ANY_TIME, RefusedError
from fedgauge.infra.influx.dates import Dates
from fedgauge.infra.influx.points import WITHDRAWN, aggregate_lines, variant_line
from fedgauge.infra.influx.reading import Rounds, Rows, matching, stored_blocks
from fedgauge.infra.influx.recounts import recount_falls_short
from fedgauge.infra.influx.scores import ScoreWriter
from fedgauge.infra.influx.tags import Tags
from fedgauge.model.readings import Reading
from fedgauge.model.rows import (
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
Part = TypeVar("Part", PartRow, SiteRound, Reading)

_PROCESSORS_MEASUREMENTS = ("round", "site", "region", "site_total", "region_total", "rejected", "federation")
_SERVICE_MEASUREMENTS = ("status", "alert_signal", "run", "incident")
_PARTS_PER_READ = 10_000
_FEDERATIONS_PER_READ = 100
_WIDEST_READ_IN_FULL = 100


class InfluxSeries:
    """The series store in an InfluxDB database. Threads may write different federations at once."""

    def __init__(self, influx: Influx) -> None:
        self._influx = influx
        self._tags, self._dates = Tags(influx), Dates(influx)
        self._score_writer = ScoreWriter(influx, self._dates)

    def federations(self) -> list[FederationRow]:
        return Rows(self._influx, FederationRow, "federation", {}).latest(lambda row: row.federation)

    def federation(self, federation: str) -> FederationRow | None:
        return next(iter(self._of(FederationRow, "federation", federation).latest(lambda row: row.federation)), None)

    def federation_versions(self) -> dict[str, int]:
        points = self._influx.query(f'SELECT "written", "federation" FROM "federation" WHERE {ANY_TIME}')
        return {name: written for _, written, name in sorted(points, key=lambda point: point[1])}

    def federation_points(self, federation: str) -> list[FederationRow]:
        """A federation's own row, with any earlier ones that a replay has left at other times."""
        return [row for _, row in self._of(FederationRow, "federation", federation).by_time_of_writing()]

    def recount_falls_short(self, federation: str) -> bool:
        """Whether the processor has counted a run anew, without all that it had counted before."""
        return recount_falls_short(self._influx, federation)

    def rounds(self, federation: str, first: int = 1) -> Iterator[RoundRow]:
        return (row for _, row in self._rounds(federation).timed(int(first)))

    def count_rounds(self, federation: str) -> int:
        return self._count(federation, "round")["round"]

    def count_points(self, federation: str) -> dict[str, int]:
        """The points in each measurement that the processor writes. A replay may have left several for one row."""
        return self._count(federation, *_PROCESSORS_MEASUREMENTS)

    def parts(self, federation: str, dimension: Dimension) -> list[PartRow]:
        return self._of(PartRow, f"{dimension}_total", federation).latest(lambda row: row.key)

    def each_part(self, federation: str, dimension: Dimension) -> Iterator[PartRow]:
        measurement = f"{dimension}_total"
        rows, points = self._of(PartRow, measurement, federation), self._count(federation, measurement)[measurement]
        if points <= _PARTS_PER_READ // 10:
            yield from self.parts(federation, dimension)
            return
        # With more points than sites, some have been replaced, and a first pass finds which.
        newest: dict[str, int] = {}
        if dimension != "site" or (totals := self.federation(federation)) is None or points > totals.site_rows:
            for _, written, row in rows.paged():
                newest[row.key] = max(written, newest.get(row.key, 0))
        given = set()
        for _, written, row in rows.paged():
            if row.key not in given and written >= newest.get(row.key, 0):
                given.add(row.key)
                yield row

    def round_parts(self, federation: str, dimension: Dimension, first: int, last: int) -> Iterator[PartRow]:
        if dimension == "site":
            return (work.row(federation) for work in self.site_rounds(federation, first, last))
        return self._parts_by_round(PartRow, federation, dimension, first, last)

    def site_rounds(self, federation: str, first: int, last: int) -> Iterator[SiteRound]:
        return self._parts_by_round(SiteRound, federation, "site", first, last)

    def readings(self, federation: str, first: int, last: int) -> Iterator[Reading]:
        return self._parts_by_round(Reading, federation, "site", first, last)

    def rejected(self, limit: int) -> list[RejectedRow]:
        newest = f"{ANY_TIME} ORDER BY time DESC LIMIT {int(limit)}"
        rows = Rows(self._influx, RejectedRow, "rejected", {}).latest(lambda row: row.digest, newest)
        return sorted(rows + self._influx.refusals.newest(limit), key=lambda row: -row.stamp_ns)[:limit]

    def refusals(self, federation: str) -> list[str]:
        """A sentence on each kind of the federation's rows of which the server has refused some."""
        return [str(note) for note in self._influx.refusals.of(federation)]

    def forget_refusals(self, federation: str) -> None:
        """Drop what `refusals` tells of, as the rows are about to be written again."""
        self._influx.refusals.forget(federation)

    def scores(self, federation: str, profile: str, first: int = 1) -> Iterator[ScoreRow]:
        return (row for _, row in self._scores(federation, profile).timed(int(first)))

    def last_score(self, federation: str, profile: str) -> ScoreRow | None:
        return self._scores(federation, profile).last()

    def last_scores(self, profile: str) -> dict[str, ScoreRow]:
        query = f'SELECT max("round"), "federation" FROM "score" WHERE "profile" = $profile AND {ANY_TIME}'
        found = self._influx.query(f'{query} GROUP BY "federation"', profile=profile)
        rows: dict[str, ScoreRow] = {}
        for piece in in_pieces(found, lambda _: 1, _FEDERATIONS_PER_READ):
            names = {f"name{number}": name for number, (_, _, name) in enumerate(piece)}
            wanted = " OR ".join(
                f'("federation" = ${key} AND {in_blocks([block_of(int(round))])} AND "round" = {int(round)})'
                for key, (_, round, _) in zip(names, piece, strict=True)
            )
            scores = Rows(self._influx, ScoreRow, "score", {"profile": profile})
            last = scores.latest(lambda row: row.federation, f"({wanted}) AND {ANY_TIME}", **names)
            rows |= {row.federation: row for row in last}
        # What is left is being written.
        return {name: row for _, _, name in found if (row := rows.get(name) or self.last_score(name, profile))}

    def trend(self, federation: str, profile: str, width: int, rounds: range) -> list[TrendPoint]:
        scores = [
            f"{scope}_{name}" for name in ("trust", "pillar_sustainability") for scope in ("cumulative", "window")
        ]
        fields = {"round": "max", "v": "count"} | dict.fromkeys(scores, "min")
        grams = ("compute_g", "uplink_g", "downlink_g")
        fields |= dict.fromkeys(grams, "sum")
        # The server can merge rounds only by their block, and reading every one takes seconds in a long run.
        by_block = width >= _WIDEST_READ_IN_FULL * (5 if rounds[0] >= FIRST_WIDE_ROUND else 1)
        columns = ", ".join(f'{merge}("{name}")' if by_block else f'"{name}"' for name, merge in fields.items())
        tags = {"federation": federation, "profile": profile}
        query = f'SELECT {columns} FROM "score" WHERE {matching(tags)} AND {{}} AND {ANY_TIME} GROUP BY "block"'
        parts = _within(rounds, blocks_in(tag for _, tag in self._influx.query(stored_blocks("score", tags), **tags)))
        found = (row for condition in parts for row in self._influx.query(query.format(condition), **tags))
        points = {
            round: TrendPoint(int(round), count if by_block else 1, *(None if v == WITHDRAWN else v for v in values))  # type: ignore[arg-type]
            for _, round, count, *values in found
            if round and count and None not in values[-len(grams) :]
        }
        return [points[round] for round in sorted(points)]

    def write_scores(self, rows: Sequence[ScoreRow]) -> None:
        if rows:
            self._score_writer.write(rows)

    def variants(self, federation: str) -> list[VariantRow]:
        return self._of(VariantRow, "variant", federation).latest(lambda row: row.name)

    def write_variant(self, row: VariantRow) -> None:
        self._influx.store([variant_line(row)])

    def write(self, rows: Sequence[AggregateRow]) -> None:
        if not rows:
            return
        self._influx.refusals.reserve()
        try:
            self._write(rows)
        except BaseException:
            self._tags.forget(_federations_in(rows))
            raise

    def delete(self, federation: str) -> None:
        """Remove all of a federation's points. Its own row goes last, so that it is listed while any other is left."""
        *others, own = _PROCESSORS_MEASUREMENTS
        self.forget_refusals(federation)
        self._delete([*others, "score", "variant", *_SERVICE_MEASUREMENTS, "folded", own], {"federation": federation})

    def delete_points(self, federation: str, measurement: str) -> None:
        """Remove a federation's points from one measurement."""
        self._delete([measurement], {"federation": federation})

    def delete_scores(self, federation: str, profile: str) -> None:
        """Remove a federation's scores under one profile."""
        self._delete(["score"], {"federation": federation, "profile": profile})

    def delete_status(self, federation: str) -> None:
        """Remove the points that a service writes for Grafana."""
        self._delete(_SERVICE_MEASUREMENTS, {"federation": federation})

    def _delete(self, measurements: Sequence[str], tags: dict[str, str]) -> None:
        # Version 2 has no DROP SERIES.
        statements = [f'DELETE FROM "{one}" WHERE {matching(tags)} AND {ANY_TIME}' for one in measurements]
        try:
            self._influx.tables(statements, **tags)
        finally:
            self._tags.forget([tags["federation"]])
            self._dates.forget(tags["federation"])

    def _write(self, rows: Sequence[AggregateRow]) -> None:
        try:
            for lines in self._stages(rows):
                self._influx.store(lines)
        except RefusedError as error:
            if error.is_full:  # without new tags for their sites and regions, the rows may fit
                self._tags.stop_giving()
                self._tags.forget(_federations_in(rows))
            for lines in self._stages(rows):
                self._influx.write(lines)

    def _stages(self, rows: Sequence[AggregateRow]) -> list[Iterator[bytes]]:
        """The lines in the order of writing, since the points of one request appear in any order."""
        times, tagged = self._dates.choose(rows), self._tags.choose(rows)

        @cache
        def thousands(federation: str) -> set[str]:
            return {tag for _, tag in self._influx.query(stored_blocks("round", ["federation"]), federation=federation)}

        def block(row: RoundRow) -> str:
            return block_tag(row.round, thousands(row.federation) if row.round >= FIRST_WIDE_ROUND else ())

        stages: tuple[list[AggregateRow], ...] = ([], [], [])
        for row in rows:
            stages[_stage(row)].append(row)
        return [aggregate_lines(stage, times, tagged, block) for stage in stages]

    def _count(self, federation: str, *measurements: str) -> dict[str, int]:
        sources = ", ".join(f'"{one}"' for one in measurements)
        query = f'SELECT count("v") FROM {sources} WHERE "federation" = $federation AND {ANY_TIME}'
        (tables,) = self._influx.tables([query], federation=federation)
        return dict.fromkeys(measurements, 0) | {table.measurement: table.rows[0][1] for table in tables}

    def _parts_by_round(
        self, kind: type[Part], federation: str, dimension: Dimension, first: int, last: int
    ) -> Iterator[Part]:
        wanted = takewhile(lambda timed: timed[1].round <= last, self._rounds(federation).timed(int(first)))
        for rounds in in_pieces(wanted, lambda timed: _sites_in(timed[1]), _PARTS_PER_READ):
            # A round's parts are within its second.
            seconds = [stamp_ns // 10**9 for stamp_ns, _ in rounds]
            within = (
                f'"round" >= {rounds[0][1].round} AND "round" <= {rounds[-1][1].round} '
                f"AND time >= {min(seconds) * 10**9} AND time < {(max(seconds) + 1) * 10**9}"
            )
            rows, is_wide = self._of(kind, dimension, federation), _sites_in(rounds[-1][1]) > _PARTS_PER_READ
            yield from (rows.latest_of_many if is_wide else rows.latest)(attrgetter("round", "key"), within)

    def _of(self, kind: type[T], measurement: str, federation: str) -> Rows[T]:
        return Rows(self._influx, kind, measurement, {"federation": federation})

    def _rounds(self, federation: str) -> Rounds[RoundRow]:
        return Rounds(self._influx, RoundRow, "round", {"federation": federation})

    def _scores(self, federation: str, profile: str) -> Rounds[ScoreRow]:
        return Rounds(self._influx, ScoreRow, "score", {"federation": federation, "profile": profile})


def _federations_in(rows: Sequence[AggregateRow]) -> set[str]:
    return {row.federation for row in rows if row.federation}


def _stage(row: AggregateRow) -> int:
    """When a row is written: those that count other rows go after them."""
    if isinstance(row, PartRow) and row.dimension == "site":
        return 1
    return 2 if isinstance(row, FederationRow) else 0


def _within(rounds: range, blocks: Sequence[int]) -> Iterator[str]:
    """Conditions that together choose some rounds. One on a field is slow, so only the blocks at the ends get it."""
    first, last = block_of(rounds[0]), block_of(rounds[-1])
    yield f'{in_blocks([first, last])} AND "round" >= {rounds[0]} AND "round" <= {rounds[-1]}'
    if between := [block for block in blocks if first < block < last]:
        yield in_blocks(between)


def _sites_in(row: RoundRow) -> float:
    return 1 + row.sums.get("client_rounds", 0) + row.sums.get("selected", 0)
