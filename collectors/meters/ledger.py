"""Shares one process's energy among its open spans, so that clients run as threads count it once."""

import os
import sys
import threading
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from fedgauge.collectors.meters.cpu_time import CpuClock, CpuTimeMeter
from fedgauge.collectors.meters.host import HostCpu, host_cpu
from fedgauge.collectors.meters.meter import Device, Draw, Meter
from fedgauge.collectors.meters.nvml import NvmlMeter
from fedgauge.collectors.meters.rapl import RaplMeter


@dataclass(eq=False)
class Account:
    """What one span has used and not yet reported."""

    draws: dict[Device, Draw] = field(default_factory=dict)


class Ledger:
    def __init__(self, meters: Sequence[Meter]) -> None:
        self._meters = meters
        self._accounts: list[Account] = []
        self._lock = threading.RLock()
        self.poll_seconds = min(meter.poll_seconds for meter in meters)

    def open(self) -> Account:
        with self._lock:
            self.poll()
            self._accounts.append(Account())
            return self._accounts[-1]

    def poll(self) -> None:
        """Read the meters, and split the reading evenly. With no span open, it belongs to nobody."""
        with self._lock:
            for meter in self._meters:
                for draw in meter.read():
                    for account in self._accounts:
                        before = account.draws.get(draw.device, Draw(draw.device, 0.0, worked=False))
                        kwh = before.kwh + draw.kwh / len(self._accounts)
                        account.draws[draw.device] = Draw(draw.device, kwh, before.worked or draw.worked)

    def take(self, account: Account, *, close: bool) -> list[Draw]:
        """What the account has used since the last take."""
        with self._lock:
            try:
                self.poll()
            finally:
                if close:
                    self._accounts.remove(account)
            draws, account.draws = account.draws, {}
            return list(draws.values())


def best_meters(cpu: HostCpu) -> list[Meter]:
    """Hardware counters where this process may read them, and CPU time otherwise."""
    meters: list[Meter] = []
    try:
        meters.append(RaplMeter(cpu.name, CpuClock()))
    except (OSError, ValueError):
        meters.append(CpuTimeMeter(cpu, CpuClock()))
    if sys.platform == "win32" or any(Path(node).exists() for node in ("/dev/nvidiactl", "/dev/dxg")):
        import pynvml

        with suppress(pynvml.NVMLError):
            pynvml.nvmlInit()
            meters.append(NvmlMeter(pynvml))
    return meters


# By process id, because a forked child has clocks of its own.
_LEDGERS: dict[int, Ledger] = {}


def process_ledger(data_dir: Path) -> Ledger:
    pid = os.getpid()
    return _LEDGERS.get(pid) or _LEDGERS.setdefault(pid, Ledger(best_meters(host_cpu(data_dir))))
