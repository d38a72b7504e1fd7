"""Idle power, as the meters' counters show it between spans."""

import os
import sys
import time
from types import SimpleNamespace

import pytest

from fedgauge.collectors.meters import choice, gaps
from fedgauge.collectors.meters.choice import choose_meters
from fedgauge.collectors.meters.idle import IdleWatch
from fedgauge.collectors.meters.nvml import NvmlMeter
from fedgauge.settings import load_settings
from support.meters import Dial, FakeNvml, Sysfs

PACKAGE = "intel-rapl:0"


class Host:
    """A machine whose clocks and counters move only when a test says. Each ledger of it stands for a process."""

    def __init__(self, root, monkeypatch):
        self.root, self.monkeypatch = root, monkeypatch
        self.clock, self.wall, self.plug = Dial(), Dial(), Dial()
        self.sysfs, self.gpus = Sysfs(root, {PACKAGE: ("package-0", 10**6)}), []
        monkeypatch.setattr(choice, "IdleWatch", lambda *parts: IdleWatch(*parts, self.clock, self.wall))

    def ledger(self, own=None, **settings):
        return choose_meters(load_settings(**settings), own, self.root).ledger

    def add_gpus(self, **counter_by_name):
        """This process is on each of them, but for the one named `theirs`."""
        (self.root / "dev").mkdir()
        (self.root / "dev/nvidiactl").touch()
        nvml = FakeNvml(*({"name": name, "counter": counter} for name, counter in counter_by_name.items()))
        self.monkeypatch.setitem(sys.modules, "pynvml", nvml)
        self.monkeypatch.setattr("fedgauge.collectors.meters.nvml.NvmlMeter", lambda nvml: NvmlMeter(nvml, lambda: {7}))
        self.gpus = nvml.gpus
        for gpu in self.gpus:
            gpu.load, gpu.watts = {8 if gpu.name == "theirs" else 7: 50}, 30
        return nvml

    def run(self, seconds, watts, threads=0):
        """The plug and the CPU each draw `watts`, and each GPU three times that."""
        self.clock.value += seconds
        self.wall.value += seconds
        self.plug.value += watts * seconds
        self.sysfs.advance(threads * seconds, {PACKAGE: round(watts * seconds)})
        for gpu in self.gpus:
            gpu.joules += 3 * watts * seconds

    def span(self, ledger, seconds=10):
        """Work at 200 W, and give the idle power that the span reports."""
        account = ledger.open()
        self.run(seconds, 200, threads=1)
        ledger.take(account, close=True)
        idle = ledger.idle_power()
        return idle and (pytest.approx(idle.watts), idle.source)

    def after_gap(self, ledger, seconds, watts, threads=0):
        self.run(seconds, watts, threads)
        return self.span(ledger)


@pytest.fixture
def host(tmp_path, monkeypatch):
    return Host(tmp_path, monkeypatch)


@pytest.fixture(params=["rapl", "own_meter"])
def ledger(request, host):
    """A ledger that has had one span."""
    made = host.ledger(host.plug if request.param == "own_meter" else None)
    assert host.after_gap(made, 100, 77) is None
    return made


def test_idle_power_is_the_mean_over_the_gaps_after_the_first_span_weighted_by_time(host, ledger):
    assert host.after_gap(ledger, 30, 10) == (10, "measured")
    assert host.after_gap(ledger, 10, 50) == (20, "measured")


def test_the_time_since_another_process_stopped_does_not_count_before_the_first_span(host):
    host.span(host.ledger())
    assert host.after_gap(host.ledger(), 30, 10) is None


def test_short_gaps_must_add_up_and_the_shortest_never_count(host, ledger):
    assert [host.after_gap(ledger, 0.04, 100) for _ in range(10)] == [None] * 10
    assert [host.after_gap(ledger, 0.1, 20) for _ in range(3)] == [None, None, (20, "measured")]


@pytest.mark.parametrize(("threads", "expected"), [(0.3, 30), (0.4, 10)])
def test_a_gap_in_which_the_host_is_busy_is_left_out(host, ledger, threads, expected):
    host.after_gap(ledger, 10, 10)
    assert host.after_gap(ledger, 10, 50, threads) == (expected, "measured")


def test_a_gap_with_a_suspend_is_left_out(host, ledger):
    host.wall.value += 3600
    assert host.after_gap(ledger, 10, 50) is None
    assert host.after_gap(ledger, 10, 10) == (10, "measured")


