"""The time from a round's last event until its score is served. See docs/performance.md."""

import math
import threading
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from random import Random

from load import Federation
from rig import FEDGAUGE, Deployment, deployment, figure, servers, show

from fedgauge.transports.transport import Record

CLIENTS, ROUNDS = 1000, 100
BASELINE_ROUNDS = 20
NEIGHBOUR_SECONDS = 2
_WARM_UP_ROUNDS = 3


def measure() -> list[dict]:
    """Measure the latency, embedded and on the cluster, and return the figures."""
    with deployment(None) as embedded:
        embedded.serve("up")
        figures = _figures("embedded", embedded, p99_seconds=1)
    with servers() as stack, deployment(stack) as cluster:
        cluster.start(*FEDGAUGE, "process")
        cluster.serve("serve")
        return figures + _figures("cluster", cluster, p99_seconds=3)


def _figures(kind: str, deployed: Deployment, p99_seconds: float) -> list[dict]:
    alone = _latencies(deployed, Federation("alone", 1), BASELINE_ROUNDS)
    crowd = _latencies(deployed, Federation("crowd", CLIENTS), ROUNDS)
    with _neighbour(deployed):
        shared = _latencies(deployed, Federation("shared", CLIENTS), ROUNDS)
    return [
        figure(f"latency, {kind}, 1 client, p50", _percentile(alone, 50), "s"),
        figure(f"latency, {kind}, {CLIENTS:,} clients, p50", _percentile(crowd, 50), "s"),
        figure(f"latency, {kind}, {CLIENTS:,} clients, p99", _percentile(crowd, 99), "s", most=p99_seconds),
        figure(f"latency, {kind}, beside another run, p50", _percentile(shared, 50), "s"),
        figure(f"latency, {kind}, beside another run, p99", _percentile(shared, 99), "s", most=p99_seconds),
    ]


@contextmanager
def _neighbour(deployed: Deployment) -> Iterator[None]:
    """Keep a run of one client going for the length of the block, so that the two have to take turns."""
    federation, stop = Federation("neighbour", 1), threading.Event()

    def train() -> None:
        while not stop.wait(NEIGHBOUR_SECONDS):
            deployed.pipeline.log.send([Record(federation.name, payload) for payload in federation.next_round()])

    with ThreadPoolExecutor(1) as thread:
        training = thread.submit(train)
        try:
            yield
        finally:
            stop.set()
        training.result()
    deployed.wait_until_served(federation)
    deployed.check(federation)


def _latencies(deployed: Deployment, federation: Federation, rounds: int) -> list[float]:
    """Each round's latency in the worst case: all its batches come at once, so the last waits behind the others."""
    random, seconds = Random(0), []

    for _ in range(_WARM_UP_ROUNDS + rounds):
        *others, last = (Record(federation.name, payload) for payload in federation.next_round())
        time.sleep(random.uniform(0, 0.1))  # or the rounds would fall into step with the services' polling
        deployed.pipeline.log.send(others)
        sent = time.perf_counter()
        deployed.pipeline.log.send([last])
        deployed.wait_until_served(federation)
        seconds.append(time.perf_counter() - sent)
    deployed.check(federation)
    return seconds[_WARM_UP_ROUNDS:]


def _percentile(values: list[float], percent: int) -> float:
    return sorted(values)[math.ceil(len(values) * percent / 100) - 1]


if __name__ == "__main__":
    show(measure())
