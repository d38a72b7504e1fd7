"""What every release stored opens whole, and goes on from where it was. What a later one stored is left alone."""

import json
import re
import shutil
import sqlite3
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace
from zipfile import ZipFile

import pytest

from fedgauge.scoring.profile_files import load_profile
from support.batches import lines
from support.deployment import deployed, settings_from, stores
from support.environment import ROOT, http, module, python, run, run_json, service
from support.memory import V1, Memory
from support.rescoring import assert_same_scores, leaves
from support.statements import statement_of, totals

ARCHIVES = sorted((ROOT / "tests/formats").glob("*.zip"))


@pytest.fixture(params=ARCHIVES, ids=lambda path: path.stem)
def sample(request, tmp_path):
    """Unpacked over the test's data folder."""
    module("quixstreams", "pip install '.[cluster]'")
    shutil.unpack_archive(request.param, tmp_path)
    return SimpleNamespace(name=request.param.stem, **json.loads(Path("sample.json").read_text()))


def as_first_released(row):
    """A round without the optional parts that later releases added."""
    facts = {name: value for name, value in row.facts.items() if name != "accuracy.usable"}
    return replace(row, facts=facts, server_at=None, finished_at=None, seconds=None)


def assert_opens_and_goes_on(sample, deployment):
    series, before = deployment.series, Memory().feed(sample.sent)
    for name, shown in sample.shown.items():
        now = run_json("report", name, env=deployment.env | {"FEDGAUGE_PROFILE": "default-v1"})
        figures, then = dict(leaves(now | {"profile": "default"})), dict(leaves(shown))
        assert {path: figures[path] for path in then} == then
    assert list(map(as_first_released, series.rounds("mnist"))) == list(map(as_first_released, before.rounds("mnist")))
    assert list(series.round_parts("mnist", "site", 1, 99)) == list(before.round_parts("mnist", "site", 1, 99))
    assert list(series.scores("mnist", "default")) == list(before.scores())
    assert list(series.scores("mnist", "default-v1")) == list(Memory(V1).feed(sample.sent).scores())
    assert len(deployment.get("mnist@clean", "rounds")) == len(list(before.rounds("mnist")))
    assert [row.payload for row in series.rejected(9)] == [b"not a batch"]

    deployment.feed([*sample.held_back, *sample.sent[::2]])
    after = Memory().feed([*sample.sent, *sample.held_back])
    assert_same_scores(list(series.scores("mnist", "default")), list(after.scores()))
    assert series.parts("mnist", "site") == after.parts("mnist", "site")
    assert deployment.get("mnist", "report")["telemetry"] == after.report()["telemetry"]


def test_there_is_a_sample_of_the_present_formats():
    module("quixstreams", "pip install '.[cluster]'")
    from support.samples import VERSIONS

    kept = [json.loads(ZipFile(path).read("sample.json"))["versions"] for path in ARCHIVES]
    assert VERSIONS in kept, "add one, as tests/support/samples.py says"


def test_the_data_folder(sample, tmp_path):
    with deployed({"FEDGAUGE_BUDGET_G": "1"}, tmp_path) as deployment:
        assert_opens_and_goes_on(sample, deployment)
        firing = {alert["name"]: alert["since"] for alert in http(f"{deployment.url}/v1/alerts")[1]}
    assert firing[sample.alert["name"]] == sample.alert["since"]


def test_a_stored_run_has_a_statement_with_all_four_parts(sample):
    stored, anew = run_json("statement", "mnist"), statement_of(sample.sent)
    assert stored["embodied_g"]["value"] > 0
    assert stored["reasons"] == {}
    assert totals(stored) == totals(anew)


def test_the_log_alone(sample, data_dir):
    (data_dir / "series.db").unlink()
    assert run_json("report", "mnist")["emissions_g"] == sample.shown["mnist"]["emissions_g"]
    assert run("export", "mnist").stdout.encode() == lines(sample.sent)


