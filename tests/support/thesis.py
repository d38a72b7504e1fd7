"""Comparing a report with the thesis's printed figures."""

import json

import pytest

from support.environment import ROOT
from support.memory import metrics


def case(name):
    cases = json.loads((ROOT / "tests/scoring/thesis_cases.json").read_text())["cases"]
    return next(one for one in cases if one["name"] == name)


def assert_matches(report, printed):
    """Returns the number of figures compared."""
    found = {
        "pillars": {name: pillar["score"] for name, pillar in report["pillars"].items()},
        "notions": {name: n["score"] for p in report["pillars"].values() for name, n in p["notions"].items()},
        "metrics": {name: metric["score"] for name, metric in metrics(report).items()},
    }
    expected = {(level, name): value for level in found for name, value in printed.get(level, {}).items()}
    actual = {(level, name): found[level][name] for level, name in expected}
    for name in printed.keys() & {"trust_score", "without_sustainability"}:
        expected[name], actual[name] = printed[name], report[name]
    assert actual == pytest.approx(expected, abs=0.01)
    return len(expected)
