"""Connections that do nothing are closed, and no number of them keeps a real client out."""

import re
import socket
import ssl
import subprocess
import time
from contextlib import ExitStack, closing, suppress
from http.client import HTTPConnection
from types import SimpleNamespace

import psutil
import pytest

from fedgauge.infra.http.connections import Connection, Connections
from support.batches import Run, lines
from support.environment import FEDGAUGE, eventually, http, run, service

HEAD = b"POST /v1/batches HTTP/1.1\r\nHost: localhost\r\n"
PAGE = b"GET / HTTP/1.1\r\nHost: localhost\r\n\r\n"
STALLS = {
    "silent": b"",
    "in the head": HEAD,
    "in the body": HEAD + b'Content-Length: 1000\r\n\r\n{"v": 1',
    "in a chunk": HEAD + b"Transfer-Encoding: chunked\r\n\r\nff\r\n{",
    "in a refused body": HEAD + b"Origin: null\r\nContent-Length: 1000\r\n\r\n{",
    "in a second request": b"GET /healthz HTTP/1.1\r\nHost: localhost\r\n\r\nGET /he",
}


def connect(url, says=b""):
    client = socket.create_connection(("127.0.0.1", int(url.rpartition(":")[2])), timeout=60)
    client.sendall(says)
    return client


def is_accepted(process, client):
    """Whether the service has a descriptor for this client's connection."""
    return client.getsockname() in [one.raddr for one in psutil.Process(process.pid).net_connections("tcp")]


def read_to_the_end(client):
    with client, suppress(ConnectionResetError, ssl.SSLEOFError):
        while client.recv(1_000_000):
            pass


def has_no_clients(process):
    return [one.status for one in psutil.Process(process.pid).net_connections("tcp")] == [psutil.CONN_LISTEN]


@pytest.fixture(scope="module")
def impatient(tmp_path_factory):
    folder = tmp_path_factory.mktemp("impatient")
    env = {"FEDGAUGE_DATA_DIR": str(folder)}
    with service("up", "--port", 0, "--idle-seconds", 1, env=env, log=folder / "log") as up:
        yield up
    assert "Traceback" not in (folder / "log").read_text()


def test_a_client_that_stalls_anywhere_or_never_reads_is_hung_up_on(impatient):
    with connect(impatient.url, PAGE * 500) as deaf:
        eventually(lambda: is_accepted(impatient, deaf))
        for client in [connect(impatient.url, says) for says in STALLS.values()]:
            read_to_the_end(client)
        eventually(lambda: has_no_clients(impatient))


@pytest.mark.full
@pytest.mark.parametrize("beginning", [HEAD + b"X: ", HEAD + b"Content-Length: 100000\r\n\r\n"], ids=["head", "body"])
def test_a_trickle_keeps_no_connection_open(impatient, beginning):
    def is_refused():
        try:
            client.sendall(b"x")
        except ConnectionError:
            return True
        return False

    with connect(impatient.url, beginning) as client:
        eventually(is_refused)


@pytest.mark.full
def test_a_slow_upload_that_keeps_moving_outlasts_the_timeout(impatient, federation):
    def slowly():
        run = Run(federation)
        for number in range(1, 31):
            time.sleep(0.05)
            yield lines(run.round(number))

    with closing(HTTPConnection(impatient.url.removeprefix("http://"), timeout=60)) as connection:
        connection.request("POST", "/v1/batches", slowly())
        assert connection.getresponse().status == 200
    assert http(f"{impatient.url}/v1/federations/{federation}/report")[0] == 200


@pytest.mark.full
def test_a_client_that_stalls_in_or_after_the_tls_handshake_is_hung_up_on(pem, tmp_path):
    context = ssl.create_default_context(cafile=pem.ca)
    with service("up", "--port", 0, "--idle-seconds", 2, "--tls-cert", pem.both, log=tmp_path / "log") as up:
        quiet, deaf = (context.wrap_socket(connect(up.url), server_hostname="127.0.0.1") for _ in range(2))
        with deaf:
            deaf.sendall(PAGE * 500)
            for client in [connect(up.url), connect(up.url, b"\x16\x03\x01\x02\x00\x01"), connect(up.url, PAGE), quiet]:
                read_to_the_end(client)
            eventually(lambda: has_no_clients(up))
    assert (up.returncode, "Traceback" in (tmp_path / "log").read_text()) == (0, False)


@pytest.mark.full
def test_more_idle_connections_than_descriptors_keep_no_client_out_and_fill_no_log(tmp_path):
    # They do not time out here, so only the cap can let the client in.
    command = ["sh", "-c", 'ulimit -n 1024 && exec "$@"', "sh", *FEDGAUGE, "up", "--port", "0", "--idle-seconds", "999"]
    log, stalls = tmp_path / "log", list(STALLS.values())
    with ExitStack() as held:
        up = held.enter_context(subprocess.Popen(command, stderr=held.enter_context(log.open("w"))))
        held.callback(up.kill)
        url = eventually(lambda: re.search(r"Listening on (\S+)", log.read_text()))[1]
        held.enter_context(descriptors(2048))
        for number in range(1100):
            held.enter_context(connect(url, stalls[number % len(stalls)]))

        assert http(f"{url}/v1/batches", lines(Run().round(1)))[0] == 200
        eventually(lambda: http(f"{url}/v1/federations/mnist/report")[0] == 200)
        assert http(f"{url}/healthz")[0] == 200
        assert 500 < len(psutil.Process(up.pid).net_connections("tcp")) <= 768 + 2
    assert "limit of 768 connections" in log.read_text()
    assert log.stat().st_size < 5000


def descriptors(count):
    """Lets this process open so many files, until the result is closed."""
    process = psutil.Process()
    soft, hard = process.rlimit(psutil.RLIMIT_NOFILE)
    process.rlimit(psutil.RLIMIT_NOFILE, (max(soft, count), hard))
    return closing(SimpleNamespace(close=lambda: process.rlimit(psutil.RLIMIT_NOFILE, (soft, hard))))


def test_a_cap_beyond_the_descriptors_is_refused_with_the_fix():
    assert "ulimit -n" in run("up", "--port", 0, "--max-connections", 10**10, expect=2).stderr


def test_room_is_made_at_the_cost_of_the_address_with_the_most_idle_connections():
    connections, closed = Connections(most=8, idle_seconds=15), []

    def add(name, address, is_served=False):
        fake = SimpleNamespace(fileno=lambda: -1 if name in closed else 3, shutdown=lambda how: closed.append(name))
        connections.add(Connection(fake, address, is_served))

    add("far away", "site")
    add("at work", "flood", is_served=True)
    connections.pass_time(5)
    for number in range(6):
        add(number, "flood")
        connections.pass_time(0.01)
    connections.make_room()
    assert (closed, connections.has_room()) == ([], False)

    connections.pass_time(1)
    connections.make_room()
    assert (closed, connections.has_room()) == ([0], True)
    connections.pass_time(15)
    assert set(closed) == {"far away", *range(6)}
