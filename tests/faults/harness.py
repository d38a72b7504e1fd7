"""Sends a known load through a real deployment while its parts fail, then has every round verified.

    PYTHONPATH=tests .venv/bin/python -m faults.harness cluster --seed 1 --minutes 10

The seed fixes the load, the faults and the pauses between them. Where in its work a fault finds a process is chance.
"""

import argparse
import json
import os
import shutil
import signal
import sys
import tempfile
import time
from contextlib import ExitStack, closing, redirect_stderr, suppress
from functools import partial
from http.client import HTTPException
from pathlib import Path
from random import Random

from faults import verifier
from faults.actors import Program, Store
from faults.load import FEDERATIONS, Load

from fedgauge.errors import UnavailableError
from fedgauge.infra.pipeline import open_pipeline
from fedgauge.scoring.scoreboard import score_document
from support.batches import Run
from support.deployment import settings_from
from support.environment import FEDGAUGE, ROOT, http, lasting_port
from support.memory import Memory
from support.mock_server import answering

_BUDGET_G = 1000.0
# Only keeps a broken run from hanging.
_PATIENCE_SECONDS = 300
# Longer than a processor's session, so that its partitions go to the other one.
_FREEZE_SECONDS = 18
# A processor that woke from one may take so long to have its stale rows written again.
_REWRITE_SECONDS = 45
_G_PER_KWH = 120.0


def served(series, get, federation):
    """All that the verifier looks at."""
    found = {"report": get("report"), "rounds": get("rounds")}
    while more := found["rounds"] and get(f"rounds?first={found['rounds'][-1]['round'] + 1}"):
        found["rounds"] += more
    for dimension in ("site", "region"):
        parts = series.round_parts(federation, dimension, 1, 10**6)
        found[dimension] = [(part.site.node if part.site else part.key, part.round, part.sums) for part in parts]
    return found


