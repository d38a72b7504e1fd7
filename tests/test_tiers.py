"""The rules that keep the quick tier quick and complete, and the fork in which it runs commands."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from support.environment import FEDGAUGE, ROOT, run
from support.tiers import LONGEST_FIRST

TESTS = """
import pytest
from support.environment import module, program, reference, unavailable

@pytest.fixture
def cluster_installed(): pass
@pytest.fixture
def server(cluster_installed): program("sh", "")

def test_plain(): pass
def test_server(server): pass
def test_program(): program("sh", "")
def test_torch(): module("torch", "")
def test_shared(): reference(".")
def test_skip(): pytest.skip("no")
@pytest.mark.full
def test_full_skip(): unavailable("no")
"""
REFUSED = dict.fromkeys(["program", "torch", "shared", "skip"], "FAILED")


@pytest.mark.parametrize(
    ("marker", "ci", "expected"),
    [
        ("not full", "", {"plain": "PASSED"} | REFUSED),
        ("full", "", {"server": "PASSED", "full_skip": "SKIPPED"}),
        ("full", "true", {"server": "PASSED", "full_skip": "FAILED"}),
    ],
)
def test_only_a_full_test_may_ask_for_more_than_a_clone_has_or_skip(marker, ci, expected):
    Path("test_it.py").write_text(TESTS)
    env = {"CI": ci, "PYTEST_ADDOPTS": "", "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    command = [sys.executable, "-m", "pytest", "-v", "-c", ROOT / "pyproject.toml", "-p", "no:cacheprovider"]
    output = subprocess.run(
        [*command, "--rootdir", ".", "-m", marker, "test_it.py"], env=os.environ | env, capture_output=True, text=True
    ).stdout

    assert dict(re.findall(r"::test_(\w+) ([A-Z]+)", output)) == expected, output
    assert len(re.findall(r"^E +Failed: This test needs", output, re.MULTILINE)) == (3 if marker == "not full" else 0)


def test_the_files_that_start_first_exist():
    assert [name for name in LONGEST_FIRST if not (ROOT / "tests" / name).is_file()] == []


@pytest.mark.parametrize("arguments", [["score", "sheet.json"], ["report", "absent"]])
def test_a_forked_command_does_as_one_in_a_new_interpreter(arguments):
    Path("sheet.json").write_text('{"participants": {"client_num": 5}}')
    env = {"COLUMNS": "57"}
    new = subprocess.run([*FEDGAUGE, *arguments], env=os.environ | env, capture_output=True, text=True)
    forked = run(*arguments, env=env, expect=new.returncode)
    assert (forked.stdout, forked.stderr) == (new.stdout, new.stderr) != ("", "")
