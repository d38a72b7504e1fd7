"""A small run's delay while another federation makes long work. See docs/performance.md."""

import json
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta
from random import Random
from statistics import median

from load import Federation
from rig import FEDGAUGE, Deployment, deployment, figure, servers, show

from fedgauge.infra.kafka.topics import partition_of
from fedgauge.transports.kafka import EVENT_PARTITIONS, routing_key
from fedgauge.transports.transport import Record

LONG_ROUNDS = 10_000
IMPORTED_CLIENTS, IMPORTED_ROUNDS = 1000, 30
ROUNDS_IN_ONE_BATCH = 8000
_USUAL_ROUNDS = 30
_MOST_DELAY = 3


def measure() -> list[dict]:
    """Measure the delays, embedded and on the cluster, and return the figures."""
    with deployment(None) as embedded:
        embedded.serve("up")
        figures = _figures("embedded", embedded)
    with servers() as stack, deployment(stack) as cluster:
        cluster.start(*FEDGAUGE, "process")
        cluster.serve("serve")
        return figures + _figures("cluster", cluster)


class _Bystander:
    """A run of one client, whose rounds are timed from being sent until the service gives their scores."""

    def __init__(self, deployed: Deployment) -> None:
        self._deployed, self.federation, self._random = deployed, Federation("bystander", 1), Random(0)

    def delay(self) -> float:
        """The seconds that the next round takes."""
        records = [Record(self.federation.name, payload) for payload in self.federation.next_round()]
        time.sleep(self._random.uniform(0.05, 0.15))  # or the rounds would fall into step with the services' polling
        sent = time.perf_counter()
        self._deployed.pipeline.log.send(records)
        self._deployed.wait_until_served(self.federation)
        return time.perf_counter() - sent

    def delays_during(self, work: Callable[[], object]) -> list[float]:
        """The delays from the start of some work until the services have done all that it caused."""
        with ThreadPoolExecutor(1) as thread:
            working, delays = thread.submit(work), [self.delay()]
            while not working.done():
                delays.append(self.delay())
            working.result()
        return delays


def _figures(kind: str, deployed: Deployment) -> list[dict]:
    bystander, long = _Bystander(deployed), Federation(_beside_the_bystander("long"), 1)
    imported, path = Federation(_beside_the_bystander("imported"), IMPORTED_CLIENTS), deployed.folder / "import.jsonl"
    path.write_bytes(b"\n".join(imported.next_rounds(IMPORTED_ROUNDS)))

    def until_scored(name: str, is_done: Callable[..., bool]) -> None:
        deployed.wait(lambda: (last := deployed.pipeline.series.last_score(name, "default")) and is_done(last))
        deployed.get(f"{name}/incidents")

    def send(run: Federation, payloads: list[bytes]) -> None:
        deployed.produce([(run.name, payload) for payload in payloads])
        until_all_of(run)

    def until_all_of(run: Federation) -> None:
        def has_all(last) -> bool:
            kwh = sum(last.cumulative.energy_kwh[phase] for phase in ("training", "aggregation"))
            return not last.open and abs(kwh - run.kwh) < 1e-9 * run.kwh

        until_scored(run.name, has_all)

    def command(*arguments: object) -> None:
        if deployed.run(*FEDGAUGE, *arguments):
            raise RuntimeError(f"{arguments[0]} failed:\n{(deployed.folder / 'log').read_text()[-3000:]}")

    def one_batch(name: str, step: int, apart: timedelta) -> None:
        name = _beside_the_bystander(name)
        deployed.produce([(name, _batch_of_rounds(name, step, apart))])
        until_scored(name, lambda last: last.round == step * ROUNDS_IN_ONE_BATCH)

    send(long, long.next_rounds(LONG_ROUNDS))
    bystander.delay()
    usual = [bystander.delay() for _ in range(_USUAL_ROUNDS)]
    works = {
        "a late event for round 1": lambda: send(long, long.late(1)),
        "an import": lambda: (command("import", path), until_all_of(imported)),
        "a rebuild": lambda: command("rebuild", long.name),
        "one batch of rounds a week apart": lambda: one_batch("weeks", 1, timedelta(weeks=1)),
        "one batch of rounds 1000, 2000, …": lambda: one_batch("thousands", 1000, timedelta(seconds=1)),
        "a delete": lambda: command("delete", imported.name, "--yes"),
    }
    figures = [
        figure(f"{kind}: usual delay, median", median(usual), "s"),
        figure(f"{kind}: usual delay, longest", max(usual), "s"),
    ]
    for name, work in works.items():
        delays = bystander.delays_during(work)
        figures += [
            figure(
                f"{kind}, {name}: median of {len(delays)}", median(delays) / median(usual), "times", most=_MOST_DELAY
            ),
            figure(f"{kind}, {name}: longest", max(delays) / median(usual), "times", most=_MOST_DELAY),
        ]
    for run in (bystander.federation, long):
        deployed.check(run)
    return figures


def _beside_the_bystander(name: str) -> str:
    """A name that Kafka puts in the bystander's partition, which is the hardest case."""
    wanted = partition_of(routing_key("bystander"), EVENT_PARTITIONS)
    names = (f"{name}-{number}" for number in range(1000))
    return next(one for one in names if partition_of(routing_key(one), EVENT_PARTITIONS) == wanted)


def _batch_of_rounds(name: str, step: int, apart: timedelta) -> bytes:
    start, transfer = datetime(2020, 1, 1, tzinfo=UTC), {"type": "transfer", "direction": "uplink", "bytes": 1}
    events = [
        transfer | {"at": (start + number * apart).isoformat(), "round": number * step}
        for number in range(1, ROUNDS_IN_ONE_BATCH + 1)
    ]
    header = {"v": 1, "federation": name, "node": "a", "role": "client", "stream": "a", "seq": 1}
    return json.dumps(header | {"events": events}, separators=(",", ":")).encode()


if __name__ == "__main__":
    show(measure())
