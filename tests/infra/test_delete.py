"""`delete` removes one run for good, and leaves its name to the next."""

import json
import os
import shutil
import sqlite3
import time
from contextlib import closing
from datetime import UTC, datetime
from secrets import token_hex

import pytest
from confluent_kafka import TopicPartition
from confluent_kafka.admin import AdminClient
from typer.testing import CliRunner

from fedgauge import Collector
from fedgauge.cli.main import app
from fedgauge.collectors.delivery.spool import Spool
from fedgauge.collectors.delivery.spool_files import SpoolFiles
from fedgauge.errors import InputError, UnavailableError
from fedgauge.infra.alerting.alerts import AlertEvaluator
from fedgauge.infra.influx.client import Influx
from fedgauge.infra.kafka import topics
from fedgauge.infra.kafka.rebuilding import state_keys
from fedgauge.model.deletion import Deletion
from fedgauge.scoring.alerts.health import HealthCheck
from fedgauge.scoring.alerts.rules import alert_rules
from fedgauge.settings import load_settings
from fedgauge.text import digest
from fedgauge.transports.folder import FolderLog
from fedgauge.transports.transport import Record
from support.batches import Run, energy, event, grid, lines, payload
from support.deployment import settings_from, stores
from support.environment import eventually, http, run, run_json, service
from support.memory import Memory
from support.mock_server import serving


def training(name, rounds, **how):
    made = Run(name)
    for number in range(1, rounds + 1):
        made.round(number, **how)
    return made.batches


class Site:
    """Batches as a collector's spool numbers and dates them."""

    def __init__(self, federation, node="a"):
        self._header = {"v": 1, "federation": federation, "node": node, "role": "client", "stream": token_hex(8)}
        self._seq = 0

    def rounds(self, *numbers):
        batches = []
        for number in numbers:
            self._seq += 1
            events = [one | {"at": datetime.now(UTC).isoformat()} for one in (grid(number), energy(number))]
            batches.append(self._header | {"seq": self._seq, "events": events})
        return batches


def alone(batches):
    """The report of these batches in a deployment that never had any others."""
    first = {batch["stream"]: batch["seq"] for batch in reversed(batches)}
    renumbered = [batch | {"seq": batch["seq"] - first[batch["stream"]] + 1} for batch in batches]
    return Memory().feed(renumbered).report(batches[0]["federation"])


def names(deployment):
    return [row.federation for row in deployment.series.federations()]


def places_with(deployment, federation):
    """The tables or measurements that have anything of a federation."""
    settings = settings_from(deployment.env)
    if settings.destination == "kafka":
        with closing(Influx(settings)) as influx:
            query = 'SELECT * FROM "{}" WHERE "federation" = $name AND time < \'2262-01-01T00:00:00Z\' LIMIT 1'
            measurements = [name for (name,) in influx.query("SHOW MEASUREMENTS")]
            return {one for one in measurements if influx.query(query.format(one), name=federation)}
    found = set()
    for file in ("log.db", "series.db"):
        with closing(sqlite3.connect(settings.data_dir / file, timeout=60)) as sql:
            for (table,) in sql.execute("SELECT name FROM sqlite_master WHERE type = 'table'").fetchall():
                rows = [row for row in sql.execute(f"SELECT * FROM {table}") if federation in row]
                if any(row[1] != "deleted" and not str(row[1]).startswith("former/") for row in rows):
                    found.add(table)
    return found