def test_another_threads_span_is_no_gap(host, ledger):
    other = ledger.open()
    host.span(ledger)
    assert host.after_gap(ledger, 10, 150) is None
    ledger.take(other, close=True)
    assert host.after_gap(ledger, 10, 10) == (10, "measured")


def test_a_gap_starts_when_the_machines_last_process_stops(host):
    fast, slow = host.ledger(), host.ledger()
    straggling = slow.open()
    host.span(fast)
    assert host.after_gap(fast, 50, 150) is None
    host.run(50, 150)
    slow.take(straggling, close=True)
    assert host.after_gap(fast, 5, 10) == (10, "measured")


def test_own_meters_of_two_processes_are_not_compared_and_a_neighbours_span_is_no_gap(host):
    ours, theirs = host.ledger(host.plug), host.ledger(lambda: host.plug() - 500)
    host.span(ours)
    host.span(theirs, seconds=1)
    assert host.after_gap(ours, 10, 10) is None
    assert host.after_gap(ours, 10, 10) == (10, "measured")


def age_markers(data_dir, seconds):
    (marker,) = data_dir.glob("gaps/*/*.working")
    os.utime(marker, (time.time() - seconds,) * 2)


def test_a_killed_process_stops_counting_as_working(host, ledger, data_dir):
    killed = host.ledger()
    killed.open()
    age_markers(data_dir, 100)
    assert host.after_gap(ledger, 10, 150) is None
    assert host.after_gap(ledger, 10, 10) == (10, "measured")
    assert list(data_dir.glob("gaps/*/*.working")) == []


def test_a_process_in_a_long_span_still_counts_as_working(host, ledger, data_dir, monkeypatch):
    monkeypatch.setattr(gaps, "_RENEW_SECONDS", 0)
    neighbour = host.ledger()
    neighbour.open()
    age_markers(data_dir, 100)
    neighbour.keep_up()
    host.span(ledger)
    assert host.after_gap(ledger, 10, 150) is None


def test_a_start_that_was_left_just_as_a_neighbour_began_is_ignored(host, ledger, data_dir):
    (start,) = data_dir.glob("gaps/*/start.json")
    content, neighbour = start.read_bytes(), host.ledger()
    neighbour.open()
    start.write_bytes(content)
    assert host.after_gap(ledger, 10, 150) is None


@pytest.mark.parametrize("content", ["", "[1]", '{"joules": 1}'])
def test_a_damaged_start_costs_one_gap(host, ledger, data_dir, content):
    next(data_dir.glob("gaps/*/start.json")).write_text(content)
    assert [host.after_gap(ledger, 10, 10) for _ in range(2)] == [None, (10, "measured")]


def test_a_folder_that_cannot_be_written_costs_only_the_idle_power(host, data_dir, caplog):
    (data_dir / "gaps").touch()
    ledger = host.ledger(host.plug)
    host.span(ledger)
    host.run(10, 10)
    account = ledger.open()
    host.run(18, 200)
    taken = ledger.take(account, close=True)
    assert [draw.kwh for draw in taken.draws.values()] == pytest.approx([0.001])
    assert (taken.doubts, ledger.idle_power()) == (set(), None)
    assert "idle power is not measured" in caplog.text


def test_a_rapl_counter_may_wrap_once_in_a_gap(host):
    (host.sysfs.zone(PACKAGE) / "energy_uj").write_text(str(Sysfs.RANGE - 2050 * 10**6))
    host.span(ledger := host.ledger())
    assert host.after_gap(ledger, 10, 10) == (10, "measured")


def test_a_gap_in_which_rapl_could_wrap_unseen_is_left_out(host):
    host.span(ledger := host.ledger())
    assert host.after_gap(ledger, 3000, 100) is None


def test_a_span_in_which_rapl_wraps_unseen_does_not_make_idle_power_look_too_high(host):
    account = (ledger := host.ledger()).open()
    host.run(700, 400)
    ledger.take(account, close=True)
    assert host.after_gap(ledger, 10, 100) == (100, "measured")


def test_a_rapl_reset_that_only_the_gap_shows_is_not_taken_for_a_wrap(host):
    host.span(ours := host.ledger())
    host.span(host.ledger())
    host.sysfs.advance(0, {PACKAGE: -1000})
    assert host.after_gap(ours, 10, 10) is None


def test_rapl_adds_its_counters_but_for_one_that_never_moves(tmp_path, host):
    (tmp_path / "other").mkdir()
    zones = {PACKAGE: ("package-0", 1), "intel-rapl:0:0": ("dram", 0), "intel-rapl:1": ("package-1", 1)}
    host.root, host.sysfs = tmp_path / "other", Sysfs(tmp_path / "other", zones)
    host.span(ledger := host.ledger())
    host.sysfs.advance(0, {"intel-rapl:1": 70})
    assert host.after_gap(ledger, 10, 10) == (17, "measured")


