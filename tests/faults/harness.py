"""Sends a known load through a real deployment while its parts fail, then has every round verified.

    PYTHONPATH=tests .venv/bin/python -m faults.harness cluster --seed 1 --faults 200

The seed fixes the load, the faults and the pauses between them. Where in its work a fault finds a process is chance.
"""

import argparse
import os
import shutil
import signal
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable
from contextlib import ExitStack, redirect_stderr
from functools import partial
from pathlib import Path
from random import Random
from typing import NamedTuple

from faults.servers import Servers, at_once
from faults.system import System

from support.environment import ROOT

# Longer than a processor's session, so that its partitions go to the other one.
_ABSENCE_SECONDS = 18


class Fault(NamedTuple):
    """Something that happens to one `victim`, and is cured no sooner than `seconds` later."""

    kind: str
    victim: str
    cause: Callable[[], object]
    cure: Callable[[], object]
    seconds: float = 0


def possible_faults(system):
    def ended(how, role, actor):
        return Fault(f"{how} {role}", actor.name, getattr(actor, how), actor.start)

    faults = [ended("kill", "the service", system.service)]
    faults += [ended("kill", "a collector", collector) for collector in system.collectors]
    faults += [ended("kill", "a processor", processor) for processor in system.processors.values()]
    if servers := system.servers:
        for how in ("stop", "kill"):
            faults += [ended(how, "a broker", broker) for broker in servers.brokers.values()]
            faults.append(ended(how, "InfluxDB", servers.influxdb))
        for way, processor in system.processors.items():
            name, links = processor.name, servers.links[way]
            for how in ("stop", "kill"):
                faults.append(Fault("wipe a processor's state", name, partial(wipe, processor, how), processor.start))
            pause, wake = (partial(processor.signal, number) for number in (signal.SIGSTOP, signal.SIGCONT))
            faults.append(Fault("freeze a processor", name, pause, wake, _ABSENCE_SECONDS))
            cut, heal = (partial(at_once, [getattr(link, step) for link in links]) for step in ("cut", "heal"))
            faults.append(Fault("cut a processor off from Kafka", name, cut, heal, _ABSENCE_SECONDS))
    return faults


def wipe(processor, how):
    """Ends a processor, and removes its local state."""
    getattr(processor, how)()
    shutil.rmtree(Path(processor.env["FEDGAUGE_DATA_DIR"]) / "state", ignore_errors=True)


class Trial:
    """Causes faults in a system, and counts them by kind."""

    def __init__(self, system, seed):
        self._system, self._random, self._faults = system, Random(seed), possible_faults(system)
        self.caused = Counter()

    def each_once(self):
        """One at a time: the end of each process, a wiped state and a frozen processor."""
        random, faults = self._random, self._random.sample(self._faults, len(self._faults))
        ends = {fault.victim: fault for fault in faults if fault.kind.startswith(("kill", "stop"))}
        others = {fault.kind: fault for fault in faults if fault.kind.startswith(("wipe", "freeze"))}
        for fault in random.sample(chosen := [*ends.values(), *others.values()], len(chosen)):
            if fault.kind.startswith("wipe"):  # the other processor must carry every federation alone
                fault = fault._replace(cure=partial(self._after_progress, fault.cure))
            self._inflict([fault])

    def several_at_once(self, fewest, most):
        """Each to a victim of its own, so that one fault meets the recovery from another."""
        random, victims = self._random, sorted({fault.victim for fault in self._faults})
        chosen = random.sample(victims, random.randint(min(fewest, most, len(victims)), min(most, len(victims))))
        self._inflict([random.choice([one for one in self._faults if one.victim == victim]) for victim in chosen])

    def _after_progress(self, cure):
        self._system.wait_for_progress()
        cure()

    def _inflict(self, faults):
        system, random = self._system, self._random

        def run(fault, delay, seconds):
            time.sleep(delay)
            for program in system.programs:
                if program.name == fault.victim:
                    program.check()  # or the cure would hide that it had ended by itself
            system.say(f"{fault.kind} ({fault.victim})")
            fault.cause()
            time.sleep(fault.seconds + seconds)
            fault.cure()

        system.check()
        at_once([partial(run, one, random.uniform(0, 0.5 + len(faults)), random.uniform(0, 2)) for one in faults])
        self.caused.update(fault.kind for fault in faults)
        # Or the next fault would find a process that is still starting, and has nothing to lose.
        system.wait_for_progress()


def trial(kind, seed, minutes, folder, faults=None, brokers=1):
    """Every fault once, and on until `minutes` have passed; or exactly so many `faults`. Returns what is wrong."""
    with ExitStack() as cleanup:
        system = System(Servers(folder, cleanup, brokers) if kind == "cluster" else None, seed, folder, cleanup)
        run, end = Trial(system, seed), time.monotonic() + 60 * minutes
        if faults is None:
            run.each_once()
            while time.monotonic() < end:
                run.several_at_once(1, 3)
        else:
            while (left := faults - run.caused.total()) > 0:
                run.several_at_once(4, left)
                system.say(f"recovered from {run.caused.total()} of {faults} faults")
        print(*(f"{count:6} {what}" for what, count in run.caused.most_common()), sep="\n")
        print(f"{run.caused.total():6} faults in all", flush=True)
        return system.verify() + system.missing_alerts()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("kind", choices=["embedded", "cluster"])
    parser.add_argument("--seed", type=int, required=True)
    length = parser.add_mutually_exclusive_group()
    length.add_argument("--minutes", type=float, default=10, help="each fault once, then up to three at a time")
    length.add_argument("--faults", type=int, metavar="N", help="so many, several at a time")
    parser.add_argument("--brokers", type=int, choices=[1, 3], default=1)
    given = parser.parse_args()
    for variable in [name for name in os.environ if name.startswith("FEDGAUGE_")]:
        del os.environ[variable]
    os.environ["PATH"] += os.pathsep + str(ROOT / ".tools" / "bin")
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    scratch = Path(tempfile.mkdtemp(prefix="fedgauge-faults-"))
    os.chdir(scratch)
    print(f"Logs and data are in {scratch}, which stays unless all is well.", flush=True)
    with (scratch / "webhook.log").open("w") as log, redirect_stderr(log):
        problems = trial(given.kind, given.seed, given.minutes, scratch, given.faults, given.brokers)
    if problems:
        sys.exit("\n".join(problems[:50]))
    shutil.rmtree(scratch)
