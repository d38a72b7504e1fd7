"""NVIDIA FLARE's real simulator, with a process for each site."""

import json
from pathlib import Path

import pytest

from fedgauge.collectors.meters.host import host_cpu
from support.frameworks import failures, output_of, python_with, sites, sites_with_unusual_updates, update_flags
from support.logged import events, logged
from support.memory import Memory


@pytest.mark.full
def test_a_job_with_a_failure_and_a_straggler_trains_as_before_and_attributes_both(tmp_path, data_dir, monkeypatch):
    monkeypatch.setenv("FEDGAUGE_METER", "cpu_time")
    output_of(python_with("flare"), Path(__file__).with_name("flare_runs.py"), tmp_path)
    weights = (tmp_path / "plain/weights").read_bytes()
    assert any(weights)
    assert (tmp_path / "gauged/weights").read_bytes() == weights

    memory = Memory().feed(logged(data_dir))
    report = memory.report(federation := "faults-simulate_job")
    node = {name: site["node"] for name, site in sites(report).items()}
    assert failures(memory, federation) == {(1, node["site-0"]), (2, node["site-1"])}
    assert {name for name, site in sites(report).items() if site["wasted"]["energy_kwh"]} == {"site-0", "site-1"}
    assert (report["clients"], report["dropouts"], report["finished"]) == (3, 2, True)
    assert report["bytes"]["downlink"] == 9 * len(weights)
    assert report["telemetry"]["missing_batches"] == report["telemetry"]["rejected_batches"] == 0
    assert not any(b"Mustermann" in batch for batch in logged(data_dir))

    # Its controller passes `aggregate` a function of its own.
    assert not any("robust_rule" in event for event in events(data_dir, "config"))

    # The server's children are the sites, so a child's 2 CPU seconds during aggregation are not the server's.
    joules = report["energy_kwh"]["aggregation"] * 3.6e6
    assert max(event["seconds"] for event in events(data_dir, "energy") if event["phase"] == "aggregation") > 2
    assert 0 < joules < 1.5 * host_cpu(data_dir).watts_per_thread

    # An exported job names public paths only, and holds none of our source.
    job = tmp_path / "gauged/job"
    components = [one for path in job.rglob("config_fed_*.json") for one in json.loads(path.read_text())["components"]]
    assert {one["path"] for one in components} == {"fedgauge.FlareServer", "fedgauge.FlareClient"}
    assert not list(job.rglob("fedgauge"))


@pytest.mark.full
def test_unusual_weights_and_differences_are_named_and_encrypted_ones_are_not_checked(data_dir):
    output_of(python_with("flare"), Path(__file__).with_name("flare_unusual_run.py"))
    memory = Memory().feed(logged(data_dir))
    expected = {f"site-{site}": [[]] * 4 for site in range(5)}
    expected |= {"site-1": [["scaled"]] * 2 + [["scaled", "opposed"]] * 2, "site-4": [["idle"]] * 4}
    assert update_flags(memory, "unusual") == expected
    assert [event["round"] for event in events(data_dir, "config") if event.get("secure_aggregation")] == [5]
    rules = [(event["round"], event["robust_rule"]) for event in events(data_dir, "config") if "robust_rule" in event]
    assert rules == [(1, "mean")]
    assert [event["local_accuracy"] for event in events(data_dir, "evaluation")] == [0.25] * 25
    assert sites_with_unusual_updates(memory.report("unusual")) == {"site-1", "site-4"}
