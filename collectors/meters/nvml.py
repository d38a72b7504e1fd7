"""NVIDIA GPU energy through NVML: by its energy counter, or else by sampled power."""

import os
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from fedgauge.collectors.meters.meter import Device, Draw, EnergyCounter
from fedgauge.collectors.meters.processes import has_open, tree_pids
from fedgauge.collectors.notices import doubt
from fedgauge.model.units import JOULES_PER_KWH

# The inode that Linux reserves for the host's own PID namespace.
_HOST_PID_NAMESPACE = "pid:[4026531836]"
# The energy counter is updated in steps, and clocks take time to fall, so a shorter gap would show work.
_SHORTEST_GAP_SECONDS = 1.0
_MIG_SHARE = "a MIG slice has no meter of its own, so its GPU's energy is split among the processes that can be seen."
_MIG_MISSING = "the MIG slice could not be metered, so its energy is missing. Set `watts`."


def own_pids() -> set[int] | None:
    """This process tree as NVML names it, or None if it uses CUDA from where host PIDs cannot be known."""
    pids = tree_pids()
    with suppress(OSError):
        if str(Path("/proc/self/ns/pid").readlink()) != _HOST_PID_NAMESPACE:
            return None if any(map(uses_cuda, pids)) else set()
    return pids


def uses_cuda(pid: int) -> bool:
    """Whether a process has started CUDA."""
    return has_open(pid, "nvidia-uvm", "dxg")


def _mig_slice() -> str | None:
    """The MIG slice that CUDA_VISIBLE_DEVICES names. CUDA takes the first, and then no other device."""
    entries = map(str.strip, os.environ.get("CUDA_VISIBLE_DEVICES", "").split(","))
    return next((entry for entry in entries if entry.startswith("MIG-")), None)


def visible_indices(uuids: list[str], setting: str | None) -> list[int]:
    """The GPUs that CUDA_VISIBLE_DEVICES leaves. As in CUDA, the list ends at its first wrong entry."""
    if setting is None:
        return list(range(len(uuids)))
    indices: list[int] = []
    for entry in map(str.strip, setting.split(",")):
        named = [i for i, uuid in enumerate(uuids) if entry == str(i) or (entry and uuid.startswith(entry))]
        if len(named) != 1 or named[0] in indices:
            break
        indices += named
    return indices


@dataclass(slots=True)
class _Gpu:
    handle: Any
    device: Device
    last: float  # joules on the counter, or watts
    last_sample_us: int = 0


