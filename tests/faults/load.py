"""A known load of untidy federations, sent late, twice and by every route, until each batch is acknowledged."""

import math
import threading
from contextlib import contextmanager, suppress
from http.client import HTTPException
from random import Random

from fedgauge.errors import UnavailableError
from fedgauge.transports.transport import Record
from support.batches import Run, lines, payload
from support.environment import http
from support.random_runs import random_round

# Their keys fall into partitions of both processors.
FEDERATIONS = ("alpha", "beta", "gamma", "delta")
_STEP_SECONDS, _SLOW_STEP_SECONDS = 0.25, 2.0
_STEPS_BEFORE_SLOWING = 32


class Load:
    """Each step adds a round to one federation. The seed fixes every batch, and the step in which it is sent."""

    def __init__(self, seed, log, url):
        self._random, self._log, self._url = Random(f"load {seed}"), log, url
        self.runs = {name: Run(name) for name in FEDERATIONS}
        self._clients = {name: [f"client-{n}" for n in range(self._random.randint(3, 12))] for name in FEDERATIONS}
        self._stop = threading.Event()
        self._thread = threading.Thread(target=self._run, daemon=True)
        self.abandoned = self.delivered = False
        self._step, self._slow_from = 0, math.inf

    def start(self):
        self._thread.start()

    @contextmanager
    def slowing(self):
        """Slows down, but never stops, if the block takes long. Or a busy machine might never catch up."""
        self._slow_from = self._step + _STEPS_BEFORE_SLOWING
        try:
            yield
        finally:
            self._slow_from = math.inf

    def finish(self, seconds):
        """Send what has been held back."""
        self._stop.set()
        self._thread.join(seconds)
        assert self.delivered, "the load was never acknowledged in full"

    def deliver(self, batches, by_http=False):
        while batches and not self.abandoned:
            with suppress(UnavailableError, OSError, HTTPException):
                if not by_http:
                    return self._log.send([Record(batch["federation"], payload(batch)) for batch in batches])
                if http(f"{self._url}/v1/batches", lines(batches))[0] == 200:
                    return None
            # A failed attempt may have been stored all the same. The other route keeps the load coming.
            by_http = not by_http
            threading.Event().wait(0.1)
        return None

    def _run(self):
        random, due, step = self._random, {}, 0
        while not (self._stop.wait(_STEP_SECONDS if step < self._slow_from else _SLOW_STEP_SECONDS) or self.abandoned):
            rounds, turn = divmod(step, len(FEDERATIONS))
            run = self.runs[FEDERATIONS[turn]]
            first = len(run.batches)
            random_round(random, run, self._clients[run.federation], rounds + 1)
            for batch in run.batches[first:]:
                for _ in range(1 + (random.random() < 0.1)):
                    # The longest delay outlasts the rounds that the scoring service holds in memory.
                    (longest,) = random.choices([0, 20, 400], [90, 9, 1])
                    due.setdefault(step + random.randint(0, longest), []).append(batch)
            self.deliver(due.pop(step, []), by_http=random.random() < 0.5)
            self._step = step = step + 1
        self.deliver([batch for batches in due.values() for batch in batches])
        self.delivered = not self.abandoned
