"""How the page's routes and the embedded pipeline slow down as a run grows a hundredfold.

    .venv/bin/python benchmarks/long_run.py [FOLDER]

FOLDER keeps the data, so that `FEDGAUGE_DATA_DIR=FOLDER fedgauge up` can show them.
"""

import json
import sys
import tempfile
import time
from contextlib import closing
from datetime import UTC, datetime
from statistics import median

from fedgauge.collectors.transports.transport import Record
from fedgauge.infra.pipeline import open_pipeline
from fedgauge.scoring.scoreboard import Scoreboard
from fedgauge.settings import load_settings

LENGTHS = (1_000, 100_000)


def records(federation, rounds):
    """One client, with a dirty spell of 20 rounds that the chart must not lose."""
    for number in range(1, rounds + 1):
        shared = {"at": datetime.fromtimestamp(1_780_000_000 + 15 * number, UTC).isoformat(), "round": number}
        dirty = 0 <= number - 0.6 * rounds < 20
        events = [
            {"type": "grid", "region": "CH", "g_per_kwh": 709 if dirty else 33},
            {"type": "energy", "phase": "training", "kwh": 1e-4, "samples": 100},
            {"type": "transfer", "direction": "uplink", "bytes": 10**6},
        ]
        batch = {"v": 1, "federation": federation, "node": "a", "role": "client", "stream": "a", "seq": number}
        yield Record(federation, json.dumps(batch | {"events": [event | shared for event in events]}).encode())


def seconds(work):
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def measure(pipeline, rounds):
    name, board = f"{rounds}-rounds", Scoreboard(pipeline.series, pipeline.scorer)
    pipeline.log.send(list(records(name, rounds)))
    return {
        "aggregate and score, per round": seconds(lambda: pipeline.catch_up(scores=True)) / rounds,
        "report": median(seconds(lambda: board.report(name)) for _ in range(5)),
        "trend": median(seconds(lambda: board.trend(name)) for _ in range(5)),
    }


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        settings = load_settings(data_dir=sys.argv[1] if len(sys.argv) > 1 else scratch, url="")
        with closing(open_pipeline(settings)) as embedded:
            short, long = (measure(embedded, rounds) for rounds in LENGTHS)
    for what in short:
        print(
            f"{what:32}{1000 * short[what]:9.2f} ms {1000 * long[what]:9.2f} ms   ratio {long[what] / short[what]:.1f}"
        )
