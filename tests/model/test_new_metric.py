"""CONTRIBUTING.md's metric, added to a copy of the source."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from support.environment import ROOT, python

GUIDE = (ROOT / "CONTRIBUTING.md").read_text(encoding="utf-8")
CHANGES = re.findall(r"```diff\n--- (\S+)\n(.*?)```", GUIDE, re.DOTALL)
FILES = list(dict.fromkeys(path for path, _ in CHANGES))
FAILURES = re.findall(r"^\| \d \| `(test_.*)` \|$", GUIDE, re.MULTILINE)
SHOW = """
import json, fedgauge
from typer.testing import CliRunner
from fedgauge.cli.main import app

commands = [["report"], ["rescore"], ["report", "--set", "fairness/recall_cv=0.1"], ["report", "--profile", "thesis"]]
print(json.dumps([json.loads(CliRunner().invoke(app, [*one, "trial", "--json"]).stdout) for one in commands]))
"""


def source_with(files):
    """The variables under which Python imports a copy of fedgauge that has the guide's changes to these files."""
    package = shutil.copytree(ROOT / "src/fedgauge", Path("source/fedgauge").absolute())
    for path, diff in CHANGES:
        if path in files:
            before, after = ("".join(line[1:] for line in diff.splitlines(True) if line[0] != mark) for mark in "+-")
            file = package / path.removeprefix("src/fedgauge/")
            assert file.read_text().count(before) == 1, f"CONTRIBUTING.md's change no longer fits {path}."
            file.write_text(file.read_text().replace(before, after))
    return {"PYTHONPATH": str(package.parent)}


def test_three_files_take_a_metric_from_event_to_report():
    assert len(FILES) == 3
    program = re.search(r"```python\n(.*?)```", GUIDE, re.DOTALL)[1]
    *reports, thesis = json.loads(python(program + SHOW, source_with(FILES)).stdout)

    def fairness(report):
        return report["pillars"]["fairness"]["notions"]["performance_fairness"]["metrics"]

    found = [fairness(report)["recall_variation"] for report in reports]
    assert [metric["score"] for metric in found] == pytest.approx([0.8, 0.8, 0.9])
    assert [metric["source"] for metric in found] == ["measured", "measured", "override"]
    assert "recall_variation" not in fairness(thesis)


@pytest.mark.parametrize(("left_out", "failure"), list(zip(FILES, FAILURES, strict=True)), ids=FILES)
def test_a_step_that_is_left_out_fails_a_test_by_name(left_out, failure):
    # Without its field, step 3 stops the default profile from loading, with a message that names the field.
    made = FILES[1:2] if left_out == FILES[0] else set(FILES) - {left_out}
    env = os.environ | source_with(made) | {"PYTEST_ADDOPTS": "", "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    command = [
        sys.executable,
        "-m",
        "pytest",
        "-p",
        "no:cacheprovider",
        ROOT / "tests/model/test_tables.py",
        "-k",
        "recall",
    ]
    output = subprocess.run(command, env=env, capture_output=True, text=True).stdout
    assert re.findall(r"^FAILED \S+::(\S+)", output, re.MULTILINE) == [failure], output
