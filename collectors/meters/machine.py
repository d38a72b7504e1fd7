"""The user's own figure for the whole machine: a wattage, or a meter such as a smart plug or a PDU."""

import math
import os
import time
from collections.abc import Callable
from dataclasses import replace

from fedgauge.collectors.meters.meter import Device, Draw, EnergyCounter, Meter
from fedgauge.collectors.meters.time_share import TimeShare
from fedgauge.collectors.notices import logged_only
from fedgauge.model.units import JOULES_PER_KWH


def constant_draw(watts: float) -> Callable[[], float]:
    """A running total of joules that grows at a fixed wattage."""
    return lambda: watts * time.monotonic()


class MachineMeter:
    """A meter of the whole machine, of which this process is charged its share of the time.

    `joules` gives a running total. `gpus` only says which GPUs worked, since the total includes them.
    """

    def __init__(
        self, device: Device, joules: Callable[[], float], time_share: TimeShare, gpus: Meter | None = None
    ) -> None:
        self._device, self._joules, self._time_share, self._gpus = device, joules, time_share, gpus
        self._last = self._total()
        self.poll_seconds = 10.0
        self.counters: list[EnergyCounter] = []

    @property
    def devices(self) -> list[Device]:
        return [self._device, *map(self._relabelled, self._gpus.devices if self._gpus else [])]

    def read(self) -> list[Draw]:
        self.counters = []
        share = self._time_share.lap()
        before, self._last = self._last, self._total()
        if self._last < before:
            raise ValueError(f"its total fell from {before:g} to {self._last:g} joules")
        # The function may count from its own start, so no other process can compare its total with ours.
        self.counters = [EnergyCounter(f"{os.getpid()}/{id(self)}", self._device, self._last)]
        with logged_only():  # what a GPU's own meter misses is in the total
            gpus = self._gpus.read() if self._gpus else []
        used = [Draw(self._relabelled(gpu.device), 0.0, gpu.worked) for gpu in gpus]
        return [Draw(self._device, (self._last - before) * share / JOULES_PER_KWH), *used]

    def _total(self) -> float:
        if not math.isfinite(total := float(self._joules())):
            raise ValueError(f"it gave {total} joules")
        return total

    def _relabelled(self, gpu: Device) -> Device:
        return replace(gpu, method=self._device.method, source=self._device.source)
