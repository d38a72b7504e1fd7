"""Each metric from predictions or from the run gives its known answer, and agrees with the library that has it."""

import math

import dp_accounting
import numpy as np
import pytest
from fairlearn.metrics import equalized_odds_difference
from sklearn.metrics import balanced_accuracy_score, brier_score_loss, roc_auc_score

from fedgauge import Collector
from fedgauge.model import accounting
from fedgauge.model.pooling import MAX_POOL_KEYS
from support.batches import Run, energy, event, grid
from support.evidenced import membership, predictions, report_of
from support.logged import report
from support.memory import metrics


def after(*sent, rounds=1, clients=1, each_round=lambda number: [], local_steps=1):
    """The report of a run in which every client delivers, and in which these events are sent too."""
    run, nodes = Run(), [f"client-{number}" for number in range(clients)]
    for number in range(1, rounds + 1):
        own = each_round(number)
        ends = [] if any(one["type"] == "round_end" for one in own) else [event("round_end", number, 50)]
        run.add("server", event("round_start", number, selected=nodes), *own, *ends)
        for node in nodes:
            run.add(node, grid(number), energy(number, local_steps=local_steps))
    for node, one in sent:
        run.add(node, one)
    return report_of(run.batches)


def answer(report, name):
    return metrics(report)[name]["value"], metrics(report)[name]["score"]


def reason(report, field):
    return next(gap["reason"] for gap in report["missing"] if gap["field"].endswith(field))


def predicted(data_dir, *sites):
    for number, calls in enumerate(sites):
        with Collector("mnist", node=number, location="CH") as client:
            for call in calls:
                client.predictions(1, *call)
    return metrics(report(data_dir))


def checked(number, clients, **flags):
    return event("updates", number, flags={f"client-{one}": flags.get(f"c{one}", []) for one in range(clients)})


def test_participation():
    found = after(rounds=4, clients=10, each_round=lambda n: [event("round_end", n, failed=["client-0"] * (n > 1))])
    assert answer(found, "participation") == (0.925, 0.925)
    details = metrics(found)["participation"]["details"]
    assert (details["n"], details["interval"]) == (40, pytest.approx([1 - 0.199, 1 - 0.026], abs=5e-4))


def test_always_answering_with_the_majority_is_chance_and_no_calibration(data_dir):
    found = predicted(data_dir, [([0] * 950 + [1] * 50, [0.05] * 1000)])
    assert (found["balanced_accuracy"]["value"], found["balanced_accuracy"]["score"]) == (0.5, 0)
    assert (found["calibration"]["value"], found["calibration"]["score"]) == (pytest.approx(0, abs=1e-12), 0)


def test_calibration(data_dir):
    labels = [1] * 40 + [0] * 10 + [0] * 35 + [1] * 15
    found = predicted(data_dir, [(labels, [0.9] * 50 + [0.4] * 50)])["calibration"]
    chance = math.sqrt(2 / math.pi) * (math.sqrt(50 * 0.09) + math.sqrt(50 * 0.24)) / 100
    assert (found["value"], found["score"]) == pytest.approx((0.1, 1 - (0.1 - chance) / 0.25))


def test_group_fairness_is_of_the_pooled_counts():
    first, second = {"a": (50, 40, 50, 10), "b": (20, 20, 20, 5)}, {"b": (30, 10, 30, 5), "small": (29, 0, 90, 90)}
    found = after(("client-0", predictions(1, groups=first)), ("client-1", predictions(1, groups=second)), clients=2)
    assert answer(found, "group_fairness") == pytest.approx((0.2, 0.8))
    assert metrics(found)["group_fairness"]["details"]["groups"] == 2


