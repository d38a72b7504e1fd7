"""`rebuild` counts the embedded log again, unless that would lose something or change a figure."""

import os
import signal
import sqlite3
from contextlib import closing
from multiprocessing import get_context
from random import Random

import pytest

from fedgauge.infra.embedded.journal import Journal
from fedgauge.infra.embedded.rebuilding import Rebuild
from fedgauge.infra.embedded.scratch import Scratch
from fedgauge.infra.rebuilt import Rebuilt
from support.batches import Run
from support.deployment import stores
from support.environment import run, run_json, service
from support.memory import Memory
from support.random_runs import random_run

TABLES = ("state", "federations", "rounds", "parts", "rejected", "scores", "trend")
HARMS = {
    "lost rows": "".join(f"DELETE FROM {table};" for table in TABLES[1:]),
    "lost state": "DELETE FROM state",
    "all but the cursors": "".join(f"DELETE FROM {table};" for table in TABLES),
    "lost cursors": "DELETE FROM cursors WHERE name GLOB 'log/*'; DELETE FROM state",
    "damaged state": "UPDATE state SET value = CAST(x'ff' AS TEXT) WHERE rowid % 2 = 0 OR key = 'federation'",
    "damaged rows": "UPDATE rounds SET doc = x'00'; UPDATE parts SET doc = 7; UPDATE federations SET doc = '{}'",
    "wrong rows": "UPDATE rounds SET doc = CAST(json_set(CAST(doc AS TEXT), '$.sums.training_g', 1e6) AS BLOB)",
    "stray rows": """
        INSERT INTO rounds SELECT federation, round + 900, revision, doc FROM rounds;
        INSERT INTO scores SELECT federation, profile, round + 900, doc FROM scores;
        INSERT INTO parts SELECT federation, dimension, round, key || '?', doc FROM parts;
        INSERT INTO state SELECT federation, key || '9000', value FROM state""",
}


def execute(data_dir, script, file="series.db"):
    with closing(sqlite3.connect(data_dir / file, timeout=60)) as database, database:
        database.executescript(script)


def stored(data_dir):
    """Every byte of the rows. The state has its sums in an order that depends on the commits, so only its keys."""
    columns = {"state": "federation, key, typeof(value)", "rounds": "federation, round, doc"}
    with closing(sqlite3.connect(data_dir / "series.db", timeout=60)) as series:
        return {table: sorted(series.execute(f"SELECT {columns.get(table, '*')} FROM {table}")) for table in TABLES}


def rounds(training, first, last):
    return [batch for number in range(first, last + 1) for batch in training.round(number)]


def count(batches, **env):
    with stores(env) as deployment:
        deployment.send(batches)
        deployment.pipeline.catch_up(scores=True)


def rebuild(federation=None, *, reprice=False, **env):
    notices = []
    with stores(env) as deployment:
        return deployment.pipeline.rebuild(federation, notices.append, reprice=reprice), " ".join(notices)


def assert_counted(training):
    with stores({}) as deployment:
        deployment.pipeline.catch_up(scores=True)
        expected = Memory().feed(training.batches)
        assert list(deployment.series.scores("mnist", "default")) == list(expected.scores())
        assert deployment.series.parts("mnist", "site") == expected.parts("mnist", "site")


@pytest.mark.parametrize("harm", HARMS)
def test_every_byte_comes_back(data_dir, harm):
    dead_letters = [{"federation": "mnist", "v": 7}, {"nobody": 1}]
    count([*random_run(Random(len(harm)), most_rounds=20), *dead_letters, *Run("other").round(1)])
    whole = stored(data_dir)
    execute(data_dir, HARMS[harm])
    assert stored(data_dir) != whole

    done, notices = rebuild()
    assert done == [Rebuilt("mnist", "log"), Rebuilt("other", "log")]
    assert stored(data_dir) == whole
    assert ("other figures than were stored" in notices) == (harm in ("wrong rows", "stray rows"))
    assert not (data_dir / "rebuild").exists()


