"""InfluxDB's tag values, series and shards stay bounded, and no row ever gets a second point."""

import time
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from types import SimpleNamespace

import pytest

from fedgauge.collectors.status.influx import InfluxSource
from fedgauge.errors import InputError
from fedgauge.infra.influx import blocks, dates, scores, tags
from fedgauge.infra.influx.series import InfluxSeries
from fedgauge.model.rows import VariantRow
from fedgauge.model.values import MAX_ROUND
from support.batches import Run, energy, grid
from support.deployment import settings_from
from support.grafana import database, draw, exported
from support.influx import (
    ALWAYS,
    EarlierRelease,
    Mirrored,
    assert_stored_once,
    count_requests,
    influxdb,
    shards,
    tag_values,
)

WEEK = timedelta(weeks=1)


@pytest.fixture(scope="module")
def server(cluster_installed, tmp_path_factory):
    with influxdb(tmp_path_factory.mktemp("influxdb")) as variables:
        yield variables


@pytest.fixture
def env(server):
    return server()


@pytest.fixture
def influx(env):
    with database(env) as connection:
        yield connection


def clients(run, numbers, round=1):
    """Batches of clients that no other run has, each in a region of its own."""
    names = [f"{run.federation}-{number}" for number in numbers]
    return [run.add(name, grid(round, 100 + round, name), energy(round)) for name in names]


def dated(run, days, node="a"):
    """One batch, with a round at each of some dates."""
    return [run.add(node, *(energy(number) | {"at": at.isoformat()} for number, at in days.items()))]


def test_the_blocks_are_few_and_hold_every_round():
    found = sorted({blocks.block_of(round) for round in range(0, MAX_ROUND + 1, 1000)})
    assert (len(found), found[:101]) == (321, list(range(101)))
    ranges = [blocks.rounds_in(block) for block in found]
    assert [one.start for one in ranges[1:]] == [one.stop for one in ranges[:-1]]
    assert [blocks.block_of(one[-1]) for one in ranges] == found


@pytest.mark.full
def test_sites_get_tags_only_while_there_is_room_and_none_gains_one_later(influx, env, monkeypatch):
    monkeypatch.setattr(tags, "TAGGED_PER_DATABASE", 250)
    memory, runs = Mirrored(InfluxSeries(influx)), [Run(f"run{number}") for number in range(4)]
    for run in runs:
        memory.feed(clients(run, range(110)))
    for measurement in ("site", "site_total", "region", "region_total"):
        assert len(tag_values(influx, measurement, measurement.removesuffix("_total"))) == 200

    memory.series.delete("run0")
    memory.series = InfluxSeries(influx)  # a restart, with room again
    for run in [*runs[1:], Run("later")]:
        memory.feed(clients(run, range(0, 120, 7)) + clients(run, range(3), round=2))
        assert_stored_once(influx, memory, run.federation)
    assert "client/later-7" in tag_values(influx, "site", "site")

    query = """SELECT "total_g" FROM "site" WHERE "federation" = 'run3' AND "key" = 'client/run3-1'"""
    assert [grams for _, grams in influx.query(query)] == pytest.approx([101 * 3e-6, 102 * 3e-6])
    for name in ("run1", "run3"):  # with some tags, and with none
        drawn = draw(exported(env), "sustainability", federation=name)["sustainability"]
        chart = drawn["trend"]["Grid intensity by region"]
        assert chart.keys() == {"Round", *(part.key for part in memory.parts(name, "region"))}
        assert chart[f"{name}-1"]["values"] == pytest.approx([101, 102])
        assert len(drawn["table"]["Heaviest sites"]) == 20


