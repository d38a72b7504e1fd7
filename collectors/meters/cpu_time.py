"""The meter that works everywhere: CPU time at a share of the thermal design power."""

import os
import time
from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING

from fedgauge.collectors.meters.host import HostCpu
from fedgauge.collectors.meters.meter import Device, Draw
from fedgauge.units import JOULES_PER_KWH

if TYPE_CHECKING:
    import psutil


def descendants() -> list["psutil.Process"]:
    """Live children at any depth, such as a data loader's workers."""
    if hasattr(os, "waitid"):
        try:
            # Reaps nothing. It spares a childless process the scan of every process on the host.
            os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)
        except ChildProcessError:
            return []
    import psutil

    return psutil.Process().children(recursive=True)


def process_tree_seconds() -> float:
    """CPU time of this process and its children, living or ended."""
    ended = os.times()
    seconds = time.process_time() + ended.children_user + ended.children_system
    for child in descendants():
        with suppress(Exception):  # it ended, or belongs to another user
            times = child.cpu_times()
            seconds += times.user + times.system + times.children_user + times.children_system
    return seconds


class CpuClock:
    """CPU seconds between calls."""

    def __init__(self, seconds: Callable[[], float] = process_tree_seconds) -> None:
        self._seconds = seconds
        self._last = seconds()

    def lap(self) -> float:
        before, self._last = self._last, self._seconds()
        # An orphaned grandchild takes its time out of the tree.
        return max(0.0, self._last - before)


class CpuTimeMeter:
    poll_seconds = 30.0

    def __init__(self, cpu: HostCpu, clock: CpuClock) -> None:
        self._device = Device("cpu", cpu.name, "cpu_time", "estimated")
        self._watts = cpu.watts_per_thread
        self._clock = clock

    def read(self) -> list[Draw]:
        return [Draw(self._device, self._clock.lap() * self._watts / JOULES_PER_KWH)]
