from random import Random

import pytest
from hypothesis import strategies as st

from fedgauge.errors import InputError
from fedgauge.scoring.factsheet import parse_assignments
from fedgauge.scoring.movement import movement
from support import recompute
from support.batches import Run, energy, event, grid
from support.memory import DEFAULT, V1, Memory
from support.properties import for_all
from support.random_runs import random_run


def test_missing_evidence_names_its_call_until_it_arrives():
    run, memory = Run(), Memory()
    gaps = {gap["field"]: gap for gap in memory.feed(run.round(1)).report()["missing"]}
    assert gaps["fairness/selection_cv"]["call"] == "server.start_round(round, selected=...)"
    assert "fairness.selection_fairness.selection_variation" in gaps["fairness/selection_cv"]["metrics"]

    memory.feed([run.add("server", event("round_start", 1, selected=["client-0"]))])
    assert gaps.keys() - {gap["field"] for gap in memory.report()["missing"]} == {"fairness/selection_cv"}


@for_all(st.integers(0, 2**32).map(Random))
def test_each_improvement_gives_the_score_that_it_promises(random):
    memory = Memory().feed(random_run(random, most_rounds=4))
    report = memory.report()

    gains = [change["gain"] for change in report["improvements"]]
    assert gains == sorted(gains, reverse=True)
    for change in report["improvements"]:
        tried = memory.report(overrides=parse_assignments(f"{path}={value}" for path, value in change["set"].items()))
        assert tried["trust_score"] == change["trust_score"] > report["trust_score"]


def moved_run():
    run = Run()
    for number in range(1, 21):
        for node in ("mover", "stayer"):
            run.add(node, grid(number, 795 if node == "mover" and number > 10 else 20), energy(number))
    return Memory().feed(run.batches)


def test_the_dirtiest_site_is_named_among_the_improvements():
    (change,) = (change for change in moved_run().report()["improvements"] if change["site"])
    assert (change["site"], change["to"]) == ("mover", pytest.approx(20))


def test_a_fall_is_traced_to_its_metric_and_its_site():
    moved = movement(moved_run(), "mnist", (10, 20), V1, 10, {})

    for scope, intensity in (("window", 407.5), ("cumulative", 213.75)):
        fall = moved[scope]["to"] - moved[scope]["from"]
        (metric,), (site,) = moved[scope]["metrics"], moved[scope]["sites"]
        assert (metric["metric"].rpartition(".")[2], metric["to"]) == ("carbon_intensity_clients", intensity)
        assert (site["site"], site["effect"], metric["effect"]) == ("mover", pytest.approx(fall), pytest.approx(fall))
        assert fall < 0


def test_a_fall_in_carbons_score_is_split_among_the_sites_that_emitted():
    moved = movement(moved_run(), "mnist", (10, 20), DEFAULT, 10, {})["cumulative"]
    effects = {one["metric"].rpartition(".")[2]: one["effect"] for one in moved["metrics"]}
    sites = {one["site"]: one["effect"] for one in moved["sites"]}
    assert effects.keys() == {"carbon_intensity_clients", "training_energy"}
    energy_each = effects["training_energy"] / 2
    assert sites == pytest.approx({"mover": effects["carbon_intensity_clients"] + energy_each, "stayer": energy_each})


@for_all(st.integers(0, 2**32).map(Random))
def test_the_metrics_effects_add_up_to_the_change_in_the_stored_scores(random):
    batches = random_run(random)
    memory = Memory().feed(batches)
    first, last = random.choices(recompute.rounds_of(batches), k=2)
    stored = {row.round: row for row in memory.scores()}

    moved = movement(memory, "mnist", (first, last), DEFAULT, 10, {})
    for scope in ("cumulative", "window"):
        change = getattr(stored[last], scope).trust_score - getattr(stored[first], scope).trust_score
        assert sum(metric["effect"] for metric in moved[scope]["metrics"]) == pytest.approx(change, abs=1e-9)


def test_a_round_that_does_not_exist_is_named():
    with pytest.raises(InputError, match=r"no round 99\. Its highest is 20"):
        movement(moved_run(), "mnist", (1, 99), DEFAULT, 10, {})
