"""The `machine` of hardware events, from a collector's settings to the log."""

import os
import pickle
import platform
from pathlib import Path

import pytest

from fedgauge import Collector, SettingsError
from fedgauge.cli import doctor
from fedgauge.collectors import site_machine
from fedgauge.collectors.frameworks.site import FrameworkSite
from fedgauge.collectors.meters import choice, host
from fedgauge.collectors.meters.host import HostCpu
from fedgauge.collectors.meters.idle import IdlePower, IdleWatch
from fedgauge.collectors.meters.ledger import Ledger
from fedgauge.collectors.meters.meter import Device
from fedgauge.collectors.relay.formats import Note
from fedgauge.settings import load_settings
from support.environment import python, run
from support.logged import events, logged, report
from support.meters import Dial

KEY = "a key that every site has"


@pytest.fixture(autouse=True)
def boot(monkeypatch):
    """Makes this process run on a machine with the given boot id, or none, and host name."""

    def on(boot_id, name="raspberrypi"):
        path = Path("boot_id").absolute()
        path.write_text(boot_id) if boot_id else path.unlink(missing_ok=True)
        monkeypatch.setattr(site_machine, "_BOOT_ID", path)
        monkeypatch.setattr(platform, "node", lambda: name)
        site_machine._running_machine.cache_clear()

    monkeypatch.setattr(site_machine, "host_cpu", lambda _: HostCpu("x", 1))
    yield on
    site_machine._running_machine.cache_clear()


def sent_by(collector, folder):
    with collector, collector.training(1):
        pass
    return events(Path(folder), "hardware")[-1]["machine"]


def machine(folder="data", federation="mnist", **settings):
    return sent_by(Collector(federation, data_dir=folder, key=KEY, **settings), folder)


def test_with_no_settings_and_no_meter_only_the_id_is_sent():
    assert machine(meter="cpu_time").keys() == {"id"}


def test_containers_share_an_id_and_machines_with_one_name_do_not(boot):
    boot("first boot", "container-a")
    first = machine(node="a")
    boot("first boot", "container-b")
    assert machine("other", node="b") == first
    boot("second boot", "container-a")
    assert machine(node="a") != first


def test_without_a_boot_id_the_hosts_name_tells_machines_apart(boot):
    ids = []
    for name in "aab":
        boot(None, name)
        ids.append(machine()["id"])
    assert ids[0] == ids[1] != ids[2]


@pytest.mark.parametrize("settings", [{"watts": 5}, {"meter": Dial()}], ids=["watts", "own meter"])
def test_with_a_whole_machine_figure_each_host_and_data_folder_is_a_machine(boot, settings):
    boot("first boot")
    first = machine(node="a", **settings)
    Path("link").symlink_to("data")
    assert machine("link", node="b", **settings) == first
    assert machine("other", **settings) != first
    boot("first boot", "another container")
    assert machine(**settings) != first
    boot("second boot")
    assert machine(**settings) != first


def test_a_named_machine_is_the_same_wherever_it_runs_within_one_federation(boot):
    boot("first boot")
    first = machine(machine="rack-4")
    boot("second boot")
    assert machine("other", machine="rack-4", watts=5) == first
    assert first not in (machine(machine="rack-5"), machine(federation="cifar", machine="rack-4"))


def test_nothing_that_names_the_machine_is_sent(boot, data_dir):
    boot("secret-boot", "secret-host")
    for settings in ({}, {"watts": 5}, {"machine": "secret-rack"}):
        machine(node="a", show_name=True, **settings)
    sent = b"".join(logged(data_dir))
    assert (sent.count(b'"machine"'), b"secret" in sent, os.fsencode(data_dir) in sent) == (3, False, False)


def test_a_pickled_collector_gives_the_id_of_the_machine_where_it_wakes(boot):
    boot("first boot")
    collector = Collector("mnist", key=KEY)
    first, pickled = sent_by(collector, "data"), pickle.dumps(collector)
    boot("second boot")
    assert first != sent_by(pickle.loads(pickled), "data") == machine()


def test_a_forked_child_gives_its_parents_id(data_dir):
    python("""
import os
from fedgauge import Collector
client = Collector("mnist", watts=5)
if child := os.fork():
    os.waitpid(child, 0)
with client, client.training(1):
    pass
""")
    child, parent = events(data_dir, "hardware")
    assert child["machine"]["id"] == parent["machine"]["id"]


def test_settings_pass_through_and_pue_multiplies_only_the_idle_power():
    sent = machine(idle_watts=40, pue=1.5, machine_share=0.25, embodied_kg=900, lifespan_years=6)
    assert sent == {"id": sent["id"], "idle_watts": 60, "share": 0.25, "embodied_kg": 900, "lifespan_years": 6}


