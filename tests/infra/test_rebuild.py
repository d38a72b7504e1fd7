"""A report says when its series lack rows, and `rebuild` brings them back."""

import sqlite3
from contextlib import closing
from dataclasses import replace
from functools import partial
from random import Random

import pytest

from fedgauge.infra.influx.client import Influx
from support.batches import Run, energy, grid
from support.deployment import deployed, settings_from, stores
from support.environment import eventually, http, run, run_json, service
from support.memory import Memory
from support.random_runs import random_run
from support.rows import stamped_rows

LOSSES = {
    "rounds": ("DELETE FROM rounds WHERE federation = '{}'", "DELETE FROM round WHERE federation = '{}'"),
    "sites": (
        "DELETE FROM parts WHERE federation = '{}' AND round = 0 AND key = 'client/client-1'",
        "DELETE FROM site_total WHERE federation = '{}' AND site = 'client/client-1'",
    ),
    "regions": (
        "DELETE FROM parts WHERE federation = '{}' AND key = 'CH'",
        "DELETE FROM region_total WHERE federation = '{}' AND region = 'CH'",
    ),
}


def execute(deployment, sql=None, influxql=None):
    settings = settings_from(deployment.env)
    if settings.destination == "kafka":
        with closing(Influx(settings)) as influx:
            influx.query(influxql)
    else:
        with closing(sqlite3.connect(settings.data_dir / "series.db", timeout=60)) as series, series:
            series.executescript(sql)


everything = partial(stamped_rows, scores=True)


def losses(report):
    return [warning for warning in report["warnings"] if warning.startswith("Rows are missing")]


def rounds(run, first, last):
    return [batch for number in range(first, last + 1) for batch in run.round(number)]


@pytest.mark.parametrize("lost", LOSSES)
def test_deleted_rows_are_told_of_and_written_again_while_the_services_run(deployment, federation, lost):
    training, env = Run(federation), deployment.env
    deployment.feed([*rounds(training, 1, 12), training.add("a|b/c", grid(3, 700, "PL"), energy(3))])
    whole, report = everything(deployment.series, federation), deployment.get(federation, "report")
    execute(deployment, *(statement.format(federation) for statement in LOSSES[lost]))

    (warning,) = losses(deployment.get(federation, "report"))
    assert lost in warning
    assert f"`fedgauge rebuild {federation}`" in warning
    assert losses(run_json("report", federation, env=env)) == [warning]
    if lost != "rounds":  # without any, there is nothing to rescore
        assert losses(run_json("rescore", federation, env=env)) == [warning]

    assert run_json("rebuild", federation, env=env) == {"federations": [federation]}
    assert everything(deployment.series, federation) == whole
    assert deployment.get(federation, "report") == report


def test_no_rows_seem_missing_while_events_flow(deployment, federation):
    batches = random_run(Random(5), most_rounds=40)
    batches = [batch | {"federation": federation} for batch in batches if isinstance(batch, dict)]
    deployment.feed(batches[:1])
    for start in range(1, len(batches), 10):
        deployment.send(batches[start : start + 10])
        assert losses(deployment.get(federation, "report")) == []


