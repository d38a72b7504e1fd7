"""A collector that is forked, pickled or copied."""

import copy
import fcntl
import json
import pickle
import subprocess
import sys
from pathlib import Path

import pytest

from fedgauge import Collector
from fedgauge.collectors.delivery.spool_files import try_lock
from support.environment import python
from support.logged import events, report


@pytest.fixture(autouse=True)
def patient(monkeypatch):
    monkeypatch.setenv("FEDGAUGE_FLUSH_SECONDS", "60")


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_a_worker_can_use_a_collector_that_has_a_span_open(data_dir, method):
    Path("job.py").write_text(f"""
import multiprocessing, fedgauge

def work(server):
    with server, server.evaluation(2):
        server.sent(2, 10)

if __name__ == "__main__":
    server = fedgauge.Collector("mnist", role="server", meter=lambda: 0.0)
    server.move("ZA")
    with server.aggregation(1):
        worker = multiprocessing.get_context("{method}").Process(target=work, args=[server])
        worker.start()
        worker.join()
    assert worker.exitcode == 0
""")
    subprocess.run([sys.executable, "job.py"], check=True, timeout=120)
    result = report(data_dir)
    assert sorted(event["phase"] for event in events(data_dir, "energy")) == ["aggregation", "evaluation"]
    assert (result["bytes"]["downlink"], result["site_count"], list(result["regions"])) == (10, 1, ["ZA"])
    assert (result["finished"], result["telemetry"]["missing_batches"]) == (False, 0)


def test_a_child_that_outlives_a_killed_sender_does_not_keep_its_lock():
    code = """
import os, sys
from pathlib import Path
from fedgauge.collectors.delivery.spool_files import try_lock
held = try_lock(Path("lock"))
assert held and not try_lock(Path("lock"))
if os.fork():
    os.kill(os.getpid(), 9)
sys.stdin.readline()
print(bool(try_lock(Path("lock"))))
"""
    with subprocess.Popen([sys.executable, "-c", code], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as parent:
        assert parent.wait(120) == -9
        assert parent.communicate(b"\n")[0] == b"True\n"


def test_a_child_that_ends_leaves_its_parents_lock_held():
    python("""
import os, sys
from pathlib import Path
from fedgauge.collectors.delivery.spool_files import try_lock
held = try_lock(Path("lock"))
if not os.fork():
    sys.exit(bool(try_lock(Path("lock"))))
assert os.wait()[1] == 0 and not try_lock(Path("lock"))
""")


def test_the_senders_lock_excludes_that_of_the_first_release_which_is_a_plain_flock():
    path = Path("lock")
    with path.open("w") as theirs:
        ours = try_lock(path)
        with pytest.raises(BlockingIOError):
            fcntl.flock(theirs, fcntl.LOCK_EX | fcntl.LOCK_NB)
        ours.release()
        # They opened the file before we let go, so it must still be the one that we look at.
        fcntl.flock(theirs, fcntl.LOCK_EX | fcntl.LOCK_NB)
        assert try_lock(path) is None


def test_a_pickle_holds_no_token_and_a_copy_is_the_collector_itself(monkeypatch):
    secrets = {"FEDGAUGE_TOKEN": "the write token", "FEDGAUGE_KEY": "a key that every site has"}
    secrets["FEDGAUGE_WRITE_TOKENS"] = json.dumps({"mnist": "a token of the service"})
    for name, value in secrets.items():
        monkeypatch.setenv(name, value)
    client = Collector("mnist")
    with client.training(1):
        pickled = pickle.dumps(client)
        assert copy.deepcopy([client]) == [copy.copy(client)] == [client]
    assert [word for word in (b"the write token", b"every site", b"of the service") if word in pickled] == []
    assert pickle.loads(pickled)._publisher.settings == client._publisher.settings
    monkeypatch.setenv("FEDGAUGE_PUE", "wrong")
    assert pickle.loads(pickled)._publisher.settings.token is None
