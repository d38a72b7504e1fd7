"""Rescoring a long run, against scoring its rounds one at a time and against only reading them.

.venv/bin/python benchmarks/rescoring.py [ROUNDS [FOLDER]]

FOLDER keeps the embedded run for the next time, and for `FEDGAUGE_DATA_DIR=FOLDER fedgauge up`.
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

from rig import FEDGAUGE, deployment, figure, servers, show

from fedgauge.infra.pipeline import Pipeline, open_pipeline
from fedgauge.infra.rescoring import rescored
from fedgauge.scoring.rescoring.what_if import WhatIf
from fedgauge.scoring.score_rows import score_row
from fedgauge.scoring.timeline import Timeline
from fedgauge.settings import Settings, load_settings
from fedgauge.transports.transport import Record

_NAME = "long"
_REPEATS, _MOVES = 7, 3
_CPUS = {"server": "Intel Xeon E5-2650 v2", "a": "Intel Core i7-8650U", "b": "AMD FX-9590"}


def records(rounds: int, name: str = _NAME) -> Iterator[Record]:
    """The log of a run with a server and two clients. Prices, energy, accuracy and robustness differ in every round."""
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
            header = {"v": 1, "federation": name, "node": node, "role": "server" if is_server else "client"}
            batch = header | {"stream": node, "seq": number, "events": [event | shared for event in events]}
            yield Record(name, json.dumps(batch).encode())


def _cpu_seconds(work: Callable[[], object]) -> float:
    start = time.process_time()
    work()
    return time.process_time() - start


def _compare(store: str, settings: Settings, pipeline: Pipeline, rounds: int) -> list[dict]:
    series, profile = pipeline.series, pipeline.scorer.profile
    live, results, moving = [], deque(maxlen=1), WhatIf(profile)
    moving.move([("ZA", "CH")])
    snapshots = Timeline(series, _NAME, settings.window_rounds).replay()
    rows = (score_row(one, profile, settings.window_rounds, is_last=one.row.round == rounds) for one in snapshots)
    singly = _cpu_seconds(lambda: live.extend(row.window.trust_score for row in rows))
    turns = [
        (
            _cpu_seconds(lambda: deque(series.rounds(_NAME), maxlen=0)),
            _cpu_seconds(lambda: results.extend(rescored(settings, _NAME, WhatIf(profile)))),
        )
        for _ in range(_REPEATS)
    ]
    if len(live) != rounds or not (results[0].frame["window_trust"] - live).abs().le(1e-9).all():
        raise AssertionError("The rescored rounds are not the live ones.")
    started = time.monotonic()
    rescored(settings, _NAME, WhatIf(profile))
    waited = time.monotonic() - started
    moves = [
        (
            _cpu_seconds(lambda: deque(series.round_parts(_NAME, "site", 1, rounds), maxlen=0)),
            _cpu_seconds(lambda: rescored(settings, _NAME, moving)),
        )
        for _ in range(_MOVES)
    ]
    sites, repricing = map(median, zip(*moves, strict=True))
    reading, rescoring = map(median, zip(*turns, strict=True))
    return [
        figure(f"{store}: speed-up over scoring each round singly", singly / rescoring, "ratio", least=20),
        figure(f"{store}: rescoring over only reading", rescoring / reading, "ratio", most=2),
        figure(f"{store}: rescoring {rounds:,} rounds", rescoring, "CPU s"),
        figure(f"{store}: the same by the clock", waited, "s"),
        figure(f"{store}: with --move", repricing, "CPU s"),
        figure(f"{store}: with --move, over reading rounds and sites", repricing / (reading + sites), "ratio", most=2),
    ]


def _embedded(rounds: int, folder: str | None) -> list[dict]:
    with tempfile.TemporaryDirectory() as scratch:
        settings, waiting = load_settings(data_dir=folder or scratch, url=""), records(rounds)
        with closing(open_pipeline(settings)) as pipeline:
            if not pipeline.series.federations():
                while piece := list(islice(waiting, 30_000)):
                    pipeline.log.send(piece)
            pipeline.catch_up(scores=False)
            return _compare("embedded", settings, pipeline, rounds)


def _influxdb(rounds: int) -> list[dict]:
    with servers() as stack, deployment(stack) as deployed:
        deployed.start(*FEDGAUGE, "process")
        deployed.produce([(_NAME, record.payload) for record in records(rounds)])
        deployed.wait_for_commits()
        return _compare("InfluxDB", deployed.settings, deployed.pipeline, rounds)


def measure(rounds: int = 100_000, folder: str | None = None) -> list[dict]:
    """Measure rescoring from the embedded store and from InfluxDB, and return the figures."""
    return _embedded(rounds, folder) + _influxdb(rounds)


if __name__ == "__main__":
    show(measure(*map(int, sys.argv[1:2]), *sys.argv[2:3]))
