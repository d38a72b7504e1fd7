"""The default score is what has been shown: withholding never helps, and no declaration beats an observation."""

import json
from pathlib import Path
from random import Random

import pytest
from hypothesis import strategies as st

from fedgauge.errors import InputError
from fedgauge.model.fields import FIELDS
from fedgauge.scoring.engine import score
from fedgauge.scoring.evidence import factsheet
from fedgauge.scoring.factsheet import read_factsheet
from fedgauge.scoring.profile_files import BUILT_IN, load_profile
from fedgauge.scoring.report import factsheet_report
from support.batches import Run, energy, event, grid, transfer
from support.evidenced import CLAIMS, OF_SITES, OF_THE_RUN, changed, earned, evidenced_run, raised, report_of, without
from support.memory import DEFAULT, V1, Memory, metrics
from support.properties import for_all
from support.random_runs import disordered
from support.rescoring import assert_same_scores, rescore, score_rows

seeded = st.integers(0, 2**32).map(Random)


def tidy(sites=4, **plan):
    run, nodes = Run(), [f"client-{number}" for number in range(sites)]
    run.add("server", event("config", 1, **plan))
    for number in range(1, 4):
        run.add("server", event("round_start", number, selected=nodes))
        run.round(number, sites)
        run.add("server", event("round_end", number, 50))
    return run


@pytest.mark.parametrize("name", [*OF_THE_RUN, *OF_SITES])
def test_withholding_a_kind_of_evidence_raises_no_score(name):
    lowered = False
    for seed in range(4):
        batches = evidenced_run(Random(f"{name} {seed}"))
        full, less = report_of(batches), report_of(without(batches, name))
        assert raised(full, less) == {}
        lowered |= less["trust_score"] < full["trust_score"]
    assert lowered or name in OF_THE_RUN


@for_all(seeded, examples=160)
def test_some_sites_withholding_any_kinds_of_evidence_raises_no_score(random):
    batches = less = evidenced_run(random)
    nodes = sorted({batch["node"] for batch in batches})
    for name in random.sample(OF_SITES, random.randint(1, 3)):
        less = without(less, name, random.sample(nodes, random.randint(1, len(nodes))))
    assert raised(report_of(batches), report_of(less)) == {}


@for_all(seeded)
def test_taking_any_field_out_of_a_factsheet_raises_no_score(random):
    memory = Memory().feed(evidenced_run(random))
    run = memory.scorer.latest("mnist", memory)
    sheet = factsheet(run, run.cumulative, DEFAULT)
    full = score(sheet, DEFAULT)
    for path in sheet:
        less = score({name: one for name, one in sheet.items() if name != path}, DEFAULT)
        assert [name for name, one in less.pillars.items() if one.low > full.pillars[name].low + 1e-12] == []
        assert less.trust.value <= full.trust.value + 1e-12
        assert less.trust.high >= full.trust.value - 1e-12


@for_all(seeded)
def test_no_declaration_beats_the_observation_that_it_contradicts(random):
    batches = evidenced_run(random, claims=False)
    claims = {name: random.choice(values) for name, values in CLAIMS.items() if random.random() < 0.5}
    claiming = changed(batches, lambda one: one | claims if one["type"] == "config" else one)
    assert earned(report_of(claiming)) == earned(report_of(batches))


@for_all(seeded)
def test_the_score_is_the_sum_of_weights_times_scores_and_all_the_gains_reach_its_upper_end(random):
    batches = evidenced_run(random)
    for name in random.sample(OF_THE_RUN + OF_SITES[1:], 6):
        batches = without(batches, name, random.choice([None, ["client-0"]]))
    report = report_of(batches)
    found = [
        one
        for pillar in report["pillars"].values()
        for n in pillar["notions"].values()
        for one in n["metrics"].values()
    ]

    assert sum(one["weight"] for one in found) == pytest.approx(1)
    assert sum(one["weight"] * (one["score"] or 0) for one in found) == pytest.approx(report["trust_score"])
    gains = [gap["gain"] for gap in report["missing"]]
    assert gains == sorted(gains, reverse=True)
    assert [report["trust_score"], report["trust_score"] + sum(gains)] == pytest.approx(report["bounds"])
    assert all(gap["call"] for gap in report["missing"])


