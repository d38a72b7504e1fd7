"""What 2,000 idle federations cost: the services' CPU time, and the routes that cover all of them.

.venv/bin/python benchmarks/fleet.py [FEDERATIONS]

Half of the federations have finished, and half fell silent, so that their alert is firing. The routes are compared with
those of release dd86378, which is taken from the repository's history, and counts and scores the same batches itself.
"""

import json
import re
import socket
import subprocess
import sys
import tarfile
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from statistics import median
from urllib.error import URLError
from urllib.request import Request, urlopen

import psutil
from load import Federation
from rig import FEDGAUGE, Deployment, deployment, figure, servers, show

from fedgauge.infra.stack.local import LocalStack

_RELEASE = "dd86378"
_SILENT_SECONDS = 5
# On the cluster, idle federations get their points for Grafana once a minute.
_IDLE_SECONDS = {"embedded": 15, "cluster": 60}
_ROUTES = {"/metrics": "/metrics", "the list": "/v1/federations", "one forecast": "/v1/federations/run-00000/forecast"}


def _batches(count: int) -> list[tuple[str, bytes]]:
    """One round of two clients for each federation. Every second one then finishes, and the first does not."""
    batches = []
    for number in range(count):
        name = f"run-{number:05}"
        payloads = Federation(name, 2).next_round()
        if number % 2:
            last = json.loads(payloads[-1])
            last["events"].append({"type": "finish", "at": last["events"][0]["at"], "round": 1})
            payloads[-1] = json.dumps(last).encode()
        batches += [(name, payload) for payload in payloads]
    return batches


@contextmanager
def _release() -> Iterator[Path]:
    """The folder from which the release is imported."""
    with tempfile.TemporaryDirectory() as folder:
        archive = Path(folder) / "release.tar"
        subprocess.run(["git", "archive", "--output", archive, _RELEASE], cwd=Path(__file__).parents[1], check=True)
        with tarfile.open(archive) as files:
            files.extractall(folder, filter="data")
        # As an install lays it out.
        package = (Path(folder) / "core").rename(Path(folder) / "fedgauge")
        for name in ("cli", "collectors", "dashboards", "hardware_refs", "infra", "scoring", "stream_processor"):
            (Path(folder) / name).rename(package / name)
        yield Path(folder)


class _Services:
    """`fedgauge up` on a deployment of its own, from this checkout or from `source`, with `count` federations."""

    def __init__(self, deployed: Deployment, count: int, source: Path | None = None) -> None:
        self._deployed, self.count = deployed, count
        with socket.create_server(("127.0.0.1", 0)) as probe:
            port = probe.getsockname()[1]
        self._url = f"http://127.0.0.1:{port}"
        command = ["env", f"PYTHONPATH={source}", *FEDGAUGE] if source else FEDGAUGE
        deployed.produce(_batches(count))
        self.process = deployed.start(*command, "up", "--port", port, alert_silent_seconds=_SILENT_SECONDS)

    def timed(self, route: str, **headers: str) -> tuple[float, bytes]:
        """The seconds from asking for a route to having read its answer, and that answer."""
        began = time.perf_counter()
        with urlopen(Request(self._url + route, headers=headers), timeout=300) as reply:
            body = reply.read()
        return time.perf_counter() - began, body

    def wait_until_idle(self) -> None:
        """Wait until every federation has been scored, and has finished or has its alert on silence."""

        def is_idle() -> bool:
            try:
                alerts = json.loads(self.timed("/v1/alerts")[1])
            except (URLError, ConnectionError):
                return False
            silent = [one for one in alerts if (one["name"], one["state"]) == ("federation_silent", "firing")]
            if len(silent) != self.count - self.count // 2:
                return False
            listed = json.loads(self.timed("/v1/federations")[1])
            return [row["finished"] for row in listed] == [bool(number % 2) for number in range(self.count)]

        # Asking the release for its alerts takes seconds, which its scorer would lack.
        if self._deployed.settings.destination == "kafka":
            self._deployed.wait(lambda: self._deployed.pipeline.settled(scores=True), step=1)
        self._deployed.wait(is_idle, step=2)

    def wait_for_grafanas_points(self) -> None:
        from fedgauge.infra.influx.client import Influx

        influx = Influx(self._deployed.settings)
        is_idle = '("troubles" =~ /federation_silent/ OR "state" =~ /finished/) AND "standing_incidents" >= 0'
        query = f'SELECT count("urgency") FROM "run" WHERE {is_idle} AND time >= 0'
        self._deployed.wait(lambda: sum(count for _, count in influx.query(query)) == self.count, step=1)
        influx.close()


