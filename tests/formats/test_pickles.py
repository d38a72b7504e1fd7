"""Collectors and Flower mods that a release pickled still load, and record the events that they did in that release."""

import json
import pickletools
import subprocess
import sys
from pathlib import Path

import pytest

from support.environment import ROOT

PROGRAM = ROOT / "tests/formats/pickled_program.py"
SAMPLES = sorted((ROOT / "tests/formats/pickles").iterdir())


def run(step, sample, folder):
    Path(folder).mkdir()
    done = subprocess.run([sys.executable, "-P", PROGRAM, step, sample], cwd=folder, capture_output=True, text=True)
    assert (done.returncode, "failed" in done.stderr) == (0, False), done.stderr
    return done.stdout


def assert_records_as_in(sample, pickles):
    then, now = json.loads((sample / "events.json").read_text()), json.loads(run("use", pickles, "use"))
    assert len(then) == len(list(pickles.glob("*.pickle"))) > 0
    assert now == then


@pytest.mark.parametrize("sample", SAMPLES, ids=lambda path: path.name)
def test_a_releases_pickles_record_the_same_events(sample):
    assert_records_as_in(sample, sample)


def test_todays_pickles_record_those_events_too(tmp_path):
    run("dump", tmp_path, "dump")
    assert_records_as_in(SAMPLES[-1], tmp_path)


def test_no_sample_holds_a_path_of_the_machine_that_made_it():
    for path in (ROOT / "tests/formats/pickles").glob("*/*.pickle"):
        texts = [value for _, value, _ in pickletools.genops(path.read_bytes()) if isinstance(value, str)]
        assert [text for text in texts if text.startswith("/")] == [], path
