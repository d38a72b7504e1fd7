"""What is doubted, unusable or not measured shows in the report, and earns nothing."""

from random import Random

import pytest
from hypothesis import strategies as st

from support.batches import Run, energy, event, grid, hardware, lines, transfer
from support.environment import run, run_json
from support.memory import DEFAULT, V1, Memory, metrics, outcome
from support.properties import for_all
from support.random_runs import disordered
from support.rescoring import assert_same_scores, rescore, score_rows

NAN = {"unusable": ["accuracy", "loss"]}


def result(accuracy):
    return NAN if accuracy is None else {"accuracy": accuracy, "loss": 1 - accuracy}


def evaluated(**sites):
    """Each site's accuracy by round. None is unusable, and an ellipsis is no report."""
    training = Run()
    for node, accuracies in sites.items():
        for number, accuracy in enumerate(accuracies, 1):
            if accuracy is not ...:
                training.add(node, event("evaluation", number, **result(accuracy)))
    return training.batches


@pytest.mark.parametrize(
    ("sites", "accuracy", "loss", "warned"),
    [
        ({"a": [0.9, None, None]}, None, "", True),
        ({"server": [0.9, None]}, None, "", True),
        ({"a": [0.9, None, 0.75]}, 0.75, 0.25, False),
        ({"server": [None, 0.75]}, 0.75, 0.25, False),
        ({"a": [0.9, None], "b": [0.5, 0.75]}, 0.75, "", True),
        ({"a": [0.9, None], "b": [0.75, ...]}, None, "", True),
        ({"a": [0.9, None], "b": [0.75, ..., 0.75]}, 0.75, 0.25, True),
        ({"a": [0.9, None], "server": [0.9]}, None, "", True),
    ],
    ids=["a site", "the server", "recovered", "server recovered", "one of two", "sampled", "the other", "both"],
)
def test_no_earlier_result_stands_in_for_an_unusable_one(sites, accuracy, loss, warned):
    report = Memory().feed(evaluated(**sites)).report()
    assert metrics(report)["performance"]["value"] == (accuracy and pytest.approx(accuracy))
    assert report["factsheet"]["performance"]["test_loss_avg"] == loss
    assert any("accuracy" in warning and "NaN" in warning for warning in report["warnings"]) == warned
    reasons = {gap["field"]: gap["reason"] for gap in report["missing"]}
    assert (reasons.get("performance/test_acc_avg") == "the latest accuracy is NaN or out of range") == (not accuracy)


@pytest.mark.parametrize("node", ["a", "server"])
def test_an_unusable_result_withdraws_one_of_the_same_round(node):
    training = Run()
    training.add(node, event("evaluation", 1, **result(0.9)), event("evaluation", 1, 5, **NAN))
    performance = Memory().feed(training.batches).report()["factsheet"]["performance"]
    assert (performance["test_acc_avg"], performance["test_loss_avg"]) == ("", "")


@for_all(st.integers(0, 2**32).map(Random))
def test_with_unusable_results_any_order_and_rescoring_give_the_live_scores(random):
    sites = {node: random.choices([None, ..., 0.0, 0.5, 0.8], k=8) for node in ("a", "b", "server")}
    batches = evaluated(**sites, c=[0.1])
    memory = Memory().feed(batches)
    assert Memory().feed_in_pieces(random, disordered(random, batches)).scored == memory.scored
    assert_same_scores(score_rows(rescore(memory, live=DEFAULT)), list(memory.scores()))


@pytest.mark.parametrize("node", ["a", "server"])
def test_the_untrained_models_result_stands_only_until_the_first_rounds(node):
    training = Run()
    probe = {"probe": "clever", "initial": True, "value": 3.0}
    training.add(node, event("evaluation", 1, 9, initial=True, **result(0.25)), event("probe", 1, 9, **probe))
    assert [*Memory().feed(training.batches).report()["factsheet"]["performance"].values()] == [0.75, 0.25, "", 3.0]
    training.add(node, event("evaluation", 1, **result(0.5)), event("probe", 1, probe="clever", value=1.0))
    assert [*Memory().feed(training.batches).report()["factsheet"]["performance"].values()] == [0.5, 0.5, "", 1.0]


