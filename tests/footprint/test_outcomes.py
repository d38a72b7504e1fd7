"""What the emissions bought, and the what-if of the cleanest hours."""

from datetime import UTC, datetime
from random import Random

import pytest
from hypothesis import strategies as st

from fedgauge.errors import InputError
from fedgauge.hardware_refs.intensity import IntensitySeries, Period
from fedgauge.hardware_refs.intensity_files import read_series
from fedgauge.scoring.results.comparison import comparison
from fedgauge.scoring.results.tables import StoredResults
from support.batches import Run, energy, event, grid, transfer
from support.environment import reference
from support.memory import Memory
from support.properties import for_all
from support.random_runs import random_run
from support.statements import HOUR, close, statement_of

MIDNIGHT = datetime(2022, 1, 1, tzinfo=UTC).timestamp()


def learning_run(**results):
    """Each round emits 10 g, and trains on 50 samples."""
    run, ((name, values),) = Run(), results.items()
    for number, value in enumerate(values, 1):
        tested = [] if value is None else [event("evaluation", number, **{name: value})]
        run.add("a", grid(number, 100), energy(number, 0.1, samples=50), *tested)
    return run


def test_grams_per_round_per_sample_and_up_to_an_accuracy():
    run = learning_run(accuracy=[0.5, 0.8, None, 0.898, 0.7, 0.9, 0.89, 0.9])
    found = statement_of(run)
    assert found["outcomes"].pop("network_model") is None
    assert found["outcomes"] == close({"emissions_g": 80, "samples": 400, "per_round_g": 10, "per_sample_g": 0.2})
    assert (found["learning"]["accuracy"], found["learning"]["to_accuracy"]["round"]) == (0.9, 6)
    assert statement_of(run, accuracy=0.8)["learning"]["to_accuracy"] == close({"round": 2, "emissions_g": 20})
    assert statement_of(run, accuracy=0.9001)["learning"]["to_accuracy"] is None


@pytest.mark.parametrize(
    ("results", "round", "grams"),
    [
        ({"accuracy": [0.5, 0.8, 0.898, 0.7, 0.9, 0.89]}, 3, 30),
        ({"accuracy": [0.5, 0.6, 0.7]}, 3, 0),
        ({"accuracy": [0.0, 0.0]}, 1, 10),
        ({"loss": [2.0, 1.0, 0.502, 0.5, 0.7]}, 3, 20),
        ({"loss": [1.0, 0.0, 0.0]}, 2, 10),
        ({"loss": [1.0, -1.0, -2.0, -2.001]}, 3, 10),
    ],
)
def test_grams_after_the_model_stopped_improving(results, round, grams):
    after = statement_of(learning_run(**results))["learning"]["after_plateau"]
    assert (after["measure"], after["round"], after["emissions_g"]) == (*results, round, close(grams))


def test_a_run_without_results_has_no_curve():
    assert set(statement_of(learning_run(loss=[None]))["learning"].values()) == {None}


@for_all(st.integers(), st.sampled_from([0.1, 0.5, 0.6667, 1.0]))
def test_the_grams_up_to_an_accuracy_are_those_of_compare(seed, accuracy):
    memory = Memory().feed([*random_run(Random(seed)), *learning_run(loss=[None]).batches])
    (compared,) = comparison(StoredResults(memory, memory.scorer), ["mnist"], accuracy).document["federations"]
    learning = statement_of(memory, accuracy=accuracy)["learning"]
    assert learning["to_accuracy"] == close(compared["to_accuracy"])
    assert learning["best_accuracy"] == close(compared["best_accuracy"])


def sunny(hour):
    return 100 if 8 <= hour % 24 < 16 else 400


def hourly_run(hours, price=lambda _: 300, source="table", region="ES", node="a", run=None, first=0):
    """A site that uses 1 kWh in each hour from midnight on."""
    run = run or Run()
    for hour in range(first, first + hours):
        at = {"at": datetime.fromtimestamp(MIDNIGHT + (hour + 1) * HOUR, UTC).isoformat()}
        run.add(node, grid(hour + 1, price(hour), region, source=source) | at, energy(hour + 1, 1.0, seconds=HOUR) | at)
    return run


def series(days, price=sunny):
    return IntensitySeries(Period(MIDNIGHT + h * HOUR, MIDNIGHT + (h + 1) * HOUR, price(h)) for h in range(24 * days))


def test_a_run_that_was_priced_by_the_hour_knows_its_own_cleanest_hours():
    what_if = statement_of(hourly_run(48, sunny, "series"))["cleanest_hours"]
    assert (what_if["saving_g"], what_if["saving_share"]) == close((48 * 200, 2 / 3))
    # It ends at 16:00 on the sixth day.
    assert (what_if["duration_seconds"], what_if["delay_seconds"]) == (48 * HOUR, (5 * 24 + 16 - 48) * HOUR)