def test_one_federation_is_rebuilt_alone_and_keeps_its_variants(data_dir):
    count([*rounds(Run(), 1, 3), *Run("other").round(1)])
    run("rescore", "mnist", "--save", "kept")
    variant = run_json("report", "mnist@kept")
    execute(data_dir, "DELETE FROM rounds; DELETE FROM state")
    assert run_json("rebuild", "mnist") == {"federations": ["mnist"]}
    assert run_json("report", "mnist@kept") == variant
    assert {row[0] for row in stored(data_dir)["rounds"]} == {"mnist"}


def test_a_deleted_run_stays_deleted_and_its_successor_comes_back(data_dir):
    with stores({}) as deployment:
        for name in ("mnist", "gone"):
            deployment.send(rounds(Run(name), 1, 3))
            deployment.pipeline.delete(name)
    count(Run().round(1))
    whole = stored(data_dir)
    execute(data_dir, HARMS["all but the cursors"])
    assert rebuild()[0] == [Rebuilt("mnist", "log")]
    assert stored(data_dir) == whole


def test_batches_that_met_a_lost_or_damaged_state_are_counted_while_the_services_run(data_dir, tmp_path):
    training = Run()
    with stores({}) as deployment, service("up", "--port", 0, log=tmp_path / "log") as up:
        deployment.url = up.url
        deployment.feed(rounds(training, 1, 4))
        for number, harm in ((5, "lost state"), (7, "damaged state")):
            execute(data_dir, HARMS[harm])
            deployment.send(training.round(number))
            deployment.pipeline.catch_up(scores=False)
            assert rebuild("mnist")[0] == [Rebuilt("mnist", "log")]
            deployment.feed(training.round(number + 1))
            assert deployment.get("mnist", "report") == Memory().feed(training.batches).report("mnist")


def test_batches_that_arrive_at_any_stage_are_counted_once(data_dir, monkeypatch):
    count(rounds(training := Run(), 1, 2))
    execute(data_dir, HARMS["lost state"])
    numbers = iter(range(3, 99))

    def after_a_round(method):
        return lambda *arguments: (count(training.round(next(numbers))), method(*arguments))[1]

    for owner, name in ((Scratch, "advance"), (Rebuild, "_replace"), (Journal, "discard")):
        monkeypatch.setattr(owner, name, after_a_round(getattr(owner, name)))
    assert rebuild("mnist")[0] == [Rebuilt("mnist", "log")]
    assert next(numbers) == 7
    assert_counted(training)


@pytest.mark.parametrize(
    ("owner", "step", "calls"), [(Scratch, "advance", 2), (Scratch, "dead_letters", 1), (Journal, "advance", 4)]
)
def test_a_kill_leaves_the_old_run_or_the_new_one(data_dir, monkeypatch, owner, step, calls):
    monkeypatch.setattr("fedgauge.infra.embedded.journal._PIECE_BYTES", 4000)
    count(rounds(training := Run(), 1, 5), FEDGAUGE_KWH_PER_BYTE="1e-9")
    before, method, left = stored(data_dir), getattr(owner, step), iter(range(calls - 1, -1, -1))

    def killed():
        setattr(owner, step, lambda *given: method(*given) if next(left) else os.kill(os.getpid(), signal.SIGKILL))
        rebuild("mnist", reprice=True)

    (process := get_context("fork").Process(target=killed)).start()
    process.join()
    assert process.exitcode == -signal.SIGKILL
    if owner is Scratch:
        assert stored(data_dir) == before
        rebuild("mnist", reprice=True)
    count(training.round(6))
    assert_counted(training)


def test_a_commit_that_was_damaged_in_the_journal_is_counted_again(data_dir):
    count(rounds(training := Run(), 1, 2))
    with stores({}) as deployment:
        Journal(deployment.series, "mnist").write([b"damaged"], [])
    count(training.round(3))
    assert rebuild("mnist")[0] == [Rebuilt("mnist", "log")]
    assert_counted(training)


def test_a_series_file_that_is_deleted_under_a_service_is_made_again(data_dir, tmp_path):
    with service("up", "--port", 0, log=tmp_path / "log") as up:
        with stores({}) as deployment:
            deployment.url = up.url
            deployment.feed(rounds(Run(), 1, 5))
        whole = stored(data_dir)
        (data_dir / "series.db").unlink()
        assert run_json("rebuild") == {"federations": ["mnist"]}
    assert stored(data_dir) == whole


