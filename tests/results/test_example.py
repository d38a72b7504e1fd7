"""The example of a sweep, and the examples in the docs."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

import fedgauge
from support.environment import ROOT
from support.reports import store
from support.sweeps import tagged

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def block(page, language, index=0):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / "docs" / page).read_text(), re.DOTALL)[index]


@pytest.mark.full
def test_the_example_ends_with_the_table_that_the_docs_show_and_a_plot():
    def example():
        return subprocess.run([sys.executable, ROOT / "examples/sweep.py"], capture_output=True, text=True, check=True)

    first = example()
    shown, printed = (
        [line.split() for line in text.splitlines()] for text in (block("sweeps.md", "text"), first.stdout)
    )
    assert [row[0] for row in printed[2:10]] == [row[0] for row in shown[2:]]
    for title in ("strategy", "Runs", "Communication"):  # which depend on no machine
        assert next(row for row in shown if row[0] == title) in printed
    assert (Path("sweep.pdf").read_bytes()[:4], Path("sweep.tex").read_text().count(" & 3 & ")) == (b"%PDF", 3)

    frame = fedgauge.compare("digits-*", by="strategy").set_index("strategy")
    updates = 15 * 5
    assert frame["uplink_bytes_mean"].to_dict() == {
        **dict.fromkeys(("FedAvg", "FedProx"), updates * (4 * 650 + 4)),
        "FedAvg-8bit": updates * (650 + 4),
    }
    assert frame.eval("accuracy_mean > 0.9 and accuracy_std > 0 and computing_g_mean > 0").all()
    assert example().stdout == first.stdout  # a second start trains nothing, and so merges nothing


def test_the_notebooks_lines_run(monkeypatch):
    monkeypatch.setenv("MPLBACKEND", "Agg")
    store(tagged("mnist", {}, [0.5, 0.6]))
    names = {}
    exec(block("results.md", "python"), names)
    assert (names["runs"]["federation"].tolist(), names["report"]["rounds"]) == (["mnist"], 2)


def test_a_run_that_has_ended_can_be_tagged_and_is_otherwise_the_same():
    store(tagged("mnist", {}, [0.5, 0.6]))
    before = fedgauge.report("mnist")
    exec(block("sweeps.md", "python", 1), {"fedgauge": fedgauge})
    after = fedgauge.report("mnist")
    assert after["tags"] == {"strategy": "FedAvg"}
    assert {key for key in after if after[key] != before[key]} == {"tags", "telemetry"}
