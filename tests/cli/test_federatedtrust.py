"""FederatedTrust's files, in and out."""

import json
from pathlib import Path

import pytest

from support.batches import Run, energy, event, hardware, lines, scenario_zero
from support.environment import http, reference, run, run_json, service
from support.memory import metrics


def flat(node, place=()):
    """Every score of a results file, by its path."""
    scores = {place: node.get("score", node.get("trust_score"))}
    for level in ("pillars", "notions", "metrics"):
        for child in node.get(level, []):
            ((name, inner),) = child.items()
            scores |= flat(inner, (*place, name))
    return scores


@pytest.mark.parametrize(("folder", "profile"), [("v0.1_run_1", "thesis-v0.1"), ("scenario_b", "eval_metrics_v1.json")])
@pytest.mark.full
def test_the_prototypes_saved_results_come_out_in_its_own_format(folder, profile):
    saved = reference(f"federatedtrust/{folder}")
    profile = reference(f"federatedtrust/{profile}") if profile.endswith(".json") else profile
    result = run("score", saved / "factsheet.json", "--profile", profile, "--format", "federatedtrust")

    expected = flat(json.loads((saved / "federatedtrust_results.json").read_text()))
    assert len(expected) > 35
    assert flat(json.loads(result.stdout)) == pytest.approx(expected, abs=0.0101)


@pytest.mark.parametrize("profile", ["default", "thesis"])
def test_a_live_run_and_its_exported_factsheet_give_the_same_scores(profile):
    extra = Run("zero")
    gpu = {"kind": "gpu", "name": "Some GPU", "mark_per_watt": 70.0}
    extra.add("x", hardware(3, gpu), energy(3, phase="evaluation"), event("evaluation", 3, accuracy=0.4))
    extra.add("y", event("config", 1, dp_epsilon=2.0, selector="oort"), event("dataset", 1, counts={"a": 1, "b": 4}))
    Path("zero.jsonl").write_bytes(lines(scenario_zero("zero") + extra.batches))
    run("import", "zero.jsonl")
    Path("sheet.json").write_text(run("report", "zero", "--format", "factsheet").stdout)

    live, exported = (run_json(*what, "--profile", profile) for what in (("report", "zero"), ("score", "sheet.json")))
    for key in ("trust_score", "coverage", "bounds", "rounds"):
        assert exported[key] == live[key]
    assert {n: m["score"] for n, m in metrics(exported).items()} == {n: m["score"] for n, m in metrics(live).items()}
    assert exported["emissions_g"] == pytest.approx(live["emissions_g"])


@pytest.mark.full
def test_a_partly_filled_factsheet_parametrises_a_stored_and_a_live_federation(tmp_path):
    template = reference("federatedtrust/scenario_b/factsheet_template.json")
    Path("zero.jsonl").write_bytes(lines(scenario_zero("zero")))
    run("import", "zero.jsonl")
    plain = run_json("list")

    stored = run_json("report", "zero", "--factsheet", template)
    found = metrics(stored)
    assert (found["number_of_clients"]["value"], found["number_of_clients"]["source"]) == (1e7, "override")
    assert found["avg_power_performance_clients"]["source"] == "table"
    with service("up", "--port", 0, "--factsheet", template, log=tmp_path / "log") as up:
        last = http(f"{up.url}/v1/federations/zero/rounds")[1][-1]
    assert last["cumulative"]["trust_score"] == stored["trust_score"] != plain[0]["trust_score"]
    assert last["profile"] != "default"
    assert run_json("list") == plain


def test_a_file_that_is_no_metric_configuration_is_named():
    Path("sheet.json").write_text('{"participants": {"client_num": 5}}')
    stderr = run("score", "sheet.json", "--profile", "sheet.json", expect=2).stderr
    assert "sheet.json: participants.client_num is not as in a FederatedTrust metric configuration" in stderr


def test_the_report_explains_what_moved_between_two_rounds():
    federation = Run()
    Path("a.jsonl").write_bytes(lines(federation.round(1) + federation.round(2, g_per_kwh=700)))
    run("import", "a.jsonl")
    assert "sustainability: carbon_intensity_clients" in run("report", "mnist", "--between", 1, 2).stdout
