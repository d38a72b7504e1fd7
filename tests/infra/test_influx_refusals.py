"""A row that InfluxDB refuses is set aside and reported, and stops nobody. An outage is still waited out."""

import time
from contextlib import closing
from datetime import UTC, datetime

import pytest

from fedgauge.errors import UnavailableError
from fedgauge.infra.influx.client import Influx
from fedgauge.infra.influx.lines import number_fields, owner, series_key
from fedgauge.infra.influx.series import InfluxSeries
from fedgauge.scoring.lost_rows import lost_rows
from fedgauge.settings import load_settings
from support.batches import Run, energy
from support.deployment import deployed, settings_from
from support.environment import eventually, run_json
from support.grafana import database
from support.influx import EarlierRelease, Mirrored, assert_stored_once, count_requests, influxdb, tag_values
from support.mock_server import answering

NAME = 'a b,federation=c "d"'


@pytest.fixture(scope="module")
def small_server(cluster_installed, tmp_path_factory):
    limits = "max-values-per-tag = 150\nmax-series-per-database = 400"
    with influxdb(tmp_path_factory.mktemp("influxdb"), limits) as variables:
        yield variables


@pytest.fixture
def env(small_server):
    return small_server()


@pytest.fixture
def influx(env):
    with database(env) as connection:
        yield connection


def now(run, *rounds):
    return [run.add("a", energy(number) | {"at": datetime.now(UTC).isoformat()}) for number in rounds]


def warnings(series, federation):
    sites, regions = (series.parts(federation, dimension) for dimension in ("site", "region"))
    return lost_rows(series, series.federation(federation), sites, regions)


def test_a_line_tells_whose_it_is_and_has_only_finite_numbers():
    assert owner(series_key("score", block="1", federation=NAME, profile="p") + b" v=1") == ("score", NAME)
    assert owner(b'refused name="x,federation=y"') == ("refused", "")
    assert number_fields({"a": 1, "b": None, "c": float("nan"), "d": float("inf"), "e": False}) == b"a=1,e=false"


@pytest.mark.parametrize(
    ("status", "said"),
    [
        (400, b"The plain HTTP request was sent to HTTPS port"),
        (401, b'{"error":"authorization failed"}'),
        (404, b'{"error":"database not found"}'),
        (413, b"a proxy that takes nothing"),
        (500, b'{"error":"engine: cache maximum memory size exceeded"}'),
        (503, b"partial write"),
    ],
)
def test_what_is_not_the_rows_fault_is_an_outage(status, said):
    with answering(status, said) as (url, _), pytest.raises(UnavailableError):  # noqa: SIM117
        with closing(Influx(load_settings(influx_url=url))) as influx:
            influx.write([b"a b=1", b"a b=2"])


@pytest.mark.full
def test_a_database_at_its_tag_limit_goes_on(influx):
    memory, old, stuck = Mirrored(EarlierRelease(influx)), Run("old"), Run("stuck")
    memory.feed([old.add(f"old-{number}", energy(1)) for number in range(140)])
    for numbers in (range(10), range(10, 30)):  # the second are refused
        memory.feed([stuck.add(f"stuck-{number}", energy(1)) for number in numbers])
    assert len(InfluxSeries(influx).parts("stuck", "site")) == 10
    influx.refusals.forget("stuck")

    memory.series = InfluxSeries(influx)
    memory.feed([stuck.add(f"stuck-{number}", energy(1)) for number in range(30)] + Run("new").round(1))
    memory.series.delete("old")
    memory.series = InfluxSeries(influx)
    memory.feed([stuck.add(f"stuck-{number}", energy(1)) for number in range(40)])
    for name in ("stuck", "new"):
        assert_stored_once(influx, memory, name)
        assert warnings(memory.series, name) == []
    assert len(tag_values(influx, "site", "site")) == 10


