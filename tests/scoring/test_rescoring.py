"""Rescoring against the live scorer, and each what-if against a run that really was that way."""

import json
import math
from bisect import bisect_left
from copy import copy
from itertools import pairwise, product
from pathlib import Path
from random import Random

import numpy as np
import pytest
from hypothesis import strategies as st

from fedgauge.errors import InputError, UnavailableError
from fedgauge.hardware_refs.grid import grid_figure
from fedgauge.model.exact import rounded
from fedgauge.model.rows import PartRow, RoundRow
from fedgauge.model.site_round import SiteRound
from fedgauge.model.sums import added
from fedgauge.scoring.columns import Column, evaluate
from fedgauge.scoring.factsheet import parse_assignments
from fedgauge.scoring.profile_files import load_profile
from fedgauge.scoring.rescoring.site_sums import SiteRows, SumKeys, Totals, by_round
from fedgauge.scoring.rescoring.vectorised import scored
from fedgauge.scoring.rescoring.vectorised.run import run_columns
from fedgauge.scoring.rescoring.what_if import WhatIf
from fedgauge.scoring.timeline import Timeline
from fedgauge.settings import load_settings
from support.batches import LAPTOP, Run, energy, event, grid, hardware, transfer
from support.memory import DEFAULT, Memory, metrics
from support.properties import for_all
from support.random_runs import disordered
from support.rescoring import assert_close, assert_same_scores, rescore, rich_run, score_rows

GEOMETRIC = DEFAULT.model_copy(update={"mean": "geometric", "name": "geometric"})
PROFILES = {one.name: one for one in (DEFAULT, load_profile("thesis"), load_profile("thesis-v0.1"), GEOMETRIC)}
SWISS, SOUTH_AFRICAN = grid_figure("CH").g_per_kwh, grid_figure("ZA").g_per_kwh
seeds = st.integers(0, 2**32).map(Random)


def asking(moves=(), swaps=(), series=(), tables=(), scale_energy=False, **more):
    what_if = WhatIf(more.pop("profile", DEFAULT), **more)
    what_if.move(moves)
    what_if.price_by(series)
    what_if.rate(tables, swaps, load_settings(), scale_energy=scale_energy)
    return what_if


def edited(batches, kind, edit):
    batches = json.loads(json.dumps(batches))  # a deep copy would still share objects between events
    for one in (one for batch in batches for one in batch["events"] if one["type"] == kind):
        edit(one)
    return batches


def assert_as_if(result, memory):
    assert_same_scores(score_rows(result), list(memory.scores()))
    expected = memory.report()
    for key in ("regions", "wasted", "energy_sources", "intensity_sources"):
        assert_close(result.report[key], expected[key])
    amounts = [
        {site["node"]: (site["emissions_g"], site["rounds"]) for site in r["sites"]} for r in (result.report, expected)
    ]
    assert_close(*amounts)


@for_all(seeds, st.sampled_from(list(PROFILES)), st.sampled_from([1, 3, 10]), examples=40)
def test_rescoring_gives_the_live_score_of_every_round(random, name, window):
    profile = PROFILES[name]
    memory = Memory(profile, window).feed_in_pieces(random, disordered(random, rich_run(random)))
    result = rescore(memory, live=profile, window=window)

    assert_same_scores(score_rows(result, profile.name), list(memory.scores(profile=profile.name)))
    live = memory.report()
    del live["variants"], live["incidents"], live["dropouts_by_site"], live["footprint"]
    assert {key: result.report[key] for key in live} == live


@for_all(seeds, examples=15)
def test_a_range_gives_the_live_scores_of_its_rounds_and_the_report_of_its_last(random):
    batches = rich_run(random)
    memory = Memory().feed(batches)
    first, last = sorted(random.choices([row.round for row in memory.rounds()], k=2))
    result = rescore(memory, live=DEFAULT, rounds=(first, last))

    rows = [row for row in memory.scores() if first <= row.round <= last]
    assert_same_scores(score_rows(result), rows)
    assert result.report["trust_score"] == rows[-1].cumulative.trust_score
    assert result.report["range"]["emissions_g"] == pytest.approx(sum(row.emissions_g["total"] for row in rows))
    by_site = sum(site["emissions_g"]["total"] for site in result.report["sites"])
    assert by_site == pytest.approx(rows[-1].cumulative.emissions_g["total"])


