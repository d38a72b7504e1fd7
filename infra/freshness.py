"""How old the figures are that the service gives."""

import threading
import time
from contextlib import suppress

from fedgauge.errors import UnavailableError
from fedgauge.infra.pipeline import Pipeline

_PAUSE_SECONDS = 1.0


class Freshness:
    """Follows the pipeline's backlog. Everything that had arrived by the Unix time `current_at` is counted and scored.

    A busy pipeline is never idle, so this notes where the log ends, and waits until both stages are past that place.
    """

    def __init__(self, pipeline: Pipeline) -> None:
        self._pipeline = pipeline
        self.started_at = time.time()
        self.current_at: float | None = None  # until it has caught up once
        self.waiting_batches = 0

    def run(self, stop: threading.Event) -> None:
        """Follow the backlog until `stop` is set."""
        while not stop.is_set():
            began = time.time()
            # The health checks tell of a server that is away. Here the figures just grow older.
            with suppress(UnavailableError):
                if self._wait_out(stop, scores=False) and self._wait_out(stop, scores=True):
                    self.current_at = began
            stop.wait(_PAUSE_SECONDS)

    def _wait_out(self, stop: threading.Event, *, scores: bool) -> bool:
        """Wait until a stage has done what waits for it now. False if `stop` was set first."""
        waiting = at_first = self._pipeline.backlog(scores=scores)
        while True:
            if not scores:
                self.waiting_batches = sum(map(len, waiting.values()))
            if not any(part in waiting and waiting[part].start < one.stop for part, one in at_first.items()):
                return True
            if stop.wait(_PAUSE_SECONDS / 2):
                return False
            waiting = self._pipeline.backlog(scores=scores)