@pytest.mark.parametrize("failing_read", ["start", "end"])
def test_a_gap_is_left_out_if_the_meter_fails_at_either_end(host, failing_read):
    failures = []
    ledger = host.ledger(lambda: failures.pop() if failures else host.plug())
    account = ledger.open()
    host.run(10, 200)
    failures += ["offline"] * (failing_read == "start")
    ledger.take(account, close=True)
    failures += ["offline"] * (failing_read == "end")
    assert host.after_gap(ledger, 100, 10) is None
    assert host.after_gap(ledger, 10, 30) == (30, "measured")


def test_a_meter_that_stands_still_is_believed_only_over_much_longer_gaps(host):
    host.span(ledger := host.ledger(host.plug))
    host.after_gap(ledger, 1, 150)
    assert host.after_gap(ledger, 1, 0) is None
    assert host.after_gap(ledger, 4, 150) is None
    assert host.after_gap(ledger, 6, 10) == (10, "measured")


def test_a_late_update_that_lands_in_a_gap_is_not_reported(host):
    host.span(ledger := host.ledger(host.plug))
    assert host.after_gap(ledger, 0.5, 400) is None


def test_a_power_that_the_service_would_reject_is_not_reported(host):
    account = (ledger := host.ledger(host.plug)).open()
    host.plug.value += 1e12
    ledger.take(account, close=True)
    host.plug.value += 1e9
    assert host.after_gap(ledger, 1, 10) is None


@pytest.mark.parametrize(("meter", "expected"), [("rapl", (10 + 30, "measured")), ("cpu_time", (30, "estimated"))])
def test_only_our_gpus_count_and_without_the_cpu_they_are_an_estimate(host, meter, expected):
    host.add_gpus(ours=True, theirs=True)
    host.span(ledger := host.ledger(meter=meter))
    assert host.after_gap(ledger, 0.5, 10) is None, "too short for a GPU"
    assert host.after_gap(ledger, 10, 10) == expected


def test_a_gpu_that_nobody_here_uses_gives_no_idle_power(host):
    host.add_gpus(theirs=True)
    host.span(ledger := host.ledger(meter="cpu_time"))
    assert host.after_gap(ledger, 10, 10) is None


def test_the_cpu_alone_is_not_passed_off_as_the_machine_while_a_gpu_has_no_counter(host):
    host.add_gpus(ours=False)
    host.span(ledger := host.ledger())
    assert host.after_gap(ledger, 10, 10) is None


def test_a_gpu_reading_that_fails_is_not_taken_from_the_one_before(host):
    nvml = host.add_gpus(ours=True)
    account = (ledger := host.ledger(meter="cpu_time")).open()
    host.run(10, 200)
    ledger.poll()
    host.run(1, 200)
    nvml.unsupported = ("TotalEnergyConsumption",)
    ledger.take(account, close=True)
    nvml.unsupported = ()
    assert host.after_gap(ledger, 10, 10) is None


def test_an_own_meter_already_includes_the_gpus(host):
    host.add_gpus(ours=True)
    host.span(ledger := host.ledger(host.plug))
    assert host.after_gap(ledger, 10, 10) == (10, "measured")


@pytest.mark.parametrize("settings", [{"watts": 100}, {"meter": "cpu_time"}, {"meter": "codecarbon"}])
def test_what_has_no_counter_measures_no_idle_power_and_keeps_no_files_for_it(host, data_dir, monkeypatch, settings):
    tracker = SimpleNamespace(has_cpu_sensor=True, totals=lambda: SimpleNamespace(cpu_energy=host.plug()))
    monkeypatch.setattr(choice, "_tracker", lambda _: tracker)
    host.span(ledger := host.ledger(**settings))
    assert host.after_gap(ledger, 10, 10) is None
    assert not (data_dir / "gaps").exists()


def test_a_host_without_linuxs_files_tells_how_busy_it_is_through_psutil(host, monkeypatch):
    (host.root / "bare").mkdir()
    host.root, times = host.root / "bare", SimpleNamespace(user=0, system=0)
    monkeypatch.setattr("psutil.cpu_times", lambda: times)
    host.span(ledger := host.ledger(host.plug))
    times.user += 9
    assert [host.after_gap(ledger, 10, watts) for watts in (90, 10)] == [None, (10, "measured")]
