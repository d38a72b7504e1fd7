"""A real deployment under a known load, whose every round can be verified."""

import json
import sys
import time
from contextlib import closing, suppress
from functools import partial
from http.client import HTTPException
from pathlib import Path

from confluent_kafka import KafkaException
from faults import verifier
from faults.actors import Program
from faults.load import FEDERATIONS, Load
from faults.servers import LINKED

from fedgauge.errors import UnavailableError
from fedgauge.infra.pipeline import open_pipeline
from fedgauge.scoring.scoreboard import score_document
from support.batches import Run
from support.deployment import settings_from
from support.environment import FEDGAUGE, http, lasting_port
from support.memory import Memory
from support.mock_server import answering

_BUDGET_G = 1000.0
# Only keeps a broken run from hanging.
_PATIENCE_SECONDS = 300
# A processor whose commit has failed may take so long to have its stale rows written again.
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


class System:
    """Two processors, a scoring service and two collectors, on `servers` or with None on a data folder.

    Embedded, `fedgauge up` is the service and one of the processors.
    """

    def __init__(self, servers, seed, folder, cleanup):
        self.servers, self._folder, self._started = servers, folder, time.monotonic()
        webhook, self._notices = cleanup.enter_context(answering(200))
        self.env = {"FEDGAUGE_DATA_DIR": str(folder / "data")} | (servers.env() if servers else {})
        self.pipeline = cleanup.enter_context(closing(open_pipeline(settings_from(self.env))))
        port = lasting_port()
        self._url, self.programs = f"http://127.0.0.1:{port}", []
        self.load = Load(seed, self.pipeline.log, self._url)
        self.wait_for("the stores", lambda: self.pipeline.prepare() is None)

        def program(name, command, env=(), **variables):
            env = self.env | dict(env) | {f"FEDGAUGE_{key}": str(value) for key, value in variables.items()}
            self.programs.append(made := Program(name, command, env, folder))
            cleanup.callback(made.kill)
            made.start()
            return made

        def collector(name, **variables):
            files = [folder / f"{name}.journal", folder / "stop"]
            script = [sys.executable, "-P", Path(__file__).with_name("collecting.py")]
            return program(name, [*script, name, *files, _G_PER_KWH], **variables)

        command, process = "serve" if servers else "up", [*FEDGAUGE, "process"]
        alerts = {"ALERT_WEBHOOK": webhook, "BUDGETS_G": json.dumps(dict.fromkeys(FEDERATIONS, _BUDGET_G))}
        self.service = program(command, [*FEDGAUGE, command, "--port", port], **alerts)
        self.processors = (
            {way: program(f"{way} processor", process, servers.env(way), DATA_DIR=folder / way) for way in LINKED}
            if servers
            else {"first": program("first processor", process)}
        )
        self.collectors = [collector("direct"), collector("remote", URL=self._url, DATA_DIR=folder / "remote")]
        cleanup.callback(setattr, self.load, "abandoned", True)
        self.load.start()
        self.wait_for_progress()

    def wait_for_progress(self):
        """Until each federation has a score for a round that has yet to be sent."""

        def scored():
            return {row["federation"]: row["last_round"] or 0 for row in self.get("federations")}

        def has_got_there():
            rounds = scored()
            return all(rounds.get(name, 0) >= goal.get(name, 1) for name in FEDERATIONS)

        goal = {name: run.batches[-1]["events"][0]["round"] + 1 for name, run in self.load.runs.items() if run.batches}
        self.wait_for("new scores", has_got_there)

    def wait_for(self, what, condition):
        """The first true value of `condition`, which may fail meanwhile for want of a server."""
        deadline = time.monotonic() + _PATIENCE_SECONDS
        with self.load.slowing():
            while True:
                self.check()
                with suppress(UnavailableError, OSError, HTTPException, KafkaException):
                    if value := condition():
                        return value
                assert time.monotonic() < deadline, f"waited in vain for {what}"
                time.sleep(0.5)

    def check(self):
        for program in self.programs:
            program.check()

    def verify(self):
        """Ends the load, and returns what is wrong once all of it has been counted."""
        self.say("the faults are over")
        self.load.finish(_PATIENCE_SECONDS)
        (self._folder / "stop").touch()
        assert [collector.end() for collector in self.collectors] == [0, 0]
        self.wait_for("the pipeline to settle", self._is_settled)
        if (found := self._discrepancies()) and self.servers:
            time.sleep(_REWRITE_SECONDS)
            self.wait_for("the pipeline to settle", self._is_settled)
            found = self._discrepancies()
        return found

    def missing_alerts(self):
        """Each federation has passed its budget. A new one now moves to a dirty grid, and back."""

        def notified(federation, name, state):
            wanted = {"federation": federation, "name": name, "state": state}.items()
            return lambda: any(wanted <= json.loads(notice.body).items() for notice in self._notices)

        for federation in FEDERATIONS:
            self.wait_for(f"the notice of {federation}'s budget", notified(federation, "budget_spent", "firing"))
        run = Run("afterwards")
        for first, g_per_kwh, state in ((1, 795, "firing"), (13, 20, "resolved")):
            self.load.deliver([b for n in range(first, first + 12) for b in run.round(n, g_per_kwh=g_per_kwh)])
            self.wait_for(f"an alert to be {state}", notified("afterwards", "sustainability_low", state))
        firing = {a["federation"] for a in self.get("alerts") if (a["name"], a["state"]) == ("budget_spent", "firing")}
        return [] if firing == set(FEDERATIONS) else [f"budget_spent fires for {sorted(firing)}"]

    def get(self, what):
        status, document = http(f"{self._url}/v1/{what}")
        if status != 200:
            raise UnavailableError(document)
        return document

    def say(self, text):
        print(f"{time.monotonic() - self._started:6.1f} s  {text}\n", end="", flush=True)

    def _is_settled(self):
        """For a while, since a processor that is recovering may yet have rows to write again."""
        return all(time.sleep(0.5) or self.pipeline.settled(scores=True) for _ in range(4))

    def _served(self, name):
        return served(self.pipeline.series, lambda what: self.get(f"federations/{name}/{what}"), name)

    def _discrepancies(self):
        found, batches, rounds = [], 0, 0
        for name in (*FEDERATIONS, *(collector.name for collector in self.collectors)):
            seen = self.wait_for(f"the figures of {name}", partial(self._served, name))
            if name in FEDERATIONS:
                sent = self.load.runs[name].batches
                # The verifier knows amounts and not scores, so those are held against a run without faults.
                calm = Memory(budget_of=lambda _: _BUDGET_G).feed(sent)
                if seen["rounds"] != json.loads(json.dumps([score_document(row) for row in calm.scores(name)])):
                    found.append(f"{name}: the scores are not those of a run without faults")
                if seen["report"] != (report := calm.report(name)):
                    keys = [key for key in report | seen["report"] if report.get(key) != seen["report"].get(key)]
                    found.append(f"{name}: the report is not that of a run without faults, in {keys}")
            else:
                sent = verifier.collected((self._folder / f"{name}.journal").read_text(), _G_PER_KWH, seen)
            found += [f"{name}: {problem}" for problem in verifier.discrepancies(sent, seen)]
            batches, rounds = batches + len(sent), rounds + len(seen["rounds"])
        self.say(f"verified {rounds} rounds of {batches} batches: {len(found)} discrepancies")
        return found
