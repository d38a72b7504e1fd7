"""Where FederatedTrust's prototype goes wrong. Its tensor count and its reversible ids are in collectors/."""

import math

import pytest

from fedgauge.scoring.factsheet import read_factsheet
from fedgauge.scoring.report import factsheet_report
from support.batches import Run, event
from support.environment import reference
from support.memory import DEFAULT, Memory, metrics, outcome


def report_after(*pairs):
    run = Run()
    return Memory().feed([run.add(node, one) for node, one in pairs]).report()


@pytest.mark.full
def test_kilograms_and_grams_are_not_added_as_they_stand():
    sheet, _ = read_factsheet(reference("federatedtrust/scenario_a/factsheet.json"), "declared")
    assert factsheet_report("a", sheet, DEFAULT)["emissions_g"]["total"] == pytest.approx(0.014987, abs=1e-6)


def test_accuracies_of_zero_are_a_value_but_no_evidence_of_fairness():
    earlier = [(node, event("evaluation", 1, accuracy=accuracy)) for node, accuracy in (("a", 0.1), ("b", 0.7))]
    found = metrics(report_after(*earlier, *[(node, event("evaluation", 2, accuracy=0)) for node in "ab"]))
    assert outcome(found["performance"]) == {"value": 0, "score": 0, "source": "measured"}
    assert found["accuracy_variation"]["score"] is None


def test_a_failed_probe_is_no_evidence_and_withdraws_an_older_result():
    good, failed = {"probe": "feature_importance", "value": 0.4}, {"probe": "feature_importance", "reason": "it broke"}
    assert metrics(report_after(("a", event("probe", 1, **good)), ("b", event("probe", 1, 9, **failed))))[
        "feature_importance"
    ]["score"] == pytest.approx(0.4)

    report = report_after(("a", event("probe", 1, **good)), ("a", event("probe", 2, **failed)))
    assert report["pillars"]["explainability"]["score"] is None
    assert "the last probe failed: it broke" in [gap["reason"] for gap in report["missing"]]


@pytest.mark.parametrize(
    ("first", "second", "expected"),
    [
        ({"a": 5, "b": 5}, {"a": 9, "b": 9}, 1),
        ({"a": 5}, {"b": 9}, 0),
        ({"a": 1, "b": 3}, {"a": 3, "b": 1}, -(0.25 * math.log2(0.25) + 0.75 * math.log2(0.75))),
    ],
)
def test_entropy_follows_the_data(first, second, expected):
    report = report_after(("x", event("dataset", 1, counts=first)), ("y", event("dataset", 1, counts=second)))
    assert metrics(report)["entropy"]["value"] == pytest.approx(expected)
