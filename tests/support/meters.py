"""Stand-ins for what meters read: a number that a test sets, RAPL's files, and NVML."""

import os
from types import SimpleNamespace


class Dial:
    def __init__(self):
        self.value = 0.0

    def __call__(self):
        return self.value


class Sysfs:
    """The files of Linux's powercap framework, as its documentation lays them out."""

    RANGE = 262_143_328_850

    def __init__(self, root, zones):
        self.root, self.busy = root, 0
        (root / "proc").mkdir()
        for zone, (name, microjoules) in zones.items():
            self.zone(zone).mkdir(parents=True)
            (self.zone(zone) / "name").write_text(name + "\n")
            (self.zone(zone) / "max_energy_range_uj").write_text(f"{self.RANGE}\n")
            (self.zone(zone) / "energy_uj").write_text(f"{microjoules}\n")
        self.advance(0, {})

    def zone(self, zone):
        return self.root / "sys/class/powercap" / zone

    def advance(self, busy_seconds, zone_joules):
        self.busy += int(busy_seconds * os.sysconf("SC_CLK_TCK"))
        (self.root / "proc/stat").write_text(f"cpu  {self.busy} 0 0 99999 555 0 0 0 0 0\ncpu0 1 2 3\n")
        for zone, amount in zone_joules.items():
            counter = self.zone(zone) / "energy_uj"
            counter.write_text(str((int(counter.read_text()) + amount * 10**6) % (self.RANGE + 1)))


class FakeNvml:
    """The calls that we use, with NVML's units: millijoules, milliwatts, microseconds and percent."""

    class NVMLError(Exception):
        pass

    def __init__(self, *gpus):
        self.gpus = [SimpleNamespace(joules=1, watts=0, load={}, sampled=True, **gpu) for gpu in gpus]
        self.slices, self.unsupported = {}, ()

    def nvmlInit(self):  # noqa: N802
        pass

    def __getattr__(self, call):
        def answer(gpu=None, *_):
            value = {
                "Count": lambda: len(self.gpus),
                "HandleByIndex": lambda: None if self.gpus[gpu].name == "denied" else self.gpus[gpu],
                "UUID": lambda: f"GPU-{self.gpus.index(gpu)}abc",
                "HandleByUUID": lambda: self.slices.get(gpu),
                "DeviceHandleFromMigDeviceHandle": lambda: gpu.parent,
                "Name": lambda: gpu.name,
                "TotalEnergyConsumption": lambda: gpu.joules * 1000 if gpu.counter else None,
                "PowerUsage": lambda: gpu.watts and gpu.watts * 1000,
                "ComputeRunningProcesses": lambda: [SimpleNamespace(pid=pid) for pid in gpu.load],
                "UtilizationRates": lambda: SimpleNamespace(gpu=sum(gpu.load.values())),
                "ProcessUtilization": lambda: (
                    [SimpleNamespace(pid=p, smUtil=u, timeStamp=1) for p, u in gpu.load.items()]
                    if gpu.sampled
                    else None
                ),
            }[call.removeprefix("nvmlDeviceGet")]()
            if value is None or call.endswith(self.unsupported):
                raise self.NVMLError
            return value

        return answer
