import os
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

from fedgauge import SettingsError
from fedgauge.collectors.meters import choice, host, processes
from fedgauge.collectors.meters.choice import choose_meters
from fedgauge.collectors.meters.cpu_time import CpuClock, CpuTimeMeter
from fedgauge.collectors.meters.host import HostCpu
from fedgauge.collectors.meters.ledger import Ledger
from fedgauge.collectors.meters.nvml import NvmlMeter, visible_indices
from fedgauge.collectors.meters.rapl import RaplMeter
from fedgauge.collectors.meters.time_share import TimeShare
from fedgauge.settings import load_settings
from support.meters import Dial, FakeNvml, Sysfs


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
        ("Intel(R) Xeon(R) Platinum 8259CL CPU @ 2.50GHz", 2, True, 210 / 48),
        ("Intel(R) Xeon(R) CPU @ 2.20GHz", 2, False, 4),
        ("Intel(R) Xeon(R) CPU E5-2650 v2 @ 2.60GHz", 2, True, 4),
        ("Unheard-of 9000", 8, False, 4),
    ],
)
def test_a_small_guest_is_not_charged_for_its_whole_host(name, threads, virtual, expected):
    assert host.watts_per_thread(name, threads, virtual=virtual) == expected


def test_detection_is_cached_and_a_damaged_cache_is_made_again(data_dir, monkeypatch):
    monkeypatch.setattr(host, "_detect", lambda _: ("Detected anew", 1))
    assert host.host_cpu.__wrapped__(data_dir).name != "Detected anew"
    next((data_dir / "hosts").iterdir()).write_text("{")
    assert host.host_cpu.__wrapped__(data_dir).name == "Detected anew"


def test_a_cpu_is_named_by_linux_where_it_can_be_and_else_by_codecarbon(monkeypatch):
    monkeypatch.setattr(host.codecarbon_data, "detect_cpu", lambda: ("Neoverse-N1", 1))
    assert host._detect("model\t\t: 85\nmodel name\t: Acme 9\nsiblings\t: 48") == ("Acme 9", 48)
    assert host._detect("processor\t: 0\nBogoMIPS\t: 50.00") == ("Neoverse-N1", os.cpu_count())


def test_overlapping_spans_share_the_energy_and_gaps_belong_to_nobody():
    cpu = Dial()
    ledger = Ledger([CpuTimeMeter(HostCpu("x", 1), CpuClock(cpu))])
    cpu.value += 100
    first = ledger.open()
    cpu.value += 2
    second = ledger.open()
    cpu.value += 6
    assert joules(ledger.take(first, close=True).draws.values()) == 2 + 3
    cpu.value += 1
    assert joules(ledger.take(second, close=True).draws.values()) == 3 + 1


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


def test_a_rapl_counter_that_is_reset_is_not_taken_for_one_that_wrapped(tmp_path):
    sysfs = Sysfs(tmp_path, {"intel-rapl:0": ("package-0", 10**9)})
    ledger = choose_meters(load_settings(), root=tmp_path).ledger
    account = ledger.open()
    sysfs.advance(1, {"intel-rapl:0": -900})
    assert [draw.device.method for draw in ledger.take(account, close=True).draws.values()] == ["cpu_time"]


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


BLIND = ("ComputeRunningProcesses", "UtilizationRates", "ProcessUtilization")


@pytest.mark.parametrize(
    ("setting", "unsupported", "counted", "caveat"),
    [
        ("MIG-slice", (), {"c": 100}, "a MIG slice has no meter of its own"),
        ("MIG-GPU-1abc/1/0", (), {"b": 100}, "a MIG slice has no meter of its own"),
        ("MIG-unknown", (), {}, "its energy is missing"),
        ("MIG-slice", BLIND, {}, "its energy is missing"),
        ("0", BLIND, {}, "does not say who uses a"),
    ],
)
def test_in_a_container_a_mig_slice_or_a_blind_driver_is_doubted(monkeypatch, setting, unsupported, counted, caveat):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", setting)
    nvml = FakeNvml(*({"name": name, "counter": True} for name in "abcd"))
    nvml.slices, nvml.unsupported = {"MIG-slice": SimpleNamespace(parent=nvml.gpus[2])}, unsupported
    ledger = Ledger([NvmlMeter(nvml, lambda: None)])
    account = ledger.open()
    for gpu in nvml.gpus:
        gpu.load, gpu.joules = {901: 40}, 101
    taken = ledger.take(account, close=True)
    assert {device.name: joules([draw]) for device, draw in taken.draws.items()} == counted
    assert caveat in " ".join(taken.doubts)


