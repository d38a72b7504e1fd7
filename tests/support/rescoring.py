"""Runs with every kind of evidence, and comparing scores."""

import math
from dataclasses import asdict, astuple

from fedgauge.scoring.rescoring.rescore import EVERY_ROUND, Rescorer
from fedgauge.scoring.rescoring.what_if import WhatIf
from support.batches import Run, event
from support.evidenced import evidenced_run
from support.random_runs import random_run

_FACTS = {
    "clients": [3, 40, 5000],
    "selector": ["random", "by loss"],
    "algorithm": ["FedAvg", "Ditto", "Unheard-of"],
    "differential_privacy": [True, True, True, False],
    "dp_epsilon": [0.1, 1.5, 900.0],
    "dp_noise_multiplier": [0.0, 0.5, 20.0],
    "secure_aggregation": [True, False],
    "personalization": [True, False],
    "local_steps": [1, 50],
    "overview": ["Digits."],
}


def rich_run(random, federation="mnist", most_rounds=14):
    """An untidy run whose plan, model and probes change as it goes, and which may have no server."""
    if random.random() < 0.3:
        return [batch | {"federation": federation} for batch in evidenced_run(random) if random.random() < 0.9]
    batches, run = random_run(random, federation, most_rounds), Run(federation)
    if random.random() < 0.15:
        return [batch | {"role": "peer"} for batch in batches]
    for number in range(1, most_rounds + 4):
        stated = {name: random.choice(values) for name, values in _FACTS.items() if random.random() < 0.15}
        probe = random.choice([{"value": random.uniform(0, 5)}, {"reason": f"it broke in round {number}"}])
        events = [
            event("config", number, 2, **stated),
            event("model", number, kind=random.choice(["MLP", "SVC"]), parameters=10 ** random.randint(1, 9)),
            event("probe", number, probe=random.choice(["clever", "feature_importance"]), **probe),
            event("evaluation", number, accuracy=random.random(), loss=random.random()),
        ]
        if events := [one for one in events if random.random() < 0.3]:
            run.add("server", *events, stream="facts")
    return batches + run.batches


def rescore(series, what_if=None, *, live, window=10, rounds=EVERY_ROUND, federation="mnist"):
    totals = next(row for row in series.federations() if row.federation == federation)
    return Rescorer(series, live, window, what_if or WhatIf(live), rounds).rescore(totals, str, lambda *_: None)


def score_rows(result, profile="default"):
    return [row for piece in result.scored.rows(result.report["federation"], profile) for row in piece]


def leaves(value, path=()):
    if isinstance(value, dict | list | tuple):
        for key, inner in value.items() if isinstance(value, dict) else enumerate(value):
            yield from leaves(inner, (*path, key))
    else:
        yield path, value


def assert_close(found, expected):
    """Scores to 1e-12, and amounts to that share of themselves."""
    ours, theirs = dict(leaves(found)), dict(leaves(expected))
    assert ours.keys() == theirs.keys()
    assert not {path: (ours[path], value) for path, value in theirs.items() if not _close(ours[path], value)}


def _close(ours, theirs):
    if isinstance(ours, float) and isinstance(theirs, float):
        return math.isclose(ours, theirs, rel_tol=1e-12, abs_tol=1e-12)
    return ours == theirs


def assert_same_scores(found, expected):
    assert len(found) == len(expected) > 0
    for ours, theirs in zip(found, expected, strict=True):
        assert list(map(type, astuple(ours))) == list(map(type, astuple(theirs)))
        assert_close(asdict(ours) | {"stamp_ns": 0}, asdict(theirs) | {"stamp_ns": 0})