@for_all(seeds, examples=25)
def test_moving_gives_what_a_run_in_those_places_gave(random):
    goals = {"ZA": ("CH", SWISS), "CH": ("ZA", SOUTH_AFRICAN), "XK": ("XK", 5.0)}

    def move(one):
        if one["region"] in goals:
            one["region"], one["g_per_kwh"] = goals[one["region"]]

    batches = rich_run(random)
    what_if = asking([("South Africa", "che"), ("ch", "ZA"), ("XK", "5")])
    result, moved = rescore(Memory().feed(batches), what_if, live=DEFAULT), Memory().feed(edited(batches, "grid", move))

    assert_same_scores(score_rows(result), list(moved.scores()))
    assert_close(result.report["regions"], moved.report()["regions"])
    assert_close(result.report["wasted"], moved.report()["wasted"])


per_byte = st.sampled_from([0.0, 6e-11, 2.24e-10, 1e-9])


@for_all(seeds, per_byte, per_byte, examples=30)
def test_another_energy_per_byte_gives_what_a_processor_set_to_it_gave(random, counted_at, factor):
    batches = rich_run(random)
    stored = Memory(kwh_per_byte=counted_at).feed_in_pieces(random, disordered(random, batches))
    assert_as_if(rescore(stored, asking(kwh_per_byte=factor), live=DEFAULT), Memory(kwh_per_byte=factor).feed(batches))


def wandering_run(random):
    """Within each round, sites change region, figure and source. Some figures are fallbacks, and some go unused."""
    run = Run()
    for number, node, piece in product((1, 2), ("a", "b", "server"), range(random.randint(1, 5))):
        source = random.choice(["declared", "series", "fallback", "unheard-of"])
        stated = grid(
            number, random.choice([30.0, 475.0, 709.5]), random.choice(["CH", "ZA"]), second=piece, source=source
        )
        work = energy(number, random.choice([0.0, random.random()]), second=piece, failed=random.random() < 0.2)
        sent = transfer(number, random.randint(0, 10**10), "downlink" if node == "server" else "uplink", second=piece)
        run.add(node, *(one for one in (stated, work, sent) if random.random() < 0.75))
    run.round(3)
    return run.batches


@for_all(seeds, per_byte, per_byte, st.booleans())
def test_sites_that_use_several_grids_in_a_round_are_rescored_as_they_would_have_been_counted(
    random, counted_at, factor, moves
):
    def move(one):
        if moves and one["region"] == "ZA":
            one.update(region="FR", g_per_kwh=grid_figure("FR").g_per_kwh, source="override")

    batches = wandering_run(random)
    stored = Memory(kwh_per_byte=counted_at).feed_in_pieces(random, disordered(random, batches))
    result = rescore(stored, asking([("ZA", "FR")] * moves, kwh_per_byte=factor), live=DEFAULT)
    assert_as_if(result, Memory(kwh_per_byte=factor).feed(edited(batches, "grid", move)))


def test_a_round_with_more_prices_than_are_kept_apart_is_still_rescored_exactly_in_one_region():
    run = Run()
    for piece in range(50):
        figure = grid(1, 100 + piece**2 / 10, second=piece, source="series")
        run.add("a", figure, energy(1, 0.1, second=piece), transfer(1, 10**8 * piece, second=piece))
    stored = Memory().feed(run.batches)

    assert next(stored.site_rounds("mnist", 1, 1)).consumption.by_price == {}
    assert_as_if(rescore(stored, asking(kwh_per_byte=1e-9), live=DEFAULT), Memory(kwh_per_byte=1e-9).feed(run.batches))


