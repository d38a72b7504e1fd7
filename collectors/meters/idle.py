"""A machine's idle power: the mean of what its energy counters show in the quiet gaps between spans."""

import math
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from fedgauge.collectors.meters.gaps import Gaps, Snapshot
from fedgauge.collectors.meters.meter import Device, EnergyCounter, HasCounters
from fedgauge.collectors.notices import warn_once

_ENOUGH_SECONDS = 0.25
# A host that keeps more threads than this busy, on average, is working on something that has no span.
_QUIET_THREADS = 1 / 3
# The monotonic clock stops during a suspend, and the wall clock does not.
_SUSPEND_SECONDS = 1.0
# No idle processor draws this much, which bounds how often a counter can have wrapped.
_MOST_WRAPPING_WATTS = 250
# A counter that stood still through a gap is updated too seldom for any gap under this many times as long.
_SLOW_FACTOR = 5
# Idle power this far above working power is a late update, which holds the energy of the work before it.
_SPIKE_FACTOR = 1.25
# The limit of the setting `idle_watts`. Beyond it, a batch could be rejected, and its energy with it.
_MOST_WATTS = 1e7


class IdlePower(NamedTuple):
    """A machine's draw while nobody works on it. It is `estimated` if it covers the GPUs but not the CPU."""

    watts: float
    source: str


class _Sum:
    joules: float = 0.0
    seconds: float = 0.0

    def add(self, joules: float, seconds: float) -> None:
        self.joules += joules
        self.seconds += seconds


class _Tally:
    """What one counter has shown in quiet gaps, and in this process's spans."""

    def __init__(self, device: Device, shortest_gap_seconds: float) -> None:
        self.device, self.shortest_gap_seconds = device, shortest_gap_seconds
        self.idle, self.work = _Sum(), _Sum()

    def add_gap(self, joules: float, seconds: float) -> None:
        if seconds < self.shortest_gap_seconds:
            return
        if joules:
            self.idle.add(joules, seconds)
        else:
            self.idle, self.shortest_gap_seconds = _Sum(), _SLOW_FACTOR * seconds

    def idle_watts(self) -> float | None:
        if self.idle.seconds < _ENOUGH_SECONDS:
            return None
        watts = self.idle.joules / self.idle.seconds
        return None if watts * self.work.seconds > _SPIKE_FACTOR * self.work.joules else watts


class IdleWatch:
    """Measures idle power from the readings that a ledger takes anyway, as its first span starts and its last ends.

    It reads no meter itself, so it cannot change their energy. No method raises. `busy_seconds` gives the CPU time of
    the whole host.
    """

    def __init__(
        self,
        meters: Sequence[HasCounters],
        gaps: Gaps,
        busy_seconds: Callable[[], float],
        clock: Callable[[], float] = time.monotonic,
        wall_clock: Callable[[], float] = time.time,
    ) -> None:
        self._meters, self._gaps = meters, gaps
        self._busy_seconds, self._clock, self._wall_clock = busy_seconds, clock, wall_clock
        self._tallies: dict[str, _Tally] = {}
        self._used_gpus: set[Device] = set()
        self._work_start: Snapshot | None = None
        self._has_worked = False

    def start_work(self) -> None:
        """Note that this process has a span open, and count the gap that this ends, if it was quiet."""
        with _logged():
            self._work_start = None
            start = self._gaps.start_work()
            self._work_start = now = self._snapshot()
            if start and self._has_worked and _was_quiet(start, now):
                for counter, joules, seconds in self._laps(start, now):
                    self._tallies[counter.name].add_gap(joules, seconds)

    def keep_working(self, used: Iterable[Device] = ()) -> None:
        """Note that a span is still open, and the devices that it has used."""
        with _logged():
            self._used_gpus.update(device for device in used if device.kind == "gpu")
            self._gaps.keep_working()

    def stop_work(self) -> None:
        """Note that this process's last span has ended."""
        with _logged():
            self._has_worked, now = True, self._snapshot()
            self._gaps.stop_work(now)
            if self._work_start:
                for counter, joules, seconds in self._laps(self._work_start, now):
                    if counter.range_joules == math.inf:  # at working power, one that wraps may do so unseen
                        self._tallies[counter.name].work.add(joules, seconds)

    def power(self) -> IdlePower | None:
        """The idle power of the CPU and of the GPUs that this process has used. None until each has a figure."""
        tallies = [one for one in self._tallies.values() if one.device.kind == "cpu" or one.device in self._used_gpus]
        devices = {one.device for one in tallies}
        # The user's own meter has one counter, which includes the GPUs.
        if not devices or any(gpu not in devices and gpu.method != "own_meter" for gpu in self._used_gpus):
            return None
        watts = 0.0
        for tally in tallies:
            if (part := tally.idle_watts()) is None:
                return None
            watts += part
        has_cpu = any(device.kind == "cpu" for device in devices)
        return IdlePower(watts, "measured" if has_cpu else "estimated") if watts <= _MOST_WATTS else None

    def _counters(self) -> list[EnergyCounter]:
        return [counter for meter in self._meters for counter in meter.counters]

    def _snapshot(self) -> Snapshot:
        counters = self._counters()
        for counter in counters:
            if counter.name not in self._tallies:
                self._tallies[counter.name] = _Tally(counter.device, counter.shortest_gap_seconds)
        joules = {counter.name: counter.joules for counter in counters}
        return Snapshot(self._clock(), self._wall_clock(), self._busy_seconds(), joules)

    def _laps(self, start: Snapshot, now: Snapshot) -> Iterator[tuple[EnergyCounter, float, float]]:
        """The joules and seconds since `start`, for each counter of which they can be known."""
        seconds = now.monotonic_seconds - start.monotonic_seconds
        for counter in self._counters():
            if counter.name in start.joules and seconds * _MOST_WRAPPING_WATTS < counter.range_joules:
                joules = counter.joules - start.joules[counter.name]
                # A fall is a wrap if that gives a possible power, and otherwise a reset.
                if joules < 0 and joules + counter.range_joules <= seconds * _MOST_WRAPPING_WATTS:
                    joules += counter.range_joules
                if joules >= 0:
                    yield counter, joules, seconds


def _was_quiet(start: Snapshot, now: Snapshot) -> bool:
    seconds = now.monotonic_seconds - start.monotonic_seconds
    slept = abs(now.wall_seconds - start.wall_seconds - seconds) > _SUSPEND_SECONDS
    return not slept and now.busy_seconds - start.busy_seconds <= _QUIET_THREADS * seconds


@contextmanager
def _logged() -> Iterator[None]:
    """Log the block's exception. It is no caveat, since the run's energy is whole and idle power has an estimate."""
    try:
        yield
    except Exception as error:
        warn_once("idle", f"idle power is not measured in this gap between spans ({error}).")
