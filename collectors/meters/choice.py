"""Which meters a process uses: the user's own, else hardware counters, else CodeCarbon's sensors, else CPU time."""

import os
import sys
from collections.abc import Callable, Hashable
from functools import cache, partial
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from fedgauge.collectors.meters.cpu_time import CpuClock, CpuTimeMeter, host_busy_seconds, linux_busy_seconds
from fedgauge.collectors.meters.gaps import Gaps
from fedgauge.collectors.meters.host import HostCpu, host_cpu
from fedgauge.collectors.meters.idle import IdleWatch
from fedgauge.collectors.meters.ledger import Ledger
from fedgauge.collectors.meters.meter import Device, Draw, HasCounters, Meter
from fedgauge.collectors.meters.own_machine import powered_machine
from fedgauge.collectors.meters.rapl import RaplMeter
from fedgauge.collectors.meters.time_share import TimeShare
from fedgauge.collectors.notices import doubt, warn_once
from fedgauge.errors import SettingsError
from fedgauge.settings import Settings

if TYPE_CHECKING:
    from fedgauge.collectors.meters.nvml import NvmlMeter
    from fedgauge.collectors.meters.tracker import Tracker

OwnMeter = Callable[[], float]

_ALLOW_RAPL = "`sudo chmod a+r /sys/class/powercap/intel-rapl:*/energy_uj`"
_NO_GPU_METER = "the machine has a GPU whose meter did not start, so any GPU energy is missing."


class MeterChoice(NamedTuple):
    """The ledger over the chosen meters, and advice on what would make their figures better."""

    ledger: Ledger
    advice: list[str]


class FallbackMeter:
    """A meter with a fallback, which stands in under its own name for the readings that the first one misses."""

    def __init__(self, meter: Meter, fallback: Meter) -> None:
        self._meter, self._fallback = meter, fallback
        self._failed = False
        self.poll_seconds = meter.poll_seconds

    @property
    def devices(self) -> list[Device]:
        return self._meter.devices

    def read(self) -> list[Draw]:
        fallback, failed_before, self._failed = self._fallback.read(), self._failed, False
        try:
            draws = self._meter.read()
        except Exception as error:
            self._failed = True
            doubt(f"the {self.devices[0].method} meter failed, so CPU time stands in.", error)
            return fallback
        # The first reading after a failure reaches back over time that the fallback has already counted.
        return fallback if failed_before else draws


def choose_meters(settings: Settings, own: OwnMeter | None = None, root: Path = Path("/")) -> MeterChoice:
    """Choose this machine's best meters. Raises SettingsError if one that was asked for cannot be used."""
    cpu, apart = host_cpu(settings.data_dir), powered_machine(settings.machine)
    time_share = apart.time_share(settings.data_dir) if apart else TimeShare(settings.data_dir)
    estimate = CpuTimeMeter(cpu, CpuClock())
    advice: list[str] = []
    if own or settings.watts is not None:
        from fedgauge.collectors.meters.machine import MachineMeter, constant_draw

        device = Device("cpu", cpu.name, *(("own_meter", "measured") if own else ("watts", "declared")))
        try:
            machine = MachineMeter(device, own or constant_draw(settings.watts or 0), time_share, _nvidia(root, []))
        except Exception as error:
            raise SettingsError(f"meter: the function must return the joules used so far, but: {error}") from error
        idle = _idle_watch([machine] if own else [], settings.data_dir, root)
        return MeterChoice(Ledger([FallbackMeter(machine, estimate)], time_share, idle=idle), advice)

    sensor = _cpu_sensor(settings.meter, cpu, root, advice)
    meters: list[Meter] = [FallbackMeter(sensor, estimate) if sensor else estimate]
    missing: list[str] = []
    nvidia = _nvidia(root, missing)
    amd = None if nvidia else _amd(root, time_share, missing)
    for problem in missing:
        warn_once("gpu", problem)
    meters += filter(None, (nvidia, amd))
    # CodeCarbon's sensors are left out: some are sampled every few seconds, which would put work into the gaps.
    counting: list[HasCounters] = [sensor] if isinstance(sensor, RaplMeter) else []
    idle = _idle_watch([*counting, nvidia] if nvidia else counting, settings.data_dir, root)
    return MeterChoice(
        Ledger(meters, time_share if amd else None, [_NO_GPU_METER] if missing else [], idle), advice + missing
    )


