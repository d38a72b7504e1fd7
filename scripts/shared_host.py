"""Checks that clients on one host share its energy: four busy processes against one that does all their work.

    python scripts/shared_host.py [SECONDS]

Prints both totals in joules, and their ratio, as JSON. FEDGAUGE_METER and FEDGAUGE_WATTS choose the meter.
"""

import json
import multiprocessing
import sys
import tempfile
import time
from contextlib import closing
from multiprocessing.synchronize import Barrier
from pathlib import Path

from fedgauge import Collector
from fedgauge.model.units import JOULES_PER_KWH
from fedgauge.transports.folder import FolderLog

CLIENTS = 4


def client(folder: str, node: int, cpu_seconds: float, start: Barrier) -> None:
    with Collector("shared-host", node=node, location="CH", url="", data_dir=folder) as collector:
        start.wait(120)
        with collector.training(round=1):
            # Work is counted in CPU time, so that other load on the host does not change how much is done.
            until = time.thread_time() + cpu_seconds
            while time.thread_time() < until:
                sum(range(10_000))
        collector.flush(60)


def measure(clients: int, cpu_seconds: float) -> dict[str, float]:
    context = multiprocessing.get_context("spawn")
    with tempfile.TemporaryDirectory() as folder:
        start = context.Barrier(clients)
        workers = [
            context.Process(target=client, args=(folder, n, cpu_seconds / clients, start)) for n in range(clients)
        ]
        for worker in workers:
            worker.start()
        for worker in workers:
            worker.join()
        with closing(FolderLog(Path(folder))) as log:
            events = [event for batch in log.payloads("shared-host") for event in json.loads(batch)["events"]]
    return {
        "joules": sum(event.get("kwh", 0.0) for event in events) * JOULES_PER_KWH,
        "seconds_per_client": sum(event.get("seconds", 0.0) for event in events) / clients,
    }


if __name__ == "__main__":
    work = float(sys.argv[1]) if sys.argv[1:] else 8.0
    four, one = measure(CLIENTS, work), measure(1, work)
    print(json.dumps({"four": four, "one": one, "ratio": four["joules"] / one["joules"]}))