def test_transfers_that_were_counted_at_no_energy_can_be_given_some():
    run = Run()
    run.round(1)
    run.add("nowhere", transfer(1))
    expected = Memory().feed(run.batches)
    assert_as_if(
        rescore(Memory(kwh_per_byte=0.0).feed(run.batches), asking(kwh_per_byte=2.24e-10), live=DEFAULT), expected
    )


@for_all(seeds, examples=15)
def test_other_hardware_gives_what_a_run_on_it_gave(random):
    def swap(one):
        for processor in one["processors"]:
            if processor["kind"] == "gpu":
                processor["mark_per_watt"] = 150.0
            processor["name"] = {LAPTOP: "AMD FX-9590", "AMD FX-9590": "i7-1250U"}.get(
                processor["name"], processor["name"]
            )

    batches = rich_run(random)
    what_if = asking(swaps=[("i7-8650U", "AMD FX-9590"), ("fx-9590", "i7-1250U"), ("gpu", "150")])
    assert_as_if(
        rescore(Memory().feed(batches), what_if, live=DEFAULT), Memory().feed(edited(batches, "hardware", swap))
    )


def two_places(rounds=3):
    run = Run()
    for number in range(1, rounds + 1):
        run.add(
            "a", hardware(number), grid(number, 700, "ZA"), energy(number, 2.0), transfer(number, 10**9), name="Cape"
        )
        run.add("b", hardware(number), grid(number, 300, "US-CA"), energy(number, 1.0))
        run.add("c", energy(number, 1.0))
        run.add("server", grid(number, 700, "ZA"), energy(number, 0.5, "aggregation"))
    return Memory().feed(run.batches)


@pytest.mark.parametrize(
    ("moves", "training_g", "aggregation_g"),
    [
        ([("Cape", "10")], 20 + 300 + 475, 350),
        ([("USA", "10")], 1400 + 10 + 475, 350),
        ([("world", "10")], 1400 + 300 + 10, 350),
        ([("server", "10")], 1400 + 300 + 475, 5),
        ([("all", "0"), ("ZA", "10"), ("a", "100")], 200, 5),
        ([("a", "100"), ("clients", "1")], 202, 350),
    ],
)
def test_the_narrowest_name_decides_which_sites_move(moves, training_g, aggregation_g):
    result = rescore(two_places(1), asking(moves), live=DEFAULT)
    assert (result.report["emissions_g"]["training"], result.report["emissions_g"]["aggregation"]) == (
        training_g,
        aggregation_g,
    )
    assert not result.unused


def test_placing_a_site_that_had_no_place_makes_it_evidence():
    report = rescore(two_places(), asking([("world", "FR")]), live=DEFAULT).report
    assert "counts_as" not in metrics(report)["carbon_intensity_clients"]
    french = grid_figure("FR").g_per_kwh
    used = {site["node"]: site["energy_kwh"]["training"] for site in report["sites"]}
    weighted = (700 * used["a"] + 300 * used["b"] + french * used["c"]) / sum(used.values())
    assert metrics(report)["carbon_intensity_clients"]["value"] == pytest.approx(weighted)
    assert "fallback" not in report["intensity_sources"]
    assert {site["node"]: (site["region"], site["place_source"]) for site in report["sites"]}["c"] == ("FR", "override")


def test_a_series_prices_each_round_at_its_time_and_says_what_it_does_not_cover():
    Path("ch.csv").write_text("time,g_per_kwh\n2026-03-01T10:01:00Z,10\n2026-03-01T10:02:00Z,50\n")
    result = rescore(two_places(), asking([("Cape", "CH")], series=[("CH", Path("ch.csv"))]), live=DEFAULT)

    assert list(result.frame["training_g"] - 300 - 475) == pytest.approx([20, 100, 2 * SWISS])
    assert any("1 of 3 site-rounds lie outside" in warning for warning in result.report["warnings"])