def test_a_run_goes_from_a_running_service_and_the_next_has_only_its_own_figures(deployment, federation):
    name, env, url = f"{federation} 'a'|\"b\", %", deployment.env, deployment.url
    others = [f"{name}|site", f"{name}@other", name[:-1], name.upper(), f"{federation}' OR 'x' = 'x"]
    old = training(name, 12, g_per_kwh=700, region="PL")
    from_a_fast_clock = old[0] | {"stream": "fast", "events": [energy(13) | {"at": "2199-01-01T00:00:00Z"}]}
    deployment.feed([*old, from_a_fast_clock, old[0] | {"stream": "bad", "events": [energy(0)]}])
    deployment.feed([batch for other in others for batch in training(other, 1)])
    run("rescore", name, "--save", "kept", env=env)
    reports = [deployment.get(other, "report") for other in others]
    assert deployment.get(name, "report")["rounds"] == 13
    eventually(lambda: any(one["federation"] == name for one in http(f"{url}/v1/alerts")[1]))
    (watch := settings_from(env).data_dir / "watches" / digest(name)).parent.mkdir(exist_ok=True)
    watch.touch()

    deleted = run_json("delete", name, "--yes", env=env)
    assert (deleted["rounds"], deleted["rejected_batches"], deleted["variants"]) == (13, 1, ["kept"])
    assert name not in names(deployment)
    assert name not in [row.federation for row in deployment.series.rejected(100)]
    assert not watch.exists()
    eventually(lambda: not places_with(deployment, name))
    eventually(lambda: all(one["federation"] != name for one in http(f"{url}/v1/alerts")[1]))
    assert f"federation={json.dumps(name)}" not in http(f"{url}/metrics")[1]
    assert f"federation={json.dumps(others[0])}" in http(f"{url}/metrics")[1]
    assert name not in run_json("rebuild", env=env)["federations"]
    assert name not in names(deployment)

    # The same streams and numbers, and later rounds than the first that the service remembers.
    new = Run(name)
    deployment.feed([*new.round(11), *new.round(12)])
    expected = Memory().feed(new.batches)
    assert deployment.get(name, "report") == expected.report(name)
    assert list(deployment.series.scores(name, "default")) == list(expected.scores(name))
    assert run("export", name, env=env).stdout.encode() == lines(new.batches)
    deployment.feed(training(others[0], 1))
    assert [deployment.get(other, "report") for other in others] == reports


def test_a_spool_elsewhere_brings_nothing_back_and_leaves_no_gap(deployment, federation):
    site, unheard, env = Site(federation), Site(federation, "unheard"), deployment.env
    deployment.feed(delivered := site.rounds(1, 2, 3))
    undelivered = [*site.rounds(4), *unheard.rounds(1)]
    invalid = site.rounds(0)
    deployment.pipeline.delete(federation)

    deployment.feed([*delivered, *undelivered, *invalid, *undelivered])
    assert federation not in names(deployment)

    new = [*site.rounds(1, 2, 3), *unheard.rounds(1)]
    deployment.feed([new[2], *delivered, new[0], new[3]])
    assert deployment.get(federation, "report")["telemetry"]["missing_batches"] == 1
    deployment.feed([new[1], *undelivered])
    report = deployment.get(federation, "report")
    assert report["warnings"].pop(0).startswith("3 batches left out")
    assert report == alone(new)

    exported = run("export", federation, env=env).stdout.encode().splitlines()
    assert Memory().feed(exported).report(federation) == alone(new)


def test_no_batch_deletes_a_run(deployment, federation):
    deployment.feed(batches := training(federation, 1))
    forged = Deletion(federation, token_hex(16), 2e9).payload()
    assert http(f"{deployment.url}/v1/batches", forged)[0] == 422
    if settings_from(deployment.env).destination == "kafka":  # where a site writes to the log itself
        deployment.pipeline.log.send([Record(federation, forged)])
    deployment.settle()
    assert deployment.get(federation, "report")["emissions_g"] == alone(batches)["emissions_g"]

    refusal = run("delete", federation, "--yes", env={"FEDGAUGE_URL": deployment.url}, expect=2).stderr
    assert f"Run it where {deployment.url} runs" in refusal


