"""What a collector costs a training job, against CodeCarbon's offline tracker in the same run.

    .venv/bin/python benchmarks/collector.py

The two sides take turns, so that a busy machine slows both. Each figure is a median.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

FRESH_TURNS = 9
WARM_TURNS = 9
SPANS_PER_TURN = 20
MOST_FRESH, MOST_WARM = 0.1, 0.2

_TRACKER = """
from codecarbon import OfflineEmissionsTracker

def tracker():
    return OfflineEmissionsTracker(country_iso_code="CHE", log_level="error")

def start_and_stop(one):
    one.start()
    if one.stop() is None:
        raise SystemExit("CodeCarbon's tracker measured nothing.")
"""

_FRESH_THEIRS = _TRACKER + "start_and_stop(tracker())"

_FRESH_OURS = """
from fedgauge import Collector

with Collector("fresh", location="CH") as client, client.training(round=1, samples=100):
    pass
"""

_WARM = f"""{_TRACKER}
import json, time
from fedgauge import Collector

client = Collector("warm", location="CH")

def each(work, items):
    started = time.perf_counter()
    for item in items:
        work(item)
    return (time.perf_counter() - started) / len(items)

def span(round):
    with client.training(round=round, samples=100):
        pass

def delivered_span(round):
    span(round)
    client.flush(60)

turns, rounds = [], range(1, {SPANS_PER_TURN} + 1)
for _ in range(1 + {WARM_TURNS}):
    # A tracker is made for each start and stop, outside the clock, because one that is started again adds up.
    turn = dict(theirs=each(start_and_stop, [tracker() for _ in rounds]), ours=each(span, rounds))
    client.flush(60)
    turns.append(turn | dict(delivered=each(delivered_span, rounds)))
print(json.dumps(turns[1:]))
"""


def _python(code: str, folder: Path) -> tuple[float, str]:
    """Seconds from the start of a process to its end, and its output."""
    ignored = ("FEDGAUGE_", "CODECARBON_", "PYTHONDONTWRITEBYTECODE")
    variables = {name: value for name, value in os.environ.items() if not name.upper().startswith(ignored)}
    # A home of its own keeps out the user's CodeCarbon config, which could send its results somewhere.
    variables |= dict.fromkeys(("HOME", "USERPROFILE", "FEDGAUGE_DATA_DIR"), str(folder))
    variables |= {"PYTHONPYCACHEPREFIX": str(folder / "bytecode"), "FEDGAUGE_FLUSH_SECONDS": "60"}
    started = time.perf_counter()
    done = subprocess.run([sys.executable, "-c", code], cwd=folder, env=variables, capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(done.stderr)
    return time.perf_counter() - started, done.stdout


def _check_stored(folder: Path, federation: str, spans: int) -> None:
    """Check that the log has every span. A collector never raises, so one that did nothing would look fast."""
    from fedgauge.transports.folder import FolderLog

    log = FolderLog(folder)
    found = sum(b'"samples":100' in payload for payload in log.payloads(federation))
    log.close()
    if found != spans:
        raise RuntimeError(f"{spans} spans were timed, and the log holds {found}.")


def _compared(what: str, most: float, ours: float, theirs: float) -> list[dict]:
    ratio = ours / theirs
    return [
        _figure(f"collector, {what}", 1000 * ours, "ms"),
        _figure(f"CodeCarbon, {what}", 1000 * theirs, "ms"),
        _figure(f"collector / CodeCarbon, {what}", ratio, "ratio")
        | {"target": f"at most {most}", "met": ratio <= most},
    ]


def _figure(name: str, value: float, unit: str) -> dict:
    return {"name": name, "value": value, "unit": unit, "target": None, "met": None}


def measure() -> list[dict]:
    """Measure a collector's start and its warm spans, and return the figures."""
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        # The first turn is not counted. It leaves both sides' bytecode, and our detection of the CPU.
        turns = [[_python(code, folder)[0] for code in (_FRESH_OURS, _FRESH_THEIRS)] for _ in range(1 + FRESH_TURNS)]
        warm = json.loads(_python(_WARM, folder)[1])
        _check_stored(folder, "fresh", 1 + FRESH_TURNS)
        _check_stored(folder, "warm", 2 * (1 + WARM_TURNS) * SPANS_PER_TURN)
    seconds = {side: median(turn[side] for turn in warm) for side in warm[0]}
    return [
        *_compared("fresh process", MOST_FRESH, *map(median, zip(*turns[1:], strict=True))),
        *_compared("warm span", MOST_WARM, seconds["ours"], seconds["theirs"]),
        _figure("collector, warm span and waiting for its delivery", 1000 * seconds["delivered"], "ms"),
    ]


if __name__ == "__main__":
    for row in measure():
        verdict = f"   {row['target']}: {'met' if row['met'] else 'NOT met'}" if row["target"] else ""
        print(f"{row['name']:52}{row['value']:10.3f} {row['unit']}{verdict}")
