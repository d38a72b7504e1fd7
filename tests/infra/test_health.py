"""/healthz names what is wrong, and recovers."""

import os
import resource
import signal
import sqlite3
import threading
import time
from contextlib import closing, contextmanager
from types import SimpleNamespace

import psutil
import pytest

from fedgauge.errors import UnavailableError
from fedgauge.infra.embedded import health as embedded_health
from fedgauge.infra.health import Check, Fault, processor_faults
from fedgauge.infra.stack.servers import INFLUXDB, KAFKA
from support.batches import Run, lines
from support.deployment import settings_from, stores
from support.environment import eventually, http, service

WELL = (200, {"status": "ok", "waiting": []})


def health(server):
    return http(f"{server.url}/healthz")


def cause(server, part):
    """Waits until the part fails."""
    status, reply = eventually(lambda: part in (answer := health(server))[1]["waiting"] and answer, 120)
    assert (status, reply["status"], reply["waiting"]) == (503, "waiting", list(reply["causes"]))
    assert not [private for private in ("/", "127.0.0.1", "mnist", "test_") if private in str(reply)]
    return reply["causes"][part]


def recovers(server):
    eventually(lambda: health(server) == WELL, 180)


def logged_once(log, text):
    return eventually(lambda: log.read_text().count(text)) == 1


def faults_after_a_look(check):
    stop = threading.Event()
    stop.wait = lambda _: stop.set()
    check.run(stop)
    return check.faults()


@contextmanager
def frozen(pid):
    psutil.Process(pid).send_signal(signal.SIGSTOP)
    try:
        yield
    finally:
        psutil.Process(pid).send_signal(signal.SIGCONT)


@pytest.fixture
def up(tmp_path):
    with service("up", "--port", 0, log=tmp_path / "log") as up:
        assert http(f"{up.url}/v1/batches", lines(Run().round(1)))[0] == 200
        eventually(lambda: http(f"{up.url}/v1/federations/mnist/rounds")[0] == 200)
        assert health(up) == WELL
        yield up


@pytest.fixture(params=["embedded", pytest.param("cluster", marks=pytest.mark.full)])
def env(request):
    return request.getfixturevalue("cluster_env")() if request.param == "cluster" else {}


def test_a_disk_that_takes_no_more_is_named(up, tmp_path):
    limits = resource.prlimit(up.pid, resource.RLIMIT_FSIZE)
    resource.prlimit(up.pid, resource.RLIMIT_FSIZE, (10_000, limits[1]))
    assert cause(up, "disk") == "The data folder cannot be written: File too large."
    assert http(f"{up.url}/v1/batches", lines(Run().round(2)))[0] == 503
    assert "refused the last batches" in cause(up, "log")
    assert logged_once(tmp_path / "log", "cannot be written")

    resource.prlimit(up.pid, resource.RLIMIT_FSIZE, limits)
    assert http(f"{up.url}/v1/batches", lines(Run().round(2)))[0] == 200
    recovers(up)
    assert logged_once(tmp_path / "log", "Healthy again")


@pytest.mark.parametrize(
    ("name", "part", "start", "end"), [("log.db", "log", 0, 100), ("series.db", "store", -4096, None)]
)
def test_a_damaged_file_is_named_until_it_is_mended(up, data_dir, tmp_path, name, part, start, end):
    path = data_dir / name
    with closing(sqlite3.connect(path)) as database:
        eventually(lambda: database.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()[0] == 0)
    damaged = bytearray(sound := path.read_bytes())
    damaged[start:end] = b"\xff" * len(damaged[start:end])

    def overwrite(content):
        with path.open("rb+") as file:
            file.write(content)

    overwrite(damaged)
    assert "damaged" in cause(up, part)
    assert logged_once(tmp_path / "log", "file is damaged")
    assert str(path) in (tmp_path / "log").read_text()
    overwrite(sound)
    recovers(up)


@pytest.mark.parametrize(
    ("written", "seconds_later", "is_found"),
    [(None, 599, False), (None, 601, True), (None, -1, True), ("log.db", 1, True), ("log.db-wal", 1, True)],
    ids=["at rest", "after ten minutes", "with the clock set back", "after a write", "after a write to its log"],
)
def test_a_sound_file_is_read_again_only_after_a_write_or_in_time(
    tmp_path, monkeypatch, written, seconds_later, is_found
):
    path, now = tmp_path / "log.db", time.time() + 3600
    with closing(sqlite3.connect(path)) as database:
        database.executescript("PRAGMA journal_mode = WAL; CREATE TABLE t AS SELECT 1")
    monkeypatch.setattr(embedded_health, "time", SimpleNamespace(time=lambda: now))
    _, thorough = embedded_health.file_checks("log", path)
    assert faults_after_a_look(thorough) == []

    with path.open("rb+") as file:  # its time stays an hour behind, as when the disk itself goes bad
        file.seek(-4096, os.SEEK_END)
        file.write(b"\xff" * 4096)
    if written:
        (tmp_path / written).touch()
        os.utime(tmp_path / written, (now, now))
    now += seconds_later
    assert [bool(faults_after_a_look(thorough)) for _ in range(2)] == [is_found] * 2


