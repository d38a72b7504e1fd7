"""A run's incidents follow from its stored rounds alone."""

import json
import math
from random import Random

import pytest

from fedgauge.errors import UnavailableError
from fedgauge.infra.watch_cache import RunCaches
from fedgauge.model.readings import Reading
from fedgauge.model.site_round import SiteRound
from fedgauge.model.sums import by_phase
from fedgauge.scoring.incidents.watcher import Watcher
from support.batches import energy, grid
from support.memory import Memory
from support.random_runs import disordered, random_run
from support.troubled import Troubled, outline


def eventful():
    run = Troubled("abcde", noise=0.1)
    run.own = {site: {"accuracy": 0.9} for site in run.sites}
    run.rounds(30).rounds(15, a={"kwh": 5}).rounds(10).rounds(10, b={"g_per_kwh": 700}).accept("cost-56")
    run.own["b"]["g_per_kwh"] = 700
    return run.rounds(10).rounds(10, c=None, d=None).rounds(10, e={"accuracy": 0.2})


@pytest.mark.parametrize("seed", range(4))
def test_any_order_of_batches_with_a_look_after_each_piece_gives_the_same_incidents(seed):
    run, random, memory = eventful(), Random(seed), Memory()
    batches = run.run.batches
    # Wholly shuffled, or each a few rounds late at most.
    delays = {id(batch): index + random.randrange(40) for index, batch in enumerate(batches)}
    delivery = disordered(random, batches) if seed % 2 else sorted(batches, key=lambda batch: delays[id(batch)])
    for start in range(0, len(delivery), 23):
        memory.feed(delivery[start : start + 23]).incidents()
    assert memory.incidents() == run.incidents()
    assert outline(run.incidents()) == [
        ("energy_rose", 31, 45, ["a"]),
        ("grid_dirtier", 56, 65, ["b"]),
        ("dropouts_rose", 76, 85, ["c", "d"]),
        ("accuracy_fell", 86, None, ["e"]),
    ]


def test_late_events_withdraw_an_incident_or_make_one():
    run = Troubled().rounds(20).rounds(10, a=None).rounds(200)
    assert outline(run.incidents()) == [("dropouts_rose", 21, 30, ["a"])]
    for number in range(21, 31):
        run.run.add("a", grid(number, 100), energy(number, 1.0))
    assert run.incidents() == []
    for number in range(100, 110):
        run.run.add("b", grid(number, 100), energy(number, 4.0))
    assert outline(run.incidents()) == [("energy_rose", 100, 109, ["b"])]


def test_an_acceptance_holds_when_a_late_event_moves_the_incidents_start():
    run = Troubled().rounds(20).rounds(10, a={"kwh": 5}).accept("cost-21").rounds(10, a={"kwh": 5})
    run.run.add("a", grid(20, 100), energy(20, 4.0))
    assert [(one["id"], one["last_round"], one["accepted"]) for one in run.incidents()] == [("cost-20", 30, True)]


EXTREMES = {
    "kwh": [0, 1e-28, 1e-9, 1, 3, 1e6],
    "bytes": [0, 1, 3000, 10**15],
    "g_per_kwh": [0, 1e-9, 30, 700, 2000],
    "region": ["CH", "ZA"],
    "source": ["declared", "series", "fallback"],
    "accuracy": [0, 1e-300, 0.5, 1, None],
    "loss": [-1e15, -1, 0, 1e-300, 1, 1e15],
    "unusable": [[], [], ["loss"], ["accuracy", "loss"]],
    "failed": [False, False, True],
    "differential_privacy": [False, True],
}