def test_a_table_rates_the_processors_again_and_leaves_the_energy():
    Path("cpus.csv").write_text("cpuName,cpuMark,TDP\nIntel Core i7-8650U @ 1.90GHz,9000,10\n")
    report = rescore(two_places(), asking(tables=[Path("cpus.csv")]), live=DEFAULT).report
    assert metrics(report)["avg_power_performance_clients"]["value"] == 900
    assert report["emissions_g"] == report["before"]["emissions_g"]


def test_energy_is_scaled_by_the_ratings_only_on_request_and_where_one_processor_used_it():
    run = Run()
    run.add("a", hardware(1), grid(1, 100), energy(1, 8.0), transfer(1, 10**9))
    both = {"kind": "cpu", "name": LAPTOP}, {"kind": "gpu", "name": "G", "mark_per_watt": 9.0}
    run.add("b", hardware(1, *both), grid(1, 100), energy(1, 2.0))
    memory, swaps = Memory().feed(run.batches), [("cpu", str(4 * 423.89))]

    assert rescore(memory, asking(swaps=swaps), live=DEFAULT).report["energy_kwh"]["training"] == 10
    report = rescore(memory, asking(swaps=swaps, scale_energy=True), live=DEFAULT).report
    assert (report["emissions_g"]["training"], report["emissions_g"]["uplink"]) == pytest.approx((400, 22.4))
    assert report["energy_sources"] == pytest.approx({"estimated": 0.5, "measured": 0.5})
    assert any("1 of 2 site-rounds keep their energy" in warning for warning in report["warnings"])


def test_the_causes_add_up_to_the_difference():
    values = parse_assignments(["client_num=5000", "personalization=yes"])
    what_if = asking([("ZA", "CH")], [("cpu", "30")], profile=PROFILES["thesis"], values=values, kwh_per_byte=1e-9)
    result = rescore(two_places(), what_if, live=DEFAULT)
    report, causes = result.report, {cause["change"]: cause for cause in result.report["causes"]}

    assert [change.split()[0] for change in causes] == [
        "--profile",
        "--move",
        "--kwh-per-byte",
        "--hardware",
        "--set",
        "--set",
    ]
    assert sum(c["trust_score"] for c in causes.values()) == pytest.approx(
        report["trust_score"] - report["before"]["trust_score"]
    )
    emitted = report["emissions_g"]["total"] - report["before"]["emissions_g"]["total"]
    assert sum(cause["emissions_g"] for cause in causes.values()) == pytest.approx(emitted)
    assert causes["--move ZA=CH"]["emissions_g"] == pytest.approx(3 * 2.724 * (SWISS - 700))
    assert (causes["--hardware cpu=30"]["emissions_g"], causes["--hardware cpu=30"]["sustainability"] < 0) == (0, True)
    last = result.frame.iloc[-1]
    assert (last["cumulative_trust"], last["before_cumulative_trust"]) == pytest.approx(
        (report["trust_score"], report["before"]["trust_score"])
    )


@pytest.mark.parametrize(
    ("ask", "message"),
    [
        (lambda: asking([("ZA", "Swizerland")]), "Did you mean 'Switzerland'"),
        (lambda: asking([("ZA", "-3")]), "from 0 to 5,000 g/kWh"),
        (lambda: asking(swaps=[("cpu", "0")]), "above 0"),
        (lambda: asking(swaps=[("cpu", "Abacus")]), "no figure for a CPU named 'Abacus'"),
        (lambda: asking(scale_energy=True), "goes with --hardware"),
        (lambda: asking(kwh_per_byte=float("nan")), "--kwh-per-byte is from 0"),
    ],
)
def test_a_change_that_makes_no_sense_is_named(ask, message):
    with pytest.raises(InputError, match=message):
        rescore(two_places(), ask(), live=DEFAULT)


def test_a_store_that_lacks_sites_gives_an_error_and_not_a_smaller_total():
    memory = two_places()
    del memory.rows[PartRow]["mnist", "site", 2, "client/b", None]
    with pytest.raises(UnavailableError, match="lacks some sites of round 2"):
        rescore(memory, asking([("ZA", "CH")]), live=DEFAULT)


