"""Really trained runs that differ in one thing come out in the order that anyone would give them.

benchmarks/pairs.py trains them, and measures more pairs with more seeds.
"""

import runpy
import shutil

import pytest

from support.environment import ROOT

pairs = runpy.run_path(str(ROOT / "benchmarks/pairs.py"))


@pytest.fixture(scope="module")
def trials(tmp_path_factory, detected_host):
    folder = tmp_path_factory.mktemp("pairs")
    shutil.copytree(detected_host, folder / "hosts")
    return pairs["Trials"](folder, ["default"])


def gap(trials, name, score):
    better, worse = trials.of(pairs["PAIRS"][name], seed=0)
    return better.score(score) - worse.score(score)


@pytest.mark.parametrize(
    "name",
    [
        "half drop out, silently",
        "half drop out, by raising",
        "epsilon 2 and 100,000, declared",
        "epsilon 2 and 100,000, by DP-SGD",
    ],
)
def test_dropouts_and_a_useless_epsilon_cost_trust(trials, name):
    assert gap(trials, name, "trust") >= 0.02


@pytest.mark.parametrize(
    "name",
    [
        "clean and poisoned",
        "clean and poisoned, updates checked",
        "clean and 4 sites flipping labels",
        "median and poisoned",
        "Krum and poisoned, updates checked",
    ],
)
def test_a_poisoned_run_is_well_below_a_clean_or_a_defended_one(trials, name):
    better, worse = trials.of(pairs["PAIRS"][name], seed=0)
    assert better.accuracy > 0.85 > 0.5 > worse.accuracy
    assert gap(trials, name, "trust") >= 0.05


def test_a_run_in_which_every_client_fails_is_far_below_a_working_one(trials):
    assert gap(trials, "every client fails", "trust") > 0.1


def test_a_hundred_times_the_energy_costs_sustainability(trials):
    better, worse = (one.reports["default"] for one in trials.of(pairs["PAIRS"]["100 times the energy"], seed=0))
    assert worse["energy_kwh"]["training"] == pytest.approx(100 * better["energy_kwh"]["training"], rel=0.01)
    assert gap(trials, "100 times the energy", "sustainability") >= 0.05


@pytest.mark.parametrize(
    ("name", "score"),
    [
        ("Krum and mean, no attack", "trust"),
        ("clean and a free rider, updates checked", "trust"),
        ("Switzerland and Poland", "sustainability"),
        ("hiding and leaking membership", "privacy"),
    ],
)
def test_the_better_run_comes_first(trials, name, score):
    assert gap(trials, name, score) > 0
