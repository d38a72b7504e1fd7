"""Flower's real deployment runtime, on loopback. Each site has a data folder and a hashing key of its own."""

import json
import socket
from pathlib import Path
from types import SimpleNamespace

import pytest

from support.environment import ROOT
from support.frameworks import failures, output_of, python_with, sites, sites_with_unusual_updates, update_flags
from support.logged import logged
from support.memory import Memory, metrics

pytestmark = pytest.mark.full

HERE = Path(__file__).parent
OWN = [{"watts": 7, "g_per_kwh": 100}, {"watts": 70, "g_per_kwh": 200}, {"watts": 700, "g_per_kwh": 300}]


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    python, folder = python_with("flower"), tmp_path_factory.mktemp("flower")
    (folder / "file").touch()
    # Bound and not listening, so that nothing else can take the port.
    with socket.socket() as down:
        down.bind(("127.0.0.1", 0))
        variants = {
            "plain": {"gauged": False},
            "gauged": {},
            "down": {"relay": False, "environment": {"FEDGAUGE_URL": f"http://127.0.0.1:{down.getsockname()[1]}"}},
            "unwritable": {"environment": {"FEDGAUGE_DATA_DIR": str(folder / "file" / "data")}},
            "faults": {"rounds": 3, "faults": [(1, 0, "raises"), (2, 1, "straggles"), (2, 2, "killed")]},
            "legacy": {"module": "legacy", "rounds": 1, "faults": [(1, 2, "raises")], "own": OWN},
        }
        usual = {"module": "trial", "gauged": True, "relay": True, "rounds": 2, "faults": [], "environment": {}}
        for name in variants:
            (folder / name).mkdir()
        plan = [usual | variant | {"name": name, "seen": str(folder / name)} for name, variant in variants.items()]
        output_of(python, HERE / "flower_runs.py", folder / "data", json.dumps(plan))
    batches = logged(folder / "data")

    def seen(name, pattern):
        return [json.loads(path.read_text()) for path in sorted((folder / name).glob(pattern))]

    return SimpleNamespace(batches=batches, memory=Memory().feed(batches), seen=seen)


@pytest.mark.parametrize("name", ["gauged", "down", "unwritable"])
def test_the_weights_are_those_of_a_run_without_fedgauge(runs, name):
    (plain,) = runs.seen("plain", "weights")
    assert set(plain) != {"0"}
    assert runs.seen(name, "weights") == [plain]


def test_the_broken_runs_were_really_cut_off(runs):
    assert {row.federation for row in runs.memory.federations()} == {"gauged", "faults", "legacy"}


@pytest.mark.parametrize("name", ["gauged", "faults", "legacy"])
def test_bytes_equal_the_clients_own_count(runs, name):
    counted = {"uplink": sum(runs.seen(name, "up-*")), "downlink": sum(runs.seen(name, "down-*"))}
    assert min(counted.values()) > 2 * 650 * 4
    assert runs.memory.report(name)["bytes"] == counted


@pytest.mark.parametrize("name", ["gauged", "faults", "legacy"])
def test_each_site_counts_once_and_nothing_is_lost(runs, name):
    report = runs.memory.report(name)
    places = {name: site["region"] for name, site in sites(report).items()}
    assert places == {"site-0": "CH", "site-1": "DE", "site-2": "PL"}
    assert (report["clients"], report["site_count"], report["finished"]) == (3, 4, True)
    assert report["telemetry"]["missing_batches"] == report["telemetry"]["rejected_batches"] == 0


def test_a_failure_a_straggler_and_a_kill_are_dropouts_of_their_site_and_round(runs):
    report = runs.memory.report("faults")
    node = {name: site["node"] for name, site in sites(report).items()}
    assert failures(runs.memory, "faults") == {(1, node["site-0"]), (2, node["site-1"]), (2, node["site-2"])}
    assert [row.dropouts for row in runs.memory.scores("faults")] == [1, 2, 0]
    for site in sites(report).values():
        assert 0 < site["wasted"]["energy_kwh"] < site["energy_kwh"]["training"]
    assert not any(b"Mustermann" in batch or b"RuntimeError" in batch for batch in runs.batches)


def test_the_start_up_of_each_messages_process_counts(runs):
    batches = [batch for batch in map(json.loads, runs.batches) if batch["federation"] == "gauged"]
    start_ups = {
        (batch["name"], event["round"])
        for batch in batches
        for event in batch["events"]
        if event.get("method") == "start_up" and event["kwh"] > 0
    }
    assert start_ups == {(f"site-{site}", round) for site in range(3) for round in (1, 2)}


def test_the_legacy_api_gives_the_same_evidence(runs):
    report = runs.memory.report("legacy")
    values = {name: metric["value"] for name, metric in metrics(report).items()}
    assert (values["algorithm"], values["avg_model_size"], values["avg_dataset_size"]) == ("FedProx", 650, 480)
    assert values["performance"] == pytest.approx(sum(runs.seen("legacy", "accuracy-*")) / 3)
    assert failures(runs.memory, "legacy") == {(1, sites(report)["site-2"]["node"])}
    assert sites(report)["site-2"]["wasted"]["energy_kwh"] > 0


def test_a_supernode_takes_its_own_settings_for_its_start_up_too(runs):
    batches = [batch for batch in map(json.loads, runs.batches) if batch["federation"] == "legacy"]
    for at, own in enumerate(OWN):
        site = sites(runs.memory.report("legacy"))[f"site-{at}"]
        assert site["emissions_g"]["total"] == pytest.approx(site["energy_kwh"]["total"] * own["g_per_kwh"])
        sent = [event for batch in batches if batch["node"] == site["node"] for event in batch["events"]]
        watts = [event["kwh"] * 3.6e6 / event["seconds"] for event in sent if event.get("method") == "start_up"]
        assert watts == pytest.approx([own["watts"]] * 2)
        assert len({event["machine"]["id"] for event in sent if event["type"] == "hardware"}) == 1


def test_the_updates_that_arrive_are_checked_in_either_api(runs):
    assert update_flags(runs.memory, "gauged") == {f"site-{site}": [[], []] for site in range(3)}
    assert update_flags(runs.memory, "faults") == {f"site-{site}": [[], []] for site in range(3)}
    assert update_flags(runs.memory, "legacy") == {"site-0": [[]], "site-1": [[]]}


def test_a_poisoned_client_and_a_free_rider_are_named_and_no_other(tmp_path):
    variant = {"name": "unusual", "module": "trial", "gauged": True, "relay": True, "faults": [], "environment": {}}
    variant |= {"seen": str(tmp_path), "sites": 6, "rounds": 4, "factors": [(1, -10), (4, 0)]}
    output_of(python_with("flower"), HERE / "flower_runs.py", tmp_path / "run", json.dumps([variant]), 6)
    memory = Memory().feed(logged(tmp_path / "run"))
    expected = {f"site-{site}": [[]] * 4 for site in range(6)}
    expected |= {"site-1": [["scaled"]] * 2 + [["scaled", "opposed"]] * 2, "site-4": [["idle"]] * 4}
    assert update_flags(memory, "unusual") == expected
    assert sites_with_unusual_updates(memory.report("unusual")) == {"site-1", "site-4"}


@pytest.mark.parametrize("file", ["inside_flower.py", "inside_flower_pairs.py", "inside_flower_sites.py"])
def test_strategies_and_mods_inside_one_process(file):
    options = ["-q", "--noconftest", "-p", "no:cacheprovider", "--rootdir", ROOT]
    output = output_of(python_with("flower"), "-m", "pytest", *options, HERE / file)
    assert (" passed" in output, " skipped" in output) == (True, False)
