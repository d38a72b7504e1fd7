"""What `fedgauge run` stores about a command."""

import json
import os
import re
import sys
from pathlib import Path

import psutil
import pytest

from fedgauge import Collector
from fedgauge.collectors.meters import processes
from fedgauge.collectors.meters.host import host_cpu
from fedgauge.collectors.meters.ledger import Ledger
from fedgauge.collectors.meters.nvml import NvmlMeter
from fedgauge.collectors.wrapper import metering
from fedgauge.collectors.wrapper.options import RunOptions
from fedgauge.collectors.wrapper.rounds import Boundary
from fedgauge.model.units import JOULES_PER_KWH
from fedgauge.transports.folder import FolderLog
from support.environment import eventually, free_port, http, run, run_json, service, start
from support.meters import FakeNvml

PATTERN = ("--round-pattern", r"Round (\d+)")
PRELUDE = """
import os, signal, sys, time
def burn(seconds):
    until = time.process_time() + seconds
    while time.process_time() < until:
        pass
def wait_for(name):
    while not os.path.exists(name):
        time.sleep(0.01)
"""


def script(code):
    return ("--", sys.executable, "-S", "-c", PRELUDE + code)


def events(data_dir, kind, federation="f"):
    log = FolderLog(data_dir)
    found = [event for batch in map(json.loads, log.payloads(federation)) for event in batch["events"]]
    log.close()
    return [event for event in found if event["type"] == kind]


def cpu_seconds(data_dir):
    """By round, as the energy of the meter `cpu_time` implies them."""
    seconds = {}
    for event in events(data_dir, "energy"):
        used = event["kwh"] * JOULES_PER_KWH / host_cpu(data_dir).watts_per_thread
        seconds[event["round"]] = seconds.get(event["round"], 0) + used
    return seconds


def caveats(data_dir):
    return [event["text"] for event in events(data_dir, "caveat")]


@pytest.fixture(autouse=True)
def settings(data_dir, monkeypatch):
    Path("fedgauge.toml").write_text('location = "PL"\nmeter = "cpu_time"\n')
    monkeypatch.delenv("PYTHONUNBUFFERED", raising=False)


# It prints without flushing, and goes on only when the round before has been stored. So late lines would hang it.
STEPS = """
burn(0.1)
for round in range(3):
    print("Round", round, file=sys.stderr if round == 2 else sys.stdout)
    wait_for(f"go{round}")
    burn(0.1 * (round + 1))
"""


def test_rounds_show_while_the_command_runs_and_each_has_its_own_work(data_dir):
    process = start(["run", "f", "--location", "CH", *PATTERN, *script(STEPS)], None, Path("out"), Path("err"))
    try:
        eventually(lambda: run_json("list"))
        Path("go0").touch()
        for round in (1, 2):
            eventually(lambda: round in cpu_seconds(data_dir))  # noqa: B023
            assert not run_json("report", "f")["finished"]
            Path(f"go{round}").touch()
        assert process.wait(60) == 0
    finally:
        process.kill()
    assert (Path("out").read_text(), Path("err").read_text()) == ("Round 0\nRound 1\n", "Round 2\n")
    report, used = run_json("report", "f"), cpu_seconds(data_dir)
    assert (report["rounds"], report["finished"], caveats(data_dir)) == (3, True, [])
    assert used == {
        round: pytest.approx(seconds + 0.03, abs=0.05) for round, seconds in {1: 0.2, 2: 0.2, 3: 0.3}.items()
    }


def test_where_lines_end_rounds_what_follows_the_last_is_no_new_round(data_dir):
    code = "burn(0.1); print('Round 1'); burn(0.3); print('Round 2'); burn(0.1)"
    run("run", "f", *PATTERN, "--line-ends-round", *script(code))
    assert cpu_seconds(data_dir) == {1: pytest.approx(0.12, abs=0.05), 2: pytest.approx(0.41, abs=0.05)}