@pytest.mark.parametrize("name", BUILT_IN)
def test_each_metric_explains_itself_and_any_order_and_rescoring_give_the_live_scores(name):
    profile = load_profile(name)
    for seed in range(3):
        random = Random(seed)
        batches = without(evidenced_run(random), random.choice(OF_SITES), ["client-1"])
        memory = Memory(profile, window=2).feed(batches)
        untidy = Memory(profile, window=2).feed_in_pieces(random, disordered(random, batches))
        assert (untidy.rows, untidy.scored) == (memory.rows, memory.scored)
        assert_same_scores(score_rows(rescore(memory, live=profile, window=2), name), list(memory.scores()))
    assert all(one["description"] and one["unit"] and one["weight"] >= 0 for one in metrics(memory.report()).values())


@for_all(seeded)
def test_a_written_factsheet_gives_the_same_scores(random):
    batches = without(evidenced_run(random), random.choice(OF_SITES), ["client-0"])
    if random.random() < 0.2:
        batches = [batch | {"role": "peer"} for batch in batches if batch["node"] != "server"]
    report = report_of(batches)
    Path("sheet.json").write_text(json.dumps(report["factsheet"]))
    sheet, warnings = read_factsheet(Path("sheet.json"), "declared")
    assert (factsheet_report("x", sheet, DEFAULT)["bounds"], warnings) == (pytest.approx(report["bounds"]), [])


@pytest.mark.parametrize(
    ("qualified", "expected"),
    [
        ({"performance/test_acc_avg": {"shown": "0.5"}}, 0.4),
        ({"performance/test_acc_avg": {"counts_as": [0.9, 0.1]}}, 0.1),
        ({"performance/test_acc_avg": {"shown": 2}}, "shown: Input should be less than or equal to 1"),
        ({"performance/test_acc": {"shown": 1}}, "Did you mean 'performance/test_acc_avg'"),
    ],
)
def test_a_factsheet_may_qualify_its_values(qualified, expected):
    Path("sheet.json").write_text(json.dumps({"performance": {"test_acc_avg": 0.8}, "qualified": qualified}))
    if isinstance(expected, str):
        with pytest.raises(InputError, match=expected):
            read_factsheet(Path("sheet.json"), "declared")
    else:
        sheet, _ = read_factsheet(Path("sheet.json"), "declared")
        scores = [metrics(factsheet_report("x", sheet, one))["performance"]["score"] for one in (DEFAULT, V1)]
        assert scores == [expected, 0.8]


@pytest.mark.parametrize(
    ("plan", "metric", "observed"),
    [
        ({"clients": 2}, "number_of_clients", 4),
        ({"clients": 400}, "number_of_clients", 4),
        ({"selection_rate": 0.1}, "client_selection_rate", 1),
        ({"model_parameters": 1}, "model_size", 5_730_000),
        ({"rounds": 1}, "number_of_training_rounds", 3),
        ({"local_steps": 50}, "local_training_rounds", 1),
    ],
)
def test_a_false_declaration_is_named_and_the_observation_is_shown(plan, metric, observed):
    ((name, declared),), report = plan.items(), report_of(tidy(**plan).batches)
    assert metrics(report)[metric]["value"] == observed
    assert report["warnings"] == [
        f"{name} is declared as {declared}, but the run shows {observed:,}. The score goes by the run."
    ]
    assert metrics(report_of(tidy(**plan).batches, V1))[metric]["value"] == declared


@pytest.mark.parametrize(("declared", "each_round"), [(5, 3), (100, 10), (10_000, 5)])
def test_clients_that_sampling_has_yet_to_reach_are_no_contradiction(declared, each_round):
    run, random = Run(), Random(0)
    run.add("server", event("config", 1, clients=declared, selection_rate=each_round / declared))
    for number in range(1, 9):
        for node in random.sample(range(declared), each_round):
            run.add(str(node), grid(number), energy(number))
        assert report_of(run.batches)["warnings"] == []


@pytest.mark.parametrize(("declared", "warned"), [("DecisionTree", True), ("NeuralNetwork", False), ("ResNet", False)])
def test_the_models_own_kind_wins_and_another_name_for_it_is_no_contradiction(declared, warned):
    run = tidy(model_type=declared, clients=4, selection_rate=1.0, rounds=9, local_steps=1, model_parameters=5_700_000)
    run.add("server", event("model", 1, kind="MLPClassifier", parameters=5_730_000))
    report = report_of(run.batches)
    assert (metrics(report)["algorithmic_transparency"]["score"], bool(report["warnings"])) == (0, warned)


