"""Pairs of runs of Flower's own strategies on handwritten digits, with fedgauge's two lines and no other evidence.

test_flower.py runs this in Flower's environment.
"""

import functools
import random
import runpy
from pathlib import Path
from types import SimpleNamespace
from typing import NamedTuple

# First, since it switches off Flower's telemetry. Its fixtures apply here too.
from frameworks.inside_flower import NODES, Grid, data_dir, hosts  # noqa: F401

# isort: split
import numpy as np
import pytest
from flwr.app import ArrayRecord, Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp
from flwr.serverapp.strategy import DifferentialPrivacyServerSideFixedClipping, FedAvg, FedMedian, Krum

import fedgauge
from support.logged import logged
from support.memory import Memory

digits = SimpleNamespace(**runpy.run_path(str(Path(__file__).parents[2] / "examples/digits.py")))


class Outcome(NamedTuple):
    accuracy: float
    trust: float
    privacy: float


def client_app(shards, fault):
    app = ClientApp(mods=[fedgauge.FlowerMod()])

    @app.train()
    def train(message, context):
        (sent,) = message.content["arrays"].to_numpy_ndarrays()
        weights, samples = digits.train(sent, shards[context.node_id])
        if fault == "crashing":
            raise ZeroDivisionError
        if fault == "poisoned" and context.node_id == NODES[0]:
            weights = sent - 10 * (weights - sent)
        content = RecordDict({"arrays": ArrayRecord([weights]), "metrics": MetricRecord({"num-examples": samples})})
        return Message(content, reply_to=message)

    @app.evaluate()
    def evaluate(message, context):
        results, samples = digits.evaluate(*message.content["arrays"].to_numpy_ndarrays(), shards[context.node_id])
        return Message(RecordDict({"metrics": MetricRecord(results | {"num-examples": samples})}), reply_to=message)

    return app


def noisy(multiplier):
    return lambda: DifferentialPrivacyServerSideFixedClipping(FedAvg(), multiplier, 10.0, len(NODES))


RUNS = {
    "clean": (FedAvg, None),
    "poisoned": (FedAvg, "poisoned"),
    "crashing": (FedAvg, "crashing"),
    "Krum": (lambda: Krum(num_malicious_nodes=1), None),
    "median": (FedMedian, None),
    "poisoned Krum": (lambda: Krum(num_malicious_nodes=1), "poisoned"),
    "poisoned median": (FedMedian, "poisoned"),
    "next to no noise": (noisy(1e-9), None),
}


@pytest.fixture(scope="module")
def run(tmp_path_factory, hosts):  # noqa: F811
    shards = dict(zip(NODES, digits.write_shards(tmp_path_factory.mktemp("shards"), len(NODES)), strict=True))

    @functools.cache
    def outcome(name):
        (make, fault), folder = RUNS[name], tmp_path_factory.mktemp("run")
        (folder / "hosts").symlink_to(hosts)
        random.seed(0)
        np.random.seed(0)
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("FEDGAUGE_DATA_DIR", str(folder))
            strategy = fedgauge.flower_strategy(make(), "mnist")
            result = strategy.start(Grid(client_app(shards, fault)), ArrayRecord([digits.untrained()]), num_rounds=5)
        report = Memory().feed(logged(folder)).report()
        accuracy = result.evaluate_metrics_clientapp[5]["accuracy"]
        return Outcome(accuracy, report["trust_score"], report["pillars"]["privacy"]["score"] or 0.0)

    return outcome


@pytest.mark.parametrize("better", ["clean", "poisoned Krum", "poisoned median"])
def test_a_poisoned_run_is_well_below_a_clean_or_a_defended_one(run, better):
    assert run(better).accuracy > 0.85 > 0.5 > run("poisoned").accuracy
    assert run(better).trust - run("poisoned").trust >= 0.05


@pytest.mark.parametrize("rule", ["Krum", "median"])
def test_a_robust_rule_with_no_attack_does_not_lower_trust(run, rule):
    assert run(rule).trust >= run("clean").trust


def test_a_run_in_which_every_client_crashes_is_far_below_a_working_one(run):
    assert run("clean").trust - run("crashing").trust > 0.1


def test_a_noise_multiplier_of_next_to_nothing_earns_no_privacy(run):
    assert run("next to no noise").accuracy == pytest.approx(run("clean").accuracy, abs=0.01)
    assert run("next to no noise").privacy == pytest.approx(run("clean").privacy, abs=1e-6)
