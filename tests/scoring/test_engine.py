import pytest
from hypothesis import given
from hypothesis import strategies as st

from fedgauge.model.fields import FIELDS
from fedgauge.model.quantities import Evidence
from fedgauge.scoring import normalisers
from fedgauge.scoring.engine import score
from fedgauge.scoring.factsheet import overridden, parse_assignments
from fedgauge.scoring.profile_files import load_profile
from fedgauge.scoring.report import factsheet_report
from support.batches import Run, energy, hardware
from support.memory import DEFAULT, V1, Memory, metrics, outcome

PROFILES = [DEFAULT, load_profile("thesis"), load_profile("thesis-v0.1"), V1]
TABLE = {"a": 1, "b": 2, "c": 5}

_amounts = st.floats(0, 2000) | st.floats(0, 1e15)
_by_kind = {
    "text": st.sampled_from(["FedAvg", "DecisionTreeClassifier", "CNN", "uniform", "unheard of"]),
    "flag": st.booleans(),
    "share": st.floats(0, 1),
}
sheets = st.fixed_dictionaries(
    {},
    optional={
        path: _by_kind.get(field.kind, _amounts).map(lambda v: Evidence(v, "declared"))
        for path, field in FIELDS.items()
    },
)


def report(profile=DEFAULT, **values):
    return factsheet_report("x", parse_assignments(f"{name}={value}" for name, value in values.items()), profile)


def test_the_normalisers():
    assert [normalisers.true_score(value) for value in (True, False, 0.3, 7, -1)] == [1, 0, 0.3, 1, 0]
    assert [normalisers.scaled_score(value, 20, 120) for value in (0, 45, 500)] == [0, 0.25, 1]
    assert [normalisers.ranges(value, [10, 20, 30]) for value in (10, 10.1, 30, 99)] == [0, 0.25, 0.5, 0.75]
    assert [normalisers.score_mapping(entry, TABLE) for entry in (1, 2, 5)] == [0, 0.25, 1]
    assert [normalisers.score_ranking(entry, TABLE) for entry in (1, 2, 5)] == [1 / 3, 2 / 3, 1]
    logs = [normalisers.log_scale(value, [1, 100, 1e6]) for value in (0, 1, 10, 100, 1e4, 1e6, 1e9)]
    assert logs == pytest.approx([0, 0, 0.25, 0.5, 0.75, 1, 1])
    assert normalisers.property_check([True, False, True, True]) == 0.75


def test_missing_evidence_is_null_and_shows_in_coverage_and_bounds():
    result = report(V1, avg_carbon_intensity_clients=20)

    assert outcome(metrics(result)["carbon_intensity_server"]) == {"value": None, "score": None, "source": None}
    assert (result["pillars"]["sustainability"]["score"], result["pillars"]["privacy"]["score"]) == (1, None)
    # Accountability always has evidence, and a quarter of sustainability has some.
    assert result["coverage"] == pytest.approx((1 + 0.25) / 7)
    assert result["trust_score"] == 0.5
    assert result["bounds"] == pytest.approx([0.25 / 7, 6 / 7])
    assert result["provisional"]


@given(sheets)
def test_scores_stay_within_their_bounds_and_within_0_and_1(sheet):
    for profile in (DEFAULT, V1, PROFILES[2]):
        scores = score(sheet, profile)
        for node in [scores.trust, *scores.pillars.values(), *scores.notions.values(), *scores.metrics.values()]:
            assert 0 <= node.low <= node.high <= 1
            assert node.value is None or node.low - 1e-12 <= node.value <= node.high + 1e-12
            assert 0 <= node.coverage <= 1


@given(sheets, st.sampled_from(["clients", "server"]), _amounts, _amounts)
def test_a_cleaner_grid_or_better_hardware_never_lowers_a_score(sheet, side, one, other):
    low, high = sorted((one, other))
    for name, worse, better in (("avg_carbon_intensity", high, low), ("avg_power_performance", low, high)):
        for profile in PROFILES:
            before, after = (
                score(sheet | {f"sustainability/{name}_{side}": Evidence(value, "declared")}, profile)
                for value in (worse, better)
            )
            assert after.trust.value >= before.trust.value - 1e-12


def test_the_best_gpu_scores_1_by_default_and_little_on_the_shared_scale():
    run = Run()
    run.add("a", hardware(1, {"kind": "gpu", "name": "best", "mark_per_watt": 204}), energy(1))

    def hardware_score(profile, overrides=None):
        return metrics(Memory(profile).feed(run.batches).report(overrides=overrides))["avg_power_performance_clients"][
            "score"
        ]

    assert (hardware_score(DEFAULT), hardware_score(PROFILES[1])) == (1, pytest.approx(0.13, abs=0.005))
    assert hardware_score(DEFAULT, parse_assignments(["avg_power_performance_clients=20"])) == 0


def test_a_value_that_the_user_sets_wins_and_says_so():
    sheet = overridden({"participants/client_num": Evidence(5, "measured")}, parse_assignments(["client_num=10e6"]))
    metric = metrics(factsheet_report("x", sheet, DEFAULT))["number_of_clients"]
    assert outcome(metric) == {"value": 1e7, "score": pytest.approx(1 / 6), "source": "override"}


def test_zero_and_false_are_values():
    found = metrics(report(test_acc_avg=0, differential_privacy=False, avg_carbon_intensity_server=0))
    assert [found[name]["score"] for name in ("performance", "differential_privacy", "carbon_intensity_server")] == [
        0,
        0,
        1,
    ]
    assert found["configuration"]["score"] == pytest.approx(2 / 8)  # epsilon is not needed without DP
    assert found["global_privacy_risk"]["value"] == 1


@pytest.mark.parametrize(
    ("selector", "expected"), [("Random (seeded)", 0), ("sampled uniformly", 0), ("All clients", 0), ("Oort", 1)]
)
def test_only_selection_by_a_scheme_scores(selector, expected):
    assert metrics(report(client_selector=selector))["client_selector"]["score"] == expected


def test_an_unknown_name_is_no_evidence_and_is_pointed_out():
    result = report(V1, optimization_algorithm="FedAvgg")
    assert metrics(result)["algorithm"]["score"] is None
    assert "Did you mean 'FedAvg'?" in result["warnings"][0]