CHILDREN = {
    "short-lived": """
for _ in range(40):
    if not os.fork():
        burn(0.01)
        os._exit(0)
    os.wait()
""",
    "never waited for": """
reader, writer = os.pipe()
if not os.fork():
    burn(0.4)
    os._exit(0)
os.close(writer)
os.read(reader, 1)
""",
    "orphaned": """
reader, writer = os.pipe()
if not os.fork():
    os.setsid()
    if not os.fork():
        burn(0.4)
    os._exit(0)
os.wait()
os.close(writer)
os.read(reader, 1)
""",
}


@pytest.mark.parametrize("code", CHILDREN.values(), ids=CHILDREN)
def test_every_child_counts_once(data_dir, code):
    run("run", "f", *script(code), env={"FEDGAUGE_SLICE_SECONDS": "0.01"})  # so that children end between readings
    most = 0.7 if code == CHILDREN["short-lived"] else 0.52  # forty forks take time of their own
    assert 0.4 <= cpu_seconds(data_dir)[1] < most
    assert caveats(data_dir) == []


def test_the_wrappers_own_time_does_not_count(data_dir):
    run("run", "f", "--", "sleep", "0.5", env={"FEDGAUGE_SLICE_SECONDS": "0.001"})  # which keeps it busy
    assert 0 < cpu_seconds(data_dir)[1] < 0.04


def test_a_grandchild_that_is_collected_during_a_reading_counts_once(monkeypatch):
    class Process:
        def __init__(self, own):
            self.own, self.collected, self.is_there = own, 0, True

        def cpu_times(self):
            self.status()
            times = psutil.Process().cpu_times()._replace(user=self.own, children_user=self.collected)
            if self is parent and is_ending and worker.is_there:
                parent.collected, worker.is_there = worker.own, False
            return times._replace(system=0, children_system=0)

        def status(self):
            if not self.is_there:
                raise psutil.NoSuchProcess(1)
            return "running"

        def is_running(self):
            return self.is_there

    parent, worker, is_ending = Process(1), Process(100), False
    monkeypatch.setattr(processes, "descendants", lambda: [one for one in (parent, worker) if one.is_there])
    clock = processes.TreeClock()
    before, is_ending = clock(), True
    assert [clock() - before, clock() - before] == pytest.approx([0, 0], abs=1)

    # Nor is one that a listing misses counted again when it is back.
    monkeypatch.setattr(processes, "descendants", list)
    clock()
    monkeypatch.setattr(processes, "descendants", lambda: [parent])
    assert clock() - before == pytest.approx(0, abs=1)


def test_a_gpu_counts_for_a_child_that_has_just_ended_and_never_for_the_wrapper(monkeypatch):
    monkeypatch.setattr(processes, "_WRAPPERS", {os.getpid(): set()})
    assert os.getpid() not in processes.tree_pids()

    nvml, living = FakeNvml({"name": "A100", "counter": True}), iter([{7}, set(), set()])
    nvml.gpus[0].load = {7: 90}
    meter, joules = NvmlMeter(nvml, lambda: next(living)), []
    for _ in range(3):
        nvml.gpus[0].joules += 100
        joules.append(sum(draw.kwh for draw in meter.read()) * JOULES_PER_KWH)
    assert joules == pytest.approx([100, 100, 0])


def test_a_failed_command_is_a_dropout_with_its_energy_and_does_not_finish_the_run(data_dir):
    run("run", "f", *PATTERN, *script("print('Round 1'); print('Round 2'); burn(0.1); sys.exit(3)"), expect=3)
    report = run_json("report", "f")
    assert (report["rounds"], report["finished"]) == (2, False)
    assert [event["round"] for event in events(data_dir, "energy") if event.get("failed")] == [2]
    assert sum(cpu_seconds(data_dir).values()) >= 0.1
    assert any("exited with status 3" in warning for warning in report["warnings"])