def _cores(processes: Sequence[psutil.Process], seconds: float) -> list[float]:
    """The share of a core that each process takes, over the same stretch of time."""

    def used() -> list[float]:
        return [sum(process.cpu_times()[:2]) for process in processes]

    began, before = time.monotonic(), used()
    time.sleep(seconds)
    return [(after - earlier) / (time.monotonic() - began) for after, earlier in zip(used(), before, strict=True)]


def _shapes(metrics: bytes) -> set[tuple[bytes, ...]]:
    """Each metric's name with its labels' names. Their values depend on the default profile, which has changed."""
    lines = {re.sub(rb'="[^"]*"', b"", line).partition(b" ")[0] for line in metrics.splitlines()}
    return {tuple(re.findall(rb"\w+", line)) for line in lines}


def _fleet(mode: str, stack: LocalStack | None, count: int, release: Path) -> list[dict]:
    with deployment(stack) as deployed:
        with ExitStack() as running:
            one, many = (_Services(running.enter_context(deployment(stack)), size) for size in (1, count))
            for services in (one, many):
                services.wait_until_idle()
                if stack:
                    services.wait_for_grafanas_points()
            first, our_metrics = many.timed("/metrics")
            ours = {name: median(many.timed(route)[0] for _ in range(5)) for name, route in _ROUTES.items()}
            zipped = median(many.timed("/metrics", **{"Accept-Encoding": "gzip"})[0] for _ in range(5))
            # The release makes its own file, since it cannot read a later version's.
            deployed.pipeline.close()
            for path in deployed.settings.data_dir.glob("series.db*"):
                path.unlink()
            # It counts its batches meanwhile, which takes about as long. Routes are timed while nothing else is busy.
            released = _Services(deployed, count, release)
            alone, crowded = _cores([one.process, many.process], _IDLE_SECONDS[mode])
        released.wait_until_idle()
        theirs = {name: released.timed(route)[0] for name, route in _ROUTES.items()}
        again, their_metrics = released.timed("/metrics")
    scrape = theirs["/metrics"] = min(again, theirs["/metrics"])
    if b"fedgauge_age_seconds" in their_metrics:
        raise AssertionError("The release has no such metric, so this checkout was run in its place.")
    if lacking := _shapes(their_metrics) - _shapes(our_metrics):
        raise AssertionError(f"/metrics lacks these of the release: {lacking}")

    figures = [
        figure(f"{mode}: the services with one idle federation", alone, "cores"),
        figure(f"{mode}: with {count:,} over that", crowded / alone, "ratio", most=2),
    ]
    for name, seconds in ours.items():
        figures.append(figure(f"{mode}: {name} with {count:,} federations", 1000 * seconds, "ms"))
        most = 0.1 if name == "/metrics" else None
        figures.append(figure(f"{mode}: {name}, over {_RELEASE}'s time", seconds / theirs[name], "ratio", most=most))
    return [
        *figures,
        figure(f"{mode}: /metrics with gzip, over {_RELEASE}'s without", zipped / scrape, "ratio", most=0.1),
        figure(f"{mode}: the first /metrics, over the same", first / scrape, "ratio"),
        figure(f"{mode}: the size of /metrics, over {_RELEASE}'s", len(our_metrics) / len(their_metrics), "ratio"),
    ]


def measure(count: int = 2000) -> list[dict]:
    """Measure the embedded pipeline and the cluster, and return the figures."""
    with _release() as release:
        embedded = _fleet("embedded", None, count, release)
        with servers() as stack:
            return embedded + _fleet("cluster", stack, count, release)


if __name__ == "__main__":
    show(measure(*map(int, sys.argv[1:2])))