@pytest.mark.parametrize("seed", range(12))
def test_no_valid_figures_break_the_watch_and_whatever_stands_can_be_accepted(seed):
    random = Random(seed)
    run = Troubled("abc", per_round=random.choice([None, 2]), minutes=random.choice([0, 1, 10_000]))
    run.rounds(1).own = {site: {} for site in run.sites}
    for _ in range(25):
        for name in random.sample(sorted(EXTREMES), 3):
            value = random.choice(EXTREMES[name])
            for site in random.sample(run.sites, random.randint(1, 3)):
                run.own[site][name] = value
        settings = {name: random.choice([0, 1e-300, 1, 1e15]) for name in ("dp_epsilon", "dp_noise_multiplier")}
        absent = dict.fromkeys(random.sample(run.sites, random.choice([0, 0, 1, 3])))
        run.rounds(random.choice([1, 4, 12]), selects=random.random() < 0.8, server=[("config", settings)], **absent)
        standing = [one["id"] for one in run.incidents() if one["last_round"] is None]
        if standing and random.random() < 0.3:
            chosen = random.choice(standing)
            run.rounds(1)
            assert chosen not in [one["id"] for one in run.accept(chosen).incidents() if one["last_round"] is None]

    (totals,) = run.memory.federations()
    incidents = json.loads(json.dumps(run.incidents(), allow_nan=False))
    assert (totals.rejected_batches, len({one["id"] for one in incidents})) == (0, len(incidents))
    assert all(one["excess_g"] >= 0 and one["first_round"] <= (one["last_round"] or math.inf) for one in incidents)
    assert incidents == Memory().feed(run.run.batches).incidents() != []


class Counting:
    """A series that counts the sites' rounds that are read, and can fail once."""

    def __init__(self, memory):
        self.rounds, self._memory, self.read, self.fails = memory.rounds, memory, 0, False
        self.federation = memory.federation

    def readings(self, *arguments):
        for reading in self._memory.readings(*arguments):
            self.read += 1
            if self.fails and reading.round > 50:
                self.fails = False
                raise UnavailableError("The store is away.")
            yield reading


def test_a_new_round_is_read_once_and_a_late_event_costs_about_its_age():
    run = Troubled().rounds(1000)
    run.incidents()
    series, watcher, (totals,) = Counting(run.memory), Watcher(), run.memory.federations()

    def rounds_read(changed):
        series.read = 0
        watcher.changed("mnist", changed)
        watcher.record(totals, series)
        return series.read / 4

    assert rounds_read(1) == 1000
    run.rounds(1).incidents()
    assert rounds_read(1001) == 1
    assert rounds_read(1000) <= 25
    assert 100 <= rounds_read(900) <= 300


def test_a_long_reading_that_is_cut_off_goes_on_from_what_was_cached_meanwhile(tmp_path):
    run = Troubled().rounds(500).rounds(50, a={"kwh": 5}).rounds(2400).rounds(50, b={"kwh": 5})
    assert outline(run.incidents()) == [("energy_rose", 501, 550, ["a"]), ("energy_rose", 2951, None, ["b"])]
    cache = RunCaches(tmp_path).watches
    series, killed, (totals,) = Counting(run.memory), Watcher(cache=cache), run.memory.federations()
    while series.read < 10_000:
        assert killed.glance(totals, series, seconds=0) is None
    killed.save()

    series = Counting(run.memory)
    found = Watcher(cache=cache).record(totals, series).incidents
    assert found == Watcher().record(totals, run.memory).incidents
    assert series.read < 8000  # of 12,000


def test_a_store_that_fails_halfway_leaves_no_half_read_watch():
    run = eventful()
    run.incidents()
    series, watcher, (totals,) = Counting(run.memory), Watcher(), run.memory.federations()
    series.fails = True
    with pytest.raises(UnavailableError):
        watcher.record(totals, series)
    assert watcher.record(totals, series) == Watcher().record(totals, run.memory)


@pytest.mark.parametrize("seed", range(10))
def test_a_reading_has_the_figures_of_the_sites_round_and_any_run_can_be_watched(seed):
    memory = Memory().feed(random_run(Random(seed), "mnist"))
    for doc in memory.packed.values():
        reading, work = Reading.unpack(doc), SiteRound.unpack(doc)
        sums = work.row("mnist").sums
        assert (reading.key, reading.round, reading.flags) == (work.key, work.round, work.flags)
        assert (reading.g_per_kwh, reading.remarks) == (work.consumption.mean_intensity(), work.remarks)
        assert reading.kwh == pytest.approx(by_phase(sums, "kwh")["total"])
        assert reading.grams == pytest.approx(by_phase(sums, "g")["total"])
        assert reading.evaluation_kwh == sums.get("evaluation_kwh", 0)
        assert reading.sent_bytes == sums.get("uplink_bytes", 0) + sums.get("downlink_bytes", 0)
    assert memory.packed
    assert all(one["summary"] for one in memory.incidents())
