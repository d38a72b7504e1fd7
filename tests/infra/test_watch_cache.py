"""The cache of a long run's watch saves reading, and never changes what is found."""

import hashlib
import os
import pickle
from contextlib import closing

import pytest

from fedgauge.infra import watch_cache
from fedgauge.infra.embedded.series import SqliteSeries
from fedgauge.infra.pipeline import open_pipeline
from fedgauge.scoring.incidents import watcher
from fedgauge.scoring.scoreboard import Scoreboard
from fedgauge.settings import load_settings
from support.batches import event
from support.deployment import stores
from support.troubled import Troubled, outline


class LongRun:
    """A stored run, which each look reads as a new process would."""

    def __init__(self, monkeypatch):
        self.federation, self._sent, self.first_read = Troubled(noise=0.1), 0, None
        self.federation.own = {site: {"accuracy": 0.9} for site in "abcd"}
        self.federation.rounds(30).rounds(10, a={"kwh": 5}, b=None).rounds(10).rounds(1000, c={"g_per_kwh": 700})
        readings = SqliteSeries.readings

        def noted(series, federation, first, last):
            self.first_read = self.first_read or first
            return readings(series, federation, first, last)

        monkeypatch.setattr(SqliteSeries, "readings", noted)

    def look(self, **settings):
        with stores({}) as deployment:
            deployment.send(self.federation.run.batches[self._sent :])
        self._sent, self.first_read = len(self.federation.run.batches), None
        with closing(open_pipeline(load_settings(**settings))) as pipeline:
            pipeline.catch_up(scores=False)
            return Scoreboard(pipeline.series, pipeline.scorer).incidents("mnist")


@pytest.fixture
def long_run(monkeypatch):
    run = LongRun(monkeypatch)
    assert (len(run.look()), run.first_read) == (3, 1)
    return run


def test_the_next_process_reads_only_the_last_rounds_until_something_older_changes(long_run):
    federation = long_run.federation
    federation.rounds(5, c={"g_per_kwh": 700}, d={"accuracy": 0.2})
    assert long_run.look() == federation.incidents()
    assert long_run.first_read > 1000

    # These alter no sum and no time of their rounds.
    for number in (11, 12, 13):
        federation.run.add("server", event("updates", number, flags={"d": ["idle"]}))
    assert outline(long_run.look())[0] == ("unusual_updates", 11, None, ["d"])
    federation.run.add("server", event("accept", 60, incident="cost-51"))
    assert long_run.look() == federation.incidents()
    assert long_run.look(budget_g=1)[0]["name"] == "budget_spent"


def test_a_damaged_file_and_one_from_other_code_are_passed_over(long_run, data_dir, monkeypatch):
    expected, (path,) = long_run.look(), (data_dir / "watches").iterdir()
    path.write_bytes(path.read_bytes()[:-9])
    assert (long_run.look(), long_run.first_read) == (expected, 1)
    monkeypatch.setattr(watch_cache, "_of_this_code", hashlib.sha256)
    assert (long_run.look(), long_run.first_read) == (expected, 1)


def test_a_file_that_names_anything_but_a_watchs_parts_is_not_loaded(data_dir):
    files = watch_cache.RunCaches(data_dir).watches
    for foreign in (os.getcwd, pickle.loads, watcher.defaultdict):
        files.save("mnist", [foreign])
        assert files.load("mnist") == []