def test_a_declared_zero_is_sent(monkeypatch):
    monkeypatch.setenv("FEDGAUGE_IDLE_WATTS", "0")
    sent = machine(embodied_kg=0)
    assert (sent["idle_watts"], sent["embodied_kg"]) == (0, 0)


@pytest.mark.parametrize(
    ("declared", "expected"), [(None, [(None, None), (15, "measured")]), (4, [(6, None), (6, None)])]
)
def test_measured_idle_power_is_sent_unless_one_is_declared_and_adds_no_energy(
    data_dir, monkeypatch, declared, expected
):
    clock, plug = Dial(), Dial()
    monkeypatch.setattr(choice, "IdleWatch", lambda meters, gaps, _: IdleWatch(meters, gaps, Dial(), clock, clock))
    with Collector("mnist", meter=plug, pue=1.5, g_per_kwh=100, idle_watts=declared) as client:
        for round in (1, 2):
            with client.training(round):
                plug.value += 3.6e6
                clock.value += 3600
            plug.value += 600
            clock.value += 60
    sent = [event["machine"] for event in events(data_dir, "hardware")]
    assert [(one.get("idle_watts"), one.get("idle_source")) for one in sent] == expected
    assert report(data_dir)["emissions_g"]["total"] == pytest.approx(300)


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({}, 0.125),
        ({"machine_share": 0.5}, 0.5),
        ({"machine_share": 1}, None),
        ({"embodied_kg": 100}, None),
        ({"cpu": "AMD EPYC 9654"}, None),
        ({"embodied_kg": 100, "machine_share": 0.5}, 0.5),
    ],
)
def test_a_guests_share_is_sent_unless_the_site_describes_its_machine(monkeypatch, settings, expected):
    monkeypatch.setattr(site_machine, "host_cpu", lambda _: HostCpu("x", 1, share=0.125))
    assert machine(**settings).get("share") == expected


@pytest.mark.parametrize(
    ("name", "flags", "threads", "expected"),
    [
        ("AMD EPYC 7742 64-Core Processor", "hypervisor", 8, 8 / 128),
        ("AMD EPYC 7742 64-Core Processor", "hypervisor", 256, 1),
        ("AMD EPYC 7742 64-Core Processor", "fpu", 64, 1),
        ("Intel(R) Xeon(R) CPU @ 2.20GHz", "hypervisor", 8, 1),
    ],
)
def test_only_a_guest_of_a_known_part_has_a_share(tmp_path, monkeypatch, name, flags, threads, expected):
    monkeypatch.setattr(host, "_first_processor", lambda: f"model name : {name}\nsiblings : 8\nflags : {flags}")
    monkeypatch.setattr(os, "cpu_count", lambda: threads)
    detected, cached = (host.host_cpu.__wrapped__(tmp_path / "new") for _ in range(2))
    assert detected.share == cached.share == expected


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("idle_watts", -1),
        ("idle_watts", float("nan")),
        ("machine", ""),
        ("machine_share", 0),
        ("machine_share", 25),
        ("embodied_kg", "much"),
        ("lifespan_years", 0),
    ],
)
def test_a_wrong_machine_setting_fails_at_construction(name, value):
    with pytest.raises(SettingsError, match=f"^{name}: "):
        Collector("mnist", **{name: value})


@pytest.mark.parametrize(
    ("env", "expected"),
    [({"FEDGAUGE_IDLE_WATTS": "12"}, "declared, 12 W"), ({"FEDGAUGE_WATTS": "50"}, "estimated from the working power")],
)
def test_doctor_says_how_idle_power_is_obtained(env, expected):
    assert f"Idle power: {expected}" in run("doctor", env=env).stdout


@pytest.mark.parametrize(
    ("cpu", "gpus", "expected"),
    [
        ("rapl", [], "measured"),
        ("rapl", ["nvml"], "measured"),
        ("cpu_time", ["nvml"], "the GPUs' is measured"),
        ("rapl", ["nvml", "nvml_power"], "estimated"),
        ("codecarbon", [], "estimated"),
    ],
)
def test_doctor_promises_a_measurement_only_where_there_are_counters(cpu, gpus, expected):
    devices = [Device("cpu", "x", cpu, "measured"), *(Device("gpu", "y", method, "measured") for method in gpus)]
    assert doctor._idle(load_settings(), devices).startswith(expected)


def test_the_slice_that_an_adapter_adds_after_a_task_keeps_the_idle_power(data_dir, monkeypatch):
    monkeypatch.setattr(Ledger, "idle_power", lambda _: IdlePower(12, "measured"))
    note = Note(federation="mnist", node="a" * 16, round=1, phase="training")
    site = FrameworkSite(note, relay=False)
    with site.collector:
        with site.task(note, with_start_up=False):
            pass
        site.replied(note, None, {"samples": 5}, {})
    assert [event["machine"].get("idle_watts") for event in events(data_dir, "hardware")] == [12, 12]