def test_the_phases_that_nobody_measured_are_listed_and_read_so(tmp_path):
    training = Run()
    training.add("a", grid(1), energy(1), transfer(1), energy(1, 0.0, "evaluation"))
    training.add("a", grid(15), energy(15))
    (tmp_path / "run.jsonl").write_bytes(lines(training.batches))
    run("import", "run.jsonl")
    report = run_json("report", "mnist")
    assert (report["unmeasured"], report["emissions_g"]["downlink"]) == (["aggregation", "evaluation", "downlink"], 0)
    assert report["window"]["unmeasured"] == ["aggregation", "evaluation", "uplink", "downlink"]
    shown = [line.split()[0] for line in run("report", "mnist").stdout.splitlines() if "not measured" in line]
    assert shown == report["unmeasured"]


def test_traffic_that_costs_no_energy_was_still_measured():
    training = Run()
    training.add("a", transfer(1))
    assert "uplink" not in Memory(kwh_per_byte=0).feed(training.batches).report()["unmeasured"]


@pytest.mark.parametrize(
    "instead", [[energy(1, 0.0)], [grid(1, 790.0), transfer(1)]], ids=["no energy", "only traffic"]
)
def test_a_run_gains_nothing_by_not_measuring_its_training(instead):
    def report(*events):
        training = Run()
        training.add("server", event("config", 1, rounds=1, clients=2, selection_rate=0.1))
        training.add("a", *events)
        return Memory().feed(training.batches).report()

    worst = hardware(1, {"kind": "cpu", "name": "Old", "mark_per_watt": 21.0})
    measured, silent = report(grid(1, 790.0), worst, energy(1), *instead), report(*instead)
    assert (silent["pillars"]["sustainability"]["score"] or 0) < measured["pillars"]["sustainability"]["score"]
    assert silent["trust_score"] < measured["trust_score"]
    assert outcome(metrics(silent)["avg_power_performance_clients"]) == {
        "value": None,
        "score": None,
        "source": "unmeasured",
    }
    assert "sustainability/avg_power_performance_clients" in [gap["field"] for gap in silent["missing"]]
    assert "Nobody measured the training" in " ".join(silent["warnings"])


def test_a_caveat_names_its_senders_and_adds_no_round_or_site():
    training = Run()
    training.round(1)
    clean = Memory().feed(training.batches).report()
    for number, node in enumerate("edcba", 7):
        training.add(node, event("caveat", number, text="a meter failed."))
    training.add("x", event("caveat", 1, text="Line 3\nwas left out.", whole_run=True))
    report = Memory().feed(training.batches).report()
    assert report["warnings"] == ["Line 3\\nwas left out.", "At a, b, c and others, first in round 7: a meter failed."]
    assert {key for key in report if report[key] != clean[key]} == {"warnings", "telemetry"}


@for_all(st.integers(0, 2**32).map(Random))
def test_a_flood_of_caveats_is_bounded_and_the_same_in_any_order(random):
    training = Run()
    training.round(1)
    for _ in range(40):
        sent = [event("caveat", random.randint(1, 9), text=f"doubt {random.randrange(90)}") for _ in range(5)]
        training.add(random.choice("abcdefg"), *sent)
    warnings = Memory().feed(training.batches).report()["warnings"]
    assert Memory().feed_in_pieces(random, disordered(random, training.batches)).report()["warnings"] == warnings
    assert (len(warnings), warnings[-1].startswith("Only 50 of the caveats")) == (51, True)


@for_all(st.integers(0, 2**32).map(Random))
def test_a_rejected_batch_is_never_also_missing_and_may_be_corrected(random):
    training = Run()
    fates = random.choices(["valid", "lost", "rejected", "corrected"], k=12)
    sent = []
    for fate in fates:
        batch = training.add("a", transfer(1, 1))
        sent += [batch] * (fate in ("valid", "corrected"))
        sent += [batch | {"events": [transfer(0)]}] * (fate in ("rejected", "corrected"))
    sent.append(Run().add("b"))
    counted = [index for index, fate in enumerate(fates) if fate in ("valid", "corrected")]

    report = Memory().feed_in_pieces(random, disordered(random, sent)).report()
    assert report["bytes"]["uplink"] == len(counted)
    assert report["telemetry"]["missing_batches"] == fates[: max(counted, default=0)].count("lost")
    assert report["telemetry"]["rejected_batches"] == fates.count("rejected") + fates.count("corrected")


def test_class_figures_that_a_config_states_are_scored_only_at_its_word():
    training = Run()
    training.add("server", event("config", 1, avg_entropy=0.75, class_imbalance=0.25))
    for profile, score in ((V1, 0.75), (DEFAULT, None)):
        found = metrics(Memory(profile).feed(training.batches).report())
        assert (found["entropy"]["score"], found["class_imbalance"]["score"]) == (score, score)
