"""Reading commands on a data folder that cannot be written."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest

from support.batches import Run, lines
from support.deployment import stores
from support.environment import FEDGAUGE, python, run, run_json
from support.memory import Memory

# Root may write anywhere, unless it gives that up.
AS_A_USER = ["setpriv", "--bounding-set=-dac_override", "--inh-caps=-dac_override"] if os.geteuid() == 0 else []
RUN = Run()
COUNTED, OUTSTANDING = RUN.round(1), RUN.round(2)


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def as_a_reader(folder, *arguments, expect=0):
    paths = [folder, *folder.rglob("*")]
    for path in paths:
        path.chmod(0o500 if path.is_dir() else 0o400)
    try:
        assert subprocess.run([*AS_A_USER, "touch", folder / "proof"], capture_output=True).returncode
        env = os.environ | {"FEDGAUGE_DATA_DIR": str(folder)}
        result = subprocess.run([*AS_A_USER, *FEDGAUGE, *arguments], env=env, capture_output=True, text=True)
    finally:
        for path in paths:
            path.chmod(0o700)
    assert result.returncode == expect, result.stderr
    return result


@pytest.fixture
def in_use(data_dir):
    """A folder that its owner has open, so that every commit is still in a -wal file."""
    with stores({}) as deployment:
        deployment.send(COUNTED)
        deployment.pipeline.catch_up(scores=True)
        deployment.send(OUTSTANDING)
        yield deployment


@pytest.mark.parametrize("state", ["closed", "in use", "after a kill", "with -wal files alone"])
def test_a_report_counts_everything_and_changes_nothing(in_use, data_dir, state):
    folder = data_dir
    if state == "closed":
        in_use.pipeline.close()
    elif state != "in use":
        left_out = shutil.ignore_patterns("*-shm") if "alone" in state else None
        folder = shutil.copytree(data_dir, Path("left behind?").absolute(), ignore=left_out)
    assert (folder / "log.db-wal").exists() == (state != "closed")
    before = None if state == "in use" else contents(folder)  # to read an open file here would drop its locks

    report = json.loads(as_a_reader(folder, "report", "mnist", "--json").stdout)
    assert report == Memory().feed(RUN.batches).report()
    assert before in (None, contents(folder))


@pytest.mark.parametrize("command", [["list"], ["rescore", "mnist", "--move", "all=PL"], ["compare", "mnist", "mnist"]])
def test_other_commands_answer_as_on_any_folder(in_use, data_dir, command):
    in_use.pipeline.close()
    assert json.loads(as_a_reader(data_dir, *command, "--json").stdout) == run_json(*command)


def test_an_export_is_whole_whatever_the_retention(in_use, data_dir, monkeypatch):
    monkeypatch.setenv("FEDGAUGE_LOG_RETENTION_DAYS", "1e-9")
    assert as_a_reader(data_dir, "export", "mnist").stdout.encode() == lines(RUN.batches)


def test_what_a_killed_job_left_in_its_spool_counts(data_dir):
    (data_dir / "log.db").mkdir()  # so that the job cannot deliver
    python("import os, fedgauge\nfedgauge.Collector('job').sent(1, 100)\nos._exit(0)")
    (data_dir / "log.db").rmdir()
    result = as_a_reader(data_dir, "report", "job", "--json")
    assert (json.loads(result.stdout)["bytes"]["uplink"], result.stderr) == (100, "")


def test_nothing_seems_to_be_saved_or_followed(in_use, data_dir):
    assert "read-only" in as_a_reader(data_dir, "rescore", "mnist", "--save", "lost", expect=2).stderr
    watched = as_a_reader(data_dir, "watch", "mnist")
    assert "cannot be followed" in watched.stderr
    assert watched.stdout == run("report", "mnist").stdout
