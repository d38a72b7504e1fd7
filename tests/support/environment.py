"""What tests need from the machine, and running the real command."""

import json
import os
import re
import shutil
import socket
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from importlib.util import find_spec
from pathlib import Path
from random import SystemRandom
from tempfile import TemporaryDirectory
from urllib.error import HTTPError
from urllib.request import Request, urlopen

import pytest

from support.forking import Forked
from support.tiers import full_tier_only, in_quick_tier

ROOT = Path(__file__).parents[2]
PROBES_HOW = "pip install '.[probes]'"
TORCH_HOW = "make test-all (a download of several GB)"
FEDGAUGE = [sys.executable, "-P", "-m", "fedgauge.cli"]


def unavailable(reason):
    """Skips the test, which support.tiers turns into a failure in the quick tier and in CI."""
    pytest.skip(reason)


def program(name, how):
    full_tier_only(f"`{name}`")
    return shutil.which(name) or unavailable(f"`{name}` is not on PATH. To enable this test: {how}")


def module(name, how):
    if name == "torch":
        full_tier_only("PyTorch")
    return find_spec(name) or unavailable(f"{name} is not installed. To enable this test: {how}")


def reference(relative):
    """Other people's files, which are kept beside the checkout and never in it."""
    full_tier_only("a file from ../shared")
    path = ROOT.parent / "shared" / "reference" / relative
    return path if path.exists() else unavailable(f"To enable this test, provide ../shared/reference/{relative}")


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def lasting_port():
    """A free port below the range that the kernel hands out, so that nothing takes it while its owner is down."""
    while True:
        with suppress(OSError), socket.create_server(("127.0.0.1", SystemRandom().randrange(20_000, 32_000))) as probe:
            return probe.getsockname()[1]


def eventually(condition, seconds=60):
    """The first true value of `condition`. The limit only keeps a broken test from hanging."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.05)
    return value


def start(arguments, env, stdout, stderr):
    """Starts the command, whose output is appended to two files.

    A quick test gets a fork, which starts at once. Anything else gets a new interpreter, as a user does.
    """
    arguments, env = list(map(str, arguments)), os.environ | (env or {})
    with stdout.open("a") as out, stderr.open("a") as err:
        if in_quick_tier():
            return Forked(arguments, env, stdout.absolute(), stderr.absolute())
        return subprocess.Popen([*FEDGAUGE, *arguments], env=env, stdout=out, stderr=err)


def run(*arguments, env=None, expect=0):
    with TemporaryDirectory() as folder:
        stdout, stderr = Path(folder, "stdout"), Path(folder, "stderr")
        process = start(arguments, env, stdout, stderr)
        try:
            status = process.wait(400)
        finally:
            process.kill()
        result = subprocess.CompletedProcess(arguments, status, stdout.read_text(), stderr.read_text())
    assert result.returncode == expect, result.stderr
    assert "Traceback" not in result.stderr
    return result


def run_json(*arguments, env=None):
    return json.loads(run(*arguments, "--json", env=env).stdout)


def python(code, env=None, expect=0):
    command = [sys.executable, "-P", "-c", code]
    result = subprocess.run(command, env=os.environ | (env or {}), capture_output=True, text=True, timeout=120)
    assert result.returncode == expect, f"status {result.returncode}: {result.stderr}"
    return result


@contextmanager
def service(*arguments, log, env=None):
    """A long-running command. `process.url` is its address, if it listens."""
    log.write_text("")
    process = start(arguments, env, Path(os.devnull), log)
    try:
        eventually(lambda: process.poll() is not None or re.search("Listening|Processing", log.read_text()))
        assert process.poll() is None, log.read_text()
        listening = re.search(r"Listening on (\S+)", log.read_text())
        process.url = listening and listening[1]
        yield process
    finally:
        process.terminate()
        try:
            process.wait(60)
        finally:
            process.kill()


def http(url, body=None, token=None, headers=()):
    """The status, and the body as JSON where it is that."""
    request = Request(url, body, dict(headers) | ({"Authorization": f"Bearer {token}"} if token else {}))
    try:
        reply = urlopen(request, timeout=60)
    except HTTPError as refusal:
        reply = refusal
    with reply:
        content = reply.read().decode()
        return reply.status, json.loads(content) if content and "json" in reply.headers["Content-Type"] else content
