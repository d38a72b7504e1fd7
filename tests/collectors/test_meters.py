import os
import subprocess
import sys
from types import SimpleNamespace

import pytest

from fedgauge.collectors.meters import host
from fedgauge.collectors.meters.cpu_time import CpuClock, CpuTimeMeter
from fedgauge.collectors.meters.host import HostCpu
from fedgauge.collectors.meters.ledger import Ledger
from fedgauge.collectors.meters.nvml import NvmlMeter, visible_indices
from fedgauge.collectors.meters.rapl import RaplMeter


class Dial:
    def __init__(self):
        self.value = 0.0

    def __call__(self):
        return self.value


def joules(draws):
    return pytest.approx(sum(draw.kwh for draw in draws) * 3.6e6)


def test_cpu_time_is_charged_at_one_threads_share_and_labelled_an_estimate():
    cpu = Dial()
    meter = CpuTimeMeter(HostCpu("x", 2.5), CpuClock(cpu))
    cpu.value = 4
    (draw,) = meter.read()
    assert (joules([draw]), draw.device.source) == (10, "estimated")
    assert joules(meter.read()) == 0


def test_a_childs_cpu_time_counts_once_whether_it_lives_or_has_ended():
    clock = CpuClock()
    code = "import time\nwhile time.process_time() < 0.5: pass\nprint(flush=True); input()"
    with subprocess.Popen([sys.executable, "-c", code], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as child:
        child.stdout.readline()
        while_alive = clock.lap()
        child.communicate(b"\n")
    assert while_alive > 0.45 > clock.lap()


@pytest.mark.parametrize(
    ("name", "threads", "virtual", "expected"),
    [
        ("Intel(R) Core(TM) i7-8650U CPU @ 1.90GHz", 8, False, 15 / 8),
        ("AMD EPYC 7742 64-Core Processor", 2, True, 225 / 128),
        ("Intel(R) Xeon(R) CPU E5-2650 v2 @ 2.60GHz", 2, True, 4),
        ("Unheard-of 9000", 8, False, 4),
    ],
)
def test_a_small_guest_is_not_charged_for_its_whole_host(name, threads, virtual, expected):
    assert host.watts_per_thread(name, threads, virtual=virtual) == expected


def test_detection_is_cached_and_a_damaged_cache_is_made_again(data_dir, monkeypatch):
    monkeypatch.setattr(host.codecarbon_data, "detect_cpu", lambda: ("Detected anew", 1))
    assert host.host_cpu.__wrapped__(data_dir).name != "Detected anew"
    next((data_dir / "hosts").iterdir()).write_text("{")
    assert host.host_cpu.__wrapped__(data_dir).name == "Detected anew"


def test_overlapping_spans_share_the_energy_and_gaps_belong_to_nobody():
    cpu = Dial()
    ledger = Ledger([CpuTimeMeter(HostCpu("x", 1), CpuClock(cpu))])
    cpu.value += 100
    first = ledger.open()
    cpu.value += 2
    second = ledger.open()
    cpu.value += 6
    assert joules(ledger.take(first, close=True)) == 2 + 3
    cpu.value += 1
    assert joules(ledger.take(second, close=True)) == 3 + 1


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


def test_rapl_adds_sockets_and_memory_once_and_survives_a_wrap(tmp_path):
    zones = {
        "intel-rapl:0": ("package-0", Sysfs.RANGE - 5),
        "intel-rapl:0:0": ("core", 1),
        "intel-rapl:0:1": ("dram", 1),
        "intel-rapl:1": ("package-1", 7 * 10**9),
        "intel-rapl:2": ("psys", 1),
        "intel-rapl-mmio:0": ("package-0", 1),
    }
    sysfs, cpu = Sysfs(tmp_path, zones), Dial()
    meter = RaplMeter("x", CpuClock(cpu), tmp_path)
    cpu.value = 1
    sysfs.advance(1, dict(zip(zones, (100, 80, 10, 50, 500, 100), strict=True)))
    (draw,) = meter.read()
    assert (joules([draw]), draw.device.source) == (160, "measured")


@pytest.mark.parametrize(("second_die", "expected"), [(10**9 + 40, 100), (5 * 10**9, 200)])
def test_rapl_counts_a_mirrored_die_once(tmp_path, second_die, expected):
    zones = {"intel-rapl:0": ("package-0-die-0", 10**9), "intel-rapl:1": ("package-0-die-1", second_die)}
    sysfs, cpu = Sysfs(tmp_path, zones), Dial()
    meter = RaplMeter("x", CpuClock(cpu), tmp_path)
    cpu.value = 1
    sysfs.advance(1, dict.fromkeys(zones, 100))
    assert joules(meter.read()) == expected


def test_clients_on_one_host_share_its_rapl_energy(tmp_path):
    sysfs, clocks = Sysfs(tmp_path, {"intel-rapl:0": ("package-0", 1)}), [Dial() for _ in range(4)]
    meters = [RaplMeter("x", CpuClock(clock), tmp_path) for clock in clocks]
    for clock, seconds in zip(clocks, (1, 2, 3, 4), strict=True):
        clock.value = seconds
    sysfs.advance(10, {"intel-rapl:0": 200})
    assert [joules(meter.read()) for meter in meters] == [20, 40, 60, 80]


@pytest.mark.parametrize("fault", ["absent", "unreadable", "stuck at zero"])
def test_rapl_that_cannot_be_used_says_so(tmp_path, fault):
    sysfs = Sysfs(tmp_path, {} if fault == "absent" else {"intel-rapl:0": ("package-0", 0)})
    if fault == "unreadable":  # root reads any file, whatever its mode
        (sysfs.zone("intel-rapl:0") / "energy_uj").unlink()
    with pytest.raises(OSError, match="powercap"):
        RaplMeter("x", CpuClock(), tmp_path)


class FakeNvml:
    """The calls that we use, with NVML's units: millijoules, milliwatts, microseconds and percent."""

    class NVMLError(Exception):
        pass

    def __init__(self, *gpus):
        self.gpus = [SimpleNamespace(joules=1, watts=0, load={}, sampled=True, **gpu) for gpu in gpus]

    def __getattr__(self, call):
        def answer(gpu=None, *_):
            value = {
                "Count": lambda: len(self.gpus),
                "HandleByIndex": lambda: self.gpus[gpu],
                "UUID": lambda: f"GPU-{self.gpus.index(gpu)}abc",
                "Name": lambda: gpu.name,
                "TotalEnergyConsumption": lambda: gpu.joules * 1000 if gpu.counter else None,
                "PowerUsage": lambda: gpu.watts * 1000,
                "ComputeRunningProcesses": lambda: [SimpleNamespace(pid=pid) for pid in gpu.load],
                "UtilizationRates": lambda: SimpleNamespace(gpu=sum(gpu.load.values())),
                "ProcessUtilization": lambda: (
                    [SimpleNamespace(pid=p, smUtil=u, timeStamp=1) for p, u in gpu.load.items()]
                    if gpu.sampled
                    else None
                ),
            }[call.removeprefix("nvmlDeviceGet")]()
            if value is None:
                raise self.NVMLError
            return value

        return answer


def test_only_gpus_that_we_are_on_count_and_an_idle_one_is_not_used():
    nvml = FakeNvml(*({"name": name, "counter": True} for name in ("busy", "held", "theirs", "free")))
    meter = NvmlMeter(nvml, lambda: {7})
    for gpu, load in zip(nvml.gpus, ({7: 90}, {7: 0}, {8: 90}, {}), strict=True):
        gpu.load, gpu.joules = load, 301
    assert [(d.device.name, joules([d]), d.worked) for d in meter.read()] == [("busy", 300, True), ("held", 300, False)]


@pytest.mark.parametrize(("sampled", "expected"), [(True, [0, 40, 120, 240]), (False, [100] * 4)])
def test_clients_on_one_gpu_share_its_energy(sampled, expected):
    nvml = FakeNvml({"name": "A100", "counter": True})
    meters = [NvmlMeter(nvml, lambda pid=pid: {pid}) for pid in range(4)]
    vars(nvml.gpus[0]).update(load={0: 0, 1: 10, 2: 30, 3: 60}, joules=401, sampled=sampled)
    assert [joules(meter.read()) for meter in meters] == expected


def test_a_gpu_without_a_counter_is_metered_by_its_power():
    nvml, clock = FakeNvml({"name": "P100", "counter": False}), Dial()
    nvml.gpus[0].watts = 100
    meter = NvmlMeter(nvml, lambda: {7}, clock)
    vars(nvml.gpus[0]).update(watts=200, load={7: 50})
    clock.value = 2
    (draw,) = meter.read()
    assert (joules([draw]), draw.device.method) == (300, "nvml_power")


def test_in_a_container_the_visible_gpus_are_shared_evenly(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "1")
    nvml = FakeNvml({"name": "hidden", "counter": True}, {"name": "visible", "counter": True})
    meter = NvmlMeter(nvml, lambda: None)
    for gpu in nvml.gpus:
        gpu.load, gpu.joules = {901: 40, 902: 40}, 101
    assert [(draw.device.name, joules([draw])) for draw in meter.read()] == [("visible", 50)]


@pytest.mark.parametrize(
    ("setting", "expected"),
    [(None, [0, 1, 2]), ("", []), ("-1", []), ("2, 0", [2, 0]), ("0,9,1", [0]), ("GPU-b", [1]), ("GPU-", [])],
)
def test_cuda_visible_devices_is_read_as_cuda_reads_it(setting, expected):
    assert visible_indices(["GPU-aa", "GPU-bb", "GPU-cc"], setting) == expected
