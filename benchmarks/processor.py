"""The processor, from Kafka into InfluxDB, against a plain Quix app and the floor. See docs/performance.md."""

import argparse
import sys
from contextlib import ExitStack
from pathlib import Path
from statistics import median

import psutil
from load import Federation
from rig import FEDGAUGE, cpu_seconds, deployment, figure, servers, show

CLIENTS = 1000
ROUNDS_PER_TURN = 50
TURNS = 5
SINGLE_ROUNDS = 10

_BASELINES = [sys.executable, Path(__file__).with_name("baselines.py")]
_CONTENDERS = {"processor": [*FEDGAUGE, "process"], "plain": [*_BASELINES, "plain"], "floor": [*_BASELINES, "floor"]}

# Events per CPU-second in each turn, by who spent them.
_Rates = list[dict[str, float]]


def measure(rounds_per_turn: int = ROUNDS_PER_TURN, turns: int = TURNS) -> list[dict]:
    """Measure the events per CPU-second of the processor and its baselines, and return the figures."""
    federation = Federation("bench", CLIENTS)
    with servers() as stack, ExitStack() as running:
        influxdb = psutil.Process(stack.status()["influxdb"].pid)
        places = {name: running.enter_context(deployment(stack)) for name in _CONTENDERS}
        processes = {name: places[name].start(*command) for name, command in _CONTENDERS.items()}

        def turn(rounds: int, names: list[str]) -> dict[str, float]:
            """Events per CPU-second. Each contender reads the same records from a topic of its own."""
            before = federation.events
            records = [(federation.name, payload) for payload in federation.next_rounds(rounds)]
            seconds = {}
            for name in names:
                watched = {name: processes[name]} | ({"influxdb": influxdb} if name == "processor" else {})
                start = {key: cpu_seconds(process) for key, process in watched.items()}
                places[name].produce(records)
                places[name].wait_for_commits(name)
                seconds |= {key: cpu_seconds(process) - start[key] for key, process in watched.items()}
            return {name: (federation.events - before) / max(spent, 0.01) for name, spent in seconds.items()}

        turn(2, list(_CONTENDERS))  # so that starting up is not counted
        backlog = [turn(rounds_per_turn, list(_CONTENDERS)) for _ in range(turns)]
        single = [turn(1, ["processor", "plain"]) for _ in range(SINGLE_ROUNDS)]
        places["processor"].check(federation)
    return _figures(backlog, single)


def _figures(backlog: _Rates, single: _Rates) -> list[dict]:
    def rate(turns: _Rates, name: str) -> float:
        return median(turn[name] for turn in turns)

    def ratio(turns: _Rates, name: str) -> float:
        return median(turn["processor"] / turn[name] for turn in turns)

    unit, over_backlog = "events per CPU-second", rate(single, "processor") / rate(backlog, "plain")
    return [
        figure("processor", rate(backlog, "processor"), unit),
        figure("plain Quix app", rate(backlog, "plain"), unit),
        figure("floor", rate(backlog, "floor"), unit),
        figure("InfluxDB, under the processor", rate(backlog, "influxdb"), unit),
        figure("processor, one round at a time", rate(single, "processor"), unit),
        figure("plain Quix app, one round at a time", rate(single, "plain"), unit),
        figure("processor / plain Quix app", ratio(backlog, "plain"), "times", least=1),
        figure("processor / plain Quix app, both one round at a time", ratio(single, "plain"), "times", least=0.6),
        figure("processor, one round at a time / plain Quix app on a backlog", over_backlog, "times", least=0.6),
        figure("processor / floor", ratio(backlog, "floor"), "times"),
    ]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds-per-turn", type=int, default=ROUNDS_PER_TURN)
    parser.add_argument("--turns", type=int, default=TURNS)
    show(measure(**vars(parser.parse_args())))
