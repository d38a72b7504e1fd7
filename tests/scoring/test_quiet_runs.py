"""What is no incident. benchmarks/incidents.py measures the rate of false warnings over far more rounds."""

import csv
import math

import pytest

from support.batches import energy, grid, transfer
from support.environment import reference
from support.troubled import Troubled


@pytest.mark.parametrize("noise", [0.05, 0.3])
def test_noisy_sites_of_unequal_size_on_unequal_grids_that_take_turns(noise):
    run = Troubled([f"site-{number}" for number in range(30)], noise=noise, per_round=4)
    sizes = {site: run.random.lognormvariate(0, 1.2) for site in run.sites}
    run.own = {site: {"kwh": size, "g_per_kwh": run.random.choice([30, 700])} for site, size in sizes.items()}
    assert run.rounds(400).warnings() == []


def test_unlucky_first_rounds_among_sites_whose_energy_is_all_over_the_place():
    run = Troubled([f"site-{number}" for number in range(50)])
    scattered = {"kwh": lambda _: run.random.uniform(0.01, 1)}
    run.rounds(3, everyone=scattered, **{"site-7": {"kwh": 0.02}})
    assert run.rounds(60, everyone=scattered).warnings() == []


def test_a_slow_first_round_spikes_and_a_heavier_round_now_and_then():
    spiky = {"kwh": lambda round: 8 if round in (1, 30, 31, 70) else 1}
    run = Troubled().rounds(100, a=spiky, b={"kwh": lambda round: 4 if round % 2 else 1})
    assert run.warnings() == []
    assert run.rounds(100, everyone={"bytes": lambda round: 1000 if round % 10 else 10**6}).warnings() == []


@pytest.mark.parametrize("source", ["series", "declared"])
@pytest.mark.parametrize("minutes", [5, 60, 240])
def test_a_grids_daily_cycle(source, minutes):
    cycle = {"g_per_kwh": lambda round: 200 + 140 * math.cos(round * minutes // 60 * math.tau / 24), "source": source}
    assert Troubled("ab", minutes=minutes).rounds(400, everyone=cycle).incidents() == []


@pytest.mark.full
@pytest.mark.parametrize("zone", ["ES", "US-CAL-CISO"])
@pytest.mark.parametrize("hours", [1, 3, 7])
def test_a_year_on_a_real_grid(zone, hours):
    with reference(f"grid/{zone}_2022_hourly.csv").open(encoding="utf-8") as file:
        figures = [float(row[4]) for row in list(csv.reader(file))[1:] if row[4]]
    real = {"g_per_kwh": lambda round: figures[(round - 1) * hours], "source": "series"}
    assert Troubled("a", minutes=60 * hours).rounds(len(figures) // hours, everyone=real).incidents() == []


def test_a_neighbour_that_doubles_the_metered_energy_for_a_minute_but_not_for_long():
    run = Troubled(noise=0.05, minutes=1 / 60).rounds(40).rounds(60, everyone={"kwh": 2.1}).rounds(20)
    assert run.incidents() == []
    assert [one["first_round"] for one in run.rounds(100, everyone={"kwh": 2.1}).warnings()] == [121]


def test_a_visit_to_another_grid():
    run = Troubled().rounds(20).rounds(2, a={"g_per_kwh": 700, "region": "ZA"}).rounds(20)
    assert run.rounds(10, a={"g_per_kwh": 20, "region": "NO"}).rounds(20).incidents() == []


@pytest.mark.parametrize("selects", [True, False])
def test_a_few_dropouts(selects):
    run = Troubled("abcdefgh")
    for _ in range(300):
        run.rounds(1, selects=selects, **{site: None for site in run.sites if run.random.random() < 0.07})
    assert run.warnings() == []


def test_sites_that_take_turns_with_no_server_to_select_them():
    assert Troubled("abcdefgh", per_round=4).rounds(200, selects=False).warnings() == []


def test_selected_sites_that_report_under_other_hashes():
    run = Troubled("abcd")
    for _ in range(30):
        run.rounds(1)
        run.latest[0]["events"][0]["selected"] = list("wxyz")
    assert run.incidents() == []


def test_a_model_that_is_still_learning():
    run = Troubled()

    def accuracy(round):
        return min(1, max(0, 0.92 - 0.82 * math.exp(-round / 25) + run.random.gauss(0, 0.02 + 0.3 / round)))

    learning = {"accuracy": accuracy, "loss": lambda round: 2.3 * 0.97**round * run.random.lognormvariate(0, 0.15)}
    assert run.rounds(300, everyone=learning).incidents() == []


def test_a_site_that_only_evaluates_until_it_is_first_selected():
    run = Troubled("ab")
    for number in range(1, 21):
        run.rounds(1).run.add("c", grid(number, 100), energy(number, 0.01, "evaluation"), transfer(number, 10))
    run.sites.append("c")
    assert run.rounds(20).warnings() == []
