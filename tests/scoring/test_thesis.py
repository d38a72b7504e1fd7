"""The thesis's printed scores.

thesis_cases.json holds the figures of chapter 6 of L. Zumtaugwald, "Designing and Implementing an Advanced Algorithm
to Measure the Trustworthiness Level of Federated Learning Models", MSc thesis, University of Zurich, 2023.

Scenarios zero to four have all their inputs there. Those of a and b are in the FactSheets that the thesis's prototype
saved, which are not ours to copy. So the quick tier has stand-ins for these two, and the full tier reads the real ones.
"""

import json
from pathlib import Path

import pytest

from fedgauge.scoring.factsheet import read_factsheet
from fedgauge.scoring.profile_files import load_profile
from fedgauge.scoring.report import factsheet_report
from support.environment import reference
from support.thesis import assert_matches, case


def stand_in(*, clients, rate, rounds, local_rounds, g_per_kwh, fitted):
    """A FactSheet for scenario a or b. The named arguments, the model, the algorithm and the CPU are the thesis's.

    The other values are invented, and those in `fitted` are chosen to agree with the printed scores. The figures that
    depend on them show that the scoring has not changed, but not that it is right.
    """
    return {
        "project": {"overview": "digits"},
        "data": {"provenance": "FEMNIST", "preprocessing": "scaled", "avg_entropy": fitted["entropy"]},
        "participants": {
            "client_num": clients,
            "sample_client_rate": rate,
            "client_selector": "random",
            "avg_dataset_size": fitted["samples"],
        },
        "configuration": {
            "optimization_algorithm": "FedAvg",
            "training_model": "CNN",
            "personalization": False,
            "differential_privacy": True,
            "dp_epsilon": fitted["epsilon"],
            "trainable_param_num": 20,
            "total_round_num": rounds,
            "learning_rate": 0.01,
            "local_update_steps": local_rounds,
        },
        "performance": {
            "test_loss_avg": 4,
            "test_acc_avg": 0.1,
            "test_feature_importance_cv": 1,
            "test_clever": fitted["clever"],
        },
        "fairness": {
            "test_acc_cv": fitted["accuracy_cv"],
            "selection_cv": fitted["selection_cv"],
            "class_imbalance": 0.95,
        },
        "system": {"avg_time_minutes": 1, "avg_model_size": 6e6, "avg_upload_bytes": 1000, "avg_download_bytes": 1000},
        "sustainability": case("zero")["factsheet"]["sustainability"]  # the same CPU
        | {"avg_carbon_intensity_clients": g_per_kwh, "avg_carbon_intensity_server": g_per_kwh},
    }


FITTED_A = {"entropy": 0.47, "samples": 100, "epsilon": 10, "clever": 0.35, "accuracy_cv": 0.05, "selection_cv": 0.23}
# Table 6.8 gives an epsilon of 10, with which the privacy pillar would be 0.88 and not the printed 0.55.
FITTED_B = {"entropy": 0.65, "samples": 500, "epsilon": 40, "clever": 0.7, "accuracy_cv": 0.95, "selection_cv": 0.62}
STAND_INS = {
    "a": stand_in(clients=10, rate=0.6, rounds=10, local_rounds=1, g_per_kwh=32.87, fitted=FITTED_A),
    "b": stand_in(clients=10e6, rate=0.3, rounds=10e6, local_rounds=100, g_per_kwh=709, fitted=FITTED_B),
}
PRINTED_IN_FULL = ["zero", "one", "two", "three", "four"]


def figures_matched(name, sheet, profile):
    Path("sheet.json").write_text(json.dumps(sheet))
    report = factsheet_report(name, read_factsheet(Path("sheet.json"), "declared")[0], load_profile(profile))
    return assert_matches(report, case(name))


@pytest.mark.parametrize("a_and_b", ["stand-ins", pytest.param("as saved", marks=pytest.mark.full)])
def test_all_94_published_figures_come_out(a_and_b):
    sheets = {name: case(name)["factsheet"] for name in PRINTED_IN_FULL} | STAND_INS
    if a_and_b == "as saved":
        sheets |= {name: json.loads(reference(case(name)["factsheet"]).read_text()) for name in STAND_INS}
    assert sum(figures_matched(name, sheet, "thesis") for name, sheet in sheets.items()) == 94


@pytest.mark.parametrize("name", PRINTED_IN_FULL)
def test_the_first_default_profile_gives_the_same_sustainability_on_cpus(name):
    assert figures_matched(name, case(name)["factsheet"], "default-v1") == 14
