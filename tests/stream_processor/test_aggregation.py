import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fedgauge.errors import FormatError
from fedgauge.stream_processor.deduplication import record_arrival
from fedgauge.stream_processor.state import State
from support.batches import Run, energy, event, grid, hardware, transfer
from support.memory import V1, DictStore, Memory, metrics, outcome


def report_of(run):
    return Memory().feed(run.batches).report()


def test_a_transfer_is_priced_at_the_senders_grid():
    run = Run()
    run.add("a", grid(1, 700, "ZA"), transfer(1, 10**9))
    run.add("server", grid(1, 30), transfer(1, 2 * 10**9, "downlink"))

    report = report_of(run)
    assert report["energy_kwh"]["uplink"] == pytest.approx(0.224)
    assert report["emissions_g"]["uplink"] == pytest.approx(0.224 * 700)
    assert report["emissions_g"]["downlink"] == pytest.approx(0.448 * 30)
    assert report["bytes"] == {"uplink": 10**9, "downlink": 2 * 10**9}


def test_energy_without_a_grid_is_priced_at_the_world_average_and_is_no_evidence():
    run = Run()
    run.add("a", grid(1, 30))  # another batch, so it must not price the next
    run.add("b", energy(1, 2.0))
    run.add("server", grid(1, 475, "world", source="fallback"), energy(1, 2.0, "aggregation"))

    report = report_of(run)
    assert report["emissions_g"]["total"] == 4 * 475
    assert report["intensity_sources"] == {"fallback": 1}
    assert metrics(report)["carbon_intensity_clients"]["value"] == 30
    assert outcome(metrics(report)["carbon_intensity_server"]) == {"value": None, "score": None, "source": None}
    assert "100% of the energy has no known grid" in report["warnings"][0]


def test_each_slice_in_a_batch_is_priced_by_the_grid_of_its_time():
    run = Run()
    run.add("a", energy(1, 3.0, second=20), grid(1, 100), grid(1, 500, "ZA", second=15), energy(1, 1.0, second=10))

    memory = Memory().feed(run.batches)
    assert memory.report()["emissions_g"]["total"] == 1 * 100 + 3 * 500
    assert metrics(memory.report())["carbon_intensity_clients"]["value"] == 400
    (site,) = memory.parts("mnist", "site", 1)
    assert {region: sums["training_kwh"] for region, sums in site.by_region.items()} == {"CH": 1, "ZA": 3}


def test_a_batch_with_several_rounds_uses_each_rounds_grid_or_else_the_latest():
    run = Run()
    run.add("a", grid(1, 100), grid(2, 200), hardware(1), energy(1, 1.0), energy(2, 1.0), energy(3, 1.0))

    memory = Memory().feed(run.batches)
    assert [row.emissions_g["total"] for row in memory.scores()] == [100, 200, 200]
    assert [row.sums["client_cpu.n"] for row in memory.rounds()] == [1, 1, 1]


def test_a_site_that_reports_often_weighs_no_more_in_a_mean():
    run = Run()
    for _ in range(9):
        run.add("chatty", grid(1, 700), energy(1, 5.0))
    run.add("quiet", grid(1, 100, source="table"), energy(1, 0.0))

    assert metrics(report_of(run))["carbon_intensity_clients"]["value"] == 700  # which goes by energy
    metric = metrics(Memory(V1).feed(run.batches).report())["carbon_intensity_clients"]
    assert (metric["value"], metric["source"], metric["sources"]) == (400, "mixed", {"declared": 0.5, "table": 0.5})


def test_an_open_round_is_scored_and_silence_becomes_a_dropout_only_when_it_ends():
    run, memory = Run(), Memory()
    memory.feed([run.add("server", event("round_start", 1, selected=["a", "b", "c"]))])
    memory.feed([run.add("a", grid(1), energy(1)), run.add("b", grid(1), energy(1, failed=True))])
    running = memory.last_score()
    assert (running.open, running.participants, running.dropouts) == (True, 1, 1)
    assert running.energy_kwh["training"] == 6e-6

    ended = memory.feed([run.add("server", event("round_end", 1))]).last_score()
    assert (ended.open, ended.participants, ended.dropouts) == (False, 1, 2)

    revised = memory.feed([run.add("c", grid(1), energy(1))]).last_score()
    assert (revised.participants, revised.dropouts) == (2, 1)


def test_a_round_without_a_server_closes_when_the_next_begins():
    run, memory = Run(), Memory()
    memory.feed(run.round(1)).feed(run.round(2))
    assert [row.open for row in memory.scores()] == [False, True]


