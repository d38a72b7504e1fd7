"""An InfluxDB without Kafka, and runs that are written straight into it."""

import time
import uuid
from collections import Counter, defaultdict
from contextlib import contextmanager
from dataclasses import replace

from fedgauge.infra.influx.dates import Times
from fedgauge.infra.influx.points import aggregate_lines, score_fields, score_line
from fedgauge.infra.influx.series import InfluxSeries
from fedgauge.infra.influx.tags import measurement_of
from fedgauge.infra.stack.servers import INFLUXDB
from fedgauge.model.rows import PackedRow, PartRow
from fedgauge.settings import load_settings
from support.local_stack import stack_on_own_ports
from support.memory import Memory

ALWAYS = "time >= 0 AND time < '2262-01-01T00:00:00Z'"


@contextmanager
def influxdb(folder, limits=""):
    """A server, with `limits` added to its [data] section. Yields a maker of variables for a database on it."""

    def command(launch):
        words, config = INFLUXDB.command(launch), launch.folder / INFLUXDB.config
        config.write_text(config.read_text().replace("[data]", f"[data]\n{limits}"))
        return words

    stack = stack_on_own_ports(folder)
    stack.up(load_settings(), print, [replace(INFLUXDB, command=command)])
    try:
        url = stack.status()["influxdb"].url
        yield lambda: {"FEDGAUGE_INFLUX_URL": url, "FEDGAUGE_INFLUX_DATABASE": f"test_{uuid.uuid4().hex[:8]}"}
    finally:
        stack.down(purge=True)


class Mirrored(Memory):
    """A store in memory that also writes all its rows to `series`."""

    def __init__(self, series):
        super().__init__()
        self.series = series

    def feed(self, batches, received_at=None):
        return super().feed(batches, time.time() if received_at is None else received_at)

    def write(self, rows):
        self.series.write(rows)
        super().write(rows)

    def write_scores(self, rows):
        self.series.write_scores(rows)
        super().write_scores(rows)


class EarlierRelease:
    """Writes as the first release did: each row at its own time and in its thousand, and 1,000 sites with a tag."""

    def __init__(self, influx):
        self._influx = influx

    def write(self, rows):
        tagged = defaultdict(set)
        for row in rows:
            if isinstance(row, PackedRow | PartRow) and row.number <= 1000:
                tagged[row.federation, measurement_of(row)].add(row.key)
        self._influx.write(aggregate_lines(rows, Times({}), tagged, lambda row: str(row.round // 1000)))

    def write_scores(self, rows):
        self._influx.write(score_line(row, score_fields(row), str(row.round // 1000), row.stamp_ns) for row in rows)


def assert_stored_once(influx, memory, federation):
    """fedgauge reads what `memory` holds, and a user's query finds one point of each row."""
    series, rounds = InfluxSeries(influx), list(memory.rounds(federation))
    assert series.federation(federation) == memory.federation(federation)
    assert list(series.rounds(federation)) == rounds
    assert list(series.scores(federation, "default")) == list(memory.scores(federation))
    assert series.last_score(federation, "default") == memory.last_score(federation)
    expected = Counter(federation=1, round=len(rounds), score=len(rounds))
    for dimension in ("site", "region"):
        by_round = (row for row in memory.rows[PartRow].values() if row.round and row.dimension == dimension)
        parts = sorted((row for row in by_round if row.federation == federation), key=lambda row: (row.round, row.key))
        assert list(series.round_parts(federation, dimension, 1, rounds[-1].round)) == parts
        assert series.parts(federation, dimension) == memory.parts(federation, dimension)
        expected |= {dimension: len(parts), f"{dimension}_total": len(memory.parts(federation, dimension))}
    query = f'SELECT count("v") FROM {", ".join(expected)} WHERE "federation" = $name AND {ALWAYS}'
    assert {table.measurement: table.rows[0][1] for table in influx.tables([query], name=federation)[0]} == expected


def shards(influx, env):
    return sum(row[1] == env["FEDGAUGE_INFLUX_DATABASE"] for row in influx.query("SHOW SHARD GROUPS"))


def tag_values(influx, measurement, tag):
    return {value for _, value in influx.query(f'SHOW TAG VALUES FROM "{measurement}" WITH KEY = "{tag}"')}


def count_requests(influx, monkeypatch):
    """A list that gains the route of each request from now on."""
    routes, post = [], influx._post
    monkeypatch.setattr(
        influx, "_post", lambda route, *more, **named: routes.append(route) or post(route, *more, **named)
    )
    return routes