def test_an_event_that_arrives_during_the_pass_is_not_taken_for_an_effect():
    memory = two_places(1)
    rounds = dict(memory.rows[RoundRow])
    memory.feed([Run().add("c", energy(1, 1.0), stream="later")]).rows[RoundRow] = rounds
    (cause,) = rescore(memory, asking([("server", "0")]), live=DEFAULT).report["causes"]
    assert cause["emissions_g"] == pytest.approx(-350)


def test_a_run_that_is_taken_in_several_pieces_gives_the_live_scores(monkeypatch):
    monkeypatch.setattr("fedgauge.scoring.columns._MOST_ROWS", 4)
    for name, size in (("sum_table._ROWS_PER_BLOCK", 2), ("scored._ROWS_PER_PIECE", 7)):
        monkeypatch.setattr(f"fedgauge.scoring.rescoring.vectorised.{name}", size)
    run = Run()
    for number in range(1, 24):
        run.round(number, clients=int(number % 5 != 0), g_per_kwh=30 * number)
    memory = Memory().feed(run.batches)
    result, live = rescore(memory, live=DEFAULT), list(memory.scores())

    assert_same_scores(score_rows(result), live)
    assert list(result.frame["window_trust"]) == pytest.approx([row.window.trust_score for row in live], rel=1e-12)


@for_all(seeds, st.integers(1, 6), st.integers(1, 6), st.sampled_from([1, 3, 10]), st.integers(1, 5), examples=40)
def test_no_digit_depends_on_where_the_pieces_end(random, block, most_rows, window, first):
    memory = Memory(DEFAULT, window).feed(rich_run(random))
    rounds = (min(first, max(row.round for row in memory.rounds())), 99)
    whole = rescore(memory, live=DEFAULT, window=window, rounds=rounds)
    expected = score_rows(whole)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("fedgauge.scoring.rescoring.vectorised.sum_table._ROWS_PER_BLOCK", block)
        patch.setattr("fedgauge.scoring.columns._MOST_ROWS", most_rows)
        pieced = rescore(memory, live=DEFAULT, window=window, rounds=rounds)
        assert score_rows(pieced) == expected
    assert pieced.report == whole.report
    assert pieced.frame.equals(whole.frame[pieced.frame.columns])


@for_all(seeds, st.integers(1, 9), examples=15)
def test_no_digit_of_a_change_depends_on_how_many_sites_are_taken_together(random, sites):
    memory, changes = Memory().feed(rich_run(random)), {"moves": [("clients", "PL")], "kwh_per_byte": 0}
    whole = rescore(memory, asking(**changes), live=DEFAULT)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("fedgauge.scoring.rescoring.repricing._SITES_PER_BLOCK", sites)
        pieced = rescore(memory, asking(**changes), live=DEFAULT)
    assert pieced.report == whole.report
    assert pieced.frame.equals(whole.frame)


def test_a_copy_of_a_sites_round_has_every_field():
    work = object.__new__(SiteRound)
    for name in SiteRound.__slots__:
        setattr(work, name, name)
    assert tuple(getattr(copy(work), name) for name in SiteRound.__slots__) == SiteRound.__slots__


@for_all(seeds, examples=15)
def test_the_table_of_sites_adds_up_to_the_same_digits_as_one_number_at_a_time(random):
    works = list(Memory().feed(rich_run(random)).site_rounds("mnist", 1, 99))
    keys, each = SumKeys([]), [rounded(work.sums()) for work in works]
    rows, totals = SiteRows(keys), Totals(keys)
    for work in works:
        rows.add(work)
    table = rows.table()
    totals.add([work.key for work in works], table)
    assert [keys.sums(row) for row in table] == each
    for key in totals:
        assert totals.of(key) == added(sums for work, sums in zip(works, each, strict=True) if work.key == key)

    bounds = sorted([0, len(works), *(random.randint(0, len(works)) for _ in range(4))])
    for row, (start, stop) in zip(by_round(table, np.array(bounds)), pairwise(bounds), strict=True):
        own = each[start:stop]
        assert keys.sums(row) == {key: math.fsum(sums.get(key, 0) for sums in own) for key in added(own)}