def test_series_that_are_counted_again_by_other_settings_say_so(data_dir, caplog):
    count(Run().round(1), FEDGAUGE_KWH_PER_BYTE="1e-9")
    whole = stored(data_dir)
    (data_dir / "series.db").unlink()
    rebuild()
    assert "were first counted with kwh_per_byte = 1e-09" in caplog.text
    rebuild(reprice=True, FEDGAUGE_KWH_PER_BYTE="1e-9")
    assert stored(data_dir) == whole


@pytest.mark.parametrize("harm", ["lost rows", "lost state"])
@pytest.mark.parametrize(
    "setting",
    ["KWH_PER_BYTE=3.3e-9", "KWH_PER_BYTE=0", 'MARK_PER_WATT={"Intel(R) Core(TM) i7-8650U CPU @ 1.90GHz": 7}'],
)
def test_a_run_keeps_the_pricing_that_it_was_counted_with(data_dir, monkeypatch, harm, setting):
    name, _, value = setting.partition("=")
    with monkeypatch.context() as patch:
        patch.setenv(f"FEDGAUGE_{name}", value)
        count(rounds(training := Run(), 1, 3))
    whole = stored(data_dir)
    execute(data_dir, HARMS[harm])
    done, notices = rebuild("mnist")
    assert (done, stored(data_dir)) == ([Rebuilt("mnist", "log")], whole)
    assert "and keeps that" in notices

    assert "other figures than were stored for 3 rounds" in rebuild("mnist", reprice=True)[1]
    assert_counted(training)


def test_a_run_with_two_pricings_is_written_from_its_state_or_left_alone(data_dir):
    count(rounds(training := Run(), 1, 2), FEDGAUGE_KWH_PER_BYTE="1e-9")
    count(rounds(training, 3, 4))
    whole = stored(data_dir)
    execute(data_dir, "DELETE FROM rounds")
    assert "counted with kwh_per_byte = 1e-09, so a replay" in run("rebuild").stderr
    assert stored(data_dir) == whole

    execute(data_dir, HARMS["lost state"])
    assert "--reprice" in run("rebuild", expect=1).stderr
    assert stored(data_dir) == whole | {"state": []}
    run("rebuild", "--reprice")
    assert_counted(training)


@pytest.mark.parametrize("goes_on", [False, True])
@pytest.mark.parametrize("cut", ["position <= 1", "position <= 6", "1"])
def test_a_log_that_is_too_short_destroys_nothing(data_dir, cut, goes_on):
    count(rounds(training := Run(), 1, 4))
    execute(data_dir, f"DELETE FROM log WHERE {cut}", "log.db")
    execute(data_dir, HARMS["lost state"])
    if goes_on:
        count(rounds(training, 5, 6))
    before = stored(data_dir)
    ((_, source, obstacle),) = rebuild("mnist")[0]
    assert (source, stored(data_dir)) == (None, before)
    assert obstacle.startswith("The log no longer reaches back far enough for 'mnist'")


def test_a_log_that_was_replaced_destroys_nothing(data_dir):
    count(rounds(training := Run(), 1, 1))
    (data_dir / "log.db").unlink()
    execute(data_dir, HARMS["lost state"])
    count(rounds(training, 2, 4))
    before = stored(data_dir)
    assert (rebuild("mnist")[0][0].source, stored(data_dir)) == (None, before)


def test_a_run_that_began_after_the_pruned_records_is_replayed(data_dir):
    count([*Run("old").round(1), *rounds(Run(), 1, 2)])
    whole = stored(data_dir)
    execute(data_dir, "DELETE FROM log WHERE federation = 'old'", "log.db")
    execute(data_dir, "DELETE FROM rounds; DELETE FROM state WHERE federation = 'mnist'")
    assert [one[:2] for one in rebuild()[0]] == [("mnist", "log"), ("old", "state")]
    assert stored(data_dir) == whole


@pytest.mark.parametrize("cut", ["position <= 3", "1"])
def test_a_pruned_log_without_the_series_file_is_told_of(data_dir, cut):
    count(rounds(Run(), 1, 3))
    execute(data_dir, f"DELETE FROM log WHERE {cut}", "log.db")
    (data_dir / "series.db").unlink()
    assert "The log no longer reaches back" in run("rebuild", "mnist", expect=1).stderr