def test_a_replay_of_kafka_neither_shows_the_deleted_run_nor_harms_the_next(cluster_env, tmp_path):
    env, site = cluster_env(), Site("reused")
    settings = settings_from(env)
    with stores(env) as deployment:
        with service("process", env=env, log=tmp_path / "log"):
            crowd = Run("gone")  # with more keys than one commit removes
            for first in range(0, 12_000, 4000):
                crowd.add("server", event("round_start", 1, selected=list(map(str, range(first, first + 4000)))))
            deployment.send([*crowd.batches, *site.rounds(1, 2, 3)])
            for name in ("gone", "reused"):
                assert deployment.pipeline.holds(name)
                deployment.pipeline.delete(name)
            assert state_keys(settings, None) == {}
            deployment.send(new := site.rounds(1))
            eventually(lambda: deployment.pipeline.settled(scores=False))
            run("rescore", "reused", "--save", "later", env=env)
            report = run_json("report", "reused", env=env)
            assert report | {"variants": []} == alone(new)

        admin = AdminClient({"bootstrap.servers": settings.brokers, **topics.client_config(settings)})
        changelogs = [name for name in admin.list_topics(timeout=30).topics if f"__{settings.topic_prefix}." in name]
        assert [one.result() for one in admin.delete_topics(changelogs).values()] == [None]
        shutil.rmtree(settings.data_dir / "state")
        with topics.consumer(settings, topics.PROCESSOR_GROUP) as group:
            starts = [TopicPartition(settings.topic("events"), number, 0) for number in range(8)]
            group.commit(offsets=starts, asynchronous=False)
        assert deployment.pipeline.consumer_lag()

        def is_replayed():
            assert (names(deployment), deployment.series.count_rounds("reused")) == (["reused"], 1)
            return deployment.pipeline.settled(scores=False)

        with service("process", env=env, log=tmp_path / "log"):
            eventually(is_replayed, 180)
        assert run_json("report", "reused", env=env) == report
        assert places_with(deployment, "gone") == set()


def test_an_influxdb_that_cannot_delete_is_found_out_before_the_processor_is_asked(cluster):
    def refuse_delete(request):
        error = {"error": "This feature is not implemented: DELETE"}
        listing = {"series": [{"values": [[cluster.env["FEDGAUGE_INFLUX_DATABASE"]]]}]}
        return 200, json.dumps({"results": [error if b"DELETE" in request.body else listing]}).encode(), ()

    cluster.feed(training("kept", 1))
    with (
        serving(refuse_delete) as (url, _),
        stores(cluster.env | {"FEDGAUGE_INFLUX_URL": url}) as deployment,
        pytest.raises(UnavailableError, match=r"Nothing was deleted.*InfluxDB 3 lacks"),
    ):
        deployment.pipeline.delete("kept")
    cluster.settle()
    assert "kept" in names(cluster)


def test_a_replay_of_the_embedded_log_gives_only_the_next_run(data_dir):
    site = Site("mnist")
    with stores({"FEDGAUGE_LOG_RETENTION_DAYS": "1e-9"}) as deployment:
        for _ in range(2):
            deployment.send(old := site.rounds(1, 2, 3))
            deployment.pipeline.delete("mnist")
            deployment.pipeline.catch_up(scores=True)
    with stores({}) as deployment:
        deployment.send(training("gone", 2))
        deployment.pipeline.delete("gone")
        deployment.send([*old, *(new := site.rounds(1))])
    assert run_json("report", "mnist") == alone(new)
    for path in data_dir.glob("series.db*"):
        path.unlink()
    assert [row["federation"] for row in run_json("list")] == ["mnist"]
    assert run_json("report", "mnist") == alone(new)


@pytest.mark.parametrize("step", ["add_deletion", "replace", "erase"])
def test_a_deletion_that_was_cut_short_is_completed_by_the_next(monkeypatch, step):
    def killed(*_):
        raise KeyboardInterrupt

    with stores({}) as deployment:
        deployment.send(training("mnist", 2))
        with monkeypatch.context() as patched:
            patched.setattr(FolderLog, step, killed)
            with pytest.raises(KeyboardInterrupt):
                deployment.pipeline.delete("mnist")
        assert "log" in places_with(deployment, "mnist")
        assert ("what was left" in run("delete", "mnist", "--yes").stdout) == (step != "add_deletion")
        assert places_with(deployment, "mnist") == set()
    assert "No federation is named 'mnist'" in run("delete", "mnist", "--yes", expect=2).stderr


def test_a_file_that_is_imported_again_brings_its_run_back(tmp_path):
    (file := tmp_path / "run.jsonl").write_bytes(lines(training("mnist", 2)))
    run("import", file)
    report = run_json("report", "mnist")
    run("delete", "mnist", "--yes")
    run("import", file)
    assert run_json("report", "mnist") == report


