"""How long a carbon statement takes, against the report of the same run.

.venv/bin/python benchmarks/statement.py [ROUNDS]
"""

import json
import math
import sys
import time
from collections.abc import Callable, Iterator
from datetime import UTC, datetime
from itertools import islice
from random import Random
from statistics import median

from rig import FEDGAUGE, Deployment, deployment, figure, servers, show

from fedgauge.dashboards.statement.formats import FORMATS
from fedgauge.infra.stack.local import LocalStack
from fedgauge.scoring.scoreboard import Scoreboard

_ROUND_SECONDS = 15
_REGIONS = ("DE", "ZA", "CH", "ES", "PL")


def _batches(name: str, rounds: int, clients: int) -> Iterator[bytes]:
    """A run that gives every part of a statement work: hourly grids, stragglers, and an accuracy that keeps rising."""
    random, nodes = Random(1), [f"c{index}" for index in range(clients)]
    for number in range(1, rounds + 1):
        start = 1_780_000_000 + _ROUND_SECONDS * number
        for index, node in enumerate([*nodes, "server"]):
            is_server, seconds = node == "server", random.uniform(2, 12)
            g_per_kwh = 400 + 200 * math.sin(start / 86_400 * math.tau + index)
            machine = {"id": node} | ({"idle_watts": 40.0, "idle_source": "measured"} if index % 2 else {})
            work = {"phase": "aggregation" if is_server else "training", "kwh": seconds / 3e4, "seconds": seconds}
            events = [
                {"type": "hardware", "processors": [{"kind": "cpu", "name": "AMD EPYC 7B12"}], "machine": machine},
                {"type": "grid", "region": _REGIONS[index % 5], "g_per_kwh": g_per_kwh, "source": "series"},
                {"type": "energy", **work} | ({} if is_server else {"samples": 500}),
                {"type": "transfer", "direction": "downlink" if is_server else "uplink", "bytes": 10**6},
            ]
            if is_server:
                events += [{"type": "round_start", "selected": nodes, "at": _time(start)}, {"type": "round_end"}]
                events.append({"type": "evaluation", "accuracy": 0.1 + 0.85 * number / rounds})
            shared = {"at": _time(start + (14 if is_server else seconds)), "round": number}
            header = {"v": 1, "federation": name, "node": node, "role": "server" if is_server else "client"}
            yield json.dumps(header | {"stream": node, "seq": number, "events": [shared | e for e in events]}).encode()


def _time(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).isoformat()


def _seconds(work: Callable[[], object]) -> float:
    began = time.perf_counter()
    work()
    return time.perf_counter() - began


def _compare(what: str, report: Callable[[], object], statement: Callable[[], object], turns: int) -> list[dict]:
    reports, statements = map(
        median, zip(*((_seconds(report), _seconds(statement)) for _ in range(turns)), strict=True)
    )
    return [
        figure(f"{what}: report", 1000 * reports, "ms"),
        figure(f"{what}: statement over that", statements / reports, "ratio", most=2),
    ]


def _one_run(store: str, deployed: Deployment, rounds: int, clients: int) -> list[dict]:
    name, pipeline = f"{rounds}x{clients}", deployed.pipeline
    board, what = Scoreboard(pipeline.series, pipeline.scorer), f"{store}, {rounds:,} rounds of {clients:,} clients"
    found, report = board.statement(name), board.report(name)
    if found["rounds"] != rounds or found["total_g"] != report["footprint"]["total_g"] or not found["stragglers"]:
        raise AssertionError(f"The statement of {name} is not that of the run.")
    pipeline.scorer.watcher.save()

    def command(which: str) -> None:
        if deployed.run(*FEDGAUGE, which, name):
            raise RuntimeError((deployed.folder / "log").read_text()[-3000:])

    def served() -> str:
        return FORMATS["markdown"].render(board.statement(name))

    return [
        *_compare(f"{what}, in a service", lambda: json.dumps(board.report(name)), served, 15),
        *_compare(f"{what}, as a command", lambda: command("report"), lambda: command("statement"), 3),
    ]


def _store(store: str, stack: LocalStack | None, longest: int) -> list[dict]:
    runs = [(100, 10), (5, 5000), (longest, 2)]
    with deployment(stack) as deployed:
        deployed.start(*FEDGAUGE, "process")
        for rounds, clients in runs:
            waiting = _batches(name := f"{rounds}x{clients}", rounds, clients)
            while piece := list(islice(waiting, 30_000)):
                deployed.produce([(name, payload) for payload in piece])
        deployed.wait(lambda: deployed.pipeline.settled(scores=False), step=2)
        return [one for rounds, clients in runs for one in _one_run(store, deployed, rounds, clients)]


def measure(rounds: int = 100_000) -> list[dict]:
    """Measure statements from the embedded store and from InfluxDB, and return the figures."""
    embedded = _store("embedded", None, rounds)
    with servers() as stack:
        return embedded + _store("InfluxDB", stack, rounds)


if __name__ == "__main__":
    show(measure(*map(int, sys.argv[1:2])))
