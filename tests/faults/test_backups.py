"""The commands of docs/backup.md, on a deployment that is receiving batches."""

import os
import re
import shlex
import subprocess
import threading
from contextlib import contextmanager
from itertools import count
from pathlib import Path
from random import Random

import pytest
from faults.system import served
from faults.verifier import discrepancies

from fedgauge import Collector
from fedgauge.transports.transport import Record
from support.batches import Run, energy, grid, hardware
from support.deployment import deployed, stores
from support.environment import FEDGAUGE, ROOT, eventually, http, run, run_json, service
from support.mock_server import answering
from support.random_runs import random_round

pytestmark = pytest.mark.full

CLIENTS = ["a", "b", "c"]
TABLE = "cpuName,cpuMark,TDP\nHomemade 7,12345,15\n"


def follow_the_docs(heading, env):
    """Runs the commands under a heading in a shell, and returns the settings that it ends with."""
    commands = re.search(rf"# {heading}\n\n```sh\n(.*?)```", (ROOT / "docs/backup.md").read_text(), re.DOTALL)[1]
    script = f'fedgauge() {{ {shlex.join(FEDGAUGE)} "$@" >&2; }}\n{commands}env -0'
    shell = subprocess.run(["bash", "-ec", script], env=os.environ | env, capture_output=True, text=True)
    assert shell.returncode == 0, shell.stderr
    return dict(line.split("=", 1) for line in shell.stdout.split("\0") if line.startswith("FEDGAUGE_"))


@contextmanager
def arriving(deployment, live):
    """Sends a run batch by batch. Yields the list of those that have been acknowledged."""
    acknowledged, stop, random = [], threading.Event(), Random(1)

    def send():
        for number in count(1):
            random_round(random, live, CLIENTS, number)
            for batch in live.batches[len(acknowledged) :]:
                deployment.send([batch])
                acknowledged.append(batch)
                stop.wait(0.02)
            if stop.is_set():
                return

    (thread := threading.Thread(target=send)).start()
    try:
        yield acknowledged
    finally:
        stop.set()
        thread.join()


def spooled(run, number):
    """A batch whose stream is named as a spool's is, on a processor that only the imported table knows."""
    processor = hardware(number, {"kind": "cpu", "name": "Homemade 7"})
    return run.add("site", grid(number), processor, energy(number), stream="0123456789abcdef")


def collect(federation, number, env, url=None):
    with Collector(federation, node="site", location="CH", watts=5, data_dir=env["FEDGAUGE_DATA_DIR"], url=url) as site:
        site.sent(number, 1000)


def verified(deployment, sent):
    deployment.settle()
    return discrepancies(sent, served(deployment.series, lambda what: deployment.get("live", what), "live"))


def budget_alerts(deployment):
    alerts = http(f"{deployment.url}/v1/alerts")[1]
    return [alert for alert in alerts if (alert["federation"], alert["name"]) == ("reused", "budget_spent")]


@pytest.mark.parametrize("mode", ["embedded", "cluster"])
def test_a_backup_of_a_running_deployment_is_restored_exactly_and_the_run_goes_on(mode, request, tmp_path, monkeypatch):
    monkeypatch.setenv("FEDGAUGE_FLUSH_SECONDS", "0.1")
    on_cluster = mode == "cluster"
    env = request.getfixturevalue("cluster_env")() if on_cluster else {"FEDGAUGE_LOG_RETENTION_DAYS": "1e-9"}
    env |= {"FEDGAUGE_BUDGET_G": "1e-6"}
    Path("table.csv").write_text(TABLE)
    run("hardware", "import", "table.csv")
    live, gone, reused = Run("live"), Run("gone"), Run("reused")

    with deployed(env, tmp_path) as first, answering(503) as (unwell, _):
        first.feed([spooled(gone, 1), *reused.round(1, clients=5)])
        for name in ("gone", "reused"):
            run("delete", name, "--yes", env=first.env)
        first.pipeline.log.send([Record(None, b"no batch")])
        first.feed([spooled(reused, number) for number in (1, 2, 3)])
        if on_cluster:
            run("rebuild", "reused", env=first.env)  # whose request is in the log, and must not become a dead letter
        run("rescore", "reused", "--move", "all=ZA", "--save", "moved", env=first.env)
        collect("waiting", 1, first.env, unwell)
        kept = {
            (name, what): first.get(name, what) for name in ("reused", "reused@moved") for what in ("report", "rounds")
        }
        (alert,) = eventually(lambda: budget_alerts(first))
        if not on_cluster:
            eventually(lambda: not list(first.pipeline.payloads("reused")))

        with arriving(first, live) as acknowledged:
            eventually(lambda: len(acknowledged) > 30)
            before = len(acknowledged)
            follow_the_docs("Backing up", first.env)
            after = len(acknowledged)
            eventually(lambda: len(acknowledged) > after + 5)
        assert after > before
        refusal = run("restore", "monday", env=first.env | {"FEDGAUGE_DATA_DIR": "new"} if on_cluster else {}, expect=2)
        assert ("counted events of its own" if on_cluster else "already has") in refusal.stderr

    env = follow_the_docs("On the cluster" if on_cluster else "Embedded", first.env)
    with stores(env) as second, service("process", env=env, log=tmp_path / "process.log"):
        eventually(lambda: second.pipeline.settled(scores=False), 120)
        with service("serve", "--port", 0, env=env, log=tmp_path / "serve.log") as serve:
            second.url = serve.url
            second.settle()
            restored = second.get("live", "report")["telemetry"]["batches"]
            assert before <= restored <= after + 1
            assert verified(second, live.batches[:restored]) == []
            assert {key: second.get(*key) for key in kept} == kept
            (again,) = eventually(lambda: [one for one in budget_alerts(second) if one["state"] == "firing"])
            # On the cluster it may have resolved while there were no scores yet.
            assert again == alert | ({"since": again["since"]} if on_cluster else {})
            assert [row.payload for row in second.series.rejected(10)] == [b"no batch"]

            # The run goes on, with a gap until all its batches are sent again.
            number = 1 + live.batches[-1]["events"][0]["round"]
            later = [live.add(node, grid(number), energy(number, phase="evaluation")) for node in (*CLIENTS, "server")]
            second.feed(later)
            assert second.get("live", "report")["telemetry"]["missing_batches"] == len(acknowledged) - restored > 0
            second.feed([*live.batches, *gone.batches])
            assert verified(second, live.batches) == []
            assert second.series.federation("live").repeated_batches == restored + len(later)

            # The same key makes the same site of it, and its restored spool has the first round.
            with answering(503) as (unwell, _):
                collect("waiting", 2, env, unwell)
            run("send", "waiting", "--all", env=env)
            second.settle()
            report = second.get("waiting", "report")
            assert (report["clients"], report["bytes"]["uplink"]) == (1, 2000)
            assert {row["federation"] for row in run_json("list", env=env)} == {"live", "reused", "waiting"}
    assert Path("restored/hardware.json").read_bytes() == Path("data/hardware.json").read_bytes()
