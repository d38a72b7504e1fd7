"""What is particular to the data folder."""

from concurrent.futures import ThreadPoolExecutor
from random import Random

import pytest

from fedgauge.infra.sqlite_series import SqliteSeries
from support.batches import Run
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
