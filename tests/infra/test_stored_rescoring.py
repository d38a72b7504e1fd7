"""Rescoring from both real stores."""

from random import Random

import pytest

from fedgauge.infra.rescoring import rescored
from fedgauge.scoring.rescoring.what_if import WhatIf
from support.batches import Run, energy, grid
from support.deployment import settings_from
from support.environment import free_port, http, run, run_json
from support.memory import DEFAULT
from support.random_runs import disordered
from support.rescoring import assert_close, assert_same_scores, rich_run, score_rows


def without_kafka(env):
    return env | {"FEDGAUGE_URL": f"kafka://127.0.0.1:{free_port()}"} if "FEDGAUGE_URL" in env else env


@pytest.mark.parametrize("seed", range(4))
def test_rescoring_gives_the_live_score_of_every_round_after_late_events(deployment, federation, seed):
    random = Random(seed)
    delivery = disordered(random, rich_run(random, federation))
    for piece in (delivery[0::2], delivery[1::2]):
        deployment.feed(piece)

    (result,) = rescored(settings_from(without_kafka(deployment.env)), federation, WhatIf(DEFAULT))
    assert_same_scores(score_rows(result), list(deployment.series.scores(federation, "default")))


def test_a_saved_variant_is_served_beside_the_original_and_neither_alters_the_other(deployment, federation):
    dirty, clean = Run(federation), Run(f"{federation}-clean")
    for number in range(1, 13):
        deployment.send(dirty.round(number, g_per_kwh=709, region="ZA") + clean.round(number, g_per_kwh=30))
    deployment.settle()
    report, rounds = deployment.get(federation, "report"), deployment.get(federation, "rounds")
    variant, env = f"{federation}@clean", without_kafka(deployment.env)

    saved = run_json("rescore", federation, "--move", "ZA=30", "--save", "clean", env=env)

    after = deployment.get(federation, "report")
    assert [(one["name"], one["changes"]) for one in after["variants"]] == [("clean", ["--move ZA=30"])]
    assert (after | {"variants": []}, deployment.get(federation, "rounds")) == (report, rounds)
    assert deployment.get(variant, "report")["trust_score"] == saved["trust_score"] > report["trust_score"]
    assert_close(deployment.get(variant, "trend"), deployment.get(clean.federation, "trend"))

    kept = deployment.get(variant, "rounds")
    deployment.feed([dirty.add("late", grid(2, 709, "ZA"), energy(2, 1.0))])
    assert "exists already" in run("rescore", federation, "--save", "clean", env=env, expect=2).stderr
    assert deployment.get(variant, "rounds") == kept
    assert http(f"{deployment.url}/v1/federations/{variant}-er/report")[0] == 404
