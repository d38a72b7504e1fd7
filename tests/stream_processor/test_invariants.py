"""The pipeline's first three invariants, against a recomputation that shares no code with it."""

from random import Random

import pytest
from hypothesis import strategies as st

from fedgauge.model.events import parse_batch
from fedgauge.model.sums import added, by_phase
from fedgauge.scoring.evidence import factsheet
from fedgauge.scoring.metrics import is_empty
from fedgauge.scoring.timeline import Timeline
from fedgauge.stream_processor.commit import Rewrite, name_of
from fedgauge.stream_processor.process import process
from support import recompute
from support.batches import Run, event, payload
from support.memory import V1, DictStore, Memory
from support.properties import for_all
from support.random_runs import disordered, random_run

seeded = st.integers(0, 2**32).map(Random)


def close(expected):
    return pytest.approx(expected, rel=1e-12, abs=1e-20)


@for_all(seeded)
def test_any_order_with_repeats_and_restarts_gives_identical_rows(random):
    batches = random_run(random)
    in_order = Memory().feed(batches)
    untidy = Memory().feed_in_pieces(random, disordered(random, batches))
    replayed = Memory().feed(batches).feed_in_pieces(random, disordered(random, batches))

    assert untidy.rows == replayed.rows == in_order.rows
    assert untidy.scored == replayed.scored == in_order.scored
    assert untidy.report() == in_order.report()


@for_all(seeded)
def test_every_round_and_window_equals_the_recomputation(random):
    batches = random_run(random)
    window = random.randint(1, 6)
    memory = Memory(window=window).feed_in_pieces(random, disordered(random, batches))

    snapshots = list(Timeline(memory, "mnist", window).replay())
    assert [row.round for row in memory.scores()] == recompute.rounds_of(batches)
    for row, snapshot in zip(memory.scores(), snapshots, strict=True):
        so_far, recent = range(1, row.round + 1), range(row.round - window + 1, row.round + 1)
        assert (row.participants, row.dropouts) == recompute.attendance(batches, row.round)
        for figures, rounds in ((row, [row.round]), (row.cumulative, so_far), (row.window, recent)):
            assert figures.energy_kwh == close(recompute.amounts(batches, rounds, "kwh"))
            assert figures.emissions_g == close(recompute.amounts(batches, rounds, "g"))
        for scope, rounds in ((snapshot.cumulative, so_far), (snapshot.window, recent)):
            expected = {
                "sustainability/avg_carbon_intensity_clients": recompute.mean_intensity(batches, rounds, "client"),
                "sustainability/avg_carbon_intensity_server": recompute.mean_intensity(batches, rounds, "server"),
                "sustainability/avg_power_performance_clients": recompute.mean_mark(batches, rounds, "client"),
                "sustainability/avg_power_performance_server": recompute.mean_mark(batches, rounds, "server"),
                "participants/avg_dataset_size": recompute.mean_samples(batches, rounds),
                "participants/client_num": recompute.clients(batches, so_far) or None,
            }
            sheet = factsheet(snapshot, scope, V1)
            found = {path: sheet[path].value for path in expected if not is_empty(sheet, path)}
            assert found == close({path: value for path, value in expected.items() if value is not None})


@for_all(seeded)
def test_fairness_and_privacy_after_every_round_equal_the_recomputation(random):
    batches = random_run(random)
    memory = Memory().feed_in_pieces(random, disordered(random, batches))

    for snapshot in Timeline(memory, "mnist", 10).replay():
        expected = recompute.evidence(batches, range(snapshot.row.round + 1))
        sheet = factsheet(snapshot, snapshot.window, V1)
        found = {path: sheet[path].value for path in expected if path in sheet}
        known = {path: value for path, value in expected.items() if value is not None}
        assert found == pytest.approx(known, rel=1e-9, abs=1e-9)


@for_all(seeded)
def test_parts_sum_to_the_whole(random):
    batches = random_run(random)
    memory = Memory().feed_in_pieces(random, disordered(random, batches))
    every_round, report = recompute.rounds_of(batches), memory.report()

    for unit, key in (("kwh", "energy_kwh"), ("g", "emissions_g")):
        assert report[key] == close(recompute.amounts(batches, every_round, unit))
        assert by_phase(added(row.sums for row in memory.rounds()), unit) == close(report[key])
        for row in memory.rounds():
            for dimension in ("site", "region"):
                parts = memory.parts("mnist", dimension, row.round)
                assert by_phase(added(part.sums for part in parts), unit) == close(by_phase(row.sums, unit))
        assert added(site[key] for site in report["sites"]) == close(report[key] if report["sites"] else {})
        for site in report["sites"]:
            assert site[key] == close(recompute.amounts(batches, every_round, unit, node=site["node"]))
        for name, region in report["regions"].items():
            assert region[key] == close(recompute.amounts(batches, every_round, unit, region=name))


