"""Real servers and real commands for the benchmarks, and the form of their results."""

import json
import math
import os
import socket
import subprocess
import sys
import tempfile
import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any
from urllib.request import urlopen

import psutil
from confluent_kafka import ConsumerGroupState, Producer
from confluent_kafka.admin import AdminClient
from load import Federation

from fedgauge.infra.kafka import topics as kafka_topics
from fedgauge.infra.pipeline import open_pipeline
from fedgauge.infra.services import wait_until
from fedgauge.infra.stack.local import LocalStack
from fedgauge.settings import load_settings
from fedgauge.transports.transport import Record

FEDGAUGE = [sys.executable, "-P", "-m", "fedgauge.cli"]
_PATIENCE_SECONDS = 1800
_ASK_EVERY_SECONDS = 0.02


def figure(name: str, value: float, unit: str, *, least: float | None = None, most: float | None = None) -> dict:
    """One result, with its target and whether that is met."""
    target, met = None, None
    if least is not None:
        target, met = f"at least {least:.3g}", value >= least
    elif most is not None:
        target, met = f"at most {most:.3g}", value <= most
    return {"name": name, "value": value, "unit": unit, "target": target, "met": met}


def show(figures: list[dict]) -> None:
    """Print figures as JSON."""
    print(json.dumps(figures, indent=1))


def cpu_seconds(process: psutil.Process) -> float:
    """The CPU time of all a process's threads, in user and system mode."""
    return sum(process.cpu_times()[:2])


@contextmanager
def servers() -> Iterator[LocalStack]:
    """Run Kafka and InfluxDB in a temporary folder for the length of the block."""
    # Where scripts/get-servers puts what the machine lacks.
    os.environ["PATH"] += os.pathsep + str(Path(__file__).parents[1] / ".tools" / "bin")
    with tempfile.TemporaryDirectory() as folder:
        stack = LocalStack(Path(folder))
        stack.up(load_settings(), lambda _: None)
        try:
            yield stack
        finally:
            stack.down()


