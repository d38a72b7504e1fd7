"""The processor, from Kafka into InfluxDB, against a plain Quix app and the floor. See docs/performance.md."""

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

_BASELINES = [sys.executable, Path(__file__).with_name("baselines.py")]
_CONTENDERS = {"processor": [*FEDGAUGE, "process"], "plain": [*_BASELINES, "plain"], "floor": [*_BASELINES, "floor"]}


def measure() -> list[dict]:
    """Measure the events per CPU-second of the processor and its baselines, and return the figures."""
    federation = Federation("bench", CLIENTS)
    rates: dict[str, list[float]] = {name: [] for name in (*_CONTENDERS, "influxdb", "paced")}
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
        for _ in range(TURNS):
            for name, rate in turn(ROUNDS_PER_TURN, list(_CONTENDERS)).items():
                rates[name].append(rate)
        rates["paced"] = [turn(1, ["processor"])["processor"] for _ in range(2 * TURNS)]
        places["processor"].check(federation)

    def ratio(name: str) -> float:
        return median(ours / theirs for ours, theirs in zip(rates["processor"], rates[name], strict=True))

    unit = "events per CPU-second"
    return [
        figure("processor", median(rates["processor"]), unit),
        figure("plain Quix app", median(rates["plain"]), unit),
        figure("floor", median(rates["floor"]), unit),
        figure("InfluxDB, under the processor", median(rates["influxdb"]), unit),
        figure("processor, one round at a time", median(rates["paced"]), unit),
        figure("processor / plain Quix app", ratio("plain"), "times", least=2),
        figure("processor / floor", ratio("floor"), "times", least=1 / 3),
    ]


if __name__ == "__main__":
    show(measure())