def test_a_short_run_needs_a_file_and_only_starts_later():
    run = hourly_run(2, sunny, "series")
    assert statement_of(run)["cleanest_hours"] is None
    what_if = statement_of(run, grid_series={"all": series(1)})["cleanest_hours"]
    assert (what_if["saving_g"], what_if["delay_seconds"]) == (close(600), 8 * HOUR)


def test_a_run_in_the_cleanest_hours_saves_nothing():
    what_if = statement_of(hourly_run(4, first=9), grid_series={"es": series(2)})["cleanest_hours"]
    assert (what_if["saving_g"], what_if["delay_seconds"]) == (0, 0)


def test_a_yearly_figure_gives_no_what_if():
    assert statement_of(hourly_run(48))["cleanest_hours"] is None


def test_only_the_regions_with_a_series_count_and_all_pause_together():
    run = hourly_run(24, sunny, "series")
    hourly_run(24, lambda hour: 500 - sunny(hour), "service", "NZ", "b", run)
    hourly_run(24, region="PL", node="c", run=run)
    what_if = statement_of(run)["cleanest_hours"]
    assert (what_if["share_of_energy"], what_if["saving_g"]) == (close(2 / 3), pytest.approx(0, abs=1e-9))


def test_what_a_run_bought_follows_the_network_model_as_if_it_had_been_counted_by_it():
    run = hourly_run(30, sunny, "series")
    hourly_run(30, lambda hour: 50 + hour, "series", "NZ", "b", run)
    hourly_run(30, region="PL", node="c", run=run)
    for number in range(1, 31):
        at = {"at": datetime.fromtimestamp(MIDNIGHT + number * HOUR, UTC).isoformat()}
        tested = event("evaluation", number, accuracy=min(number, 20) / 25)
        run.add("a", grid(number, sunny(number - 1), "ES", source="series") | at, transfer(number, number * 10**9) | at)
        run.add("a", tested | at)
    chosen, default = statement_of(run, network_model="mobile"), statement_of(run)
    counted = statement_of(Memory(kwh_per_byte=8.84e-10).feed(run.batches))
    assert chosen["outcomes"]["network_model"] == "mobile"
    assert chosen["outcomes"]["per_round_g"] == close(counted["outcomes"]["per_round_g"])
    assert chosen["outcomes"]["emissions_g"] == close(
        chosen["computing_g"]["value"] + chosen["communication_g"]["value"]
    )
    for figure in ("to_accuracy", "after_plateau"):
        grams = [one["learning"][figure]["emissions_g"] for one in (default, chosen, counted)]
        assert grams[0] < grams[1] == close(grams[2])
    assert default["cleanest_hours"] != chosen["cleanest_hours"] == close(counted["cleanest_hours"])


def test_a_run_that_was_counted_without_its_traffic_says_that_its_outcomes_are_as_counted():
    run = learning_run(accuracy=[0.5])
    run.add("a", grid(1, 100), transfer(1, 10**9))
    found = statement_of(Memory(kwh_per_byte=0).feed(run.batches), network_model="mobile")
    assert found["communication_g"]["value"] == close(88.4)
    assert (found["outcomes"]["emissions_g"], found["outcomes"]["network_model"]) == (close(10), None)


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"FR": series(3)}, "no region 'FR' for a grid series. Write REGION=FILE, with one of ES, all."),
        ({"all": series(1)}, "must cover half of the run"),
    ],
)
def test_a_series_that_does_not_fit_is_refused(given, message):
    with pytest.raises(InputError, match=message):
        statement_of(hourly_run(72), grid_series=given)


@pytest.mark.full
@pytest.mark.parametrize(("zone", "saving"), [("ES", 0.16), ("US-CAL-CISO", 0.27)])
def test_the_cleanest_hours_of_2022(zone, saving):
    year = read_series(reference(f"grid/{zone}_2022_hourly.csv"))
    # A whole year, so that the run and its what-if have the same seasons.
    run = Run()
    for day in range(1, 366):
        at = {"at": datetime.fromtimestamp(MIDNIGHT + day * 24 * HOUR, UTC).isoformat()}
        run.add("a", grid(day, region=zone) | at, energy(day, 24.0, seconds=24 * HOUR) | at)
    what_if = statement_of(run, grid_series={zone: year})["cleanest_hours"]
    assert what_if["saving_share"] == pytest.approx(saving, abs=0.005)
    assert what_if["delay_seconds"] == pytest.approx(2 * what_if["duration_seconds"], rel=0.01)
