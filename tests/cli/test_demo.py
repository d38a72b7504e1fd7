import json

import numpy as np
import psutil
import pytest
from sklearn.datasets import load_digits

from fedgauge.cli.demo import plan
from fedgauge.cli.demo.digits import shifted_copies, site_splits
from fedgauge.cli.demo.training import train
from support.deployment import stores
from support.environment import PROBES_HOW, eventually, module, run, run_json, service
from support.logged import events
from support.memory import metrics


def test_the_demo_trains_a_model_at_full_coverage_and_its_window_score_falls():
    module("art", PROBES_HOW)
    result = run("demo", "--json", "--rounds", 24, "--clients", 4)
    report = json.loads(result.stdout)

    assert float(result.stderr.split("The model gets ")[1].split("%")[0]) > 85
    assert (report["rounds"], report["clients"], report["finished"], report["warnings"]) == (24, 4, True, [])
    assert (report["coverage"], report["provisional"], report["missing"]) == (1, False, [])
    assert min(report["energy_kwh"].values()) > 0
    assert report["bytes"]["uplink"] == report["bytes"]["downlink"] > 24 * 3 * 2410 * 4
    assert {(site["place_source"], site["hardware_source"]) for site in report["sites"]} == {("declared", "declared")}
    assert report == run_json("report", "demo")
    (moved,) = (one for one in report["incidents"] if one["name"] == "grid_dirtier")
    assert (moved["first_round"], moved["last_round"], moved["excess_g"] > 0) == (13, None, True)
    assert set(moved["sites"]) >= {"site-1", "site-2", "site-3"}
    with stores({}) as deployment:
        rows = list(deployment.series.scores("demo", "default"))
    before, after, overall = (
        one.pillars["sustainability"] for one in (rows[11].window, rows[-1].window, rows[-1].cumulative)
    )
    assert after < min(before - 0.04, overall)
    assert None not in [metric["score"] for metric in metrics(report).values()]


def test_the_demo_supplies_the_evidence_from_predictions_and_from_the_run(data_dir):
    accuracy = train("demo", rounds=3, client_count=8, pace_seconds=0, probes=False)
    predictions, attacks, results = (events(data_dir, kind) for kind in ("predictions", "membership", "evaluation"))

    for kind in (predictions, attacks, results):
        assert sorted(one["round"] for one in kind) == [1] * 8 + [2] * 8 + [3] * 8
    predictions, attacks, results = (
        [one for one in kind if one["round"] == 3] for kind in (predictions, attacks, results)
    )
    assert np.mean([len(one["classes"]) for one in predictions]) > 7
    assert [len(one["groups"]) for one in predictions] == [2] * 8
    right = sum(cells[1] for one in predictions for cells in one["groups"].values())
    assert right / sum(one["rows"] for one in predictions) == accuracy
    assert sum("pairs_won" in one for one in attacks) >= 6
    assert all(0.6 < one["local_accuracy"] != one["accuracy"] for one in results)
    assert [list(one["flags"].values()) for one in events(data_dir, "updates")] == [[[]] * 6] * 3
    stated = events(data_dir, "config")[0]
    assert (stated["robust_rule"], stated["secure_aggregation"], events(data_dir, "caveat")) == ("mean", False, [])


@pytest.mark.parametrize("sites", [1, 8, plan.MAX_CLIENTS])
def test_the_copies_of_an_image_stay_on_one_side_of_one_site(sites):
    splits = [split for pair in site_splits(sites, np.random.default_rng(0)) for split in pair]
    originals = [split.x[: len(split.x) // 9] for split in splits]

    assert (len(splits), all(map(len, originals))) == (2 * sites, True)
    assert sorted(np.concatenate(originals).tolist()) == sorted((load_digits().data / 16).tolist())
    assert all(np.array_equal(split.x, shifted_copies(own)) for split, own in zip(splits, originals, strict=True))


def test_a_second_demo_is_a_federation_of_its_own():
    for _ in range(2):
        assert "Trust score" in run("demo", "--rounds", 1, "--clients", 1, "--no-probes").stdout
    assert [(row["federation"], row["rounds"]) for row in run_json("list")] == [("demo", 1), ("demo-2", 1)]


def test_the_demos_events_give_the_same_report_embedded_and_on_the_cluster(cluster_env, tmp_path):
    embedded = run_json("demo", "--rounds", 12, "--no-probes")
    run("export", "demo", "-o", "demo.jsonl")

    env = cluster_env()
    with stores(env) as deployment, service("process", env=env, log=tmp_path / "log"):
        run("import", "demo.jsonl", env=env)
        eventually(lambda: deployment.pipeline.settled(scores=False))
    assert run_json("report", "demo", env=env) == embedded


def test_the_cluster_demo_starts_its_servers_and_leaves_none_running(cluster_installed, data_dir):
    report = run_json("demo", "--cluster", "--rounds", 4, "--no-probes")

    assert (report["rounds"], report["finished"], report["warnings"]) == (4, True, [])
    assert not (data_dir / "log.db").exists()
    folders = [process.info["cwd"] or "" for process in psutil.process_iter(["cwd"])]
    assert not [folder for folder in folders if folder.startswith(str(data_dir))]