class Trial:
    """Two processors, a scoring service and two collectors. Embedded, `fedgauge up` is the service and a processor."""

    def __init__(self, kind, seed, folder, cleanup):
        self._random, self._folder, self._started = Random(seed), folder, time.monotonic()
        webhook, self._notices = cleanup.enter_context(answering(200))
        env = {"FEDGAUGE_DATA_DIR": str(folder / "data")}
        self._stores = Store.both(folder) if kind == "cluster" else []
        for store, variable in zip(self._stores, ("FEDGAUGE_URL", "FEDGAUGE_INFLUX_URL"), strict=False):
            cleanup.callback(store.kill)
            store.start()
            env[variable] = store.status.url
        self._pipeline = cleanup.enter_context(closing(open_pipeline(settings_from(env))))
        self._pipeline.prepare()

        def program(name, command, **variables):
            made = Program(name, command, env | {f"FEDGAUGE_{k}": str(v) for k, v in variables.items()}, folder)
            cleanup.callback(made.kill)
            made.start()
            return made

        def collector(name, **variables):
            files = [folder / f"{name}.journal", folder / "stop"]
            script = [sys.executable, "-P", Path(__file__).with_name("collecting.py")]
            return program(name, [*script, name, *files, _G_PER_KWH], **variables)

        port, command = lasting_port(), "serve" if self._stores else "up"
        self._url = f"http://127.0.0.1:{port}"
        alerts = {"ALERT_WEBHOOK": webhook, "BUDGETS_G": json.dumps(dict.fromkeys(FEDERATIONS, _BUDGET_G))}
        self._service = program(command, [*FEDGAUGE, command, "--port", port], **alerts)
        homes = {name: folder / name for name in ("first", "second")} if self._stores else {"first": folder / "data"}
        self._processors = [program(f"{n} processor", [*FEDGAUGE, "process"], DATA_DIR=at) for n, at in homes.items()]
        self._collectors = [collector("direct"), collector("remote", URL=self._url, DATA_DIR=folder / "remote")]
        self._load = Load(seed, self._pipeline.log, self._url)
        cleanup.callback(setattr, self._load, "abandoned", True)

    def run(self, minutes):
        """Every fault once, and on until `minutes` have passed. Returns what is wrong."""
        self._load.start()
        self._await_progress()
        end, random = time.monotonic() + 60 * minutes, self._random
        for fault in self._faults():
            self._inflict([fault])
        while time.monotonic() < end:
            # Several at once, so that one meets the recovery from another.
            self._inflict(list({fault.args[0]: fault for fault in self._faults()[: random.randint(1, 3)]}.values()))
        self._say("the faults are over")
        self._load.finish(_PATIENCE_SECONDS)
        (self._folder / "stop").touch()
        assert [collector.end() for collector in self._collectors] == [0, 0]
        self._await("the pipeline to settle", self._is_settled)
        if (found := self._discrepancies()) and self._stores:
            time.sleep(_REWRITE_SECONDS)
            self._await("the pipeline to settle", self._is_settled)
            found = self._discrepancies()
        return found + self._missing_alerts()

    def _faults(self):
        random = self._random
        faults = [partial(self._down, one, "kill") for one in (self._service, *self._processors, *self._collectors)]
        faults += [partial(self._down, store, random.choice(["stop", "kill"])) for store in self._stores]
        if self._stores:
            faults += [partial(fault, random.choice(self._processors)) for fault in (self._wiped, self._frozen)]
        random.shuffle(faults)
        return faults

    def _inflict(self, faults):
        cures = []
        for fault in faults:
            time.sleep(self._random.uniform(0, 1.5))
            self._check()
            cures.append(fault())
        if [fault.func for fault in faults] == [self._wiped]:
            self._await_progress()  # the other processor carries every federation alone
        for cure in cures:
            time.sleep(self._random.uniform(0, 2))
            cure()
        self._await_progress()

    def _down(self, actor, how):
        self._say(f"{how} {actor.name}")
        getattr(actor, how)()
        return actor.start

    def _wiped(self, processor):
        self._down(processor, self._random.choice(["stop", "kill"]))
        self._say(f"wipe the state of {processor.name}")
        shutil.rmtree(Path(processor.env["FEDGAUGE_DATA_DIR"]) / "state", ignore_errors=True)
        return processor.start

    def _frozen(self, processor):
        self._say(f"freeze {processor.name}")
        processor.signal(signal.SIGSTOP)
        time.sleep(_FREEZE_SECONDS)
        return partial(processor.signal, signal.SIGCONT)

    def _await_progress(self):
        """Or the next fault would find a process that is still starting, and has nothing to lose."""

        def scored():
            return {row["federation"]: row["last_round"] or 0 for row in self._get("federations")}

        goal = {name: run.batches[-1]["events"][0]["round"] + 1 for name, run in self._load.runs.items() if run.batches}
        self._await("new scores", lambda: all(scored().get(name, 0) >= goal.get(name, 1) for name in FEDERATIONS))

    def _is_settled(self):
        """For a while, since a processor that is recovering may yet have rows to write again."""
        return all(time.sleep(0.5) or self._pipeline.settled(scores=True) for _ in range(4))

    def _await(self, what, condition):
        deadline = time.monotonic() + _PATIENCE_SECONDS
        while True:
            self._check()
            with suppress(UnavailableError, OSError, HTTPException):
                if condition():
                    return
            assert time.monotonic() < deadline, f"waited in vain for {what}"
            time.sleep(0.3)

    def _check(self):
        for program in (self._service, *self._processors, *self._collectors):
            program.check()

    def _discrepancies(self):
        found, batches, rounds = [], 0, 0
        for name in (*FEDERATIONS, *(collector.name for collector in self._collectors)):
            seen = served(self._pipeline.series, lambda what, name=name: self._get(f"federations/{name}/{what}"), name)
            if name in FEDERATIONS:
                sent = self._load.runs[name].batches
                # The verifier knows amounts and not scores, so those are held against a run without faults.
                calm = Memory(budget_of=lambda _: _BUDGET_G).feed(sent)
                if seen["rounds"] != json.loads(json.dumps([score_document(row) for row in calm.scores(name)])):
                    found.append(f"{name}: the scores are not those of a run without faults")
                if seen["report"] != calm.report(name):
                    found.append(f"{name}: the report is not that of a run without faults")
            else:
                sent = verifier.collected((self._folder / f"{name}.journal").read_text(), _G_PER_KWH, seen)
            found += [f"{name}: {problem}" for problem in verifier.discrepancies(sent, seen)]
            batches, rounds = batches + len(sent), rounds + len(seen["rounds"])
        self._say(f"verified {rounds} rounds of {batches} batches: {len(found)} discrepancies")
        return found

    def _missing_alerts(self):
        """Each federation passed its budget during the faults. A new one now moves to a dirty grid, and back."""

        def notified(federation, name, state):
            wanted = {"federation": federation, "name": name, "state": state}.items()
            return lambda: any(wanted <= json.loads(notice.body).items() for notice in self._notices)

        for federation in FEDERATIONS:
            self._await(f"the notice of {federation}'s budget", notified(federation, "budget_spent", "firing"))
        run = Run("afterwards")
        for first, g_per_kwh, state in ((1, 795, "firing"), (13, 20, "resolved")):
            self._load.deliver([b for n in range(first, first + 12) for b in run.round(n, g_per_kwh=g_per_kwh)])
            self._await(f"an alert to be {state}", notified("afterwards", "sustainability_low", state))
        firing = {a["federation"] for a in self._get("alerts") if (a["name"], a["state"]) == ("budget_spent", "firing")}
        return [] if firing == set(FEDERATIONS) else [f"budget_spent fires for {sorted(firing)}"]

    def _get(self, what):
        status, document = http(f"{self._url}/v1/{what}")
        if status != 200:
            raise UnavailableError(document)
        return document

    def _say(self, text):
        print(f"{time.monotonic() - self._started:6.1f} s  {text}", flush=True)


def trial(kind, seed, minutes, folder):
    with ExitStack() as cleanup:
        return Trial(kind, seed, folder, cleanup).run(minutes)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("kind", choices=["embedded", "cluster"])
    parser.add_argument("--seed", type=int, required=True)
    parser.add_argument("--minutes", type=float, default=10)
    arguments = parser.parse_args()
    for variable in [name for name in os.environ if name.startswith("FEDGAUGE_")]:
        del os.environ[variable]
    os.environ["PATH"] += os.pathsep + str(ROOT / ".tools" / "bin")
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    scratch = Path(tempfile.mkdtemp(prefix="fedgauge-faults-"))
    os.chdir(scratch)
    print(f"Logs and data are in {scratch}, which stays unless all is well.", flush=True)
    with (scratch / "webhook.log").open("w") as log, redirect_stderr(log):
        problems = trial(arguments.kind, arguments.seed, arguments.minutes, scratch)
    if problems:
        sys.exit("\n".join(problems[:50]))
    shutil.rmtree(scratch)
