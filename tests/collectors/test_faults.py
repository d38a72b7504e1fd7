"""The faults of docs/collector.md, on real files and processes."""

import random
import shutil
import socket
import sqlite3
import subprocess
import sys
import time
from contextlib import closing, contextmanager
from datetime import UTC, datetime, timedelta
from types import SimpleNamespace

import pytest

from fedgauge import Collector
from fedgauge.collectors import publisher
from fedgauge.collectors.delivery import buffer, spool_files
from fedgauge.collectors.delivery.spool import Spool
from fedgauge.transports.folder import FolderLog
from support.environment import eventually, free_port, http, python, run_json, service
from support.logged import events, logged, report
from support.memory import Memory

# A file size limit makes the kernel refuse writes as a full disk does, and needs no privilege.
DISK = """
import os, resource
from fedgauge import Collector
def room(size): resource.setrlimit(resource.RLIMIT_FSIZE, (size, resource.RLIM_INFINITY))
"""


@pytest.fixture(autouse=True)
def patient(monkeypatch):
    monkeypatch.setenv("FEDGAUGE_FLUSH_SECONDS", "60")
    monkeypatch.setenv("FEDGAUGE_LOCATION", "CH")


@pytest.fixture
def down():
    # Bound and not listening, so that nothing else can take the port.
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield f"http://127.0.0.1:{held.getsockname()[1]}"


@contextmanager
def children(code, count, **options):
    started = [subprocess.Popen([sys.executable, "-P", "-c", code], **options) for _ in range(count)]
    try:
        yield started
    finally:
        for child in started:
            with child:
                child.kill()


def delivered(source, destination):
    """What `fedgauge send` does."""
    with closing(FolderLog(destination)) as log:
        for spool in Spool.all_remote(source, "mnist"):
            with closing(spool):
                eventually(lambda spool=spool: spool.drain(log.send) is not None)
    return report(destination)


def uplink_and_missing(result):
    return result["bytes"]["uplink"], result["telemetry"]["missing_batches"]


def set_clock(monkeypatch, moment):
    monkeypatch.setattr(publisher, "datetime", SimpleNamespace(now=lambda zone: moment))
    monkeypatch.setattr(publisher, "time", moment.timestamp)