def test_a_resumed_command_is_no_rerun_although_it_is_slow_to_start_and_a_repeated_one_is():
    def is_rerun():
        return any("more than one run" in warning for warning in run_json("report", "f")["warnings"])

    run("run", "f", *PATTERN, *script("print('Round 1'); print('Round 2'); sys.exit(1)"), expect=1)
    slow = script("time.sleep(0.5); print('Round 2'); print('Round 3')")
    run("run", "f", *PATTERN, *slow, env={"FEDGAUGE_SLICE_SECONDS": "0.3"})
    assert not is_rerun()
    run("run", "f", *PATTERN, *script("print('Round 1')"))
    assert is_rerun()


def test_a_command_reports_to_the_cluster(cluster_env):
    env = cluster_env() | {"FEDGAUGE_FLUSH_SECONDS": "60"}
    with service("up", "--port", free_port(), log=Path("log"), env=env) as up:
        run("run", "f", *PATTERN, *script("print('Round 1'); print('Round 2')"), env=env)
        report = eventually(lambda: (got := http(f"{up.url}/v1/federations/f/report")[1]).get("finished") and got, 180)
    assert (report["rounds"], report["emissions_g"]["training"] > 0) == (2, True)


def test_a_pattern_that_never_matches_is_named_and_the_energy_counts(data_dir):
    result = run("run", "f", *PATTERN, *script("print('Epoch 1'); burn(0.1)"))
    assert result.stdout == "Epoch 1\n"
    assert re.fullmatch(r".*never matched.*Round \(\\d\+\).*\n", result.stderr)
    assert any("never matched" in warning for warning in run_json("report", "f")["warnings"])
    assert cpu_seconds(data_dir)[1] >= 0.1


def test_the_commands_words_and_output_are_not_stored(data_dir):
    run("run", "f", "--round-pattern", "secret-(.*)", "--", "sh", "-c", "echo secret-word; exit 1", expect=1)
    assert len(caveats(data_dir)) == 3
    assert [path for path in data_dir.rglob("*") if path.is_file() and b"secret" in path.read_bytes()] == []


def test_a_flood_of_rounds_is_thinned_and_keeps_the_last(data_dir, monkeypatch):
    monkeypatch.setattr(metering, "_MOST_WAITING", 3)
    site = metering.Metering(Collector("f"), RunOptions())
    for first in (1, 11):
        site.mark([Boundary(0.0, round, round + 1) for round in range(first, first + 10)])
    site.finish(0)
    site.thread.run()
    assert list(cpu_seconds(data_dir)) == [1, 2, 20, 21]
    assert "faster than" in caveats(data_dir)[0]


def test_a_meter_that_breaks_is_a_caveat_and_the_rounds_go_on(data_dir, monkeypatch):
    site = metering.Metering(Collector("f"), RunOptions())
    monkeypatch.setattr(Ledger, "poll", lambda _: 1 / 0)
    site.mark([Boundary(0.0, 1, 2)])
    site.finish(0)
    site.thread.run()
    assert "ZeroDivisionError" in caveats(data_dir)[0]
    assert [event["round"] for event in events(data_dir, "finish")] == [2]


def test_several_commands_are_the_sites_of_one_run(data_dir):
    lines = ("--", "printf", r"Round 1\nRound 2\n")
    run("run", "f", "--node", "a", "--show-name", "--no-finish", *PATTERN, *lines)
    run("run", "f", "--node", "b", "--show-name", "--no-finish", "--location", "CH", *PATTERN, *lines)
    assert not run_json("report", "f")["finished"]
    run("run", "f", "--role", "server", "--tag", "seed=3", "--", "true")
    report = run_json("report", "f")
    assert (report["rounds"], report["clients"], report["finished"], report["tags"]) == (2, 2, True, {"seed": "3"})
    assert {event["region"] for event in events(data_dir, "grid")} == {"PL", "CH"}
    assert report["emissions_g"]["aggregation"] > 0