@pytest.mark.full
def test_rounds_a_week_apart_open_few_shards_and_leave_others_their_dates(influx, env):
    memory, run, start = Mirrored(InfluxSeries(influx)), Run(), datetime(1970, 1, 1, tzinfo=UTC)
    days = {number: start + 30 * WEEK * (number - 1) for number in range(1, 400)} | {400: start + WEEK}
    memory.feed(dated(run, days))
    memory.series = InfluxSeries(influx)
    memory.feed(dated(run, days, "late") + dated(run, {500: start + 9 * WEEK}))
    assert_stored_once(influx, memory, "mnist")
    assert shards(influx, env) <= 20

    old = datetime(2023, 5, 5, tzinfo=UTC)
    memory.feed(dated(Run("imported"), {1: old}))
    assert influx.query("""SELECT "round" FROM "round" WHERE "federation" = 'imported'""") == [
        [int(old.timestamp()) * 10**9 + 1, 1]
    ]


@pytest.mark.full
def test_many_runs_and_wrong_log_times_open_few_shards(influx, env):
    memory = Mirrored(InfluxSeries(influx))
    for number in range(45):
        at = datetime(2001, 1, 1, tzinfo=UTC) + 2 * number * WEEK
        run = Run(f"run{number}")
        bad = [run.add("a", energy(1, -1.0)), b"garbage %d" % number]
        memory.feed(dated(run, {1: at, 2: at}) + bad, (at + WEEK).timestamp())
    assert shards(influx, env) == dates.OTHER_WEEKS + 2  # and the present, and that of the folded rows
    assert len(memory.series.rejected(100)) == 90
    for name in ("run0", "run44"):
        assert_stored_once(influx, memory, name)


@pytest.mark.full
def test_a_log_time_beyond_influxdbs_calendar_is_folded(influx):
    run = Run()
    memory = Mirrored(InfluxSeries(influx)).feed([*run.round(1), run.add("a", energy(1, -1.0))], received_at=2e11)
    assert_stored_once(influx, memory, "mnist")
    assert memory.series.rejected(9) == memory.rejected(9) != []


@pytest.mark.full
def test_a_collectors_status_has_the_last_round_although_that_is_folded(influx, env, monkeypatch):
    monkeypatch.setattr(dates, "OTHER_WEEKS", 0)
    now = datetime.now(UTC)
    Mirrored(InfluxSeries(influx)).feed(dated(Run(), {1: now, 2: now + 9 * WEEK, 3: now + 8 * WEEK}))
    assert InfluxSource("mnist", settings_from(env)).read().round == 3


@pytest.mark.full
def test_a_folded_round_stays_so_when_the_calendar_comes_to_it(influx, monkeypatch):
    monkeypatch.setattr(dates, "OTHER_WEEKS", 0)
    memory, run, ahead = Mirrored(InfluxSeries(influx)), Run(), datetime.now(UTC) + 3 * WEEK
    memory.feed(dated(run, {1: ahead}))
    then = SimpleNamespace(time_ns=lambda: int(ahead.timestamp()) * 10**9, monotonic=time.monotonic)
    monkeypatch.setattr(dates, "time", then)
    memory.series = InfluxSeries(influx)
    memory.feed(dated(run, {1: ahead, 2: ahead}) + dated(Run("punctual"), {1: ahead}))

    assert_stored_once(influx, memory, "mnist")
    found = influx.query(f'SELECT "round", "federation" FROM "round" WHERE time > now() AND {ALWAYS}')
    assert [name for *_, name in found] == ["punctual"]


@pytest.mark.full
def test_rounds_far_apart_have_few_blocks_and_take_few_requests(influx, monkeypatch):
    memory, run = Mirrored(InfluxSeries(influx)), Run()
    numbers = [*range(1000, 500_001, 1000), MAX_ROUND]
    memory.feed(dated(run, dict.fromkeys(numbers, datetime.now(UTC))))
    assert_stored_once(influx, memory, "mnist")
    assert len(tag_values(influx, "round", "block")) == len(tag_values(influx, "score", "block")) == 141

    requests = count_requests(influx, monkeypatch)
    assert [row.round for row in memory.series.rounds("mnist")] == numbers
    assert [row.round for row in memory.series.rounds("mnist", 123_001)] == numbers[123:]
    memory.series.write_scores(list(memory.scores()))
    assert len(requests) <= 18
    trend = memory.series.trend("mnist", "default", 500, range(115_500, 300_001))
    assert sum(point.rounds for point in trend) == 185


