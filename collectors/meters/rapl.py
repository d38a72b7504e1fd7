"""CPU and memory energy from the RAPL counters that Linux shows under /sys/class/powercap."""

import time
from pathlib import Path

from fedgauge.collectors.meters.cpu_time import CpuClock, host_share, linux_busy_seconds
from fedgauge.collectors.meters.meter import Device, Draw, EnergyCounter
from fedgauge.model.units import JOULES_PER_KWH

# Two reads of one counter, microseconds apart, differ by far less than this.
_MIRROR_MICROJOULES = 1_000_000
# No package draws this much, so a fall that would need it is a reset, as after a suspend, and not a wrap.
_IMPOSSIBLE_WATTS = 1000


class _Counter:
    def __init__(self, path: Path, range_microjoules: int, last: int) -> None:
        self.path, self.range_microjoules = path, range_microjoules
        self.last, self.read_at = last, time.monotonic()

    def lap_joules(self) -> float:
        before, self.last = self.last, int(self.path.read_text())
        since, self.read_at = self.read_at, time.monotonic()
        joules = (self.last - before) % (self.range_microjoules + 1) / 1e6
        if self.last < before and joules > _IMPOSSIBLE_WATTS * max(1.0, self.read_at - since):
            raise OSError(f"{self.path} was reset")
        return joules


class RaplMeter:
    """A meter of the host's RAPL counters, shared by CPU time so that clients do not each report all of it.

    Raises OSError when the counters are absent or, as on most systems for users other than root, denied.
    """

    # The smallest counters in use wrap after about 65 kJ, which is over two minutes at 400 W.
    poll_seconds = 30.0

    def __init__(self, cpu_name: str, clock: CpuClock, root: Path = Path("/")) -> None:
        self.devices = [Device("cpu", cpu_name, "rapl", "measured")]
        self._counters = _counters(root / "sys/class/powercap")
        self.counters: list[EnergyCounter] = []
        self._own = clock
        self._host = CpuClock(lambda: linux_busy_seconds(root / "proc/stat"))

    def read(self) -> list[Draw]:
        self.counters = []
        joules = sum(counter.lap_joules() for counter in self._counters)
        self.counters = [
            EnergyCounter(one.path.parent.name, self.devices[0], one.last / 1e6, one.range_microjoules / 1e6)
            for one in self._counters
            if one.last  # some processors list a memory counter that never moves from zero
        ]
        return [Draw(self.devices[0], joules * host_share(self._own, self._host) / JOULES_PER_KWH)]


def _counters(powercap: Path) -> list[_Counter]:
    found: list[tuple[str, _Counter]] = []
    # Cores and graphics lie within their package, `psys` covers everything, and intel-rapl-mmio repeats it.
    for zone in sorted(powercap.glob("intel-rapl:*")):
        name = (zone / "name").read_text().strip()
        if not name.startswith(("package", "dram")):
            continue
        path = zone / "energy_uj"
        counter = _Counter(path, int((zone / "max_energy_range_uj").read_text()), int(path.read_text()))
        package, is_die, _ = name.partition("-die-")
        # Some processors show the package's one counter again for each die.
        if not is_die or not any(
            other == package and abs(seen.last - counter.last) < _MIRROR_MICROJOULES for other, seen in found
        ):
            found.append((package, counter))
    # Virtual machines may list counters that never move from zero.
    if not any(name.startswith("package") and counter.last for name, counter in found):
        raise FileNotFoundError(f"no working package counter under {powercap}")
    return [counter for _, counter in found]
