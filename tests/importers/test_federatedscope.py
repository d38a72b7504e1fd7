import gzip
import json
import re
import shutil
from pathlib import Path

import pytest

from fedgauge.errors import InputError
from support.environment import reference, run_json
from support.federatedscope_run import CONFIG, EMISSIONS, FACTSHEET, RESULTS, STATISTICS
from support.importing import caveats, imported, logged, report, resaved, totals, warnings_of
from support.memory import metrics


@pytest.fixture
def folder():
    path = Path("exp")
    path.mkdir()
    (path / "config.yaml").write_text(CONFIG)
    (path / "emissions.csv").write_text(EMISSIONS)
    (path / "eval_results.raw.gz").write_bytes(gzip.compress(RESULTS.encode()))
    (path / "factsheet.json").write_text(json.dumps(FACTSHEET))
    (path / "statistics.json").write_text(json.dumps(STATISTICS))
    return path


def saved_factsheet(scenario):
    return json.loads(reference(f"federatedtrust/{scenario}/factsheet.json").read_text())


@pytest.mark.full
def test_the_thesis_scenario_a_gives_its_rounds_grams_and_score():
    imported(reference("federatedtrust/scenario_a"))
    found, saved = report(profile="thesis"), saved_factsheet("scenario_a")

    assert (found["rounds"], round(found["emissions_g"]["total"], 6), found["finished"]) == (10, 0.014987, True)
    assert round(found["pillars"]["sustainability"]["score"], 2) == 0.79
    assert found["warnings"] == ["The files have no times, so rounds are spread evenly over the run."]
    for section, name in [
        ("participants", "avg_dataset_size"),
        ("performance", "test_clever"),
        ("fairness", "selection_cv"),
        ("system", "avg_time_minutes"),
        ("system", "total_upload_bytes"),
        *(("sustainability", name) for name in saved["sustainability"] if name.startswith("emissions")),
    ]:
        assert found["factsheet"][section][name] == pytest.approx(saved[section][name], rel=1e-6), name


@pytest.mark.full
def test_a_factsheet_that_asks_what_if_does_not_replace_what_ran():
    warnings = warnings_of(reference("federatedtrust/scenario_b"))
    sheet, saved = report()["factsheet"], saved_factsheet("scenario_b")

    assert "participants/client_num" in warnings
    assert "avg_carbon_intensity_clients" in warnings
    assert (totals()[2], sheet["participants"]["client_num"]) == (10, 200)
    assert sheet["sustainability"]["avg_carbon_intensity_server"] == pytest.approx(32.87, abs=0.01)
    for section, name in [
        ("performance", "test_acc_avg"),
        ("fairness", "selection_cv"),
        ("sustainability", "emissions_training"),
    ]:
        assert sheet[section][name] == pytest.approx(saved[section][name]), name


def test_every_file_gives_its_evidence_and_no_path_or_id_is_kept(folder):
    imported(folder)
    found = report()
    sheet = found["factsheet"]

    assert (found["emissions_g"]["training"], found["emissions_g"]["aggregation"]) == pytest.approx((800, 200))
    assert (found["bytes"]["uplink"], found["bytes"]["downlink"]) == (1001, 2001)
    assert (sheet["participants"]["sample_client_rate"], sheet["performance"]["test_acc_avg"]) == (2 / 3, 0.625)
    assert sheet["configuration"]["optimization_algorithm"] == "FedProx"
    assert (sheet["configuration"]["learning_rate"], sheet["configuration"]["trainable_param_num"]) == (0.001, 2.5e6)
    assert sheet["sustainability"]["gpu_share_clients"] == 0.25
    assert (sheet["data"]["avg_entropy"], sheet["fairness"]["class_imbalance"]) == (0.75, 0.5)
    assert [metrics(found)[name]["shown"] for name in ("entropy", "class_imbalance")] == [0, 0]  # only declared
    scored = [
        metrics(run_json("report", found["federation"], "--profile", "default-v1"))[name]
        for name in ("entropy", "class_imbalance")
    ]
    assert [(metric["value"], metric["score"]) for metric in scored] == [(0.75, 0.75), (0.5, 0.5)]
    assert [text for text in ("alice", '"aB"', '"eF"') if text in json.dumps(logged())] == []


def test_a_renamed_or_resaved_copy_or_one_of_its_files_adds_nothing(folder):
    (name,) = imported(folder, federation=None)["federations"]
    copy = Path(shutil.copytree(folder, "copy"))
    resaved(folder / "emissions.csv", copy / "emissions.csv", digits=3)

    for paths in ([copy], [copy / "emissions.csv"], sorted(copy.iterdir())):
        again = imported(*paths, federation=None)
        assert (again["federations"], again["batches"]) == ([name], 0)


def test_a_run_that_was_imported_while_it_ran_is_completed(folder):
    imported(folder, federation="whole")
    early = Path(shutil.copytree(folder, "early"))
    (early / "emissions.csv").write_text("".join(EMISSIONS.splitlines(keepends=True)[:5]))

    assert "no FactSheet gives these rows' uplink bytes" in warnings_of(early)
    imported(folder)
    for key in ("emissions_g", "bytes", "rounds", "trust_score"):
        assert report()[key] == report("whole")[key]
    left_over = set(report()["warnings"]) - set(report("whole")["warnings"])
    assert [text for text in left_over if not re.search("^While no|until an import", text)] == []