def test_predictions_agree_with_scikit_learn_and_fairlearn(data_dir):
    random, sites = np.random.default_rng(0), []
    for rows, leak in ((900, 0.2), (2500, 0.0), (1400, 0.9)):
        labels, groups = random.random((2, rows)) < 0.3, random.choice(["x", "y", "z"], rows)
        margins = random.normal((2 * labels - 1) * np.array([[1], [1 + leak]]), 1 + (groups == "x"))
        chances = 1 / (1 + np.exp(-margins))
        sites.append([(labels[0], chances[0], groups), (labels[1], chances[1], None, "train")])
    found = predicted(data_dir, *sites)

    labels, chances, groups = map(np.concatenate, zip(*(site[0] for site in sites), strict=True))
    aucs = [
        roc_auc_score(
            [0] * len(test[0]) + [1] * len(train[0]),
            [*np.where(test[0], test[1], 1 - test[1]), *np.where(train[0], train[1], 1 - train[1])],
        )
        for test, train in sites
    ]
    assert found["balanced_accuracy"]["value"] == pytest.approx(balanced_accuracy_score(labels, chances > 0.5))
    assert found["balanced_accuracy"]["score"] == pytest.approx(
        balanced_accuracy_score(labels, chances > 0.5, adjusted=True)
    )
    worst = min(balanced_accuracy_score(test[0], test[1] > 0.5) for test, _ in sites)
    assert found["balanced_accuracy"]["details"]["worst_site"] == pytest.approx(worst, abs=5e-4)
    assert found["calibration"]["details"]["brier"] == pytest.approx(2 * brier_score_loss(labels, chances))
    assert found["group_fairness"]["value"] == pytest.approx(
        equalized_odds_difference(labels, chances > 0.5, sensitive_features=groups)
    )
    assert found["membership_inference"]["value"] == pytest.approx(max(aucs))


def test_the_site_that_leaks_most_stands_until_it_reports_again():
    sent = [
        ("client-0", membership(1, 0.7602)),
        ("client-1", membership(1, 0.5)),
        ("client-2", membership(1, 1, rows=199)),
    ]
    assert answer(after(*sent, clients=3), "membership_inference") == pytest.approx((0.7602, 0.4796))
    assert answer(after(*sent[1:], clients=3), "membership_inference") == (0.5, None)
    assert answer(after(*sent, ("client-0", membership(2, 0.45)), clients=3), "membership_inference") == (0.5, 1)


