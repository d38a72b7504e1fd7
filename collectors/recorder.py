"""The internal side of a collector, which the framework adapters also use."""

import os
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, Self

from fedgauge.collectors.arguments import Fields, number
from fedgauge.collectors.delivery.spool_files import SpoolFiles
from fedgauge.collectors.meters.choice import process_ledger
from fedgauge.collectors.notices import contained, warn_failed, warn_once
from fedgauge.collectors.publisher import Publisher
from fedgauge.collectors.spans import Span
from fedgauge.errors import SettingsError
from fedgauge.model.values import MAX_ROUND
from fedgauge.text import counted


class Recorder:
    """One node's open spans, latest round and publisher.

    A Collector checks the user's arguments and passes them here. An adapter that needs more than the public API
    gets the same object from `recorder_of`. A meter that cannot be used raises SettingsError at construction.
    """

    def __init__(self, publisher: Publisher, own_meter: Callable[[], float] | None = None) -> None:
        self.publisher, self._own_meter = publisher, own_meter
        self._spans: list[Span] = []
        self._last_round: int | None = None
        self._pid: int | None = os.getpid()
        try:
            process_ledger(publisher.settings, own_meter)
        except SettingsError:
            raise
        except Exception as error:
            warn_failed("start", error)
        with contained("start"):
            publisher.grid.announce()
            publisher.grid.refresh()
            publisher.outbox.wake()  # for what an earlier process left in the spool
            if publisher.role != "client" and self._finished_marker().exists():
                warn_once(
                    f"reused {publisher.federation}",
                    f"a run named {publisher.federation!r} has already finished on this machine, and this one's "
                    "figures will be added to it. Unless you are continuing that run, give this one a name of its own.",
                )

    @contextmanager
    def span(self, phase: str, round: int, once: Fields) -> Iterator[None]:
        """Measure the block as one phase of a round. `once` holds the fields that only its first slice carries."""
        span, failed = None, True
        with contained(phase):
            plain_round, settings = self.see_round(round), self.publisher.settings
            self.publisher.grid.refresh()
            span = Span(
                process_ledger(settings, self._own_meter),
                settings.slice_seconds,
                lambda piece: self.publisher.energy(plain_round, phase, piece, once),
                lambda error: warn_failed(phase, error),
            )
            self._spans.append(span)
        try:
            yield
            failed = False
        finally:
            # A child forked inside the block leaves through here too, and the span is its parent's.
            if span is not None and os.getpid() == span.pid:
                with contained(phase):
                    self._spans.remove(span)
                    span.end(failed=failed)

    def cut_spans(self) -> None:
        """Report what this process's open spans have used so far."""
        for span in [span for span in self._spans if span.pid == os.getpid()]:
            span.cut()

    def see_round(self, round: int) -> float | None:
        """Remember the highest round so far, and return this one as a plain number.

        The caller may change a tensor while a span runs.
        """
        plain = number(round)
        if isinstance(plain, int) and 1 <= plain <= MAX_ROUND:
            self._last_round = max(plain, self._last_round or 1)
        return plain

    def round_or_latest(self, round: int | None) -> float | None:
        """The given round, as `see_round` returns it, or else the highest so far."""
        return (self._last_round or 1) if round is None else self.see_round(round)

    def flush(self, seconds: float | None = None) -> bool:
        """Wait, at most `seconds`, for events to be delivered, and say whether they all were."""
        with contained("flush"):
            limit, started = self.publisher.settings.flush_seconds if seconds is None else seconds, time.monotonic()
            delivered = self.publisher.outbox.flush(limit)
            # Or a process that lives for one message would never leave a grid service's answer to the next.
            self.publisher.grid.wait_for_services(limit - (time.monotonic() - started))
            return delivered
        return False

    def close(self, *, finished: bool) -> None:
        """Flush, and warn of what is left. With `finished`, a server or peer first publishes the end of its run."""
        with contained("close"):
            if finished and self.publisher.role != "client" and self._last_round and os.getpid() == self._pid:
                last_round, self._last_round = self._last_round, None
                self.publisher.publish(last_round, {"type": "finish"})
                with suppress(OSError):
                    self._finished_marker().touch(mode=0o600)
        with contained("close"):
            if self.flush() or not self.publisher.settings.flush_seconds:
                return
            if unsaved := self.publisher.outbox.unsaved:
                warn_once("unsaved", f"{counted(unsaved, 'batch', 'batches')} will be lost if this process ends now.")
            else:
                warn_once("close", "some events are still in the spool. The next run, or `fedgauge send`, sends them.")

    def __getstate__(self) -> dict[str, Any]:
        """The unpickled copy reports as the same node. Open spans, and the right to finish the run, stay here."""
        import pickle

        state: dict[str, Any] = vars(self) | {"_spans": [], "_pid": None}
        try:
            pickle.dumps(self._own_meter)
        except Exception:
            warn_once("pickle", "the meter function cannot be pickled, so a pickled collector uses the built-in ones.")
            state["_own_meter"] = None
        return state

    @classmethod
    def from_flat_state(cls, state: dict[str, Any]) -> Self:
        """Take a recorder's attributes out of the state of a Collector that release dd86378 pickled."""
        recorder = cls.__new__(cls)
        recorder.publisher = state.pop("_publisher")
        vars(recorder).update({name: state.pop(name) for name in ("_own_meter", "_spans", "_last_round", "_pid")})
        return recorder

    def _finished_marker(self) -> Path:
        return SpoolFiles.of(self.publisher.settings.data_dir, self.publisher.federation).finished