def test_nodes_without_a_shared_key_are_not_counted_twice_or_as_dropouts():
    run = Run()
    run.add("server", event("round_start", 1, selected=["other-hash-0", "other-hash-1"]))
    run.round(1, clients=2)
    run.add("server", event("round_end", 1))

    report = report_of(run)
    assert (report["clients"], report["dropouts"]) == (2, 0)
    assert any("FEDGAUGE_KEY" in warning for warning in report["warnings"])


def test_under_the_first_default_the_plan_wins_over_what_is_observed_from_its_round_on():
    run = Run()
    for number in (1, 2, 3):
        run.round(number)
    assert outcome(metrics(report_of(run))["number_of_training_rounds"]) == {
        "value": 3,
        "score": 1,
        "source": "measured",
    }
    assert outcome(metrics(report_of(run))["avg_model_size"]) == {"value": 5_730_000, "score": 1, "source": "estimated"}

    run.add("server", event("config", 2, rounds=500, clients=20))
    memory = Memory(V1).feed(run.batches)
    assert [row.planned_rounds for row in memory.scores()] == [None, 500, 500]
    assert metrics(memory.report())["client_selection_rate"]["value"] == 0.1
    assert metrics(memory.report())["number_of_clients"]["source"] == "declared"


def test_a_plan_alone_is_not_a_round():
    run = Run()
    run.add("server", event("config", 1, rounds=200))
    run.round(101)

    report = report_of(run)
    assert (report["rounds"], report["last_round"]) == (1, 101)


def test_a_gap_is_reported_until_it_is_filled():
    run = Run()
    first, second, third = (run.add("a", energy(1)) for _ in range(3))

    memory = Memory().feed([third])
    assert memory.report()["telemetry"]["missing_batches"] == 2
    assert "2 batches missing" in memory.report()["warnings"][0]
    assert memory.feed([first, second]).report()["telemetry"]["missing_batches"] == 0


@given(st.lists(st.integers(1, 12) | st.integers(505, 520) | st.just(10**15)), st.booleans())
def test_a_stream_admits_each_number_once(numbers, after_a_long_run):
    store, seen, missing = DictStore(), set(), 0
    for number in [*range(1, 508 * after_a_long_run), *numbers]:
        state = State(store)
        change = record_arrival(state, "s", number)
        state.save()
        assert (change is None) == (number in seen)
        seen.add(number)
        missing += change or 0
        assert missing == max(seen) - len(seen)
    assert missing or len(store) <= 1


def test_unknown_fields_and_events_leave_the_rest_of_the_batch_counted():
    run = Run()
    run.add("a", grid(1), energy(1, 1.0, pue=1.2), {"type": "water", "litres": 3}, signature="abc")

    report = report_of(run)
    assert (report["energy_kwh"]["total"], report["telemetry"]["ignored_events"]) == (1.0, 1)


def test_an_invalid_record_is_counted_once_against_its_federation():
    run = Run()
    bad = run.add("a", energy(1, -1.0))

    memory = Memory().feed([bad, b"\xff", bad]).feed([bad])
    assert [row.federation for row in memory.rejected(9)] == ["mnist", None]
    report = memory.report()
    assert (report["rounds"], report["last_event_at"], report["telemetry"]["rejected_batches"]) == (0, None, 1)


def test_a_site_cannot_make_its_state_grow_without_limit():
    run = Run()
    for number in range(400):
        run.add("a", grid(1, 10, f"place-{number}"), hardware(1, {"kind": "cpu", "name": f"cpu-{number}"}), energy(1))

    memory = Memory().feed(run.batches)
    assert max(map(len, memory.stores["mnist"].values())) < 5000
    assert memory.report()["energy_kwh"]["total"] == pytest.approx(400 * 3e-6)


def test_state_from_a_newer_release_is_refused():
    run, memory = Run(), Memory()
    store = memory.feed(run.round(1)).stores["mnist"]
    store["federation"] = json.dumps(json.loads(store["federation"]) | {"version": 2}).encode()

    with pytest.raises(FormatError, match="format version 2"):
        memory.feed(run.round(2))


def test_a_full_federation_refuses_new_nodes_and_goes_on_counting_known_ones(monkeypatch):
    monkeypatch.setattr("fedgauge.stream_processor.admission.MAX_NODES_PER_FEDERATION", 3)
    run = Run()
    for node in "abcda":
        run.add(node, energy(1, 1.0))
    run.add("server", event("round_start", 2, selected=["a", "e"]))
    run.add("server", event("round_start", 3, selected=["a", "b"]))

    memory = Memory().feed(run.batches[:2]).feed(run.batches[2:])
    assert [json.loads(row.payload)["node"] for row in memory.rejected(9)] == ["d", "server"]
    assert "over 3 nodes" in memory.rejected(1)[0].reason
    assert [row.round for row in memory.rounds()] == [1, 3]
    assert memory.report()["energy_kwh"]["total"] == 4.0
