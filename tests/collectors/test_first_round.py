"""A loop that counts from 0 stores exactly what one that counts from 1 does."""

import inspect
import json
import os
import pickle

import numpy as np
import pytest

from fedgauge import Collector, SettingsError
from fedgauge.collectors.frameworks.coordinator import Coordinator
from fedgauge.collectors.probes import run as probes
from support.logged import events, logged, report

LABELS = np.arange(40) % 2
MODEL = [np.ones(4)]


class Tensor:
    def __init__(self, value):
        self.value = value

    def item(self):
        return self.value


def span(name):
    def call(collector, round):
        with getattr(collector, name)(round):
            pass

    return call


CALLS = {
    "training": span("training"),
    "aggregation": span("aggregation"),
    "evaluation": span("evaluation"),
    "sent": lambda one, round: one.sent(round, 5),
    "configure": lambda one, round: one.configure(round=round, rounds=9),
    "model": lambda one, round: one.model(MODEL, round=round),
    "dataset": lambda one, round: one.dataset(LABELS, round=round),
    "evaluated": lambda one, round: one.evaluated(round, accuracy=0.5),
    "predictions": lambda one, round: one.predictions(round, LABELS, 0.2 + 0.6 * LABELS),
    "probe": lambda one, round: one.probe(round, object(), np.ones((2, 2))),
    "start_round": lambda one, round: one.start_round(round, selected=["a"]),
    "updates": lambda one, round: one.updates(round, MODEL, {"a": [np.zeros(4)]}),
    "end_round": lambda one, round: one.end_round(round),
}


@pytest.fixture(autouse=True)
def quick_probes(monkeypatch):
    monkeypatch.setattr(probes, "run_probes", lambda *_: [probes.ProbeResult("clever", 0.5, None)])


def counting_from_0(role="client"):
    return Collector("mnist", role=role, location="CH", watts=10, first_round=0)


def stored(data_dir):
    return [event for batch in logged(data_dir) for event in json.loads(batch)["events"]]


def test_this_file_knows_every_method_that_takes_a_round():
    methods = inspect.getmembers(Collector, inspect.isfunction)
    assert {name for name, one in methods if name[0] != "_" and "round" in inspect.signature(one).parameters} == {
        *CALLS
    }


@pytest.mark.parametrize("name", CALLS)
def test_each_method_moves_its_round_by_exactly_one(data_dir, name):
    with counting_from_0("server" if name in ("start_round", "updates", "end_round") else "client") as collector:
        for round in (0, np.int64(2), Tensor(4), np.float32(6), np.uint8(255)):
            CALLS[name](collector, round)
    found = stored(data_dir)
    assert {event["round"] for event in found if event["type"] != "finish"} == {1, 3, 5, 7, 256}
    assert not any(event.get("initial") or event["type"] == "caveat" for event in found)


@pytest.mark.parametrize("name", ["evaluation", "evaluated", "predictions", "probe"])
def test_the_untrained_model_is_tested_in_the_round_before_the_first(data_dir, name):
    with counting_from_0() as client:
        CALLS[name](client, -1)
    last = stored(data_dir)[-1]
    assert {event["round"] for event in stored(data_dir)} == {1}
    assert last.get("initial", False) is (name != "evaluation")


def test_a_call_without_a_round_takes_the_latest_and_the_plan_is_a_count(data_dir):
    with counting_from_0("server") as server:
        server.configure(rounds=3)
        for round in range(3):
            server.start_round(round)
            server.sent(round, 5)
            server.end_round(round)
        server.describe(overview="Digits")
        assert server.status()["round"] == 2
    assert [(one["round"], one.get("rounds")) for one in events(data_dir, "config")] == [(1, 3), (3, None)]
    result = report(data_dir)
    assert (result["rounds"], result["last_round"], result["finished"]) == (3, 3, True)


def test_a_caveat_has_the_stored_round(data_dir):
    with counting_from_0() as client:
        client.sent(8, 5)
        with client.training(3, samples=-1):
            pass
        client.configure(round=0, clients=-1)
        client.dataset("no labels", round=5)
    assert [one["round"] for one in events(data_dir, "caveat")] == [4, 1, 6]


def test_it_survives_a_pickle_and_a_fork(data_dir):
    with counting_from_0() as client:
        with pickle.loads(pickle.dumps(pickle.loads(pickle.dumps(client)))) as copy:
            copy.sent(0, 5)
            assert copy.status()["round"] == 0
        if (child := os.fork()) == 0:
            try:
                client.sent(1, 5)
                client.flush(60)
            finally:
                os._exit(0)
        os.waitpid(child, 0)
    assert [one["round"] for one in events(data_dir, "transfer")] == [1, 2]


def test_a_pickle_from_before_the_setting_counts_from_1(data_dir):
    client = Collector("mnist", location="CH")
    del client._first_round, client._recorder.publisher.first_round
    with pickle.loads(pickle.dumps(client)) as copy:
        copy.sent(1, 5)
        assert copy.status()["round"] == 1
    assert [one["round"] for one in events(data_dir, "transfer")] == [1]


@pytest.mark.parametrize("wrong", [2, -1, 0.5, "0", None, False, np.zeros(2)], ids=repr)
def test_a_wrong_first_round_fails_at_construction_with_the_fix(wrong):
    with pytest.raises(SettingsError, match="first_round: write 0 if your loop counts rounds from 0, or else 1"):
        Collector("mnist", first_round=wrong)


def test_a_round_0_is_told_of_the_setting(caplog):
    with Collector("mnist", location="CH", first_round=np.int64(1)) as client:
        client.sent(0, 5)
    assert "Rounds count from 1. For a loop that counts from 0, give the Collector first_round=0." in caplog.text


def test_work_before_the_first_round_is_rejected_in_the_callers_numbers(data_dir, caplog):
    with counting_from_0() as client:
        for round in (-1, None, "first", 0.5, 0):
            client.sent(round, 5)
    assert "With first_round=0, your round -1 would be stored as 0." in caplog.text
    result = report(data_dir)
    assert (result["telemetry"]["rejected_batches"], result["bytes"]["uplink"]) == (4, 5)


def test_a_framework_refuses_a_collector_that_would_move_its_rounds():
    with pytest.raises(SettingsError, match="first_round: leave it out for a framework"):
        Coordinator(counting_from_0("server"))
