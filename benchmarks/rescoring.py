"""Rescoring a long run, against scoring its rounds one at a time and against only reading them.

.venv/bin/python benchmarks/rescoring.py [ROUNDS [FOLDER]]

FOLDER keeps the run for the next time, and for `FEDGAUGE_DATA_DIR=FOLDER fedgauge up`.
"""

import json
import sys
import tempfile
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import closing
from datetime import UTC, datetime
from itertools import islice
from random import Random
from statistics import median

from rig import figure, show

from fedgauge.collectors.transports.transport import Record
from fedgauge.infra.pipeline import open_pipeline
from fedgauge.infra.rescoring import rescored
from fedgauge.scoring.rescoring.what_if import WhatIf
from fedgauge.scoring.scorer import Scorer
from fedgauge.settings import load_settings

_NAME = "long"
_REPEATS = 7
_CPUS = {"server": "Intel Xeon E5-2650 v2", "a": "Intel Core i7-8650U", "b": "AMD FX-9590"}


def records(rounds: int) -> Iterator[Record]:
    """A server and two clients. Prices, energy, accuracy and robustness differ in every round."""
    random = Random(1)
    for number in range(1, rounds + 1):
        shared = {"at": datetime.fromtimestamp(1_780_000_000 + 15 * number, UTC).isoformat(), "round": number}
        for node, cpu in _CPUS.items():
            is_server = node == "server"
            events = [
                {"type": "hardware", "processors": [{"kind": "cpu", "name": cpu}]},
                {"type": "grid", "region": "ZA" if node == "a" else "DE", "g_per_kwh": random.uniform(30, 700)},
                {"type": "energy", "phase": "aggregation" if is_server else "training", "kwh": random.random() / 1e3},
                {"type": "transfer", "direction": "downlink" if is_server else "uplink", "bytes": 10**6},
                {"type": "evaluation", "accuracy": random.uniform(0.5, 1), "loss": random.random()},
            ]
            if is_server:
                events += [{"type": "round_start", "selected": ["a", "b"]}, {"type": "round_end"}]
                events.append({"type": "probe", "probe": "clever", "value": random.uniform(1, 2)})
            else:
                events[2] |= {"samples": random.randint(200, 900), "local_steps": 5}
            header = {"v": 1, "federation": _NAME, "node": node, "role": "server" if is_server else "client"}
            batch = header | {"stream": node, "seq": number, "events": [event | shared for event in events]}
            yield Record(_NAME, json.dumps(batch).encode())


def _cpu_seconds(work: Callable[[], object]) -> float:
    start = time.process_time()
    work()
    return time.process_time() - start


def measure(rounds: int = 100_000, folder: str | None = None) -> list[dict]:
    with tempfile.TemporaryDirectory() as scratch:
        settings = load_settings(data_dir=folder or scratch, url="")
        with closing(open_pipeline(settings)) as pipeline:
            series, profile, waiting = pipeline.series, pipeline.scorer.profile, records(rounds)
            if not series.federations():
                while piece := list(islice(waiting, 30_000)):
                    pipeline.log.send(piece)
            pipeline.catch_up(scores=False)

            live, results, moving = [], deque(maxlen=1), WhatIf(profile)
            moving.move([("ZA", "CH")])
            scorer = Scorer(series, profile, settings.window_rounds)
            singly = _cpu_seconds(
                lambda: scorer.revise({_NAME: 1}, lambda rows: live.extend(row.window.trust_score for row in rows))
            )
            turns = [
                (
                    _cpu_seconds(lambda: deque(series.rounds(_NAME), maxlen=0)),
                    _cpu_seconds(lambda: results.extend(rescored(settings, _NAME, WhatIf(profile)))),
                )
                for _ in range(_REPEATS)
            ]
            if len(live) != rounds or not (results[0].frame["window_trust"] - live).abs().le(1e-9).all():
                raise AssertionError("The rescored rounds are not the live ones.")
            repricing = _cpu_seconds(lambda: rescored(settings, _NAME, moving))
    reading, rescoring = map(median, zip(*turns, strict=True))
    return [
        figure("scoring one at a time over rescoring", singly / rescoring, "ratio", least=20),
        figure("rescoring over only reading", rescoring / reading, "ratio", most=2),
        figure(f"rescoring {rounds:,} rounds", rescoring, "CPU s"),
        figure("the same with --move, which reads every site's rows", repricing, "CPU s"),
    ]


if __name__ == "__main__":
    show(measure(*map(int, sys.argv[1:2]), *sys.argv[2:3]))