def test_another_run_under_the_same_name_is_refused(folder):
    imported(folder)
    (folder / "emissions.csv").write_text(EMISSIONS.replace("0.4,", "0.5,").replace("4.0,", "5.0,"))
    with pytest.raises(InputError, match=r"line 6: 'old' holds a run whose row 5 differs"):
        imported(folder)


def test_emissions_alone_and_results_alone_each_give_the_rounds(folder):
    Path("saved.csv").write_text(EMISSIONS)
    assert "by their place in the round" in warnings_of("saved.csv")
    assert totals() == pytest.approx((9, 1, 2))

    for name in ("emissions.csv", "factsheet.json"):
        (folder / name).unlink()
    assert "no energy" in "".join(imported(folder, federation="plain")["warnings"])
    assert totals("plain") == (0, 0, 2)
    assert metrics(report("plain"))["carbon_intensity_clients"]["score"] is None
    assert metrics(report("plain"))["performance"]["value"] == 0.625


@pytest.mark.parametrize(
    ("name", "content", "line", "kwh"),
    [
        ("eval_results.raw.gz", RESULTS + "__import__('os').mkdir('ran')", 9, 9),
        ("eval_results.raw.gz", RESULTS[:120], 2, 9),
        ("eval_results.raw.gz", RESULTS.replace("'train_total': 12", "'train_total': many"), 2, 9),
        ("eval_results.raw.gz", gzip.compress(RESULTS.encode(), mtime=0)[:-20], 8, 9),
        ("emissions.csv", EMISSIONS.replace("server,", "sever,", 1), 4, 8.5),
        ("emissions.csv", EMISSIONS[:-3], 7, 8.5),
    ],
    ids=lambda value: str(value)[-20:] if not isinstance(value, bytes) else "bytes",
)
def test_a_bad_line_is_named_and_never_run_and_the_rest_is_imported(folder, name, content, line, kwh):
    (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    imported(folder)
    assert any(caveat.startswith(f"{name}, line {line}: ") for caveat in caveats())
    assert (totals()[0], totals()[2], Path("ran").exists()) == (pytest.approx(kwh), 2, False)


@pytest.mark.parametrize("accuracy", ["nan", "np.float64(nan)", "75.0", "-0.5", "None"])
def test_an_earlier_result_does_not_stand_in_for_a_diverged_one(folder, accuracy):
    test = "{{'Role': 'Client #1', 'Round': {}, 'Results_raw': {{'test_acc': {}, 'test_avg_loss': {}}}}}\n".format
    earlier = "".join(RESULTS.splitlines(keepends=True)[:4]) + test(1, 0.9, 0.3)
    (folder / "eval_results.raw.gz").write_text(earlier)
    imported(folder)
    assert metrics(report())["performance"]["value"] == 0.9

    (folder / "eval_results.raw.gz").write_text(earlier + test(2, accuracy, "inf"))
    imported(folder)
    found = report()
    assert metrics(found)["performance"]["value"] is None
    assert found["factsheet"]["performance"]["test_loss_avg"] == ""
    assert any("accuracy" in warning for warning in found["warnings"])
    assert imported(folder)["batches"] == 0


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("config.yaml", "federate: {}\nx: !!python/object/apply:os.mkdir [ran]", "config.yaml, line 2: not plain YAML"),
        ("config.yaml", "[" * 5000, "config.yaml: not plain YAML"),
        ("config.yaml", "federate: {client_num: many}", "config.yaml: clients: Input should be a valid integer"),
        ("config.yaml", "train: {}", "config.yaml: not FederatedScope's"),
        ("eval_results.raw.gz", "__import__('os').mkdir('ran')", "gz, line 1: not a whole line"),
        ("eval_results.raw.gz", gzip.compress(RESULTS.encode())[:-8] + bytes(8), "cannot be unpacked"),
        (
            "emissions.csv",
            EMISSIONS.replace("r,", "rs,").replace("t,", "ts,"),
            "Line 2: role is 'clients', not client or",
        ),
        ("statistics.json", '{"class_distribution": {"a": -1}}', "statistics.json: class_distribution, 'a'"),
        ("factsheet.json", '{"system": ', "factsheet.json, line 1"),
    ],
    ids=lambda value: value[:20] if isinstance(value, str) else "bytes",
)
def test_a_bad_file_is_named_and_never_run_and_nothing_is_imported(folder, name, content, message):
    (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    with pytest.raises(InputError, match=message):
        imported(folder)
    assert (logged(), Path("ran").exists()) == ([], False)


@pytest.mark.full
def test_a_factsheet_alone_is_sent_to_the_command_that_reads_it():
    with pytest.raises(InputError, match="fedgauge score"):
        imported(reference("federatedtrust/v0.1_run_1"))
