"""The interface of the embedded pipeline and the cluster, and the workers that run their loops."""

import logging
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager
from typing import Any, Protocol

from fedgauge.errors import UnavailableError
from fedgauge.extras import require_extra
from fedgauge.infra.embedded.read_only import is_read_only, working_copy
from fedgauge.infra.health import Check
from fedgauge.infra.rebuilt import Rebuilt
from fedgauge.model.series import Series
from fedgauge.scoring.alerts.health import Health, Heartbeat
from fedgauge.scoring.alerts.rules import Rule
from fedgauge.scoring.factsheet import FactSheet
from fedgauge.scoring.profile_files import load_profile
from fedgauge.scoring.scorer import Scorer
from fedgauge.settings import Settings
from fedgauge.transports.transport import Transport

_RETRY_SECONDS = 2.0
# An attempt on a server that is down takes less than this, so one that fails later has met a new outage.
_LONGEST_ATTEMPT_SECONDS = 90.0
_log = logging.getLogger("fedgauge")


class Pipeline(Protocol):
    """An event log, a series store, and the processor and scorer between them: embedded, or on the cluster."""

    @property
    def log(self) -> Transport:
        """The event log, where batches enter."""

    @property
    def series(self) -> Series:
        """The series store, for readers. It does not wait for the processor or the scorer."""

    @property
    def scorer(self) -> Scorer:
        """The scorer, with the profile and window in use."""

    def prepare(self) -> None:
        """Create the files, or the topics and the database, that are missing."""

    def payloads(self, federation: str) -> Iterator[bytes]:
        """The federation's records in the log, with any duplicates and invalid ones, but none of a deleted run."""

    def run_processor(self, stop: threading.Event) -> None:
        """Aggregate the log's records until `stop` is set. After UnavailableError it may be called again."""

    def run_scorer(self, stop: threading.Event) -> None:
        """Score the changed rounds until `stop` is set. After UnavailableError it may be called again."""

    def catch_up(self, *, scores: bool) -> None:
        """Process, and with `scores` score, what is outstanding, if this pipeline needs no service for that."""

    def rebuild(
        self, federation: str | None, notify: Callable[[str], object], *, reprice: bool = False
    ) -> list[Rebuilt]:
        """Make the rows and scores of one federation, or with None of each, again from the log, or else from the state.

        A run keeps the pricing that it was counted with, unless `reprice`. `notify` is told what the user should know.
        """

    def holds(self, federation: str) -> bool:
        """Whether there is anything of a federation to delete, once what is in the log has been counted."""

    def delete(self, federation: str) -> None:
        """Delete a federation's run, and wait until its rows are gone. After any failure it may be called again."""

    def deletions(self) -> Mapping[str, float]:
        """By federation, the Unix time of its latest deletion, as far as the scoring service knows."""

    def settled(self, *, scores: bool) -> bool:
        """Whether everything in the log has been aggregated, and with `scores`, scored."""

    def has_caught_up(self, federation: str | None) -> bool:
        """Whether a read of one federation, or with None of any, need not wait for what was just sent."""

    def backlog(self, *, scores: bool) -> dict[int, range]:
        """By partition, the positions that wait for the processor, or with `scores` for the scorer, where any do."""

    def consumer_lag(self) -> int:
        """The number of records in the log that the processor has yet to count."""

    def checks(self) -> list[Check]:
        """The health checks of the log, the series store and the processor."""

    def publish_status(self, federations: Sequence[Health], rules: Sequence[Rule], beat: Heartbeat) -> None:
        """Store the present state where Grafana can read it, if this pipeline has such a store."""

    def publish_fleet(self, federations: Sequence[Health], alerts: Sequence[dict[str, Any]]) -> None:
        """Likewise store each run's summary and its incidents, which can take long to find."""

    def close(self) -> None:
        """Cache what has been watched, and close the connections to the log and the series store."""


def open_pipeline(settings: Settings, overrides: FactSheet | None = None) -> Pipeline:
    """Open the cluster for a kafka:// address, and otherwise the data folder. `overrides` go into every score."""
    profile = load_profile(settings.profile).parametrised(overrides or {})
    if settings.destination != "kafka":
        from fedgauge.infra.embedded.pipeline import Embedded

        return Embedded(settings, profile)
    require_extra("cluster")
    from fedgauge.infra.cluster import Cluster

    return Cluster(settings, profile)


def reads_a_copy(settings: Settings) -> bool:
    """Whether the settings name a data folder that cannot be written, of which `open_for_reading` opens a copy."""
    return settings.destination == "folder" and is_read_only(settings.data_dir)


@contextmanager
def open_for_reading(settings: Settings, overrides: FactSheet | None = None) -> Iterator[Pipeline]:
    """Open the pipeline for a command that stores nothing of its own, which works on a read-only folder too."""
    with ExitStack() as opened:
        if reads_a_copy(settings):
            copy = opened.enter_context(working_copy(settings.data_dir))
            settings = settings.model_copy(update={"data_dir": copy, "log_retention_days": None})
        yield opened.enter_context(closing(open_pipeline(settings, overrides)))


class Worker:
    """One loop of a service, which is retried while a server is unavailable.

    `trouble` says what it is waiting for, and `failure` is the error that ended it.
    """

    def __init__(self, name: str, run: Callable[[threading.Event], None], stop: threading.Event) -> None:
        self.name, self._run, self.stop = name, run, stop
        self.failure: Exception | None = None
        self.trouble: str | None = None

    @classmethod
    def both(cls, pipeline: Pipeline, stop: threading.Event | None = None) -> list["Worker"]:
        """The processor and the scoring service, which stop together."""
        stop = stop or threading.Event()
        return [
            cls("processor", pipeline.run_processor, stop),
            cls("scoring service", pipeline.run_scorer, stop),
        ]

    def run(self) -> None:
        """Run the loop until it ends or `stop` is set.

        Any error but UnavailableError stops every worker, since a service that is half alive serves stale numbers.
        """
        logged = None
        try:
            while not self.stop.is_set():
                recovered = threading.Timer(2 * _RETRY_SECONDS, setattr, (self, "trouble", None))
                recovered.daemon = True
                recovered.start()
                began = time.monotonic()
                try:
                    self._run(self.stop)
                    return
                except UnavailableError as error:
                    recovered.cancel()
                    if logged != str(error) or time.monotonic() - began > _LONGEST_ATTEMPT_SECONDS:
                        _log.warning("The %s is waiting: %s", self.name, error)
                    self.trouble = logged = str(error)
                    self.stop.wait(_RETRY_SECONDS)
        except Exception as error:
            self.failure = error
        finally:
            self.stop.set()
