"""What `fedgauge run` costs a job, and how its count of CPU time compares with the kernel's.

    .venv/bin/python benchmarks/wrapper.py

The job keeps every core busy, so whatever the wrapper does is taken from it. A bare copy and a wrapped one take turns,
round by round, so that a machine whose speed drifts slows both. Each times its own rounds, which leaves out the start.
"""

import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from hashlib import pbkdf2_hmac
from pathlib import Path
from statistics import mean, stdev

import psutil
from rig import FEDGAUGE, figure

from fedgauge.collectors.meters.host import host_cpu
from fedgauge.model.units import JOULES_PER_KWH
from fedgauge.transports.folder import FolderLog

STARTS = 8
ROUNDS = 21  # of which the first is not timed
ROUND_SECONDS = 1.0
LINES_PER_ROUND = 10
MOST_SLOWDOWN_PERCENT = 1
MOST_ERROR_PERCENT = 5

_PATTERN = ("--round-pattern", r"^Round (\d+)")

# Hashing lets go of the interpreter's lock, and unlike a Python loop, runs equally fast in every process.
_TIMED_JOB = f"""
import hashlib, os, sys, time
from concurrent.futures import ThreadPoolExecutor

work, results, cores = int(sys.argv[1]), int(sys.argv[2]), len(os.sched_getaffinity(0))

def train(core):
    for step in range({LINES_PER_ROUND}):
        hashlib.pbkdf2_hmac("sha256", b"", b"", work)
        if core == 0:
            print("step", step, "loss", 1 / (step + 1))

with ThreadPoolExecutor(cores) as pool:
    for round in sys.stdin:
        started = time.perf_counter()
        print("Round", round.strip())
        list(pool.map(train, range(cores)))
        os.write(results, b"%f\\n" % (time.perf_counter() - started))
"""

# In each round: its own work, a pool, processes that live for 10 ms, and an orphan.
_FAMILY_JOB = """
import multiprocessing, os, time

def burn(seconds):
    until = time.process_time() + seconds
    while time.process_time() < until:
        pass

def child(work):
    if not os.fork():
        work()
        os._exit(0)

for round in range(5):
    print("Round", round)
    reader, writer = os.pipe()
    child(lambda: child(lambda: burn(0.2)))
    os.wait()
    os.close(writer)
    burn(0.2)
    with multiprocessing.get_context("fork").Pool(2) as pool:
        pool.map(burn, [0.1, 0.1])
    for _ in range(20):
        child(lambda: burn(0.01))
        os.wait()
    os.read(reader, 1)
"""

# The kernel's count, by no code of ours: a process that adopts the orphans, and waits for all that it has.
_COUNTER = """
import ctypes, os, sys

ctypes.CDLL(None).prctl(36, 1, 0, 0, 0)  # PR_SET_CHILD_SUBREAPER
os.posix_spawn(sys.argv[1], sys.argv[1:], os.environ)
seconds = 0
try:
    while usage := os.wait4(-1, 0)[2]:
        seconds += usage.ru_utime + usage.ru_stime
except ChildProcessError:
    with open("kernel", "w") as file:
        print(seconds, file=file)
"""


def _place(folder: Path) -> dict:
    """Where a process runs, without the user's settings. The bare job buffers its output, as by default."""
    ignored = ("FEDGAUGE_", "PYTHONUNBUFFERED")
    variables = {name: value for name, value in os.environ.items() if not name.upper().startswith(ignored)}
    return {"cwd": folder, "env": variables | {"FEDGAUGE_DATA_DIR": str(folder), "FEDGAUGE_LOCATION": "CH"}}


def _energy(folder: Path, federation: str) -> list[dict]:
    log = FolderLog(folder)
    events = [event for payload in log.payloads(federation) for event in json.loads(payload)["events"]]
    log.close()
    return [event for event in events if event["type"] == "energy"]


class _Job:
    """A copy of the timed job, which does a round when it is told to."""

    def __init__(self, before: list[str], work: int, folder: Path, stack: ExitStack) -> None:
        reader, writer = os.pipe()
        self._results = stack.enter_context(os.fdopen(reader))
        command = [*before, sys.executable, "-c", _TIMED_JOB, str(work), str(writer)]
        streams = {"stdin": subprocess.PIPE, "stdout": stack.enter_context((folder / "log").open("a"))}
        self.process = subprocess.Popen(command, bufsize=0, pass_fds=[writer], **streams, **_place(folder))
        stack.enter_context(self.process)
        stack.callback(self.process.send_signal, signal.SIGCONT)
        os.close(writer)

    def round(self, number: int) -> float:
        """The seconds that a round takes. Between rounds it is stopped, so that no work falls into the other's."""
        self.process.send_signal(signal.SIGCONT)
        self.process.stdin.write(b"%d\n" % number)
        seconds = float(self._results.readline())
        self.process.send_signal(signal.SIGSTOP)
        return seconds

    def own_cpu_seconds(self) -> float:
        return sum(psutil.Process(self.process.pid).cpu_times()[:2])


