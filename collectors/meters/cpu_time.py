"""CPU time: the meter that works everywhere, and the key by which a host's sensor is shared out."""

import os
from collections.abc import Callable
from pathlib import Path

from fedgauge.collectors.meters.host import HostCpu
from fedgauge.collectors.meters.meter import Device, Draw
from fedgauge.collectors.meters.processes import TreeClock
from fedgauge.model.units import JOULES_PER_KWH


class CpuClock:
    """A stopwatch for CPU time, by default that of this process and its children."""

    def __init__(self, seconds: Callable[[], float] | None = None) -> None:
        self._seconds = seconds or TreeClock()
        self._last = self._seconds()

    def lap(self) -> float:
        """The CPU seconds since the previous call."""
        before, self._last = self._last, self._seconds()
        return max(0.0, self._last - before)


def linux_busy_seconds(stat: Path) -> float:
    """The CPU time of the whole host, from Linux's /proc/stat."""
    with stat.open() as file:
        user, nice, system, _idle, _iowait, irq, softirq = map(int, file.readline().split()[1:8])
    return (user + nice + system + irq + softirq) / os.sysconf("SC_CLK_TCK")


def host_busy_seconds() -> float:
    """The CPU time of the whole host, on any system."""
    import psutil

    times = psutil.cpu_times()
    return float(times.user + times.system + getattr(times, "nice", 0.0))


def host_share(own: CpuClock, host: CpuClock) -> float:
    """Our share of the host's busy time since the previous call."""
    ours, everyones = own.lap(), host.lap()
    # The host's figure moves in ticks of 10 ms, so over a short span it can fall below ours.
    return ours / max(ours, everyones) if ours else 0.0


class CpuTimeMeter:
    """A meter that estimates from CPU time: each busy thread draws its share of the thermal design power."""

    poll_seconds = 30.0

    def __init__(self, cpu: HostCpu, clock: CpuClock) -> None:
        self.devices = [Device("cpu", cpu.name, "cpu_time", "estimated")]
        self._watts = cpu.watts_per_thread
        self._clock = clock

    def read(self) -> list[Draw]:
        return [Draw(self.devices[0], self._clock.lap() * self._watts / JOULES_PER_KWH)]