class NvmlMeter:
    """A meter of each NVIDIA GPU, shared among the processes on it. `nvml` is the pynvml module, initialised."""

    poll_seconds = 1.0

    def __init__(
        self,
        nvml: Any,
        pids: Callable[[], set[int] | None] = own_pids,
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self._nvml, self._pids, self._clock = nvml, pids, clock
        # A scheduler may deny a job the GPUs of other jobs. CUDA does not count those either.
        asked = (self._ask("HandleByIndex", index) for index in range(nvml.nvmlDeviceGetCount()))
        handles = [handle for handle in asked if handle is not None]
        self._uuids = [_text(nvml.nvmlDeviceGetUUID(handle)) for handle in handles]
        self._gpus = [self._open(index, handle) for index, handle in enumerate(handles)]
        self._last_read = clock()
        self._last_pids: set[int] | None = set()
        self.counters: list[EnergyCounter] = []

    @property
    def devices(self) -> list[Device]:
        return [self._gpus[index].device for index in self._visible()]

    def read(self) -> list[Draw]:
        self.counters = []
        before, self._last_read = self._last_read, self._clock()
        earlier, self._last_pids = self._last_pids, self._pids()
        # A child that has ended since the last read worked for a part of this one's time.
        pids = None if earlier is None or self._last_pids is None else earlier | self._last_pids
        visible = self._visible()
        draws = []
        for index, gpu in enumerate(self._gpus):
            joules = self._lap_joules(gpu, self._last_read - before)
            # CUDA may number GPUs in another order than NVML, so a PID found on any GPU settles it.
            if pids or (pids is None and index in visible):
                share, worked = self._share(gpu, pids)
                if share:
                    draws.append(Draw(gpu.device, joules * share / JOULES_PER_KWH, worked))
                if worked and share and gpu.device.method == "none":
                    doubt(f"{gpu.device.name} reports no power, so its energy is missing. Set `watts`.")
        if _mig_slice() and (pids is None or draws or any(map(uses_cuda, pids))):
            doubt(_MIG_SHARE if draws else _MIG_MISSING)
        return draws

    def _visible(self) -> list[int]:
        # Scripts often set the variable after their imports, so it is read each time.
        name = _mig_slice()
        return visible_indices(self._uuids, self._parent_of(name) if name else os.environ.get("CUDA_VISIBLE_DEVICES"))

    def _parent_of(self, name: str) -> str:
        """The UUID of the GPU that a MIG slice is part of, or "" if that cannot be told."""
        if name.startswith("MIG-GPU-"):  # as drivers before 470 write it
            return name.removeprefix("MIG-").partition("/")[0]
        with suppress(Exception):
            parent = self._nvml.nvmlDeviceGetDeviceHandleFromMigDeviceHandle(self._nvml.nvmlDeviceGetHandleByUUID(name))
            return _text(self._nvml.nvmlDeviceGetUUID(parent))
        return self._uuids[0] if len(self._uuids) == 1 else ""

    def _open(self, index: int, handle: Any) -> _Gpu:
        name = _text(self._nvml.nvmlDeviceGetName(handle))
        millijoules = self._ask("TotalEnergyConsumption", handle)
        if millijoules:
            return _Gpu(handle, Device("gpu", name, "nvml", "measured", index), millijoules / 1000)
        milliwatts = self._ask("PowerUsage", handle)
        if milliwatts is None:
            return _Gpu(handle, Device("gpu", name, "none", "fallback", index), 0.0)
        return _Gpu(handle, Device("gpu", name, "nvml_power", "measured", index), milliwatts / 1000)

    def _lap_joules(self, gpu: _Gpu, seconds: float) -> float:
        counted = gpu.device.method == "nvml"
        reading = self._ask("TotalEnergyConsumption" if counted else "PowerUsage", gpu.handle)
        before, gpu.last = gpu.last, gpu.last if reading is None else reading / 1000
        if counted and reading is not None:
            uuid = self._uuids[gpu.device.index]
            self.counters.append(EnergyCounter(uuid, gpu.device, gpu.last, shortest_gap_seconds=_SHORTEST_GAP_SECONDS))
        # The counter starts again when the driver is reloaded.
        return max(0.0, gpu.last - before) if counted else (before + gpu.last) / 2 * seconds

    def _share(self, gpu: _Gpu, pids: set[int] | None) -> tuple[float, bool]:
        """Our share of the GPU since the last read, and whether we made it work."""
        listed = self._ask("ComputeRunningProcesses", gpu.handle)
        present = {process.pid for process in listed or []}
        samples = self._ask("ProcessUtilization", gpu.handle, gpu.last_sample_us) or []
        gpu.last_sample_us = max([gpu.last_sample_us, *(sample.timeStamp for sample in samples)])
        active = [sample for sample in samples if sample.smUtil > 0]
        if active and pids is not None:
            share = sum(s.smUtil for s in active if s.pid in pids) / sum(s.smUtil for s in active)
            return share, share > 0
        rates = self._ask("UtilizationRates", gpu.handle)
        busy = bool(active) or bool(rates and rates.gpu)
        if (not listed and rates is None) if pids is None else (listed is None and any(map(uses_cuda, pids))):
            doubt(f"the driver does not say who uses {gpu.device.name}, so its energy may be missing. Set `watts`.")
        if pids is not None:
            return len(present & pids) / max(1, len(present)), busy
        users = len({sample.pid for sample in active}) or len(present) or int(busy)
        return 1 / users if users else 0.0, busy

    def _ask(self, what: str, *arguments: Any) -> Any:
        """None for what this GPU or driver does not support, or has no sample of."""
        try:
            return getattr(self._nvml, f"nvmlDeviceGet{what}")(*arguments)
        except self._nvml.NVMLError:
            return None


def _text(value: str | bytes) -> str:
    return value.decode() if isinstance(value, bytes) else value
