"""What is particular to the data folder."""

import json
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from random import Random

import pytest

from fedgauge.infra.embedded.series import SqliteSeries
from support.batches import Run, energy, event
from support.deployment import stores
from support.environment import eventually, service
from support.memory import Memory
from support.random_runs import random_run


def stored_scores(env=None):
    with stores(env or {}) as deployment:
        deployment.pipeline.catch_up(scores=True)
        return list(deployment.series.scores("mnist", "default"))


def send(batches):
    with stores({}) as deployment:
        deployment.send(batches)


def test_a_failure_before_the_commit_counts_nothing_twice(monkeypatch):
    batches = random_run(Random(1))
    send(batches)
    with monkeypatch.context() as patch:
        patch.setattr(SqliteSeries, "set_cursor", lambda *_: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            stored_scores()
    assert stored_scores() == list(Memory().feed(batches).scores())


def test_a_full_commit_leaves_the_other_records_to_the_next(monkeypatch, caplog):
    monkeypatch.setattr("fedgauge.stream_processor.process._FULL_WEIGHT", 100)
    run, sizes, write = Run(), [], SqliteSeries.write
    for part in range(5):
        run.add("server", event("round_start", 1, selected=[f"{part}-{number}" for number in range(50)]))
    monkeypatch.setattr(SqliteSeries, "write", lambda series, rows: (sizes.append(len(rows)), write(series, rows)))
    send(run.batches)

    assert stored_scores() == list(Memory().feed(run.batches).scores())
    assert len(sizes) == 5
    assert "pruned" not in caplog.text


def test_several_pipelines_may_work_on_one_folder():
    batches = random_run(Random(2), most_rounds=40)

    def feed(share):
        with stores({}) as deployment:
            for batch in share:
                deployment.send([batch])
                deployment.pipeline.catch_up(scores=True)

    with ThreadPoolExecutor() as pool:
        list(pool.map(feed, (batches[start::3] for start in range(3))))
    assert stored_scores() == list(Memory().feed(batches).scores())


@pytest.mark.parametrize("lost", ["series.db", "log.db"])
def test_either_file_may_be_deleted(data_dir, lost):
    run = Run()
    send(run.round(1))
    stored_scores()
    (data_dir / lost).unlink()
    send(run.round(2))
    assert stored_scores() == list(Memory().feed(run.batches).scores())


KEPT_A_WEEK = {"FEDGAUGE_LOG_RETENTION_DAYS": "7"}


def age_log(data_dir, days):
    with closing(sqlite3.connect(data_dir / "log.db")) as log, log:
        log.execute("UPDATE log SET received_at = received_at - ?", (days * 86_400,))


def logged():
    with stores({}) as deployment:
        return [json.loads(payload) for payload in deployment.pipeline.payloads("mnist")]


def test_the_log_is_pruned_only_on_request_and_the_series_stay(data_dir, monkeypatch):
    monkeypatch.setattr("fedgauge.infra.embedded.pipeline._RECORDS_PER_COMMIT", 2)
    run = Run()
    for number, days in ((1, 2), (2, 6), (3, 0)):
        send(run.round(number))
        age_log(data_dir, days)
    expected = stored_scores()
    assert logged() == run.batches

    assert stored_scores(KEPT_A_WEEK) == expected
    assert logged() == run.batches[3:]
    send([*run.batches[:3], run.add("late", energy(1))])
    assert stored_scores(KEPT_A_WEEK) == list(Memory().feed(run.batches).scores())


def test_a_service_counts_old_batches_before_it_prunes_them(data_dir, tmp_path):
    batches = random_run(Random(3))
    send(batches)
    age_log(data_dir, 30)
    with service("process", env=KEPT_A_WEEK, log=tmp_path / "log"):
        eventually(lambda: not logged())
    assert stored_scores() == list(Memory().feed(batches).scores())


def test_series_that_are_built_again_from_a_pruned_log_say_what_they_lack(data_dir, caplog):
    send(Run().round(1))
    age_log(data_dir, 8)
    stored_scores(KEPT_A_WEEK)
    assert not caplog.text

    (data_dir / "series.db").unlink()
    with stores({}) as deployment:
        deployment.pipeline.catch_up(scores=True)
        assert deployment.pipeline.settled(scores=True)
    assert "The totals lack 3 batches that were pruned" in caplog.text


def test_a_new_window_rescores_the_stored_rounds():
    run = Run()
    send([*run.round(1), *run.round(2)])
    assert [row.window.rounds for row in stored_scores()] == [1, 2]
    assert [row.window.rounds for row in stored_scores({"FEDGAUGE_WINDOW_ROUNDS": "1"})] == [1, 1]


def test_the_factor_per_byte_is_a_setting():
    send(Run().round(1, clients=1))
    (row,) = stored_scores({"FEDGAUGE_KWH_PER_BYTE": "1e-9"})
    assert row.energy_kwh["uplink"] == pytest.approx(0.02292)


def test_a_working_processor_touches_its_heartbeat_file(tmp_path):
    with service("process", "--heartbeat", tmp_path / "alive", log=tmp_path / "log") as processor:
        eventually((tmp_path / "alive").exists)
    assert processor.returncode == 0