def _idle_watch(meters: list[HasCounters], data_dir: Path, root: Path) -> IdleWatch | None:
    if not meters:
        return None
    stat = root / "proc/stat"
    return IdleWatch(meters, Gaps(data_dir), partial(linux_busy_seconds, stat) if stat.exists() else host_busy_seconds)


def _cpu_sensor(choice: str, cpu: HostCpu, root: Path, advice: list[str]) -> Meter | None:
    if choice in ("auto", "rapl"):
        try:
            return RaplMeter(cpu.name, CpuClock(), root)
        except PermissionError:
            problem = f"The RAPL counters are closed to this user. Until the next boot, {_ALLOW_RAPL} opens them."
        except (OSError, ValueError):
            problem = "This machine shows no RAPL counters. If you know its draw under load, set FEDGAUGE_WATTS."
        if choice == "rapl":
            raise SettingsError(f"meter: {problem}")
        if not cpu.codecarbon_sensor:
            advice.append(problem)
            return None
    if choice == "cpu_time":
        return None
    try:
        from fedgauge.collectors.meters.tracker import TrackerCpuMeter

        return TrackerCpuMeter(cpu.name, _tracker(os.getpid()), CpuClock())
    except Exception as error:
        if choice == "codecarbon":
            raise SettingsError(f"meter: CodeCarbon's tracker did not start ({error}). Use 'auto'.") from error
        advice.append(f"CodeCarbon's tracker did not start ({error}). If you know the draw, set FEDGAUGE_WATTS.")
        return None


def _nvidia(root: Path, missing: list[str]) -> "NvmlMeter | None":
    has_driver = (root / "dev/nvidiactl").exists()
    if not (has_driver or sys.platform == "win32" or (root / "dev/dxg").exists()):
        return None
    try:
        import pynvml

        from fedgauge.collectors.meters.nvml import NvmlMeter

        pynvml.nvmlInit()
        return NvmlMeter(pynvml)
    except Exception as error:
        if has_driver:
            missing.append(f"NVML did not start ({error}), so GPU energy is missing. Check that `nvidia-smi` runs.")
        return None


def _amd(root: Path, time_share: TimeShare, missing: list[str]) -> Meter | None:
    # Built-in Radeon graphics have /dev/kfd too, so it alone does not mean that anyone computes on them.
    if not (root / "dev/kfd").exists() or not ((root / "opt/rocm").exists() or find_spec("amdsmi")):
        return None
    try:
        from fedgauge.collectors.meters.tracker import TrackerGpuMeter

        return TrackerGpuMeter(_tracker(os.getpid()), time_share)
    except Exception as error:
        missing.append(f"AMD GPU energy is missing ({error}). Run `pip install amdsmi`, or set FEDGAUGE_WATTS.")
        return None


@cache
def _tracker(_pid: int) -> "Tracker":
    from fedgauge.collectors.meters.tracker import Tracker

    return Tracker()


_LEDGERS: dict[object, Ledger] = {}


def process_ledger(settings: Settings, own: OwnMeter | None = None) -> Ledger:
    """This process's ledger for these meter settings.

    Collectors with the same settings share it. A forked child has clocks, and so a ledger, of its own.
    """
    shares_by_folder = own or settings.watts is not None
    shared_by = shares_by_folder and (settings.data_dir, _identity(own), powered_machine(settings.machine))
    key = (os.getpid(), settings.meter, settings.watts, shared_by)
    return _LEDGERS.get(key) or _LEDGERS.setdefault(key, choose_meters(settings, own).ledger)


def _identity(own: OwnMeter | None) -> object:
    # The ledger keeps the function alive, so its id is never used again.
    return own if isinstance(own, Hashable) else id(own)