@pytest.mark.parametrize("content", [b"", b"garbage " * 512])
def test_damage_that_the_write_ahead_log_hides_is_named_and_looking_drops_no_lock(up, data_dir, content):
    (data_dir / "series.db").write_bytes(content)
    assert "damaged" in cause(up, "store")
    with closing(sqlite3.connect(data_dir / "log.db", timeout=0)) as log, pytest.raises(sqlite3.Error, match="locked"):
        log.execute("PRAGMA journal_mode = DELETE")


def test_a_file_that_is_removed_under_the_service_is_named(up, data_dir):
    (data_dir / "log.db").unlink()
    assert "removed or replaced" in cause(up, "log")


def test_a_missing_processor_is_named_although_the_log_is_idle(env, tmp_path):
    with service("serve", "--port", 0, env=env, log=tmp_path / "log") as serve:
        assert "No processor is running" in cause(serve, "processor")
        assert logged_once(tmp_path / "log", "Unhealthy")
        with service("process", env=env, log=tmp_path / "process.log") as processor:
            recovers(serve)
            processor.kill()
            assert "No processor is running" in cause(serve, "processor")


@pytest.mark.full
def test_a_processor_that_is_there_and_counts_nothing_is_named(tmp_path, data_dir):
    with (
        stores({}) as deployment,
        service("process", log=tmp_path / "process.log") as processor,
        service("serve", "--port", 0, log=tmp_path / "log") as serve,
    ):
        deployment.feed(Run().round(1))
        with frozen(processor.pid):
            deployment.send(Run().round(2))
            assert "stuck" in cause(serve, "processor")
        recovers(serve)


def test_each_server_is_named_while_it_is_away_and_a_first_start_is_no_fault(stack, cluster_env, tmp_path):
    env, log, run = cluster_env(), tmp_path / "log", Run()
    with (
        service("serve", "--port", 0, env=env, log=log) as serve,
        service("process", env=env, log=tmp_path / "process.log"),
    ):
        assert http(f"{serve.url}/v1/batches", lines(run.round(1)))[0] == 200
        eventually(lambda: http(f"{serve.url}/v1/federations/mnist/rounds")[0] == 200)
        assert "Unhealthy" not in log.read_text()

        with frozen(stack.status()["influxdb"].pid):
            assert "InfluxDB does not answer" in cause(serve, "store")
        recovers(serve)
        for server, part, name in ((INFLUXDB, "store", "InfluxDB"), (KAFKA, "log", "Kafka")):
            stack.down([server])
            try:
                assert name in cause(serve, part)
                eventually(lambda name=name: f"Unhealthy: {name}" in log.read_text())
            finally:
                stack.up(settings_from({}), print)
            recovers(serve)
        assert log.read_text().count("Unhealthy: Kafka") == 1


def faults_by_second(monkeypatch, look, seconds):
    """What a check reports after each look, on a clock that moves by a second for each."""
    clock, found = SimpleNamespace(now=0), []
    monkeypatch.setattr("fedgauge.infra.health.time", SimpleNamespace(monotonic=lambda: clock.now))
    check = Check(lambda: look(clock.now), Fault("log", "Away.", patience=3))

    def wait(_):
        found.append([fault.cause for fault in check.faults()])
        clock.now += 1

    check.run(SimpleNamespace(is_set=lambda: clock.now >= seconds, wait=wait))
    return found


def test_a_backlog_that_moves_is_no_fault_and_one_partition_that_stands_still_is(monkeypatch):
    def waiting(*positions):
        return lambda now: processor_faults(is_running=True, start_seconds=0, waiting_at=[p(now) for p in positions])

    moving = (lambda now: (0, now // 15), lambda now: (1, (now + 7) // 15))
    assert not any(faults_by_second(monkeypatch, waiting(*moving), 100))
    found = faults_by_second(monkeypatch, waiting(*moving, lambda _: (2, 0)), 30)
    assert list(map(len, found)) == [0] * 20 + [1] * 10


def test_a_failure_counts_only_while_it_has_lasted(monkeypatch):
    def look(now):
        if now not in (2, 8):
            raise UnavailableError
        return []

    assert [now for now, found in enumerate(faults_by_second(monkeypatch, look, 10)) if found] == [6, 7]


def test_a_look_that_hangs_is_a_failure(monkeypatch):
    monkeypatch.setattr("fedgauge.infra.health._SILENT_SECONDS", 0)
    stop, failure = threading.Event(), Fault("store", "Away.")
    check = Check(lambda: stop.wait() and [], failure)
    thread = threading.Thread(target=check.run, args=[stop])
    thread.start()
    try:
        assert eventually(check.faults) == [failure]
    finally:
        stop.set()
        thread.join()
    assert check.faults() == []
