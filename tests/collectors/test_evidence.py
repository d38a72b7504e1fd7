import json

import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import load_iris
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression, SGDClassifier
from sklearn.naive_bayes import GaussianNB
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.tree import DecisionTreeClassifier

from fedgauge import Collector
from fedgauge.collectors.arguments import class_counts
from fedgauge.collectors.models import ModelFacts, describe_model
from support.environment import TORCH_HOW, module, python
from support.logged import events, logged, report
from support.memory import metrics


def test_nothing_sensitive_is_on_the_wire(data_dir):
    class MelanomaScreener(LogisticRegression):
        pass

    labels = ["melanoma"] * 7 + ["benign"] * 3
    samples = np.full((10, 2), 271828.125) + np.arange(10)[:, None]
    model = MelanomaScreener().fit(samples, labels)
    model.coef_[:] = 314159.25
    with Collector("mnist", node="st-anna-hospital", location="CH") as client:
        client.dataset(labels)
        client.model(model)
        client.configure(algorithm=model, dp_epsilon=samples)
        client.evaluated(1, accuracy=0.7, loss=samples)
        client.probe(1, model, [["Jane Doe", "1970-01-01"]])

    wire = b"".join(logged(data_dir)).decode().lower()
    for secret in ("melanoma", "benign", "anna", "271828", "314159", "jane", "1970", str(data_dir).lower()):
        assert secret not in wire
    (dataset,) = events(data_dir, "dataset")
    assert (sorted(dataset["counts"].values()), list(dataset["counts"])) == ([3, 7], sorted(dataset["counts"]))
    assert [probe["reason"] for probe in events(data_dir, "probe")] == ["it raised ValueError"] * 2


def test_hashes_are_keyed_and_not_an_encoding(tmp_path):
    def hashes(folder, key):
        with Collector("mnist", node="1", key=key, data_dir=tmp_path / folder) as client:
            client.dataset([1])
        (batch,) = map(json.loads, logged(tmp_path / folder))
        return {batch["node"], *batch["events"][0]["counts"]}

    first = hashes("a", "the first secret key")
    assert len(first) == 2
    assert first == hashes("b", "the first secret key")
    assert not first & hashes("c", "the second secret key")


def test_clients_classes_merge_under_one_key_and_give_no_evidence_under_two(data_dir):
    for node, labels in (("a", [0, 0, 1, 1]), ("b", np.array([2.0, 2.0, 3.0, 3.0]))):
        with Collector("mnist", node=node) as client:
            client.dataset(labels)
    found = metrics(report(data_dir))
    assert (found["class_imbalance"]["value"], found["entropy"]["value"]) == (0, pytest.approx(0.5))

    with Collector("mnist", node="c", key="another secret key") as client:
        client.dataset([0, 1])
    gaps = {gap["field"]: gap["reason"] for gap in report(data_dir)["missing"]}
    assert "FEDGAUGE_KEY" in gaps["fairness/class_imbalance"]


@pytest.mark.parametrize(
    "labels",
    [
        [0, 2, 2],
        ["0", "2", "2"],
        np.array([[0], [2], [2]]),
        np.eye(3)[[0, 2, 2]],
        pd.Series([0.0, 2.0, 2.0]),
        {np.int8(0): 1, 2: np.int64(2)},
    ],
)
def test_labels_may_come_in_any_usual_form(labels):
    assert class_counts(labels) == {"0": 1, "2": 2}


@pytest.mark.parametrize("labels", [[0.25, 1.5], [[1, 1, 0]], [], {0: -1}, "abc"])
def test_what_is_not_labels_is_refused(labels):
    with pytest.raises((TypeError, ValueError)):
        class_counts(labels)


def test_an_iterator_of_labels_is_left_for_the_training_code():
    labels = iter([1, 2])
    with Collector("mnist") as client:
        client.dataset(labels)
    assert list(labels) == [1, 2]


def test_the_least_private_declaration_stands(data_dir):
    for node, number, epsilon in (("a", 1, 8), ("b", 1, 2), ("c", 2, 1)):
        with Collector("mnist", node=node) as client:
            client.configure(round=number, dp_epsilon=epsilon)
    assert report(data_dir)["factsheet"]["configuration"]["dp_epsilon"] == 8

    for number, private in ((3, False), (4, True)):
        with Collector("mnist") as client:
            client.configure(round=number, differential_privacy=private)
    assert metrics(report(data_dir))["differential_privacy"]["value"] is False


def test_an_accuracy_in_percent_is_left_out_and_explained(data_dir, caplog):
    with Collector("mnist") as client:
        client.evaluated(1, accuracy=93, loss=0.2)
    performance = report(data_dir)["factsheet"]["performance"]
    assert (performance["test_acc_avg"], performance["test_loss_avg"]) == ("", 0.2)
    assert "accuracy must be a share from 0 to 1" in caplog.text


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("estimator", "kind", "size"),
    [
        (LogisticRegression(), "LogisticRegression", 3 * 4 + 3),
        (LogisticRegression(fit_intercept=False), "LogisticRegression", 3 * 4),
        (SGDClassifier(loss="log_loss"), "LogisticRegression", 3 * 4 + 3),
        (make_pipeline(StandardScaler(), MLPClassifier((5,), max_iter=1)), "MLPClassifier", 4 * 5 + 5 + 5 * 3 + 3),
        (DecisionTreeClassifier(max_depth=1), "DecisionTreeClassifier", 3),
        (RandomForestClassifier(4, max_depth=1), "RandomForestClassifier", 4 * 3),
        (GaussianNB(), "GaussianNB", 2 * 3 * 4 + 3),
    ],
)
def test_a_scikit_learn_models_scalars_are_counted(estimator, kind, size):
    assert describe_model(estimator).parameters is None
    assert describe_model(estimator.fit(*load_iris(return_X_y=True))) == ModelFacts(kind, size, size)


def test_arrays_count_as_scalars_and_not_as_tensors_without_importing_torch():
    python("""
import sys, numpy as np
from fedgauge.collectors.models import ModelFacts, describe_model
assert describe_model({"a": [np.ones((30, 20)), np.ones(20)], "b": np.float32(1)}) == ModelFacts(None, 621, 621)
assert "torch" not in sys.modules
""")


@pytest.mark.full
def test_a_pytorch_models_scalars_are_counted_once_and_without_buffers():
    module("torch", TORCH_HOW)
    python("""
from torch import nn
from fedgauge.collectors.models import ModelFacts, describe_model
tied = nn.Linear(5, 5)
model = nn.Sequential(nn.Conv2d(1, 2, 3), nn.BatchNorm2d(2), tied, tied)
assert describe_model(model) == describe_model(model.state_dict()) == ModelFacts("CNN", 20 + 4 + 30, 54)
model[0].requires_grad_(False)
assert describe_model(model) == ModelFacts("CNN", 54, 34)
""")