@pytest.mark.parametrize(
    ("sent", "field", "expected"),
    [
        ([membership(1, 0.5, rows=199)], "membership_auc", "no client has 200 rows"),
        ([predictions(1, {"one": (50, 50)})], "balanced_accuracy", "fewer than two classes"),
        ([event("predictions", 1, key_id="k")], "calibration_error", "no client has enough rows"),
        ([predictions(1, groups={"a": (50, 1, 50, 1), "b": (50, 1, 29, 1)})], "equalised_odds", "30 positives and"),
        ([predictions(1), predictions(1) | {"key_id": "other"}], "balanced_accuracy", "FEDGAUGE_KEY"),
        (
            [
                predictions(1, {f"{site}-{name}": (10, 5) for name in range(1000)})
                for site in range(MAX_POOL_KEYS // 2000)
            ],
            "balanced_accuracy",
            "too many",
        ),
    ],
)
def test_predictions_that_cannot_be_used_are_no_evidence_and_say_why(sent, field, expected):
    found = after(*((f"client-{number}", one) for number, one in enumerate(sent)), clients=len(sent))
    assert expected in reason(found, field)
    assert field not in found["factsheet"]["performance"] | found["factsheet"]["fairness"]


def test_no_earlier_predictions_stand_in_for_those_of_a_diverged_model(data_dir):
    labels = [0, 1] * 100
    sound = [(labels, [0.1, 0.9] * 100, None, split) for split in ("test", "train")]
    names = ("balanced_accuracy", "calibration", "membership_inference")
    assert None not in [predicted(data_dir, sound)[name]["score"] for name in names]
    found = predicted(data_dir, [(labels, [math.nan] * 200)])
    assert [found[name]["value"] for name in names] == [None] * 3


def test_counts_that_do_not_add_up_are_rejected():
    wrong = [predictions(1, {"a": (10, 11)}), predictions(1) | {"rows": 5}, membership(1, 1.01)]
    assert after(*(("client-0", one) for one in wrong))["telemetry"]["rejected_batches"] == 3


def test_benefit_to_each_site_from_one_call_or_two():
    sent = [
        ("client-0", event("evaluation", 1, accuracy=0.82, local_accuracy=0.7)),
        ("client-1", event("evaluation", 1, local_accuracy=0.8)),
        ("client-1", event("evaluation", 1, accuracy=0.85)),
        ("client-2", event("evaluation", 1, accuracy=0.86, local_accuracy=0.9)),
    ]
    assert answer(after(*sent, clients=3), "site_benefit") == (2 / 3, 2 / 3)


def test_update_integrity_from_the_models(data_dir):
    replies = {number: np.eye(7)[0] + 0.5 * np.eye(7)[number] for number in range(1, 6)} | {6: -10 * np.eye(7)[0]}
    with Collector("mnist", role="server") as server:
        for _ in range(2):  # an update that is checked twice counts once
            server.updates(1, np.zeros(7), replies if _ else {6: replies[6]})
    assert answer(report(data_dir), "update_integrity") == pytest.approx((5 / 6, 5 / 6))


def test_secure_aggregation_counts_the_rounds_with_three_survivors():
    def each_round(number):
        failed = ["client-0", "client-1"] * (number == 5)
        stated = [event("config", number, secure_aggregation=number != 2)] * (number in (1, 2, 4))
        return [*stated, event("round_end", number, failed=failed)]

    assert answer(after(rounds=10, clients=4, each_round=each_round), "secure_aggregation") == (0.7, 0.7)


def test_updates_that_the_server_saw_were_not_hidden_and_hiding_them_never_costs():
    hiding = ("server", event("config", 1, secure_aggregation=True))
    hidden, plain = after(hiding, clients=4), after(("server", checked(1, 4)), clients=4)
    exposed = after(hiding, ("server", checked(1, 4)), clients=4)
    assert hidden["trust_score"] > plain["trust_score"] == exposed["trust_score"]
    assert "the server saw single updates in 1 round" in exposed["warnings"][0]
    assert metrics(hidden)["robust_aggregation"]["source"] == "not_applicable"
    assert reason(hidden, "update_integrity") == "secure aggregation hides the updates"


@pytest.mark.parametrize(
    ("rule", "setting", "updates", "tolerated"),
    [
        ("mean", None, 10, 0),
        ("median", None, 10, 4),
        ("median", None, 2, 0),
        ("trimmed_mean", 0.2, 4, 0),
        ("trimmed_mean", 0.2, 10, 2),
        ("trimmed_mean", 7.0, 10, 4),
        ("krum", 2.0, 7, 2),
        ("krum", 2.0, 6, 0),
        ("bulyan", 1.0, 7, 1),
        ("bulyan", 1.0, 6, 0),
        ("a later release's", 1.0, 9, 0),
    ],
)
def test_robust_aggregation_and_the_rounds_that_it_keeps_sound(rule, setting, updates, tolerated):
    def each_round(number):
        bad = {f"c{one}": ["scaled"] for one in range(tolerated + (number == 2))}
        return [checked(number, updates, **{"c1": ["idle"]} | bad)]

    stated = ("server", event("config", 1, robust_rule=rule, robust_setting=setting))
    found = metrics(after(stated, rounds=2, clients=updates, each_round=each_round))
    assert found["robust_aggregation"]["details"] == {"rule": rule, "updates": updates, "tolerated": tolerated}
    assert found["robust_aggregation"]["score"] == pytest.approx(min(1, 4 * tolerated / updates))
    assert (found["sound_rounds"]["value"], found["sound_rounds"]["score"]) == (0.5, 0)


@pytest.mark.parametrize(
    ("sender", "stated", "rounds", "local_steps"),
    [("server", {}, 100, 5), ("client-0", {}, 20, 5), ("server", {"dp_steps": 25}, 4, 1)],
    ids=["once a round on the server", "in each pass on a client", "in stated steps"],
)
def test_privacy_spent(sender, stated, rounds, local_steps):
    noise = event("config", 1, dp_noise_multiplier=10.0, dp_delta=1e-5, rounds=5000, **stated)
    found = after((sender, noise), rounds=rounds, local_steps=local_steps)
    assert answer(found, "privacy_spent") == pytest.approx((4.377, 0.617), abs=5e-4)
    assert metrics(found)["privacy_spent"]["details"]["steps"] == 100


def test_a_client_gains_nothing_by_not_counting_its_noisy_steps():
    found = after(("client-0", event("config", 1, dp_noise_multiplier=10.0)), rounds=3, local_steps=None)
    assert answer(found, "privacy_spent")[1] is None
    assert "not how often it was added in 3 rounds" in found["warnings"][0]


def by_the_accountant(delta, *releases):
    accountant = dp_accounting.pld.PLDAccountant(value_discretization_interval=2e-4)
    for noise, rate, steps in releases:
        step = dp_accounting.GaussianDpEvent(noise)
        accountant.compose(step if rate == 1 else dp_accounting.PoissonSampledDpEvent(rate, step), steps)
    return pytest.approx((accountant.get_epsilon(delta), 1 - accountant.get_delta(0)), rel=2e-3)


@pytest.mark.parametrize(
    ("noise", "rate", "steps", "delta"), [(3.0, 1, 2, 1e-7), (50.0, 1, 1, 1e-3), (1.1, 0.01, 469, 1e-5)]
)
def test_privacy_spent_agrees_with_the_accountant(noise, rate, steps, delta):
    stated = event("config", 1, dp_noise_multiplier=noise, dp_sampling_rate=float(rate), dp_steps=steps, dp_delta=delta)
    found = after(("server", stated), rounds=3)
    assert answer(found, "privacy_spent") == by_the_accountant(delta, (noise, rate, 3 * steps))
    assert found["warnings"] == []


def test_noise_that_changes_is_composed_and_a_round_without_any_ends_the_privacy():
    def spent(*noises):
        stated = [
            ("server", event("config", n, dp_noise_multiplier=one))
            for n, one in enumerate(noises, 1)
            if one is not None
        ]
        return after(*stated, rounds=4)

    assert answer(spent(2.0, None, 8.0), "privacy_spent") == by_the_accountant(1e-5, (2.0, 1, 2), (8.0, 1, 2))
    for found in (spent(None, 8.0), spent(8.0, 0.0, 8.0)):
        assert answer(found, "privacy_spent") == (None, 0)
        assert "1 round went without noise" in found["warnings"][0]


def test_neither_a_low_epsilon_nor_a_large_delta_beats_the_noise():
    def spent(**stated):
        return after(("server", event("config", 1, dp_noise_multiplier=1.0, **stated)), rounds=4)

    honest, claiming = spent(), spent(dp_epsilon=0.1)
    assert claiming["trust_score"] == honest["trust_score"] == pytest.approx(spent(dp_delta=0.5)["trust_score"])
    assert claiming["warnings"][0].startswith("dp_epsilon is declared as 0.1, but the noise and the steps")


@pytest.mark.parametrize("lacking", ["the accountant", "noise", "a bearable number of steps"])
def test_sampling_that_cannot_be_accounted_is_not_claimed(lacking, monkeypatch):
    monkeypatch.setattr(accounting, "_has_accountant", lambda: lacking != "the accountant")
    stated = {"dp_noise_multiplier": 0.2 if lacking == "noise" else 2.0, "dp_steps": 10**9 if "steps" in lacking else 1}
    plain, sampled = (
        after(("server", event("config", 1, **stated, **more))) for more in ({}, {"dp_sampling_rate": 1e-6})
    )
    assert answer(sampled, "privacy_spent") == pytest.approx(answer(plain, "privacy_spent"), abs=1e-12)
    assert "takes no account of dp_sampling_rate" in sampled["warnings"][0]


@pytest.mark.parametrize("noise", [1e-300, 1e-12, 1e-3, 1e6, 1e15])
@pytest.mark.parametrize("delta", [0.0, 1e-300, 0.999, 1.0])
@pytest.mark.parametrize("rate", [0.0, 1e-6, 0.5])
def test_any_noise_gives_a_score(noise, delta, rate):
    stated = event("config", 1, dp_noise_multiplier=noise, dp_delta=delta, dp_sampling_rate=rate)
    assert answer(after(("client-0", stated)), "privacy_spent")[1] == pytest.approx(float(noise > 1), abs=2e-3)


def test_a_sampling_rate_that_means_endless_steps_protects_nothing():
    stated = event("config", 1, dp_noise_multiplier=1e-12, dp_sampling_rate=5e-324)
    assert answer(after(("client-0", stated), rounds=2), "privacy_spent")[1] == 0
