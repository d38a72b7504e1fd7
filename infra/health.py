"""The service's own health. Checks run on threads of their own, so that asking never waits for a server."""

import logging
import tempfile
import threading
import time
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from fedgauge.errors import UnavailableError
from fedgauge.transports.transport import Record, Transport

_SILENT_SECONDS = 10.0
_STUCK_SECONDS = 20
_REFUSAL_SECONDS = 30.0
_THOROUGH_SHARE = 0.01
_TRIAL_BYTES = 128 * 1024

_log = logging.getLogger("fedgauge")


@dataclass(frozen=True, slots=True)
class Fault:
    """Something that is wrong with a part of the pipeline. It counts once it has lasted `patience` seconds.

    Anyone may read `cause`, so paths, addresses and names go in `detail`, which is only logged. With another
    `position` it is another fault, whose time starts anew.
    """

    part: str
    cause: str
    patience: float = 0
    position: Hashable = None
    detail: str = field(default="", compare=False)


class Check:
    """Calls `look` again and again, and keeps the faults that it finds.

    `failure` is the fault if `look` raises, or takes too long. A `thorough` one may take any time, and pauses to
    make up for it.
    """

    def __init__(
        self, look: Callable[[], Iterable[Fault]], failure: Fault, *, pause: float = 1.0, thorough: bool = False
    ) -> None:
        self._look, self._failure, self._pause, self._thorough = look, failure, pause, thorough
        self._first_seen: dict[Fault, float] = {}
        self._lasting: list[Fault] = []
        self._looking_since: float | None = None

    def faults(self) -> list[Fault]:
        """The faults that count now."""
        since = self._looking_since
        if since is not None and not self._thorough and time.monotonic() - since > _SILENT_SECONDS:
            return [replace(self._failure, detail=f"It has not answered for {_SILENT_SECONDS:.0f} s.")]
        return self._lasting

    def run(self, stop: threading.Event) -> None:
        """Look until `stop` is set."""
        while not stop.is_set():
            self._looking_since = began = time.monotonic()
            try:
                found = list(self._look())
            except (UnavailableError, OSError) as error:
                found = [replace(self._failure, detail=str(error))]
            now = time.monotonic()
            self._first_seen = {fault: self._first_seen.get(fault, began) for fault in found}
            self._lasting = [fault for fault, seen in self._first_seen.items() if now - seen >= fault.patience]
            self._looking_since = None
            stop.wait(max(self._pause, (now - began) / _THOROUGH_SHARE if self._thorough else 0))


class Watchdog:
    """The findings of all the checks."""

    def __init__(self, checks: Sequence[Check]) -> None:
        self.checks = checks

    def causes(self) -> dict[str, str]:
        """What is wrong with each part that has a fault."""
        return {part: fault.cause for part, fault in self._faults().items()}

    def run(self, stop: threading.Event) -> None:
        """Log each cause when it begins, and the recovery, until `stop` is set."""
        logged: set[str] = set()
        while not stop.wait(0.2):
            faults = self._faults().values()
            for fault in faults:
                if fault.cause not in logged:
                    _log.warning("Unhealthy: %s", f"{fault.cause} {fault.detail}".strip())
            if logged and not faults:
                _log.warning("Healthy again.")
            logged = {fault.cause for fault in faults}

    def _faults(self) -> dict[str, Fault]:
        first: dict[str, Fault] = {}
        for fault in (fault for check in self.checks for fault in check.faults()):
            first.setdefault(fault.part, fault)
        return first


def processor_faults(*, is_running: bool, start_seconds: float, waiting_at: Iterable[Hashable]) -> Iterator[Fault]:
    """The faults of a processor that may take `start_seconds` to start. Records wait at the positions `waiting_at`."""
    if not is_running:
        yield Fault("processor", "No processor is running. Start `fedgauge process`, or read its log.", start_seconds)
    stuck = f"The processor is stuck: records have waited for over {_STUCK_SECONDS} s, and none has been counted."
    yield from (Fault("processor", stuck, _STUCK_SECONDS, position) for position in waiting_at)


def disk_check(data_dir: Path) -> Check:
    """A check that the data folder takes a file. The file has no name, so nothing in the folder changes."""

    def look() -> Iterator[Fault]:
        try:
            with tempfile.TemporaryFile(dir=data_dir) as trial:
                trial.write(bytes(_TRIAL_BYTES))
        except OSError as error:
            yield Fault("disk", f"The data folder cannot be written: {error.strerror}.")

    return Check(look, Fault("disk", "The data folder's disk does not answer."))


class WatchedLog:
    """An event log that remembers a write that failed, which no check that only reads could find."""

    _REFUSED = Fault("log", "The event log refused the last batches that were posted.")

    def __init__(self, log: Transport) -> None:
        self._log = log
        self._refusal: tuple[float, str] | None = None
        self.check = Check(self._look, self._REFUSED)

    def send(self, records: Sequence[Record]) -> None:
        try:
            self._log.send(records)
        except UnavailableError as error:
            self._refusal = time.monotonic(), str(error)
            raise
        self._refusal = None

    def close(self) -> None:
        self._log.close()

    def _look(self) -> Iterator[Fault]:
        # Not for ever, since a load balancer sends nothing more to a service that is unhealthy.
        if (refusal := self._refusal) and time.monotonic() - refusal[0] < _REFUSAL_SECONDS:
            yield replace(self._REFUSED, detail=refusal[1])
