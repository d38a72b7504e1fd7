"""What a training process imports, and on which thread."""

from pathlib import Path

import pytest

from support.environment import python
from support.mock_server import answering

SLOW = {"pydantic", "pydantic_core", "msgspec", "annotated_types", "pycountry"}
RUN = """
import pickle, sys
from fedgauge import Collector

with Collector("f", role="server", {arguments}) as server, Collector("f", {arguments}) as client:
    server.configure(rounds=1, tags=dict(seed=1))
    server.start_round(1, selected=["a"])
    with client.training(1, samples=10):
        client.dataset([0, 1])
    client.sent(1, 100)
    client.evaluated(1, accuracy=0.5)
    server.end_round(1)
    pickle.loads(pickle.dumps(client)).close()
print(*sys.modules)
"""


def imported(arguments=""):
    done = python(RUN.format(arguments=arguments))
    assert "failed" not in done.stderr
    return set(done.stdout.split())


@pytest.mark.parametrize("arguments", ["", "location='CH', key='a key of 16 chars', watts=10, node='a'"])
def test_a_plain_run_imports_no_validator_and_no_pycountry(arguments):
    assert not SLOW & imported(arguments)


def test_nor_does_one_that_has_a_file_and_variables(monkeypatch):
    monkeypatch.setenv("FEDGAUGE_TOKEN", "a token for writing")
    monkeypatch.setenv("FEDGAUGE_FLUSH_SECONDS", "60")
    with answering(503, b"{}") as (url, requests):
        Path("fedgauge.toml").write_text(f'url = "{url}"\nlocation = "Germany"\npue = 1.2\n')
        assert not SLOW & imported()
    assert requests


def test_the_thread_that_slices_an_invalid_span_imports_nothing():
    """A fork in the middle of that import would leave the child a pydantic that it can never finish."""
    code = """
import logging, os, sys, threading
def watch(event, arguments):
    if event == "import" and threading.current_thread().name == "fedgauge-spans":
        print(arguments[0])
sys.addaudithook(watch)
os.environ["FEDGAUGE_SLICE_SECONDS"] = "0.01"
warned = threading.Event()
logging.getLogger("fedgauge").addFilter(lambda record: "not be counted" in record.getMessage() and warned.set())
from fedgauge import Collector
with Collector("f", location="CH", watts=10) as client, client.training(0):
    assert warned.wait(60)
"""
    assert python(code).stdout == ""