@for_all(seeded)
def test_a_late_batch_revises_its_round_and_every_score_after_it(random):
    batches = random_run(random) + Run().round(1)[:1]
    batches[-1] |= {"stream": "late", "node": "straggler"}
    late_round = random.choice(recompute.rounds_of(batches))
    for one in batches[-1]["events"]:
        one["round"] = late_round
    memory = Memory().feed_in_pieces(random, batches[:-1])
    before = {row.round: row for row in memory.scores()}

    memory.feed(batches[-1:])

    assert memory.scored == Memory().feed(batches).scored
    for row in memory.scores():
        assert row.cumulative.emissions_g == close(recompute.amounts(batches, range(row.round + 1), "g"))
        if row.round in before:
            assert (row.cumulative != before[row.round].cumulative) == (row.round >= late_round)


@for_all(seeded)
def test_a_replay_that_commits_elsewhere_stamps_every_row_as_before(random):
    """InfluxDB tells rows apart by their stamps, so a new one would leave a second copy behind."""
    delivery = disordered(random, random_run(random))
    stamps = [
        {key: row.stamp_ns for rows in memory.rows.values() for key, row in rows.items()}
        for memory in (Memory().feed(delivery), Memory().feed_in_pieces(random, delivery))
    ]
    assert stamps[0] == stamps[1]


@for_all(seeded)
def test_rows_that_are_asked_for_again_come_unchanged(random):
    store = DictStore()
    arrivals = [(parse_batch(payload(batch)), 0, store) for batch in random_run(random)]
    rows, state = {name_of(row): row for row in process(arrivals, 2.24e-10)}, dict(store)
    wanted = random.sample(list(rows), random.randint(1, len(rows)))
    unknown = [("round", 999, ""), ("site", 999, "client/client-0"), ("site", None, "x"), ("region", 1, "nowhere")]

    request = (Rewrite("mnist", wanted + unknown), 0, store)
    rewritten = {name_of(row): row for row in process([request], 2.24e-10)}

    assert set(wanted) <= rewritten.keys()
    assert rewritten == {name: rows[name] for name in rewritten}
    assert store.keys() == state.keys()


@for_all(seeded)
def test_long_selection_histories_come_out_the_same_in_any_order(random):
    run = Run()
    for number in range(1, 151):
        run.add("server", event("round_start", number, selected=random.sample("abc", random.randint(1, 3))))
    run.add("a", event("grid", random.randint(1, 150), region="CH", g_per_kwh=30.0))
    memory = Memory()
    memory.scorer.revise = lambda *_: None
    memory.feed_in_pieces(random, disordered(random, run.batches))

    squares, times = 0, dict.fromkeys("abc", 0)
    for row, batch in zip(memory.rounds(), run.batches, strict=False):
        times |= {node: times[node] + 1 for node in batch["events"][0]["selected"]}
        squares += row.sums["selection_squares"]
        assert squares == sum(count**2 for count in times.values())
    attendance = memory.parts("mnist", "site")[0].site.attendance
    selections = [batch["events"][0] for batch in run.batches[:150]]
    since = [one["round"] for one in selections if "a" in one["selected"] and one["round"] > attendance.last_round]
    assert attendance.unanswered == since[-16:]


@pytest.mark.parametrize("late_round", [1, 20, 70, 86, 87, 149, 150])
def test_no_batch_is_too_late(late_round):
    run, memory = Run(), Memory()
    for number in range(1, 151):
        memory.feed(run.round(number, clients=1))
    late = run.round(late_round, clients=3, g_per_kwh=709)

    assert memory.feed(late).scored == Memory().feed(run.batches).scored


def test_state_values_and_work_do_not_grow_with_rounds_or_clients():
    def largest_value_and_writes(rounds, clients):
        run, memory = Run(), Memory()
        memory.feed([batch for number in range(1, rounds + 1) for batch in run.round(number, clients)])
        store = memory.stores["mnist"]
        before = dict(store)
        memory.feed(run.round(rounds + 1, clients=1)[:1])
        return max(map(len, store.values())), sum(before.get(key) != value for key, value in store.items())

    small, long, wide = (largest_value_and_writes(*size) for size in ((20, 3), (300, 3), (20, 100)))
    assert small[1] == long[1] == wide[1]
    assert max(long[0], wide[0]) < small[0] * 1.1  # only more digits
