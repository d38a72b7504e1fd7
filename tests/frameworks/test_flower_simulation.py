"""Flower's simulation runtime on real Ray, where two actors play six clients in turn."""

import json
import re
from collections import defaultdict
from types import SimpleNamespace

import numpy as np
import pytest

from support.environment import ROOT, run_json
from support.frameworks import in_a_network_of_its_own, output_of, python_with, sites
from support.logged import logged
from support.memory import Memory

pytestmark = pytest.mark.full

LAPTOP, SERVER = "Intel Core i5-8250U", "AMD EPYC 9654 96-Core Processor"
# The function raises for the sixth client, which this lacks.
OWN = {
    0: {"location": "PL", "g_per_kwh": 700, "watts": 7, "cpu": LAPTOP, "node": "warsaw", "show_name": True},
    1: {"location": "CH", "g_per_kwh": 30, "watts": 7, "cpu": SERVER, "show_name": True},
    2: {"location": "DE", "g_per_kwh": 400, "watts": 300, "node": "secret", "show_name": False},
    3: {"location": "FR", "g_per_kwh": 50, "watts": 20, "show_name": True},
    4: {"location": "Atlantis", "watts": 40, "show_name": True},
}
OWN[0] |= {"idle_watts": 2, "embodied_kg": 50, "lifespan_years": 5}
MEAN_STEP = np.mean([np.random.default_rng(partition).normal(0, 0.1, (30, 4)) for partition in range(6)], axis=0)


def simulate(how, federation, folder):
    (folder / "own.json").write_text(json.dumps(OWN))
    script = ROOT / "tests/frameworks/flower_simulations.py"
    output = output_of(*in_a_network_of_its_own(python_with("flower"), script, how, folder))
    batches = logged(folder / "data")
    report = Memory().feed(batches).report(federation)
    named = sites(report)
    (hidden,) = (site for site in named.values() if site["region"] == "DE")
    seen, sent = defaultdict(list), defaultdict(list)
    for message in (json.loads(path.read_text()) for path in folder.glob("message-*")):
        seen[message["partition"]].append(message)
    for batch in map(json.loads, batches):
        sent[batch["node"]] += batch["events"]
    return SimpleNamespace(
        output=output,
        data_dir=folder / "data",
        batches=batches,
        report=report,
        sites=[named["warsaw"], named["partition-1"], hidden, named["partition-3"], named["partition-4"]],
        seen=seen,
        sent=sent,
        weights=np.load(folder / "weights.npy"),
    )


@pytest.fixture(scope="module")
def plain(tmp_path_factory):
    """The Message API, relayed, through `run_simulation`."""
    return simulate("api", "simulated", tmp_path_factory.mktemp("plain"))


@pytest.fixture(scope="module")
def secure(tmp_path_factory):
    """The legacy API under SecAgg+, direct, through `flwr run`."""
    return simulate("command", "secure", tmp_path_factory.mktemp("secure"))


@pytest.fixture(params=["plain", "secure"])
def run(request):
    return request.getfixturevalue(request.param)


def warning(run, words):
    (found,) = (one for one in run.report["warnings"] if words in one)
    return found


def test_clients_moved_between_actors_and_nothing_is_lost(run):
    assert any(len({message["actor"] for message in messages}) > 1 for messages in run.seen.values())
    assert (run.report["clients"], run.report["dropouts"], run.report["finished"]) == (6, 0, True)
    assert run.report["telemetry"]["missing_batches"] == run.report["telemetry"]["rejected_batches"] == 0
    assert run.report["bytes"]["uplink"] == sum(message["bytes"] for one in run.seen.values() for message in one)


def test_training_gives_the_known_weights(plain, secure):
    assert plain.weights == pytest.approx(4 * MEAN_STEP)
    assert secure.weights == pytest.approx(2 * MEAN_STEP, abs=1e-4)  # SecAgg+ rounds at random