@pytest.mark.parametrize(
    "label",
    [
        {"selector": "default"},
        {"algorithm": "pFedMe"},
        {"algorithm": "Krum"},
        {"model_type": "DecisionTree"},
        {"model_parameters": 5_000_000},
        {"robust_rule": "median"},
    ],
    ids=str,
)
def test_a_label_earns_nothing_alone(label):
    assert earned(report_of(tidy(**label).batches)) == earned(report_of(tidy().batches))


def test_privacy_counts_by_its_strength_and_admitting_none_costs_nothing():
    def trust(epsilon=None, **plan):
        plan |= {"differential_privacy": True, "dp_epsilon": epsilon} if epsilon is not None else {}
        return report_of(tidy(**plan).batches)["trust_score"]

    none = trust(differential_privacy=False)
    assert trust(0.0) > trust(1.0) > trust(2.0) > trust(8.0) > none + 0.02
    assert (
        trust(1e5)
        == trust(1e15)
        == trust(dp_noise_multiplier=1e-9)
        == none
        > trust(differential_privacy=True)
        > trust()
    )


@pytest.mark.parametrize("with_clients", [False, True])
def test_a_run_without_completed_work_has_earned_nothing(with_clients):
    batches = evidenced_run(Random(1))
    batches = changed(batches, lambda one: one | {"failed": True} if one.get("phase") == "training" else one)
    report = report_of([batch for batch in batches if with_clients or batch["node"] == "server"])

    assert set(earned(report).values()) == {0}
    assert (report["missing"][0]["call"], report["bounds"][1] > 0.5) == ("client.training(round)", not with_clients)
    assert report["missing"][0]["reason"].startswith("nothing is earned without it")


def test_a_site_that_stays_silent_counts_as_the_worst_and_the_best_that_it_could_be():
    def found(*accuracies):
        run = tidy(sites=3)
        for number, accuracy in enumerate(accuracies):
            run.add(f"client-{number}", event("evaluation", 3, accuracy=accuracy))
        return metrics(report_of(run.batches))

    silent = found(0.9, 0.6)
    assert (silent["performance"]["value"], silent["performance"]["score"]) == pytest.approx((0.75, 0.5))
    spreads = [found(0.9, 0.6, third / 50)["accuracy_variation"]["value"] for third in range(51)]
    assert silent["accuracy_variation"]["counts_as"] == pytest.approx([min(spreads), max(spreads)], abs=1e-3)


@for_all(seeded)
def test_leaving_any_rounds_updates_unchecked_raises_no_score(random):
    batches, skipped = evidenced_run(random), random.sample(range(1, 5), 2)
    less = changed(batches, lambda one: (one["type"] != "updates" or one["round"] not in skipped) and one)
    assert raised(report_of(batches), report_of(less)) == {}


def test_an_old_result_of_the_servers_does_not_hide_a_collapse():
    run = tidy(sites=1)
    run.add("server", event("evaluation", 1, accuracy=0.9))
    run.add("client-0", event("evaluation", 1, accuracy=0.8))
    assert metrics(report_of(run.batches))["performance"]["score"] == 0.9
    run.add("client-0", event("evaluation", 3, accuracy=0.1))
    assert metrics(report_of(run.batches))["performance"]["score"] == pytest.approx(0.1)


def test_a_servers_accuracy_far_above_the_clients_is_named():
    run = tidy(sites=1)
    run.add("server", event("evaluation", 3, accuracy=0.99))
    run.add("client-0", event("evaluation", 3, accuracy=0.5))
    (warning,) = report_of(run.batches)["warnings"]
    assert warning.startswith("The server's accuracy of 0.99 is scored, but the clients measure 0.50.")


def test_a_round_under_way_is_not_held_against_the_run():
    run = tidy()
    before = metrics(report_of(run.batches))
    run.add("server", event("round_start", 4, selected=[f"client-{number}" for number in range(4)]))
    run.add("client-0", grid(4), energy(4), transfer(4))
    during = metrics(report_of(run.batches))
    assert during["participation"]["score"] == before["participation"]["score"] == 1
    assert "shown" not in during["training_energy"]


def test_every_field_that_counts_has_a_unit_and_a_call():
    counted = DEFAULT.counted.values()
    assert [one.main_input for one in counted if one.unit == "number" or not FIELDS[one.main_input].strict_call] == []
