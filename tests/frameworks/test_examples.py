"""Each example, run as its page says. The report comes from the command in that framework's environment."""

import json
import sys

import psutil
import pytest

from support.environment import ROOT
from support.frameworks import output_of, python_with, sites
from support.memory import metrics

MODEL_BYTES = 650 * 4


def left_behind(mark):
    processes = psutil.process_iter(["environ", "cmdline"])
    return [one.info["cmdline"] for one in processes if (one.info["environ"] or {}).get("TEST_MARK") == mark]


@pytest.mark.parametrize("name", ["peers", *(pytest.param(n, marks=pytest.mark.full) for n in ("flower", "flare"))])
def test_an_example_trains_three_rounds_and_cleans_up(name, tmp_path_factory, monkeypatch, federation):
    python, scratch = sys.executable if name == "peers" else python_with(name), tmp_path_factory.mktemp("t")
    monkeypatch.delenv("FEDGAUGE_DATA_DIR")
    monkeypatch.setenv("TMPDIR", str(scratch))
    monkeypatch.setenv("TEST_MARK", federation)
    report = json.loads(output_of(python, ROOT / "examples" / name / "run.py", "--json"))

    assert (report["rounds"], report["clients"], report["dropouts"], report["finished"]) == (3, 3, 0, True)
    assert [site["completed"] for site in sites(report).values()] == [3, 3, 3]
    assert report["telemetry"]["missing_batches"] == report["telemetry"]["rejected_batches"] == 0
    assert min(report["emissions_g"][phase] for phase in ("training", "aggregation", "uplink")) > 0
    values = {name: metric["value"] for name, metric in metrics(report).items()}
    assert values["performance"] > 0.85
    assert (values["algorithm"], values["avg_model_size"]) == ("FedAvg", 650)
    assert (values["avg_dataset_size"], values["local_training_rounds"]) == (480, 20)
    if name != "flower":
        uplink, downlink = {"peers": (18, 0), "flare": (9, 9)}[name]
        assert report["bytes"] == {"uplink": uplink * MODEL_BYTES, "downlink": downlink * MODEL_BYTES}
    assert left_behind(federation) == list(scratch.iterdir()) == []