def test_a_day_offline_arrives_whole_and_with_its_own_times(tmp_path, monkeypatch):
    port, start = free_port(), datetime.now(UTC).replace(microsecond=0) - timedelta(days=1)
    with Collector("mnist", url=f"http://127.0.0.1:{port}", data_dir=tmp_path / "site") as client:
        for tick in range(2880):
            set_clock(monkeypatch, start + timedelta(seconds=30 * tick))
            client.sent(1 + tick // 120, 10)
        assert not client.flush()
        with service("up", "--port", port, log=tmp_path / "log") as up:
            # No call is needed: the sender has kept trying.
            with closing(Spool.all_remote(tmp_path / "site", "mnist")[0]) as spool:
                eventually(lambda: not spool.waiting(), 120)
            route = f"{up.url}/v1/federations/mnist/report"
            eventually(lambda: http(route)[0] == 200 and http(route)[1]["rounds"] == 24)
    result = run_json("report", "mnist")
    assert uplink_and_missing(result) == (28_800, 0)
    assert datetime.fromisoformat(result["first_event_at"]) == start


def test_at_the_cap_the_spool_stops_growing_and_every_dropped_batch_is_counted(data_dir, down, monkeypatch, caplog):
    monkeypatch.setenv("FEDGAUGE_SPOOL_MAX_MB", "0.1")
    with Collector("mnist", role="server", url=down) as server, Collector("mnist", url=down) as client:
        for _ in range(1000):
            client.sent(1, 1)
        server.start_round(1)
    with closing(Spool.all_remote(data_dir, "mnist")[0]) as spool:
        assert 50_000 < sum(len(payload) for _, _, payload in spool.oldest()) <= 100_000
        assert spool.waiting() == len(spool.oldest())
    assert "spool_max_mb" in caplog.text

    result = delivered(data_dir, data_dir)
    arrived, missing = uplink_and_missing(result)
    # The server's finish is its latest batch, and took the place of its round_start.
    assert (arrived + missing, result["finished"]) == (1001, True)
    assert f"Totals are too low: {missing} batches missing so far." in result["warnings"]

    client.sent(2, 1000)
    client.sent(2, 1000)
    assert uplink_and_missing(delivered(data_dir, data_dir)) == (arrived + 2000, missing)


def test_a_disk_that_is_full_for_a_while_loses_nothing():
    python(f"""{DISK}
with Collector("mnist") as client:
    client.sent(1, 1)
    assert client.flush()
    room(1000)
    client.sent(2, 10)
    assert not client.flush()
    room(resource.RLIM_INFINITY)
    client.sent(3, 100)
""")
    assert uplink_and_missing(run_json("report", "mnist")) == (111, 0)


def test_what_waited_in_memory_is_saved_once_the_disk_has_room(data_dir, down):
    python(f"""{DISK}
client = Collector("mnist", url="{down}")
client.sent(1, 1)
room(1000)
client.sent(2, 10)
assert not client.flush()
room(resource.RLIM_INFINITY)
""")
    assert uplink_and_missing(delivered(data_dir, data_dir)) == (11, 0)


@pytest.mark.parametrize(("ending", "status"), [("client.close()", 0), ("os.kill(os.getpid(), 9)", -9)])
def test_what_a_full_disk_cost_an_ended_process_is_counted_once(data_dir, ending, status):
    code = f"""{DISK}
client = Collector("mnist")
client.sent(1, 1)
assert client.flush()
room(1000)
for round in range(2, 9):
    with client.training(round):
        print(round, flush=True)
{ending}
"""
    ended = python(code, expect=status)
    assert (ended.stdout.split(), "7 batches will be lost" in ended.stderr) == (list("2345678"), status == 0)
    for _ in range(2):
        assert uplink_and_missing(run_json("report", "mnist")) == (1, 7)
    assert not list(data_dir.glob("spool/*.unsaved"))


def test_what_a_living_process_holds_in_memory_is_not_called_lost():
    code = f"""{DISK}
with Collector("mnist") as client:
    client.sent(1, 1)
    assert client.flush()
    room(1000)
    client.sent(2, 10)
    print(flush=True)
    input()
    room(resource.RLIM_INFINITY)
"""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    with children(code, 1, **pipes) as (child,):
        child.stdout.readline()
        assert uplink_and_missing(run_json("report", "mnist")) == (1, 0)
        child.communicate(b"\n")
    assert uplink_and_missing(run_json("report", "mnist")) == (11, 0)


def test_the_queue_in_memory_has_a_cap_too(data_dir, down, monkeypatch):
    monkeypatch.setattr(buffer, "_MEMORY_BYTES", 20_000)
    (data_dir / "spool").touch()
    with Collector("mnist", url=down) as client:
        for _ in range(200):
            client.sent(1, 1)
        (data_dir / "spool").unlink()
    arrived, missing = uplink_and_missing(delivered(data_dir, data_dir))
    assert (arrived + missing, 100 < missing < 200) == (200, True)


def test_a_spool_that_another_process_keeps_locked_delays_training_once(data_dir, monkeypatch):
    attempts, append = [], Spool.append
    monkeypatch.setattr(Spool, "append", lambda self, *a, **k: (attempts.append(self.files), append(self, *a, **k))[1])
    with Collector("mnist") as client:
        client.sent(1, 1)
        assert client.flush()
        with closing(sqlite3.connect(next(data_dir.glob("spool/*.db")))) as other:
            other.execute("BEGIN IMMEDIATE")
            for _ in range(5):
                client.sent(1, 10)
    assert len(list(filter(None, attempts))) == 2
    assert uplink_and_missing(report(data_dir)) == (51, 0)


def test_processes_that_share_a_spool_and_a_name_lose_and_repeat_nothing(data_dir):
    code = "import fedgauge\nwith fedgauge.Collector('mnist', node='a') as c: [c.sent(1, 1) for _ in range(300)]"
    with children(code, 4) as started:
        assert [child.wait(120) for child in started] == [0] * 4
    assert uplink_and_missing(report(data_dir)) == (1200, 0)
    assert (report(data_dir)["clients"], len(logged(data_dir))) == (1, 1200)


def test_kill_9_at_any_moment_loses_no_call_that_had_returned(data_dir):
    code = """
import itertools, os, fedgauge
client = fedgauge.Collector("mnist", node="a")
for number in itertools.count(os.getpid() * 10**6):
    client.sent(1, number)
    os.write(1, b"%d\\n" % number)
    if number % 7 == 0:
        client.flush(0)
"""
    returned, chance = set(), random.Random(8)
    for _ in range(5):
        with children(code, 2, stdout=subprocess.PIPE) as started:
            returned |= {int(child.stdout.readline()) for child in started}
            for child in started:
                time.sleep(chance.uniform(0, 0.15))
                child.kill()
            returned |= {int(line) for child in started for line in child.stdout}

    result = run_json("report", "mnist")
    stored = {event["bytes"] for event in events(data_dir, "transfer")}
    assert returned <= stored
    assert len(stored - returned) <= 10  # the call that each was in
    assert uplink_and_missing(result) == (sum(stored), 0)


def spooled_by_an_ended_process(data_dir, down, count):
    python(f"import fedgauge\nc = fedgauge.Collector('mnist', url='{down}')\nfor _ in range({count}): c.sent(1, 1)")
    (path,) = data_dir.glob("spool/*.db")
    with closing(sqlite3.connect(path)) as connection:
        connection.execute("PRAGMA wal_checkpoint(TRUNCATE)")
    return path


@pytest.mark.parametrize(
    ("damage", "least_saved"),
    [
        (lambda data: b"not a database" + data[14:], 0),
        (lambda data: data[: len(data) // 2], 0),
        (lambda data: data[: 4096 * 20] + b"\xff" * 4096 + data[4096 * 21 :], 580),
        (lambda data: data[:4096] + bytes(4096) + data[8192:], 600),
    ],
    ids=["header", "cut short", "a page of batches", "the streams"],
)
def test_a_damaged_spool_is_replaced_and_its_loss_shows(data_dir, down, caplog, damage, least_saved):
    path = spooled_by_an_ended_process(data_dir, down, 600)
    path.write_bytes(damage(path.read_bytes()))
    with Collector("mnist", url=down) as client:
        client.sent(2, 1000)
    arrived, missing = uplink_and_missing(delivered(data_dir, data_dir))
    assert 1000 + least_saved <= arrived <= 1600
    assert missing == 1 + (1600 - arrived if least_saved else 0)
    assert f"{path} is damaged" in caplog.text

    # The new file is a spool like any other, with or without the old one beside it.
    path.unlink()
    python(f"import fedgauge; fedgauge.Collector('mnist', url='{down}').sent(3, 5000)")
    assert uplink_and_missing(delivered(data_dir, data_dir)) == (arrived + 5000, missing)


def test_processes_that_meet_one_damaged_spool_replace_it_once(data_dir, down):
    spooled_by_an_ended_process(data_dir, down, 1).write_bytes(b"?" * 9000)
    with children(f"import fedgauge; fedgauge.Collector('mnist', url='{down}').sent(1, 10)", 4) as started:
        assert [child.wait(120) for child in started] == [0] * 4
    assert uplink_and_missing(delivered(data_dir, data_dir)) == (40, 1)


def test_a_damaged_batch_holds_up_none_behind_it(data_dir, down, tmp_path):
    path = spooled_by_an_ended_process(data_dir, down, 5)
    with closing(sqlite3.connect(path)) as connection, connection:
        connection.execute("UPDATE batches SET payload = iif(id = 2, 'two' || char(10) || 'lines', '') WHERE id < 3")
    with service("up", "--port", 0, env={"FEDGAUGE_DATA_DIR": str(tmp_path / "server")}, log=tmp_path / "log") as up:
        assert run_json("send", "mnist", env={"FEDGAUGE_URL": up.url}) == {"batches": 5}
    assert uplink_and_missing(report(tmp_path / "server")) == (3, 2)


def test_a_spool_of_a_newer_release_is_left_as_it_is(data_dir, caplog):
    python("import fedgauge; fedgauge.Collector('mnist').sent(1, 1)")
    (path,) = data_dir.glob("spool/*.db")
    with closing(sqlite3.connect(path)) as connection:
        connection.execute("PRAGMA user_version = 99")
    before = path.read_bytes()
    with Collector("mnist") as client:
        client.sent(1, 10)
    assert (path.read_bytes(), report(data_dir)["bytes"]["uplink"]) == (before, 11)
    assert "Upgrade fedgauge" in caplog.text


def test_copies_of_a_data_folder_count_their_own_work_and_what_they_inherit_once(data_dir, down, tmp_path):
    def work(size):
        python(f"import fedgauge; fedgauge.Collector('mnist', node='a', url='{down}').sent(1, {size})")

    work(1)
    shutil.copytree(data_dir, tmp_path / "image")
    for size in (10, 100):
        work(size)
        result = delivered(data_dir, tmp_path / "server")
        # To the same path, as on another machine, or from a backup.
        shutil.rmtree(data_dir)
        shutil.copytree(tmp_path / "image", data_dir)
    assert (*uplink_and_missing(result), result["clients"]) == (111, 0, 1)


def test_a_disk_that_boots_on_another_machine_starts_a_stream_of_its_own(data_dir, tmp_path, monkeypatch):
    monkeypatch.setattr(spool_files, "_BOOT_ID", tmp_path / "boot_id")
    numbers = []
    for boot in "aab":
        (tmp_path / "boot_id").write_text(boot)
        with closing(Spool.of(data_dir, "mnist")) as spool:
            numbers.append(spool.append("mnist", "a", lambda *key: repr(key).encode(), local=False).split())
    assert [seq for _, seq in numbers] == [b"1)", b"2)", b"1)"]
    assert numbers[0][0] == numbers[1][0] != numbers[2][0]


def test_wrong_clocks_change_no_total_and_no_score(tmp_path, monkeypatch):
    def run(name, offsets):
        settings = {"data_dir": tmp_path / name, "key": "a key that every site has"}
        with Collector("mnist", role="server", **settings) as server, Collector("mnist", node="a", **settings) as one:
            for round, days in enumerate(offsets, 1):
                set_clock(monkeypatch, datetime.now(UTC))
                server.start_round(round, selected=["a"])
                set_clock(monkeypatch, datetime.now(UTC) + timedelta(days=days))
                with one.training(round, samples=10):
                    set_clock(monkeypatch, datetime.now(UTC) - timedelta(days=days))
                one.sent(round, 1000 * round)
                one.evaluated(round, accuracy=round / 4)
                set_clock(monkeypatch, datetime.now(UTC))
                server.end_round(round)
        assert max(event["seconds"] for event in events(tmp_path / name, "energy")) < 3600
        result = report(tmp_path / name)
        return [
            result[key] for key in ("rounds", "dropouts", "bytes", "without_sustainability", "coverage", "warnings")
        ]

    assert run("skewed", [3650, -3650, 1]) == run("right", [0, 0, 0])


def test_a_clock_outside_any_real_date_shows_in_the_report(data_dir, monkeypatch, caplog):
    with Collector("mnist") as client:
        client.sent(1, 1)
        set_clock(monkeypatch, datetime(2300, 1, 1, tzinfo=UTC))
        client.sent(1, 10)
    assert (report(data_dir)["bytes"]["uplink"], report(data_dir)["telemetry"]["rejected_batches"]) == (1, 1)
    assert "events.0.at" in caplog.text


def test_a_second_run_under_one_name_is_added_to_the_first_with_a_warning(data_dir, caplog):
    for run in range(2):
        with Collector("mnist", role="server") as server:
            assert ("has already finished" in caplog.text) == bool(run)
            server.sent(1, 5)
            server.sent(2, 50)
    assert [row.sums["downlink_bytes"] for row in Memory().feed(logged(data_dir)).rounds()] == [10, 100]