class Deployment:
    """The stores and services of one benchmark: topics and a database on `stack`, or without one a data folder."""

    def __init__(self, folder: Path, stack: LocalStack | None) -> None:
        self.folder, self._running, self.url = folder, [], ""
        self._values = {"data_dir": str(folder / "data"), "url": ""}
        if stack is not None:
            found, name = stack.status(), f"bench_{uuid.uuid4().hex[:8]}"
            self._values |= {"url": found["kafka"].url, "influx_url": found["influxdb"].url}
            self._values |= {"topic_prefix": name, "influx_database": name}
        self.settings = load_settings(**self._values)
        self.pipeline = open_pipeline(self.settings)
        self.pipeline.prepare()

    def start(self, *command: object, **values: object) -> psutil.Popen:
        """Start a command, which runs until the deployment is closed. `values` are further settings."""
        env = {name: value for name, value in os.environ.items() if not name.startswith("FEDGAUGE_")}
        env |= {f"FEDGAUGE_{name.upper()}": str(value) for name, value in (self._values | values).items()}
        with (self.folder / "log").open("ab") as log:
            process = psutil.Popen(list(map(str, command)), env=env, cwd=self.folder, stdout=log, stderr=log)
        self._running.append(process)
        return process

    def run(self, *command: object) -> int:
        """Run a command to its end, and return its exit status."""
        process = self.start(*command)
        self._running.remove(process)  # its end is no failure
        return process.wait()

    def serve(self, command: str) -> psutil.Popen:
        """Start `up` or `serve`, which then listens at `url`."""
        with socket.create_server(("127.0.0.1", 0)) as probe:
            port = probe.getsockname()[1]
        self.url = f"http://127.0.0.1:{port}"
        return self.start(*FEDGAUGE, command, "--port", port)

    def kill(self, process: psutil.Popen) -> None:
        """Kill a command that was started."""
        self._running.remove(process)
        process.kill()
        process.wait()

    def ask(self, route: str) -> Any:
        """The service's answer on a route under /v1."""
        with urlopen(f"{self.url}/v1/{route}") as reply:
            return json.load(reply)

    def get(self, route: str) -> Any:
        return self.ask(f"federations/{route}")

    def produce(self, payloads: Sequence[tuple[str, bytes]]) -> None:
        """Send records, much faster than any contender reads them, so that each works from a backlog."""
        if self.settings.destination != "kafka":
            self.pipeline.log.send([Record(*payload) for payload in payloads])
            return
        config = {"queue.buffering.max.messages": 0, "partitioner": "murmur2", "enable.idempotence": True}
        producer, topic = Producer(config | self._kafka()), self.settings.topic("events")
        for federation, payload in payloads:
            producer.produce(topic, payload, federation)
        if producer.flush(_PATIENCE_SECONDS):
            raise RuntimeError("Kafka did not take the load.")

    def wait(self, condition: Callable[[], object], step: float = 0.25) -> None:
        def ended() -> bool:
            return any(process.poll() is not None for process in self._running)

        if not wait_until(lambda: bool(condition()) or ended(), _PATIENCE_SECONDS, step) or ended():
            raise RuntimeError(f"The run did not finish:\n{(self.folder / 'log').read_text()[-3000:]}")

    def wait_until_served(self, federation: Federation) -> None:
        """Wait until the service gives the score of a federation's latest round, closed and with every client."""

        def is_served() -> bool:
            try:
                rows = self.get(f"{federation.name}/rounds?first={federation.rounds}")
            except OSError:  # the service is starting, or has yet to hear of the federation
                return False
            return any(not row["open"] and row["participants"] == federation.clients for row in rows)

        self.wait(is_served, _ASK_EVERY_SECONDS)

    def wait_for_commits(self, group: str = kafka_topics.PROCESSOR_GROUP) -> None:
        with kafka_topics.consumer(self.settings, group) as client:
            partitions = kafka_topics.partitions(client, self.settings.topic("events"))
            ends = [client.get_watermark_offsets(partition)[1] for partition in partitions]
            self.wait(lambda: [max(0, one.offset) for one in client.committed(partitions)] == ends)

    def wait_for_members(self, count: int) -> None:
        """Wait until so many processors have shared the partitions out."""
        admin, group = AdminClient(self._kafka()), f"{self.settings.topic_prefix}.{kafka_topics.PROCESSOR_GROUP}"

        def are_in() -> bool:
            asked = admin.describe_consumer_groups([group])[group]
            found = None if asked.exception() else asked.result()
            return found is not None and (found.state, len(found.members)) == (ConsumerGroupState.STABLE, count)

        self.wait(are_in)

    def check(self, federation: Federation) -> None:
        """Check that the stored totals equal what was sent: a figure counts only if the work was done."""
        kwh = math.fsum(
            row.sums.get("training_kwh", 0) + row.sums.get("aggregation_kwh", 0)
            for row in self.pipeline.series.rounds(federation.name)
        )
        if not math.isclose(kwh, federation.kwh, rel_tol=1e-9):
            raise RuntimeError(f"{federation.name} sent {federation.kwh} kWh, and the series hold {kwh}.")

    def close(self) -> None:
        for process in self._running:
            if process.poll() is None:
                process.terminate()
        for process in self._running:
            try:
                process.wait(60)
            except (psutil.TimeoutExpired, subprocess.TimeoutExpired):
                process.kill()
        self.pipeline.close()

    def _kafka(self) -> dict[str, Any]:
        # Level 3 leaves out the warning that a new broker is still loading.
        return {"bootstrap.servers": self.settings.brokers, "log_level": 3} | kafka_topics.client_config(self.settings)


@contextmanager
def deployment(stack: LocalStack | None) -> Iterator[Deployment]:
    """A `Deployment` in a temporary folder, for the length of the block."""
    with tempfile.TemporaryDirectory() as folder, closing(Deployment(Path(folder), stack)) as made:
        yield made
