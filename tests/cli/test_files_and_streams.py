"""Commands read from pipes, write in any encoding, and destroy no file of the user's."""

import json
import os
import subprocess
from pathlib import Path

import pytest

from support.batches import Run, lines
from support.environment import FEDGAUGE, run, run_json

BATCHES = Run("東京").round(1)
WRITERS = {
    "report": (["report", "東京", "--html", "out"], "out"),
    "default report": (["report", "東京", "--html"], "東京-report.html"),
    "export": (["export", "東京", "-o", "out"], "out"),
    "grafana": (["grafana", "export", "."], "prometheus/rules.yaml"),
}


@pytest.fixture(autouse=True)
def _imported():
    Path("run.jsonl").write_bytes(lines(BATCHES))
    run("import", "run.jsonl")


def piped(*arguments, stdin=b"", **env):
    result = subprocess.run([*FEDGAUGE, *arguments], input=stdin, env=os.environ | env, capture_output=True)
    assert result.returncode == 0, result.stderr
    return result.stdout


@pytest.mark.parametrize(
    ("encoding", "command"),
    [("cp1252", ["report", "東京"]), ("ascii", ["rescore", "東京", "--move", "all=PL"]), ("ascii", ["list"])],
)
def test_output_is_written_in_an_encoding_that_lacks_its_characters(encoding, command):
    text = piped(*command, PYTHONIOENCODING=encoding).decode(encoding)
    assert text.count("\\") == 2 * text.count(r"\u6771\u4eac") > 0, "only the name should need escapes"


def test_a_factsheet_is_read_from_a_pipe():
    sheet = b'{"sustainability": {"avg_carbon_intensity_clients": 100}}'
    Path("stdin.json").write_bytes(sheet)
    assert json.loads(piped("score", "/dev/stdin", "--json", stdin=sheet)) == run_json("score", "stdin.json")


@pytest.mark.parametrize("writer", WRITERS)
@pytest.mark.parametrize(
    "content", [b"a,b\n1,2\n", b"<!doctype html><title>fedgauge</title>", b'{"groups": []}', b"\xff"]
)
def test_a_file_of_another_kind_is_not_overwritten(writer, content):
    command, file = WRITERS[writer][0], Path(WRITERS[writer][1])
    file.parent.mkdir(exist_ok=True)
    file.write_bytes(content)
    assert f"{file} exists, and is not" in run(*command, expect=2).stderr
    assert file.read_bytes() == content


@pytest.mark.parametrize("writer", WRITERS)
def test_an_empty_file_and_then_the_commands_own_are_replaced(writer):
    command, file = WRITERS[writer][0], Path(WRITERS[writer][1])
    file.parent.mkdir(exist_ok=True)
    file.touch()
    run(*command)
    file.write_bytes(earlier := file.read_bytes() + b"\n\n")
    run(*command)
    assert b"" != file.read_bytes() != earlier


def test_a_report_in_the_first_releases_form_is_replaced():
    snapshot = '<script type="application/json" id="snapshot">{"report": {}, "made_by": "fedgauge 0.1.0"}</script>'
    Path("old.html").write_text(f"<!doctype html>\r\n{snapshot}")
    run("report", "東京", "--html", "old.html")
    assert "emissions_g" in Path("old.html").read_text(encoding="utf-8")


def test_an_export_goes_through_a_link_or_a_pipe_and_leaves_it_in_place():
    Path("latest").symlink_to("kept.jsonl")
    run("export", "東京", "-o", "latest")
    assert Path("kept.jsonl").read_bytes() == lines(BATCHES)

    os.mkfifo("pipe")
    with os.fdopen(os.open("pipe", os.O_RDONLY | os.O_NONBLOCK), "rb") as pipe:
        run("export", "東京", "-o", "pipe")
        assert pipe.read() == lines(BATCHES)