@pytest.mark.parametrize(("moved", "expected"), [(0, 2 + 1), (9, 2 + 1 + 1)], ids=["as on Windows", "as on Linux"])
def test_a_worker_that_ends_takes_nobody_elses_time_with_it(monkeypatch, moved, expected):
    own, ended, living = Dial(), Dial(), {"ending": 8, "staying": 4}
    monkeypatch.setattr(processes.time, "process_time", own)
    monkeypatch.setattr(processes, "_children_seconds", lambda _: (ended(), {k: (v, 0) for k, v in living.items()}))
    clock = CpuClock()
    own.value, ended.value, living = 2, moved, {"staying": 5}
    assert (clock.lap(), clock.lap()) == (expected, 0)


def test_a_gpu_that_is_denied_does_not_hide_the_others(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0")
    meter = NvmlMeter(FakeNvml({"name": "denied", "counter": True}, {"name": "ours", "counter": True}))
    assert [device.name for device in meter.devices] == ["ours"]


def test_a_gpu_that_reports_no_power_is_not_passed_off_as_measured(caplog):
    nvml = FakeNvml({"name": "vGPU", "counter": False})
    vars(nvml.gpus[0]).update(watts=None, load={7: 50})
    (draw,) = NvmlMeter(nvml, lambda: {7}).read()
    assert (draw.device.method, draw.worked) == ("none", True)
    assert "its energy is missing" in caplog.text


def test_a_meter_that_fails_does_not_cost_the_others_their_reading(caplog):
    cpu = Dial()
    ledger = Ledger([SimpleNamespace(poll_seconds=1, read=lambda: 1 / 0), CpuTimeMeter(HostCpu("x", 1), CpuClock(cpu))])
    account = ledger.open()
    cpu.value = 3
    assert joules(ledger.take(account, close=True).draws.values()) == 3
    assert "some energy is missing" in caplog.text


def test_between_slices_only_the_meters_that_need_it_are_read():
    reads = []
    ledger = Ledger([SimpleNamespace(poll_seconds=s, read=lambda s=s: reads.append(s) or []) for s in (0, 3600)])
    ledger.poll()
    ledger.keep_up()
    assert reads == [0, 3600, 0]


def methods(root, own=None, **settings):
    metering = choose_meters(load_settings(**settings), own, root)
    return [device.method for meter in metering.ledger.meters for device in meter.devices]


@pytest.fixture
def with_gpu(tmp_path, monkeypatch):
    (tmp_path / "dev").mkdir()
    (tmp_path / "dev/nvidiactl").touch()
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setitem(sys.modules, "pynvml", nvml := FakeNvml({"name": "A100", "counter": True}))
    return nvml


def test_meters_are_chosen_in_order(tmp_path, with_gpu, monkeypatch):
    assert methods(tmp_path) == ["cpu_time", "nvml"]
    monkeypatch.setattr(choice, "host_cpu", lambda _: HostCpu("x", 1, codecarbon_sensor=True))
    tracker = SimpleNamespace(has_cpu_sensor=True, totals=lambda: SimpleNamespace(cpu_energy=0))
    monkeypatch.setattr(choice, "_tracker", lambda _: tracker)
    assert methods(tmp_path) == ["codecarbon", "nvml"]
    Sysfs(tmp_path, {"intel-rapl:0": ("package-0", 1)})
    assert methods(tmp_path) == ["rapl", "nvml"]
    assert methods(tmp_path, meter="codecarbon") == ["codecarbon", "nvml"]
    assert methods(tmp_path, meter="cpu_time") == ["cpu_time", "nvml"]
    assert methods(tmp_path, watts=100) == ["watts", "watts"]
    assert methods(tmp_path, Dial(), watts=100) == ["own_meter", "own_meter"]


def test_denied_counters_give_way_to_cpu_time_with_the_fix_unless_they_were_demanded(tmp_path, monkeypatch):
    Sysfs(tmp_path, {"intel-rapl:0": ("package-0", 1)})
    read_text = Path.read_text

    def as_a_user(path, **named):  # root reads any file, whatever its mode
        if path.name == "energy_uj":
            raise PermissionError(13, "Permission denied")
        return read_text(path, **named)

    monkeypatch.setattr(Path, "read_text", as_a_user)
    assert methods(tmp_path) == ["cpu_time"]
    assert "sudo chmod a+r" in choose_meters(load_settings(), root=tmp_path).advice[0]
    with pytest.raises(SettingsError, match="closed to this user"):
        methods(tmp_path, meter="rapl")


def test_a_driver_without_working_nvml_is_reported(tmp_path, with_gpu, caplog):
    with_gpu.nvmlInit = lambda: 1 / 0
    assert methods(tmp_path) == ["cpu_time"]
    assert "GPU energy is missing" in caplog.text


def test_cpu_time_stands_in_while_a_meter_fails_and_nothing_counts_twice(tmp_path):
    total = Dial()
    ledger = choose_meters(load_settings(), total, tmp_path).ledger
    account = ledger.open()
    taken = []
    for total.value in (10, "offline", 50, 57, 3, 4, 9):
        (draw,) = ledger.take(account, close=False).draws.values()
        taken.append(joules([draw]) if draw.device.method == "own_meter" else draw.device.method)
    assert taken == [10, "cpu_time", "cpu_time", 7, "cpu_time", "cpu_time", 5]


def test_a_whole_machine_figure_includes_the_gpu_and_still_names_it(tmp_path, with_gpu, monkeypatch):
    monkeypatch.setattr("fedgauge.collectors.meters.nvml.NvmlMeter", lambda nvml: NvmlMeter(nvml, lambda: {7}))
    total = Dial()
    ledger = choose_meters(load_settings(), total, tmp_path).ledger
    account = ledger.open()
    total.value, with_gpu.gpus[0].load, with_gpu.gpus[0].joules = 500, {7: 90}, 301
    draws = ledger.take(account, close=True).draws.values()
    assert (joules(draws), [draw.device.kind for draw in draws if draw.worked]) == (500, ["cpu", "gpu"])


def test_processes_share_a_machine_for_as_long_as_they_overlap(data_dir):
    now = Dial()
    first, second = TimeShare(data_dir, now), TimeShare(data_dir, now)
    first.set_working(True)
    now.value = 6
    second.set_working(True)
    now.value = 10
    assert first.lap() == pytest.approx((6 + 4 / 2) / 10)
    first.set_working(False)
    now.value = 14
    assert (first.lap(), second.lap()) == (0, pytest.approx((4 / 2 + 4) / 8))


def test_a_killed_process_gives_up_its_share(data_dir):
    code = f"from fedgauge.collectors.meters.time_share import *; TimeShare(Path({str(data_dir)!r})).set_working(True)"
    subprocess.run([sys.executable, "-P", "-c", code], check=True)
    survivor = TimeShare(data_dir)
    survivor.set_working(True)
    assert survivor.lap() == pytest.approx(1)


def test_a_sensor_that_codecarbon_reads_is_shared_by_cpu_time():
    from fedgauge.collectors.meters.tracker import TrackerCpuMeter

    totals, own, busy = SimpleNamespace(cpu_energy=5.0), Dial(), Dial()
    meter = TrackerCpuMeter("x", SimpleNamespace(has_cpu_sensor=True, totals=lambda: totals), CpuClock(own), busy)
    totals.cpu_energy, own.value, busy.value = 13.0, 1, 4
    (draw,) = meter.read()
    assert (draw.kwh, draw.device.source) == (2, "measured")


def test_amd_gpus_count_only_once_rocm_is_in_use(data_dir):
    from fedgauge.collectors.meters.tracker import TrackerGpuMeter

    totals, in_use, time_share = (
        SimpleNamespace(gpu_energy=1.0, gpu_model="2 x AMD Instinct MI210"),
        Dial(),
        TimeShare(data_dir),
    )
    meter = TrackerGpuMeter(SimpleNamespace(totals=lambda: totals), time_share, in_use)
    time_share.set_working(True)
    totals.gpu_energy = 2.0
    assert meter.read() == []
    totals.gpu_energy, in_use.value = 5.0, True
    assert [(draw.device.name, draw.kwh) for draw in meter.read()] == [("AMD Instinct MI210", pytest.approx(3))]