@pytest.mark.full
def test_a_run_that_finds_no_room_is_reported_and_fits_after_a_deletion(influx, caplog):
    memory, going = Mirrored(series := InfluxSeries(influx)), Run("going")
    memory.feed(now(going, 1))
    used = len(influx.query("SHOW SERIES"))
    influx.store(b"status,federation=filler,a=%d,b=%d x=1" % divmod(number, 100) for number in range(400 - used))

    memory.feed(now(going, 2) + now(late := Run(NAME), 1))
    assert_stored_once(influx, memory, "going")
    assert (series.federation(NAME), warnings(series, "going")) == (None, [])
    letters = series.rejected(20)
    assert {row.federation for row in letters} == {NAME}
    assert all("max-series-per-database" in row.reason and row.payload for row in letters)
    assert NAME in caplog.text

    series.delete("filler")
    series.forget_refusals(NAME)
    memory.feed(now(late, 1))
    assert_stored_once(influx, memory, NAME)
    assert (series.rejected(20), warnings(series, NAME)) == ([], [])


@pytest.mark.full
def test_old_rows_that_a_retention_policy_refuses_leave_the_others_stored(influx, env):
    influx.query(f"ALTER RETENTION POLICY autogen ON {env['FEDGAUGE_INFLUX_DATABASE']} DURATION 2w")
    memory, mixed = Mirrored(series := InfluxSeries(influx)), Run("mixed")
    memory.feed([*now(mixed, 1), mixed.add("a", energy(2)), *now(Run("recent"), 1)])

    assert_stored_once(influx, memory, "recent")
    assert [row.round for row in series.scores("mixed", "default")] == [1]
    (warning,) = warnings(series, "mixed")
    assert "1 or more rows of `round`: their time is beyond the retention policy" in warning
    series.delete("mixed")
    assert series.rejected(9) == []


@pytest.mark.full
def test_lines_too_large_or_unparsable_are_picked_out(influx):
    huge = b'round,federation=huge doc="%b" 1' % (b"x" * 26_000_000)
    influx.write(
        [b"round,federation=huge v=1i 2", b"round,federation=bad v=NaN 1", b"round,federation=good v=1i 1", huge]
    )
    assert sorted(name for *_, name in influx.query('SELECT "v", "federation" FROM "round"')) == ["good", "huge"]
    causes = {name: [(note.rows, note.cause) for note in influx.refusals.of(name)] for name in ("huge", "bad", "good")}
    assert causes == {"huge": [(1, "the request is too large")], "bad": [(1, "it cannot parse them")], "good": []}


@pytest.mark.full
def test_a_conflict_in_every_status_point_costs_few_requests_and_one_line_of_log(influx, monkeypatch, caplog):
    influx.store([b'status x="text"'])
    requests = count_requests(influx, monkeypatch)
    for _ in range(3):
        influx.write(b"%b,federation=run%d x=1" % (one, n) for n in range(100) for one in (b"status", b"alert_signal"))
    assert len(requests) <= 15
    assert len(tag_values(influx, "alert_signal", "federation")) == 100
    (letter,) = InfluxSeries(influx).rejected(9)
    assert (letter.federation, "300 or more rows of `status`" in letter.reason) == (None, True)
    assert len(caplog.records) == 1


@pytest.mark.full
def test_the_services_go_on_past_conflicts_and_the_report_tells_of_them(cluster_env, tmp_path):
    env, spoilt, other = cluster_env(), Run("spoilt"), Run("other")
    with database(env) as influx:
        at = int(datetime.fromisoformat(energy(1)["at"]).timestamp()) * 10**9
        influx.store([b'site total_g="text" %d' % at, b'score round="text" %d' % at, b'status batches="text"'])
    with deployed(env, tmp_path) as deployment, closing(Influx(settings_from(env))) as influx:
        deployment.feed([*spoilt.round(1), *now(other, 1)])
        deployment.feed(now(other, 2))
        assert [row["round"] for row in deployment.get("other", "rounds")] == [1, 2]
        assert not any("refused" in warning for warning in deployment.get("other", "report")["warnings"])
        warning = deployment.get("spoilt", "report")["warnings"][0]
        assert "rows of `site`: a field already has another type" in warning
        assert "rows of `score`" in warning
        eventually(lambda: any("`status`" in row["reason"] for row in run_json("rejected", env=deployment.env)))
        since = time.time_ns()
        eventually(lambda: influx.query(f'SELECT "age_seconds" FROM "pipeline" WHERE time > {since}'))
    assert "'spoilt': InfluxDB refused" in (tmp_path / "process.log").read_text()
