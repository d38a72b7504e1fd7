import json
import subprocess
from pathlib import Path

import pytest

from support.batches import Run, energy, event, lines, scenario_zero
from support.environment import FEDGAUGE, run, run_json
from support.memory import Memory


def write(name, batches):
    Path(name).write_bytes(lines(batches))
    return name


def test_importing_twice_changes_nothing_and_export_gives_it_back():
    batches = scenario_zero("zero")
    assert run_json("import", write("a.jsonl", batches)) == {"federations": ["zero"], "batches": 110, "rejected": 0}
    run("import", ".")

    assert run_json("report", "zero") == Memory().feed(batches).report("zero")
    run("export", "zero", "-o", "b.jsonl")
    assert Path("b.jsonl").read_bytes() == Path("a.jsonl").read_bytes()


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_from_windows_can_be_imported_under_another_name(encoding):
    batches = [batch | {"from_the_future": "ü"} for batch in Run().round(1)]
    Path("a.jsonl").write_text("\r\n\r\n".join(json.dumps(b, ensure_ascii=False) for b in batches), encoding=encoding)
    run("import", "a.jsonl", "--federation", "copy")

    assert [json.loads(line) for line in run("export", "copy").stdout.splitlines()] == [
        batch | {"federation": "copy"} for batch in batches
    ]


def test_a_bad_line_is_named_and_nothing_is_imported_unless_asked():
    good, bad = write("good.jsonl", Run().round(1)), write("bad.jsonl", [Run().add("z", energy(1)), b"{oops"])

    assert "bad.jsonl, line 2: Invalid JSON" in run("import", good, bad, expect=2).stderr
    assert run_json("list") == []
    assert run_json("import", good, bad, "--keep-going") == {"federations": ["mnist"], "batches": 4, "rejected": 1}
    assert "Invalid JSON" in run("rejected").stdout


def test_two_federations_are_not_merged_by_a_new_name():
    file = write("a.jsonl", Run("a").round(1) + Run("b").round(1))
    assert "line 4: --federation would merge 'b' with 'a'" in run("import", file, "--federation", "c", expect=2).stderr


def test_score_takes_a_profile_and_assignments():
    Path("sheet.json").write_text(
        '{"sustainability": {"avg_carbon_intensity_clients": 795, "emissions_training": 0.002}}'
    )
    report = run_json("score", "sheet.json", "--profile", "thesis", "--set", "avg_carbon_intensity_server=20")

    assert (report["profile"], report["pillars"]["sustainability"]["score"]) == ("thesis", 0.25)
    assert (report["emissions_g"]["total"], report["energy_kwh"]["total"]) == (2, None)
    assert "carbon_intensity_clients" in run("score", "sheet.json").stdout


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        (["report", "mnsit"], "Did you mean 'mnist'?"),
        (["report"], "Missing argument"),
        (["export", "mnsit"], "Did you mean 'mnist'?"),
        (["export", "mnist", "-o", "no/where"], "no/where"),
        (["report", "mnist", "--profile", "theses"], "Did you mean 'thesis'?"),
        (["score", "absent.json"], "absent.json: No such file"),
        (["score", "a.jsonl"], "a.jsonl, line 2"),
        (["import", "absent.jsonl"], "absent.jsonl: No such file"),
        (["demo", "--federation", "mnist"], "exists"),
    ],
)
def test_bad_input_exits_with_2_and_names_the_cause(arguments, expected):
    run("import", write("a.jsonl", Run().round(1)))
    result = run(*arguments, expect=2)
    assert (expected in result.stderr, result.stdout) == (True, ""), result.stderr


def test_watch_follows_a_run_with_no_service_and_ends_with_its_report():
    federation = Run()
    run("import", write("first.jsonl", federation.round(1) + federation.round(2)))
    with subprocess.Popen([*FEDGAUGE, "watch", "mnist"], stdout=subprocess.PIPE, text=True) as watch:
        try:
            assert watch.stdout.readline().startswith("round 1  trust ")
            run("import", write("rest.jsonl", [*federation.round(3), federation.add("server", event("finish", 3))]))
            rest = watch.communicate(timeout=60)[0]
        finally:
            watch.kill()
    assert "round 3  trust " in rest
    assert "3 rounds, 2 clients, finished" in rest
