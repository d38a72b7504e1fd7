"""Federations with no server."""

import random

import pytest

from fedgauge import Collector
from fedgauge.scoring.factsheet import parse_assignments
from fedgauge.scoring.profile_files import load_profile
from support.batches import Run, energy, event, grid, hardware, transfer
from support.logged import report
from support.memory import Memory, metrics

GRIDS = {"a": (30.0, "CH"), "b": (600.0, "PL")}
SERVER_ONLY = {
    *("carbon_intensity_server", "avg_power_performance_server", "client_selector", "selection_variation"),
    *("update_integrity", "sound_rounds", "robust_aggregation", "aggregation_emissions", "downlink_emissions"),
}


def ring(role="peer"):
    run = Run()
    for round in (1, 2):
        for node, place in GRIDS.items():
            size = 10**9 if node == "a" else 10**6
            run.add(node, hardware(round), grid(round, *place), energy(round), transfer(round, size), role=role)
    return run


def not_applicable(found):
    return {name for name, metric in metrics(found).items() if metric["source"] == "not_applicable"}


def test_a_transfer_is_priced_at_its_senders_grid():
    found = Memory().feed(ring().batches).report()
    assert found["emissions_g"]["uplink"] == pytest.approx(2 * 2.24e-10 * (10**9 * 30 + 10**6 * 600))


def test_what_only_a_server_has_is_not_applicable_and_not_missing():
    peers, clients = (Memory().feed(ring(role).batches).report() for role in ("peer", "client"))
    assert (not_applicable(peers), not_applicable(clients)) == (SERVER_ONLY, set())
    lacking = [{gap["field"] for gap in found["missing"]} for found in (clients, peers)]
    assert len(lacking[0] - lacking[1]) == 8
    assert not any("server" in field for field in lacking[1])
    assert peers["coverage"] > clients["coverage"]
    assert metrics(peers)["system"]["score"] == 2 / 3  # of four fields, the download is left out


@pytest.mark.parametrize("profile", ["default-v1", "thesis"])
def test_a_notion_then_rests_on_the_peers_alone_even_where_missing_scores_zero(profile):
    found = Memory(load_profile(profile)).feed(ring().batches).report()
    notion = found["pillars"]["sustainability"]["notions"]["energy_source"]
    assert notion["score"] == pytest.approx(1 - (315 - 20) / 775)
    assert notion["metrics"]["carbon_intensity_server"]["score"] is None


def test_a_server_or_a_stated_value_makes_a_metric_apply_again():
    run = ring()
    stated = Memory().feed(run.batches).report(overrides=parse_assignments(["client_selector=scheme"]))
    assert not_applicable(stated) == SERVER_ONLY - {"client_selector"}
    run.add("server", grid(2), energy(2, phase="aggregation"))
    assert not_applicable(Memory().feed(run.batches).report()) == set()


def test_a_round_closes_with_the_next_and_the_last_when_every_peer_has_finished():
    run = ring()
    run.add("a", event("finish", 2), role="peer")
    memory = Memory().feed(run.batches)
    assert [(row.open, row.finished) for row in memory.scores()] == [(False, False), (True, False)]
    for _ in range(2):
        run.add("b", event("finish", 2), role="peer")
    for seed in range(5):
        shuffled = random.Random(seed).sample(run.batches, len(run.batches))
        memory = Memory().feed_in_pieces(random.Random(seed), shuffled)
        assert [(row.open, row.finished) for row in memory.scores()] == [(False, False), (False, True)]


def test_closing_their_collectors_is_all_that_peers_do_to_finish(data_dir, monkeypatch):
    monkeypatch.setenv("FEDGAUGE_FLUSH_SECONDS", "60")
    peers = [Collector("mnist", role="peer", node=node, location="CH") for node in GRIDS]
    for peer in peers:
        with peer.training(1):
            pass
    finished = []
    for peer in peers:
        peer.close()
        finished.append(report(data_dir)["finished"])
    assert finished == [False, True]
