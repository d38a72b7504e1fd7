"""The log stays small, and says how much it left out."""

import io
import logging
import re
import socket
from types import SimpleNamespace

import pytest

from fedgauge.infra.logs import BoundedHandler
from support.environment import eventually, service


@pytest.fixture
def log():
    log = SimpleNamespace(now=0.0, stream=io.StringIO(), logger=logging.Logger("any"))
    log.handler = BoundedHandler(log.stream, lambda: log.now)
    log.logger.addHandler(log.handler)
    return log


def left_out(text):
    return sum(int(count.replace(",", "")) for count in re.findall(r"Left out ([\d,]+) more", text))


def test_a_day_of_one_message_is_a_few_hundred_lines_that_account_for_all(log):
    for second in range(0, 86_400, 2):
        log.now = second
        log.logger.warning(f"client {second} is gone")
    log.logger.warning("something else")
    log.handler.close()
    written = log.stream.getvalue().splitlines()
    assert sum(line.startswith("client") for line in written) + left_out("\n".join(written)) == 43_200
    assert (len(written) < 700, written[-2]) == (True, "something else")
    assert written[-1].endswith("The last: client 86398 is gone")


def test_a_message_that_comes_seldom_is_always_written(log):
    for number in range(200):
        log.now += 10
        log.logger.warning("trouble %d", number)
    assert log.stream.getvalue().splitlines() == [f"trouble {number}" for number in range(200)]


def test_a_traceback_is_written_once_for_each_type_of_error_and_cut_to_size(log):
    for error in [OSError("x" * 100_000), *[OSError(24, "Too many open files"), KeyError("k")] * 1000]:
        try:
            raise error.with_traceback(None)
        except Exception:
            log.logger.exception("failed")
    log.handler.close()
    text = log.stream.getvalue()
    assert (text.count("Traceback"), left_out(text), len(text) < 10_000) == (2, 1999, True)


def test_the_count_is_written_when_the_period_ends_although_no_message_follows(log):
    for log.now in [0.0] * 20 + [59.99]:
        log.logger.warning("trouble")
    eventually(lambda: left_out(log.stream.getvalue()) == 1)


def test_the_web_servers_own_messages_are_bounded_too(tmp_path):
    with service("up", "--port", 0, log=tmp_path / "log") as up:
        for _ in range(100):
            with socket.create_connection(("127.0.0.1", int(up.url.rpartition(":")[2]))) as client:
                client.sendall(b"nonsense\r\n\r\n")
                assert client.recv(1000).startswith(b"HTTP/1.1 400")
    text = (tmp_path / "log").read_text()
    assert (text.count("Invalid HTTP request"), left_out(text)) == (21, 80)