def _work_per_line() -> int:
    started = time.process_time()
    pbkdf2_hmac("sha256", b"", b"", 500_000)
    return round(500_000 / (time.process_time() - started) * ROUND_SECONDS / LINES_PER_ROUND)


def _slowdown(folder: Path) -> list[dict]:
    work, percents, own_seconds, core_seconds = _work_per_line(), [], 0.0, 0.0
    for start in range(STARTS):
        with ExitStack() as stack:
            bare = _Job([], work, folder, stack)
            wrapped = _Job([*FEDGAUGE, "run", f"timed-{start}", *_PATTERN, "--"], work, folder, stack)
            for round in range(1, ROUNDS + 1):
                seconds = {job: job.round(round) for job in ((bare, wrapped) if round % 2 else (wrapped, bare))}
                if round == 1:
                    own_seconds -= wrapped.own_cpu_seconds()
                else:
                    percents.append(100 * (seconds[wrapped] / seconds[bare] - 1))
                    core_seconds += seconds[bare] * len(os.sched_getaffinity(0))
            own_seconds += wrapped.own_cpu_seconds()
        # A wrapper that metered nothing would look fast.
        if (stored := len({event["round"] for event in _energy(folder, f"timed-{start}")})) != ROUNDS:
            raise RuntimeError(f"{ROUNDS} rounds were timed, and the log holds {stored}.")
    # The wrapper does the same in every round, so the extremes are other programs' doing.
    cut, ordered = len(percents) // 4, sorted(percents)
    middle = ordered[cut:-cut]
    error = stdev([middle[0]] * cut + middle + [middle[-1]] * cut) * len(percents) ** 0.5 / len(middle)
    return [
        figure("slowdown of a job on every core", mean(middle), "%", most=MOST_SLOWDOWN_PERCENT),
        figure("its standard error", error, "%"),
        figure("the wrapper's own CPU time for a round", 1000 * own_seconds / len(percents), "ms"),
        figure("the same, as a share of what the cores can do", 100 * own_seconds / core_seconds, "%"),
    ]


def _accuracy(folder: Path) -> list[dict]:
    def metered(federation: str, *command: str) -> float:
        place = _place(folder)
        place["env"]["FEDGAUGE_METER"] = "cpu_time"
        words = [*FEDGAUGE, "run", federation, *_PATTERN, "--", *command]
        subprocess.run(words, stdout=subprocess.DEVNULL, check=True, **place)
        joules = JOULES_PER_KWH * sum(event["kwh"] for event in _energy(folder, federation))
        return joules / host_cpu(folder).watts_per_thread

    def counted() -> float:
        return float((folder / "kernel").read_text())

    job, counter = [sys.executable, "-c", _FAMILY_JOB], [sys.executable, "-S", "-c", _COUNTER]
    ours, kernels = metered("inside", *counter, *job), counted()
    # Above, the counter adopts the orphans. Here the wrapper has to.
    subprocess.run([*counter, *job], stdout=subprocess.DEVNULL, check=True, **_place(folder))
    errors = {"the same run": ours / kernels, "a bare run": metered("alone", *job) / counted()}
    return [
        figure("CPU time, the kernel's count", kernels, "s"),
        figure("CPU time, as reported", ours, "s"),
        *(
            figure(f"CPU time, error against {what}", 100 * abs(ratio - 1), "%", most=MOST_ERROR_PERCENT)
            for what, ratio in errors.items()
        ),
    ]


def _start_and_end(folder: Path) -> dict:
    started = time.perf_counter()
    subprocess.run([*FEDGAUGE, "run", "empty", "--", "true"], check=True, **_place(folder))
    return figure("starting and ending, once", time.perf_counter() - started, "s")


def measure() -> list[dict]:
    """Measure the slowdown and the count of CPU time, and return the figures."""
    with tempfile.TemporaryDirectory() as scratch:
        return [*_slowdown(Path(scratch)), *_accuracy(Path(scratch)), _start_and_end(Path(scratch))]


if __name__ == "__main__":
    for row in measure():
        print(f"{row['name']:48}{row['value']:8.3f} {row['unit']}")