def test_a_process_that_outlives_the_command_is_noted_and_can_still_write(data_dir):
    code = "print('Round 1')\nif not os.fork():\n    wait_for('go')\n    print('later')"
    process = start(["run", "f", *PATTERN, *script(code)], None, Path("out"), Path("err"))
    try:
        assert process.wait(60) == 0
    finally:
        Path("go").touch()
    eventually(lambda: Path("out").read_text() == "Round 1\nlater\n")
    assert "left processes running" in caveats(data_dir)[0]


@pytest.mark.parametrize("fault", ["no destination", "no data folder"])
def test_a_fault_of_ours_leaves_the_command_alone(fault):
    Path("file").touch()
    env = {"FEDGAUGE_URL": f"http://127.0.0.1:{free_port()}", "FEDGAUGE_FLUSH_SECONDS": "0.1"}
    env |= {"FEDGAUGE_DATA_DIR": "file/data"} if fault == "no data folder" else {}
    result = run("run", "f", *PATTERN, "--", "sh", "-c", "echo Round 1; echo Round 2; exit 7", env=env, expect=7)
    assert result.stdout == "Round 1\nRound 2\n"
    assert ("will be lost" if fault == "no data folder" else "still in the spool") in result.stderr


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        (["f"], 2, "command to run is missing"),
        (["f", "--"], 2, "command to run is missing"),
        (["--", "touch", "ran"], 2, "name before the command"),
        (["f", "touch", "ran", "--node", "a"], 2, "Put -- between"),
        (["f", "--round-pattern", "(", "--", "touch", "ran"], 2, "'(' is not a valid regular expression"),
        (["f", "--round-pattern", "", "--", "touch", "ran"], 2, "is empty"),
        (["f", "--line-ends-round", "--", "touch", "ran"], 2, "--round-pattern"),
        (["f", "--tag", "seed", "--", "touch", "ran"], 2, "NAME=VALUE"),
        (["f", "--location", "Swizerland", "--", "touch", "ran"], 2, "Switzerland"),
        (["f\nf", "--", "touch", "ran"], 2, "a name is"),
        (["f", *PATTERN, "--", "no-such-program"], 127, "'no-such-program' was not found"),
        (["f", "--", "touch ran"], 127, "words of their own"),
        (["f", "--", "plain"], 127, "put ./ before it"),
        (["f", "--", "./orphan"], 127, "its interpreter was not found"),
        (["f", "--", "./plain"], 126, "Permission denied"),
        (["f", "--", "./binary"], 126, "Exec format error"),
        (["f", "--", "/"], 126, "it is a folder"),
    ],
)
def test_what_cannot_start_says_why_and_stores_nothing(data_dir, arguments, status, message):
    for name, content in {"plain": b"", "orphan": b"#!/no/such\n", "binary": b"\0\1"}.items():
        Path(name).write_bytes(content)
        Path(name).chmod(0o644 if name == "plain" else 0o755)
    result = run("run", *arguments, expect=status)
    assert (result.stdout, message in result.stderr) == ("", True), result.stderr
    assert not Path("ran").exists()
    assert events(data_dir, "energy") == events(data_dir, "config") == []


def test_a_script_without_a_first_line_runs_as_in_a_shell_and_keeps_its_options():
    Path("job").write_text('printf "%s|" "$@"\n')
    Path("job").chmod(0o755)
    words = ["--help", "--", "--node", "a b", "", "*"]
    assert run("run", "f", "--", "./job", *words).stdout == "|".join(words) + "|"


@pytest.mark.parametrize("number", [2, 9, 11, 13, 15])
def test_death_by_a_signal_shows_as_that_signal(data_dir, number):
    killer = ("sh", "-c", f"ulimit -c 0; kill -{number} $$")
    result = run("run", "f", "--", *killer, expect=-number)
    assert (result.stderr, f"ended by signal {number}," in caveats(data_dir)[0]) == ("", True)