@pytest.mark.full
def test_a_run_of_an_earlier_release_goes_on_in_its_own_points(influx, monkeypatch):
    monkeypatch.setattr(dates, "OTHER_WEEKS", 0)
    memory, run, start = Mirrored(EarlierRelease(influx)), Run(), datetime(1970, 1, 6, tzinfo=UTC)
    days = {1: start, 2: start + 700 * WEEK, 123_456: start + 9000 * WEEK}
    memory.feed(dated(run, days) + clients(run, range(150)), received_at=10**9)

    memory.series = InfluxSeries(influx)
    later = days | {3: start + 5 * WEEK, 123_457: start, 124_000: start + WEEK}
    memory.feed(dated(run, later) + clients(run, range(90, 160)) + clients(run, range(140, 160), round=2))
    assert_stored_once(influx, memory, "mnist")
    assert len(tag_values(influx, "site", "site")) == 151
    assert tag_values(influx, "score", "block") == {"0", "120", "123"}


@pytest.mark.full
@pytest.mark.parametrize("is_replayed", [False, True])
def test_each_site_comes_once_from_pages_and_as_last_written(influx, is_replayed):
    memory, run = Mirrored(InfluxSeries(influx)), Run()
    memory.feed([run.add(f"site-{number}", energy(1)) for number in range(2100)])
    sites = memory.parts("mnist", "site")
    if is_replayed:
        for index, shift in ((0, 10**9), (2099, -(10**9))):
            sites[index] = replace(sites[index], sums={"training_g": 1.0}, stamp_ns=sites[index].stamp_ns + shift)
            memory.series.write([sites[index]])
    assert sorted(memory.series.each_part("mnist", "site"), key=lambda row: row.key) == sites


@pytest.mark.full
def test_a_round_too_wide_for_one_reply_is_read_in_order_and_as_last_written(influx):
    memory, run = Mirrored(InfluxSeries(influx)), Run()
    memory.feed([run.add(f"site-{number}", energy(1), energy(2)) for number in range(10_100)])
    works = list(memory.site_rounds("mnist", 1, 2))
    # A replay in another order gives a site another number, and so its point another time.
    for index, shift in ((0, 20_000), (10_099, 30_000)):
        works[index].stamp_ns += shift
        works[index].samples = 7
        memory.series.write([works[index].packed_row("mnist", works[index].key)])
    read = memory.series.site_rounds("mnist", 1, 2)
    assert [work.row("mnist") for work in read] == [work.row("mnist") for work in works]


@pytest.mark.full
def test_a_score_that_a_changed_profile_lacks_does_not_linger(influx):
    row = Mirrored(InfluxSeries(influx)).feed(Run().round(1)).last_score()
    InfluxSeries(influx).write_scores([replace(row, window=replace(row.window, pillars={"speed": 0.5}))])
    query = 'SELECT "window_pillar_sustainability", "window_pillar_speed" FROM "score"'
    assert influx.query(query) == [[row.stamp_ns, -1, 0.5]]


@pytest.mark.full
def test_a_variant_beyond_the_limit_is_refused_before_it_has_a_series(influx, monkeypatch):
    monkeypatch.setattr(scores, "MOST_VARIANTS", 1)
    row = Mirrored(series := InfluxSeries(influx)).feed(Run().round(1)).last_score()
    series.write_scores([replace(row, profile="@first")])
    series.write_variant(VariantRow("mnist", "first", {}, time.time_ns()))
    for one in (series, InfluxSeries(influx)):
        with pytest.raises(InputError, match="1 variants, which is the most"):
            one.write_scores([replace(row, profile="@second")])
    assert tag_values(influx, "score", "profile") == {"default", "@first"}