@pytest.mark.parametrize("partition", range(5))
def test_a_site_draws_its_own_watts_whoever_works_beside_it(run, partition):
    metered = [event for event in run.sent[run.sites[partition]["node"]] if event.get("method") == "watts"]
    seconds = sum(event["kwh"] for event in metered) * 3.6e6 / OWN[partition]["watts"]
    work = [one for one in run.seen[partition] if one["stage"] in ("train", "evaluate", "collect_masked_vectors")]
    assert sum(one["seconds"] for one in work) <= seconds <= sum(event["seconds"] for event in metered)


@pytest.mark.parametrize("partition", range(3))
def test_every_phase_is_priced_at_the_sites_own_place(run, partition):
    site, own = run.sites[partition], OWN[partition]
    assert site["region"] == own["location"]
    for phase in ("training", "evaluation", "uplink", "total"):
        assert site["emissions_g"][phase] == pytest.approx(site["energy_kwh"][phase] * own["g_per_kwh"])
        assert site["emissions_g"][phase] > 0


def test_a_site_has_its_own_processor_and_shows_its_name_only_if_it_opts_to(run):
    laptop, server = (site["processors"][0] for site in run.sites[:2])
    assert (laptop["name"], server["name"]) == (LAPTOP, SERVER)
    assert laptop["mark_per_watt"] != server["mark_per_watt"]
    assert run.sites[2]["name"] is None
    assert not any(b"secret" in batch or b"partition-2" in batch for batch in run.batches)


def test_a_sites_statement_has_its_own_machine_and_grid(plain):
    found = run_json("statement", "simulated", "--site", "warsaw", env={"FEDGAUGE_DATA_DIR": str(plain.data_dir)})
    hours = {one["name"].partition(":")[0]: one["value"] for one in found["factors"] if one["unit"] == "h"}
    assert found["idle_g"]["value"] == pytest.approx(hours["waiting time"] * 0.002 * 700)
    assert found["embodied_g"]["value"] == pytest.approx(hours["time reserved"] * 50_000 / (5 * 8760))
    assert found["idle_g"]["value"] > 0


def test_a_move_holds_for_all_later_messages(plain):
    grids = [event for event in plain.sent[plain.sites[3]["node"]] if event["type"] == "grid"]
    regions = [event["region"] for event in grids]
    # Round 1 has two spans, two transfers and a count of samples. Round 2 has one slice before the move.
    assert regions == ["FR"] * 6 + ["ZA"] * (len(regions) - 6)
    assert (plain.sites[3]["region"], grids[-1]["round"]) == ("ZA", 4)


def test_the_report_names_the_site_and_the_cause_of_wrong_settings(run):
    assert warning(run, "`location` that cannot be used").startswith("At partition-4, ")
    assert run.sites[4]["region"] == "SE"
    assert warning(run, "`sites` raised KeyError")


def test_the_report_gives_the_cpu_time_that_the_actors_used_for_no_site(run):
    stated = re.search(r"round 1, the simulation's 2 Ray actors used ([\d.]+) CPU-s", " ".join(run.report["warnings"]))
    assert float(stated[1]) > 0


def test_the_report_gives_what_the_relay_adds_if_there_is_one(plain, secure):
    assert re.search(r"added \d+ kB to the replies, or \d+% of their payload", warning(plain, "relay"))
    assert not any("relay" in one for one in secure.report["warnings"])


def test_a_loss_is_found_under_the_name_that_flowers_quickstart_gives_it(plain):
    events = plain.sent[plain.sites[0]["node"]]
    assert [event["loss"] for event in events if event["type"] == "evaluation"] == [0.5] * 4


def test_the_key_exchange_is_counted_in_its_own_round_and_not_logged_as_a_mistake(secure):
    for site in secure.sites:
        exchanges = [event for event in secure.sent[site["node"]] if event.get("method") == "key_exchange"]
        assert [(event["round"], event["phase"]) for event in exchanges] == [
            (round, "aggregation") for round in (1, 1, 2, 2)
        ]
        assert site["energy_kwh"]["aggregation"] > 0
    assert "Secure aggregation commencing" in secure.output
    assert "not measured" not in secure.output
    assert warning(secure, "Secure aggregation is counted in part")