def test_a_dropped_database_is_told_of_and_rebuilt(cluster_env, tmp_path):
    going_on, ended = Run("going|on"), Run("ended")
    with deployed(cluster_env(), tmp_path) as deployment:
        env, database = deployment.env, deployment.env["FEDGAUGE_INFLUX_DATABASE"]
        deployment.feed([*rounds(going_on, 1, 100), *rounds(ended, 1, 3)])
        execute(deployment, influxql=f"DROP DATABASE {database}")
        eventually(lambda: "lost the database" in str(http(f"{deployment.url}/healthz")))
        deployment.feed(rounds(going_on, 101, 105))
        assert "100 of its 105 rounds" in losses(deployment.get("going|on", "report"))[0]
        assert "100 of its 105 rounds" in losses(run_json("rescore", "going|on", env=env))[0]

        execute(deployment, influxql=f"ALTER RETENTION POLICY autogen ON {database} DURATION 9999w")
        assert "retention limit" in run("rebuild", env=env, expect=1).stderr
        execute(deployment, influxql=f"ALTER RETENTION POLICY autogen ON {database} DURATION INF")

        assert run_json("rebuild", env=env) == {"federations": ["ended", "going|on"]}
        for one in (going_on, ended):
            expected = Memory().feed(one.batches)
            assert deployment.get(one.federation, "report") == expected.report(one.federation)
            assert everything(deployment.series, one.federation) == everything(expected, one.federation)
        assert run("export", "ended", env=env).stdout.count("\n") == len(ended.batches)
        assert deployment.series.rejected(1) == []
        eventually(lambda: http(f"{deployment.url}/healthz")[0] == 200)


def test_the_cluster_needs_a_processor_to_rebuild(cluster_env):
    with stores(cluster_env()) as deployment:
        assert "none is running" in run("rebuild", env=deployment.env, expect=1).stderr


@pytest.mark.parametrize("seed", range(3))
def test_every_row_of_an_untidy_run_comes_back_although_the_log_is_pruned(seed):
    with stores({"FEDGAUGE_LOG_RETENTION_DAYS": "1e-9"}) as deployment:
        deployment.send(random_run(Random(seed), most_rounds=40))
        report = run_json("report", "mnist")
        eventually(lambda: deployment.pipeline.catch_up(scores=True) or not list(deployment.pipeline.payloads("mnist")))
        whole = everything(deployment.series, "mnist")
        tables = ("federations", "rounds", "parts", "scores", "trend")
        execute(deployment, "".join(f"DELETE FROM {table};" for table in tables))

        assert "Saved variants" in run("rebuild").stdout
        assert (everything(deployment.series, "mnist"), run_json("report", "mnist")) == (whole, report)


def test_a_round_that_follows_lost_ones_is_scored(tmp_path):
    training = Run()
    with stores({}) as deployment, service("up", "--port", 0, log=tmp_path / "log") as up:
        deployment.url = up.url
        for number in (1, 2, 3):
            deployment.feed(training.round(number))
        execute(deployment, "DELETE FROM rounds")
        deployment.feed(training.round(4))
        report = deployment.get("mnist", "report")
    assert (report["last_round"], "3 of its 4 rounds" in losses(report)[0]) == (4, True)


def test_the_sites_vouch_for_rounds_that_an_earlier_release_did_not_count():
    with stores({}) as deployment:
        deployment.send(rounds(Run(), 1, 5))
        deployment.pipeline.catch_up(scores=True)
        deployment.series.write([replace(row, round_rows=0) for row in deployment.series.federations()])
        assert losses(run_json("report", "mnist")) == []
        execute(deployment, "DELETE FROM rounds WHERE round = 2")
    assert "1 of its 5 rounds" in losses(run_json("report", "mnist"))[0]


@pytest.mark.parametrize("keys", ["%", "round/2"])
def test_what_the_log_and_the_state_lack_too_is_named_and_nothing_is_deleted(keys):
    with stores({"FEDGAUGE_LOG_RETENTION_DAYS": "1e-9"}) as deployment:
        deployment.send(rounds(Run(), 1, 3))
        run("rescore", "mnist", "--save", "kept")
        eventually(lambda: deployment.pipeline.catch_up(scores=True) or not list(deployment.pipeline.payloads("mnist")))
        execute(deployment, f"DELETE FROM rounds WHERE round = 2; DELETE FROM state WHERE key LIKE '{keys}'")
    before = run_json("report", "mnist")
    assert "lost its own state of 'mnist'" in run("rebuild", expect=1).stderr
    assert run_json("report", "mnist") == before
    assert "Did you mean 'mnist'" in run("rebuild", "mnst", expect=2).stderr