def test_an_export_of_a_collectors_batches_brings_its_run_back_over_http(deployment, federation, tmp_path):
    deployment.feed(batches := Site(federation).rounds(1, 2))
    run("export", federation, "-o", file := tmp_path / "run.jsonl", env=deployment.env)
    deployment.pipeline.delete(federation)
    run("import", file, env={"FEDGAUGE_URL": deployment.url})
    deployment.feed(batches)
    assert deployment.get(federation, "report") == alone(batches)
    assert set(deployment.pipeline.payloads(federation)) == set(map(payload, batches))


def test_this_machines_spool_and_its_mark_of_a_finished_run_go_too(data_dir, caplog):
    def script():
        with Collector("mnist", role="server", watts=10) as server, server.aggregation(1):
            pass

    script()
    relayed = Spool.for_relay(data_dir, "mnist", "a")
    elsewhere = Spool.for_destination(load_settings(url="http://127.0.0.1:1"), "mnist")
    with closing(relayed), closing(elsewhere):
        for spool in (relayed, elsewhere):
            spool.extend("mnist", [payload(training("mnist", 1)[0])], local=False)
        assert SpoolFiles.of(data_dir, "mnist").finished.exists()
        assert run_json("delete", "mnist", "--yes")["spooled_batches"] == 1
        assert (relayed.waiting(), elsewhere.waiting()) == (0, 1)
    script()
    assert "already finished" not in caplog.text
    telemetry = {"batches": 2, "missing_batches": 0, "rejected_batches": 0, "ignored_events": 0}
    assert run_json("report", "mnist")["telemetry"] == telemetry


@pytest.mark.parametrize("next_run", [[], training("mnist", 2)], ids=["unused", "used again"])
def test_a_firing_alert_is_resolved_and_dropped_by_the_next_service(data_dir, next_run):
    settings = load_settings(budget_g=1e-3)
    evaluator = AlertEvaluator(data_dir, "default", alert_rules(settings), notify=True)

    def evaluate(pipeline):
        pipeline.catch_up(scores=True)
        now = time.time()
        federations = HealthCheck(pipeline.series, "default", settings, pipeline.scorer.watcher).of_all(now)
        evaluator.forget(pipeline.deletions(), federations, now)
        evaluator.evaluate(federations, now)
        evaluator.save()
        notices = [json.loads(row) for (row,) in evaluator.database.query("SELECT alert FROM notices ORDER BY id")]
        return [notice["state"] for notice in notices if notice["name"] == "budget_spent"]

    with stores({}) as deployment:
        deployment.send(training("mnist", 2))
        assert evaluate(deployment.pipeline) == ["firing"]
        deployment.pipeline.delete("mnist")
        deployment.send(next_run)
        evaluate(deployment.pipeline)
        assert evaluate(deployment.pipeline) == ["firing", "resolved", *(["firing"] if next_run else [])]
    assert bool(evaluator.database.query("SELECT * FROM alerts")) == bool(next_run)


@pytest.mark.parametrize(("answer", "status"), [("", 2), ("\n", 1), ("y\n", 0)])
def test_without_yes_it_shows_what_would_go_and_asks(answer, status):
    with stores({}) as deployment:
        deployment.send(training("mnist", 2))
        result = CliRunner().invoke(app, ["delete", "mnist"], input=answer)
        assert "This would delete 'mnist': 2 rounds, 3 sites" in result.stderr
        assert "not marked as finished" in result.stderr
        assert "[y/N]" in result.stderr
        assert isinstance(result.exception, InputError) == (status == 2)
        assert (names(deployment), result.exit_code != 0) == (["mnist"] if status else [], status != 0)


def test_a_variant_an_unknown_name_and_a_read_only_folder_are_refused(monkeypatch):
    with stores({}) as deployment:
        deployment.send(training("mnist", 2))
        run("rescore", "mnist", "--save", "kept")
        assert "only with its run, 'mnist'" in run("delete", "mnist@kept", "--yes", expect=2).stderr
        assert "Did you mean 'mnist'" in run("delete", "mnis*", "--yes", expect=2).stderr
        monkeypatch.setattr(os, "access", lambda path, mode: mode != os.W_OK)  # as root, any folder can be written
        assert "is read-only" in str(CliRunner().invoke(app, ["delete", "mnist", "--yes"]).exception)
        assert [row.name for row in deployment.series.variants("mnist")] == ["kept"]
