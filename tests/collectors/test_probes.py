"""The probes against a linear model, for which both have a closed form."""

import json
import logging

import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.tree import DecisionTreeClassifier

from fedgauge import Collector
from fedgauge.collectors.probes import run
from support.environment import PROBES_HOW, TORCH_HOW, module, python
from support.logged import events, report
from support.memory import metrics

RANDOM = np.random.default_rng(0)
ROWS = RANDOM.normal(size=(8, 5))
WEIGHTS, BIAS = RANDOM.normal(size=(3, 5)) * [1, 2, 3, 0.1, 1], RANDOM.normal(size=3)


@pytest.fixture(autouse=True)
def _installed():
    module("art", PROBES_HOW)


def closed_form(weights, bias):
    distances = []
    for row in ROWS:
        logits = weights @ row + bias
        best = logits.argmax()
        rivals = [other for other in range(len(weights)) if other != best]
        distances.append(min((logits[best] - logits[j]) / np.linalg.norm(weights[best] - weights[j]) for j in rivals))
    importances = np.abs(weights).mean(axis=0) * np.abs(ROWS - ROWS.mean(axis=0)).mean(axis=0)
    values = {"clever": np.minimum(distances, 4).mean(), "feature_importance": importances.std() / importances.mean()}
    return pytest.approx(values, rel=1e-3)


def probed(data_dir):
    return {probe["probe"]: probe["value"] for probe in events(data_dir, "probe")}


# Each case starts a process that imports both libraries.
@pytest.mark.parametrize("outputs", [3, pytest.param(1, marks=pytest.mark.full)])
def test_a_scikit_learn_model_gives_the_closed_form_and_the_job_is_untouched(data_dir, tmp_path, outputs):
    model = LogisticRegression()
    model.coef_, model.intercept_, model.classes_ = WEIGHTS[:outputs], BIAS[:outputs], np.arange(max(2, outputs))
    log_file = logging.FileHandler(tmp_path / "train.log", mode="w")
    np.random.seed(3)
    with Collector("mnist") as client:
        client.probe(1, model, ROWS)

    binary = np.vstack([0 * WEIGHTS[0], WEIGHTS[0]]), np.array([0, BIAS[0]])
    assert probed(data_dir) == closed_form(*((WEIGHTS, BIAS) if outputs == 3 else binary))
    assert np.random.random() == np.random.RandomState(3).random()
    assert log_file.stream is not None
    log_file.close()
    assert report(data_dir)["energy_kwh"]["evaluation"] > 0


@pytest.mark.full
def test_a_pytorch_model_from_the_main_script_gives_the_closed_form(data_dir):
    module("torch", TORCH_HOW)
    python(f"""
import torch
from fedgauge import Collector

class Net(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.dropout, self.linear = torch.nn.Dropout(0.5), torch.nn.Linear(5, 3)
    def forward(self, x):
        print("a chatty model")
        return self.linear(self.dropout(x))

weights, bias, rows = map(torch.tensor, {json.dumps([WEIGHTS.tolist(), BIAS.tolist(), ROWS.tolist()])})
net = Net()
net.linear.load_state_dict({{"weight": weights, "bias": bias}})
before = torch.get_rng_state()
with Collector("mnist") as client:
    client.probe(1, net, rows)
assert net.training and net.linear.weight.grad is None and torch.equal(before, torch.get_rng_state())
""")
    assert probed(data_dir) == closed_form(WEIGHTS, BIAS)


def test_a_tree_has_importances_but_no_gradients(data_dir):
    with Collector("mnist") as client:
        client.probe(1, DecisionTreeClassifier().fit(ROWS, ROWS[:, 0] > 0), ROWS)

    # All importance lies on one feature of five.
    assert probed(data_dir) == {"clever": None, "feature_importance": pytest.approx(2, rel=1e-3)}
    (gap,) = (gap for gap in report(data_dir)["missing"] if gap["field"] == "performance/test_clever")
    assert "needs gradients" in gap["reason"]


def test_without_the_extra_there_is_a_reason_and_no_score(data_dir, monkeypatch):
    monkeypatch.setattr(run, "find_spec", lambda name: None)
    with Collector("mnist") as client:
        client.probe(1, LogisticRegression(), ROWS)

    assert {probe["reason"] for probe in events(data_dir, "probe")} == {"the probes extra is not installed"}
    assert metrics(report(data_dir))["feature_importance"]["score"] is None
