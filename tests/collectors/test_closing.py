"""Several runs and destinations in one process: each batch goes to its own, and a close gives everything back."""

import os
import socket
import sqlite3
import threading
from contextlib import closing

import pytest

from fedgauge import Collector
from fedgauge.collectors.delivery.outbox import Outbox
from fedgauge.collectors.delivery.senders import flush_all
from fedgauge.database import Database
from fedgauge.transports.folder import FolderLog
from fedgauge.transports.transport import Record
from support.environment import eventually, free_port, python, run, run_json, service
from support.logged import report

RUNS = """
import os, resource, threading
from fedgauge import Collector
resource.setrlimit(resource.RLIMIT_NOFILE, (200, 200))
def held(): return threading.active_count(), len(os.listdir("/proc/self/fd"))
before = held()
for number in range(120):
    client = Collector(f"run-{{number}}", location="CH", url={url!r})
    with client.training(1):
        client.sent(1, 5)
    {ending}
print(*(now - then for now, then in zip(held(), before)))
"""


@pytest.fixture
def silent():
    """An address that takes connections and never answers."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        yield f"http://127.0.0.1:{listener.getsockname()[1]}"


def test_closed_runs_leave_no_thread_and_no_descriptor():
    ended = python(RUNS.format(url=None, ending="client.close()"), env={"FEDGAUGE_FLUSH_SECONDS": "60"})
    assert ended.stdout.split() == ["0", "0"]
    assert len(run_json("list")) == 120


def test_runs_that_are_never_closed_do_not_use_up_the_descriptors():
    threads, _ = python(RUNS.format(url=None, ending="")).stdout.split()
    assert (int(threads) <= 3, len(run_json("list"))) == (True, 120)


def test_closed_runs_with_the_destination_down_share_the_one_thread_that_retries(silent):
    ended = python(RUNS.format(url=silent, ending="client.close()"), env={"FEDGAUGE_FLUSH_SECONDS": "0.001"})
    threads, descriptors = map(int, ended.stdout.split())
    assert (threads, descriptors <= 5) == (1, True)


@pytest.fixture
def waits(monkeypatch):
    """The deadline of each wait for delivery, which then ends at once."""
    deadlines, wait_for = [], Outbox.wait_for
    monkeypatch.setenv("FEDGAUGE_FLUSH_SECONDS", "1000")
    monkeypatch.setattr("time.monotonic", lambda: 5.0)
    monkeypatch.setattr(Outbox, "wait_for", lambda self, r, at: (deadlines.append(at - 5), wait_for(self, r, 0))[1])
    return deadlines


def test_closes_with_the_destination_down_wait_about_once_in_all(silent, waits):
    for number in range(5):
        with Collector(f"run-{number}", url=silent) as client:
            client.sent(1, 1)
    flush_all()
    assert (waits[0], sum(waits) < 1200) == (1000, True)


def test_an_exit_with_the_destinations_down_has_one_deadline(silent, waits):
    for number in range(5):
        Collector(f"run-{number}", url=f"{silent}/{number}").sent(1, 1)
    flush_all()
    assert waits == [1000] * 5


def test_each_batch_goes_to_its_own_destination_whichever_is_down(data_dir, tmp_path, monkeypatch):
    monkeypatch.setenv("FEDGAUGE_FLUSH_SECONDS", "60")
    port, away = free_port(), {"FEDGAUGE_DATA_DIR": str(tmp_path / "server")}
    urls = {1: None, 10: f"http://127.0.0.1:{port}", 100: f"http://127.0.0.1:{free_port()}"}
    collectors = {size: Collector("mnist", node="a", location="CH", url=url) for size, url in urls.items()}
    for _ in range(5):
        for size, client in collectors.items():
            client.sent(1, size)
    for client in collectors.values():
        client.close()
    with service("up", "--port", port, env=away, log=tmp_path / "log") as up:
        there = {"FEDGAUGE_URL": up.url}
        eventually(lambda: run_json("list", env=there))  # a closed collector's batches are still retried
        assert "Left 5 batches of other destinations" in run("send", "mnist", env=there).stderr
        assert run_json("send", "mnist") == {"batches": 0}
        for result, expected in ((report(data_dir), 5), (run_json("report", "mnist", env=there), 50)):
            assert (result["bytes"]["uplink"], result["telemetry"]["missing_batches"]) == (expected, 0)
        assert run_json("send", "mnist", "--all", env=there) == {"batches": 5}
        assert run_json("report", "mnist", env=there)["bytes"]["uplink"] == 550


def test_a_fork_does_not_wait_for_a_log_that_another_process_has_locked(data_dir, monkeypatch):
    log, tried, unless_busy = FolderLog(data_dir), threading.Event(), Database._unless_busy
    log.end()
    monkeypatch.setattr(log._database, "_wait_seconds", 3600)
    monkeypatch.setattr(Database, "_unless_busy", lambda *arguments: (tried.set(), unless_busy(*arguments))[1])
    with closing(sqlite3.connect(data_dir / "log.db")) as other:
        other.execute("BEGIN IMMEDIATE")
        sending = threading.Thread(target=log.send, args=([Record("mnist", b"{}")],))
        sending.start()
        tried.wait()
        if (child := os.fork()) == 0:
            os._exit(0)
        assert (os.waitpid(child, 0)[1], sending.is_alive()) == (0, True)
    sending.join()
