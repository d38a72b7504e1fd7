"""The default's sustainability follows carbon."""

from random import Random

import pytest
from hypothesis import strategies as st

from fedgauge.model.phases import PHASES
from support.batches import Run, energy, event, grid
from support.evidenced import changed, evidenced_run, kind_of, raised, report_of, without
from support.memory import Memory, metrics
from support.properties import for_all


def scaled(batches, kinds, factor, nodes=None):
    def change(one):
        if kind_of(one) not in kinds or one["type"] == "evaluation":
            return one
        if one["type"] == "grid":
            return one | {"g_per_kwh": min(5000.0, one["g_per_kwh"] * factor)}
        return one | ({"kwh": one["kwh"] * factor} if "kwh" in one else {"bytes": round(one["bytes"] * factor)})

    return changed(batches, change, nodes)


def green(report):
    return report["pillars"]["sustainability"]["score"]


def sites(**uses):
    run = Run()
    for node, (kwh, g_per_kwh) in uses.items():
        run.add(node, grid(1, g_per_kwh), energy(1, kwh))
    return report_of(run.batches)


@for_all(st.integers(0, 2**32).map(Random), examples=160)
def test_more_energy_more_traffic_or_a_dirtier_grid_at_any_sites_raises_no_score(random):
    batches = evidenced_run(random, claims=False)
    nodes = sorted({batch["node"] for batch in batches})
    if random.random() < 0.3:
        batches = without(batches, "grid", random.sample(nodes, 1))
    kinds, some = random.sample([*PHASES, "grid"], random.randint(1, 3)), random.sample(nodes, random.randint(1, 3))
    more = scaled(batches, kinds, 10 ** random.uniform(0, 3), some)
    assert raised(report_of(batches), report_of(more)) == {}


@pytest.mark.parametrize("clean_g_per_kwh", [0.0, 10.0, 30.0])
def test_burning_energy_on_a_clean_grid_does_not_wash_out_a_dirty_one(clean_g_per_kwh):
    scores = [green(sites(coal=(1e-3, 900.0), hydro=(10.0**power, clean_g_per_kwh))) for power in range(-5, 3)]
    assert scores == sorted(set(scores), reverse=True)


@pytest.mark.parametrize("kwh", [1e-9, 1e-6, 1e-3, 1.0, 1e3])
def test_a_hundred_times_the_energy_costs_a_twentieth_at_any_size(kwh):
    assert green(sites(a=(kwh, 30.0))) - green(sites(a=(100 * kwh, 30.0))) > 0.05


@pytest.mark.parametrize("kind", [*PHASES, "grid"])
def test_a_large_rise_of_any_kind_lowers_it(kind):
    run = Run()
    run.round(1)
    run.add("server", grid(1), energy(1, phase="evaluation"))
    assert green(report_of(scaled(run.batches, [kind], 20))) < green(report_of(run.batches)) - 0.001


def test_grids_are_weighed_by_energy():
    idle = {f"idle-{number}": (1e-9, 20.0) for number in range(9)}
    alone, diluted = sites(heavy=(1.0, 800.0)), sites(heavy=(1.0, 800.0), **idle)
    assert metrics(diluted)["carbon_intensity_clients"]["value"] == pytest.approx(800)
    assert green(diluted) == pytest.approx(green(alone))
    assert metrics(sites(a=(3.0, 100.0), b=(1.0, 500.0)))["carbon_intensity_clients"]["value"] == 200


@pytest.mark.parametrize("g_per_kwh", [10.0, 700.0, 999.9])
def test_one_grid_reads_back_to_fifteen_digits_whatever_the_energy(g_per_kwh):
    random = Random(1)
    reports = [sites(a=(10 ** random.uniform(-12, 0), g_per_kwh)) for _ in range(40)]
    values = [metrics(report)["carbon_intensity_clients"]["value"] for report in reports]
    assert values == pytest.approx([g_per_kwh] * 40, rel=1e-15, abs=0)


def test_cutting_the_same_work_into_more_rounds_gains_nothing_and_a_steady_window_scores_as_the_run():
    def spread_over(rounds):
        run = Run()
        for number in range(1, rounds + 1):
            run.add("a", grid(number), energy(number, 1 / rounds))
        return report_of(run.batches)

    assert [green(spread_over(100)), green(spread_over(100)["window"])] == pytest.approx([green(spread_over(1))] * 2)


def test_a_site_without_a_grid_does_not_cost_the_other_side_its_score():
    run = Run()
    run.add("a", grid(1), energy(1))
    run.add("server", energy(1, 1.0, "aggregation"), event("round_end", 1))
    found = metrics(Memory().feed(run.batches).report())
    assert "counts_as" not in found["carbon_intensity_clients"]
    assert found["aggregation_emissions"]["counts_as"] == pytest.approx([0, 5.475])
