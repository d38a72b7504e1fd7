"""Which of Flower's runtimes or workflows has called us. Flower gives a mod or a strategy no sign of it."""

import inspect
import os
import secrets
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path

from fedgauge.collectors.meters.processes import TreeClock
from fedgauge.collectors.notices import contained
from fedgauge.collectors.relay.formats import WorkerTime


def is_called_from(package: str) -> bool:
    """Whether any caller is in a module whose name begins with `package`."""
    frame = inspect.currentframe()
    while frame and not str(frame.f_globals.get("__name__")).startswith(package):
        frame = frame.f_back
    return frame is not None


def lives_for_one_message() -> bool:
    """Whether this is a process of the deployment runtime, which starts one for each message."""
    return Path(sys.argv[0]).stem == "flwr-clientapp"


class SimulationWorker:
    """One of the simulation's processes, which plays many sites in turn, and the CPU time that none of them used."""

    def __init__(self) -> None:
        self._id, self._clock, self._in_tasks = secrets.token_hex(4), TreeClock(), 0.0

    @contextmanager
    def task(self) -> Iterator[None]:
        """Count the block as a site's work."""
        started = None
        with contained("simulation's CPU time"):
            started = self._clock()
        try:
            yield
        finally:
            with contained("simulation's CPU time"):
                self._in_tasks += 0.0 if started is None else self._clock() - started

    def time(self) -> WorkerTime:
        """Its CPU time since it started."""
        outside = max(0.0, self._clock() - self._in_tasks)
        return WorkerTime(id=self._id, in_tasks=round(self._in_tasks, 3), outside=round(outside, 3))


def simulation_worker() -> SimulationWorker | None:
    """This process, if it is one of the Ray actors of Flower's simulation."""
    return _worker(os.getpid()) if is_called_from("flwr.simulation.ray_transport.ray_actor") else None


@cache
def _worker(_pid: int) -> SimulationWorker:
    return SimulationWorker()