def test_the_spool_and_the_key(sample):
    from support.samples import OFFLINE_ROUND

    python(OFFLINE_ROUND.format(round=2))
    assert run_json("report", "offline")["bytes"]["uplink"] == 1000  # the first round's were for a server
    assert run_json("send", "offline") == {"batches": 1}
    report = run_json("report", "offline")
    assert (report["rounds"], report["bytes"]["uplink"], report["site_count"]) == (2, 2000, 1)
    assert report["telemetry"]["missing_batches"] == 0


def test_the_spool_is_sent_by_the_next_run_with_a_server(sample, tmp_path):
    from support.samples import OFFLINE_ROUND

    with service("up", "--port", 0, env={"FEDGAUGE_DATA_DIR": str(tmp_path / "server")}, log=tmp_path / "log") as up:
        python(OFFLINE_ROUND.format(round=2), env={"FEDGAUGE_URL": up.url, "FEDGAUGE_FLUSH_SECONDS": "60"})
        report = run_json("report", "offline", env={"FEDGAUGE_URL": up.url})
    assert (report["bytes"]["uplink"], report["site_count"], report["telemetry"]["missing_batches"]) == (2000, 1, 0)


def test_the_hardware_table_and_a_profile(sample):
    assert run_json("hardware", "lookup", "Sample X-1000", "--kind", "cpu")["mark_per_watt"] == 900
    assert load_profile("ours.toml").pillars["sustainability"].weight == 2


def test_kafkas_state_and_influxdbs_series(sample, stack, tmp_path):
    from support.samples import cluster_variables, restore_cluster

    env = cluster_variables(stack, sample.name)
    restore_cluster(json.loads(Path("cluster.json").read_text()), env)
    (tmp_path / "cluster").mkdir()
    with deployed(env, tmp_path / "cluster") as deployment:
        assert_opens_and_goes_on(sample, deployment)


def assert_refused(*command, env=None):
    assert re.search(r"format\s+version\s+99", run(*command, env=env, expect=2).stderr)


@pytest.mark.parametrize(
    ("pattern", "command"),
    [
        ("log.db", ("report", "mnist")),
        ("series.db", ("report", "mnist")),
        ("alerts.db", ("up", "--port", 0)),
        ("spool/*.db", ("send", "offline")),
    ],
)
def test_a_newer_database_is_refused_and_left_as_it_is(sample, data_dir, pattern, command):
    (path,) = data_dir.glob(pattern)
    with closing(sqlite3.connect(path)) as database:
        database.execute("PRAGMA user_version = 99")
    content = path.read_bytes()
    assert_refused(*command)
    assert path.read_bytes() == content


def test_a_newer_spool_does_not_stop_training(sample, data_dir):
    from support.samples import OFFLINE_ROUND

    (path,) = data_dir.glob("spool/*.db")
    with closing(sqlite3.connect(path)) as database:
        database.execute("PRAGMA user_version = 99")
    content = path.read_bytes()
    assert "format version 99" in python(OFFLINE_ROUND.format(round=2)).stderr
    assert path.read_bytes() == content


def test_a_newer_state_is_refused_and_the_batch_waits(sample, data_dir):
    with closing(sqlite3.connect(data_dir / "series.db")) as database, database:
        newer = "CAST(json_set(CAST(value AS TEXT), '$.version', 99) AS BLOB)"
        assert database.execute(f"UPDATE state SET value = {newer} WHERE key = 'federation'").rowcount
    with stores({}) as deployment:
        deployment.send(sample.held_back)
        assert_refused("report", "mnist")
        assert deployment.pipeline.consumer_lag() == len(sample.held_back)


def test_a_newer_table_or_profile_is_refused(sample, data_dir):
    Path("ours.toml").write_text("format = 99\n")
    assert_refused("report", "mnist", "--profile", "ours.toml")
    (data_dir / "hardware.json").write_text('{"v": 99}')
    assert_refused("hardware", "lookup", "Sample X-1000", "--kind", "cpu")


def test_a_newer_point_is_refused(cluster_env):
    from fedgauge.infra.influx.client import Influx

    env = cluster_env()
    with closing(Influx(settings_from(env))) as influx:
        influx.create_database()
        influx.write([b'federation,federation=mnist v=99i,written=1i,doc="{}"'])
    assert_refused("report", "mnist", env=env)