ONE_NUMBER = {
    "branches": lambda x: x**0.5 if x > 0 else None,
    "int and min": lambda x: int(x) if x < 3 else 1 - min(x, 5) / 2,
    "adding truths": lambda x: (x > 0.1) + (x > 0.5),
    "subtracting truths": lambda x: -(x > 0) - (x > 3),
    "abs": abs,
    "round": round,
    "round to digits": lambda x: round(x, 2),
    "remainders": lambda x: x // 2 + x % 2 + 7 // (x + 2) + 7 % (x + 2),
    "powers": lambda x: 2**x + (x > 1) ** 2,
    "comparisons": lambda x: (x <= 4) + 2 * (x >= 4) + 4 * (x == 4) + 8 * (x != 0) + 16 * (x < 2.5),
    "other types": lambda x: (x == "text") + (x in (None, 9.0)),
    "math": lambda x: math.exp(x) + math.floor(x),
    "bisect": lambda x: bisect_left([0, 3, 9], x),
}


@pytest.mark.parametrize("name", ONE_NUMBER)
def test_code_for_one_number_gives_each_row_its_own_answer(name):
    numbers, code = [4.0, -1.0, 9.0, 0.0, 2.5, 0.3, 2.675], ONE_NUMBER[name]
    found = evaluate(lambda rows: {name: code(Column(np.array(numbers)[rows]))}, np.arange(len(numbers)))[name]
    expected = [math.nan if code(x) is None else float(code(x)) for x in numbers]
    assert list(found) == pytest.approx(expected, rel=1e-15, nan_ok=True)


@for_all(seeds, st.sampled_from([1, 3, 10]), examples=20)
def test_columns_add_up_the_rounds_to_the_same_digits_as_the_timeline(random, window):
    memory = Memory().feed(rich_run(random))
    run, snapshots = run_columns(memory.rounds(), window), list(Timeline(memory, "mnist", window).replay())
    cells = [(scope, key) for scope in ("cumulative", "window") for key in snapshots[-1].cumulative]

    def sums_of(state):
        return {(scope, key): getattr(state, scope).get(key, 0.0) for scope, key in cells}

    found = evaluate(lambda rows: sums_of(run.state(rows)), np.arange(run.count))
    assert [{cell: found[cell][row] for cell in cells} for row in range(run.count)] == list(map(sums_of, snapshots))


def test_figures_that_change_in_every_round_do_not_split_the_rounds(monkeypatch):
    """A `float` or `math` call on a figure in the scoring code would, and would make rescoring slower than live."""
    run, random, calls = Run(), Random(1), []
    for number in range(1, 301):
        node, at = f"client-{number}", {"round": number}
        run.add("server", event("round_start", number, selected=[node, "client-1"]))
        run.add("server", event("config", number, differential_privacy=True, dp_epsilon=number / 100))
        run.add("server", event("probe", **at, probe="clever", value=random.uniform(1, 2)))
        work = energy(number, random.random(), samples=random.randint(200, 900), local_steps=random.randint(2, 9))
        gpu = {"kind": "gpu", "name": "G", "mark_per_watt": random.uniform(30, 90)}
        run.add(
            node, hardware(number, gpu), grid(number, random.uniform(30, 700)), work, transfer(number, 1000 + number)
        )
        run.add(node, event("evaluation", number, accuracy=random.uniform(0.5, 1), loss=random.random()))
        run.add(node, event("dataset", number, counts={"a": number, "b": 7}, key_id="k"))
    original = scored.scope_score
    monkeypatch.setattr(scored, "scope_score", lambda *arguments: calls.append(1) or original(*arguments))

    rescore(Memory().feed(run.batches), live=GEOMETRIC)
    assert 2 <= len(calls) < 60
