"""The internal side of a collector, which the framework adapters also use."""

import os
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from fedgauge.collectors.arguments import Fields, number
from fedgauge.collectors.delivery.spool_files import SpoolFiles
from fedgauge.collectors.meters.choice import process_ledger
from fedgauge.collectors.meters.idle import IdlePower
from fedgauge.collectors.meters.ledger import Ledger
from fedgauge.collectors.notices import contained, listening, warn_once
from fedgauge.collectors.publisher import Publisher, import_validator_for
from fedgauge.collectors.spans import Span, open_spans
from fedgauge.collectors.termination import close_guard, guard_spans, release_guard
from fedgauge.collectors.ticker import process_ticker
from fedgauge.collectors.uninterrupted import StillRunningError, run_uninterrupted, stop_worker, uninterrupted
from fedgauge.errors import SettingsError
from fedgauge.model.values import MAX_ROUND
from fedgauge.text import counted

if TYPE_CHECKING:
    from fedgauge.collectors.predictions.reduction import Reduction
    from fedgauge.collectors.updates.flags import UpdateHistory
    from fedgauge.collectors.updates.sketches import Update

# A jump of more rounds than this is taken back if the calls after it go on from before it.
_FAR_ROUNDS = 10
_STATUS_FIGURES = ("emissions_g", "energy_kwh", "round", "budget_g", "remaining_g", "budget_spent", "age_seconds")


class Recorder:
    """One node's spans, latest round and publisher.

    A Collector checks the user's arguments and passes them here. An adapter that needs more than the public API
    gets the same object from `recorder_of`. A meter that cannot be used raises SettingsError at construction.
    """

    # A pickle of an earlier release lacks these.
    _round_before = 0
    _follows_rounds = False  # it has started, ended or worked in one
    _update_history: "UpdateHistory | None" = None
    _reduction: "Reduction | None" = None

    def __init__(self, publisher: Publisher, own_meter: Callable[[], float] | None = None) -> None:
        self.publisher, self._own_meter = publisher, own_meter
        self._last_round: int | None = None
        self._pid: int | None = os.getpid()
        try:
            self._ledger()
        except SettingsError:
            raise
        except Exception as error:
            warn_once("start", f"the meters did not start, and training goes on: {error}")
        with contained("start"):
            publisher.outbox.wake()  # for what an earlier process left in the spool
            self._start()

    @uninterrupted
    def _start(self) -> None:
        publisher = self.publisher
        publisher.grid.announce()
        publisher.grid.refresh()
        if publisher.role != "client" and self._finished_marker().exists():
            warn_once(
                f"reused {publisher.federation}",
                f"a run named {publisher.federation!r} has already finished on this machine, and this one's "
                "figures will be added to it. Unless you are continuing that run, give this one a name of its own.",
            )

    @contextmanager
    def contained(self, call: str, round: object = None) -> Iterator[None]:
        """Keep the block's exceptions from the training code, and store them and its other doubts with the run."""

        def store(caveat: str) -> None:
            with suppress(StillRunningError):
                self.publisher.caveat(_valid(number(round)) or self._last_round or 1, caveat)

        with listening(store), contained(call):
            yield

    @contextmanager
    def span(self, phase: str, round: int, once: Fields) -> Iterator[None]:
        """Measure the block as one phase of a round. `once` holds the fields that only its first slice carries."""
        plain_round = self.see_round(round, is_work=phase != "evaluation")
        span = Span(
            self,
            self.publisher.settings.slice_seconds,
            lambda piece: self.publisher.energy(plain_round, phase, piece, once, own_meter=bool(self._own_meter)),
            partial(self.contained, phase, plain_round),
        )
        # Wherever an interrupt comes, even within the first `_end`, the second is reached.
        try:
            with suppress(Exception):  # only a warning depends on it
                import_validator_for(plain_round)
            with contained(phase):
                span.begin(self._refreshed_ledger)
                guard_spans()
            yield
            _end(span, failed=False)
        except BaseException:
            _end(span, failed=True)
            raise

    def cut_spans(self) -> None:
        """Report what this node's open spans have used so far, in this process."""
        for span in open_spans():
            if span.owner is self:
                span.cut()

    @uninterrupted
    def idle_power(self) -> IdlePower | None:
        """The machine's idle power, if this process has measured it."""
        return self._ledger().idle_power()

    def see_round(self, round: int, *, is_work: bool = False) -> float | None:
        """Remember the highest round so far, and return this one as a plain number.

        The caller may change a tensor while a span runs.
        """
        plain = number(round)
        if valid := _valid(plain):
            last = self._last_round or 0
            if valid > last:
                self._round_before, self._last_round = last, valid
            elif 0 < self._round_before <= valid < last - _FAR_ROUNDS:
                self._round_before = self._last_round = valid
            self._follows_rounds |= is_work
        return plain

    def round_or_latest(self, round: int | None) -> float | None:
        """The given round, as `see_round` returns it, or else the highest so far."""
        if round is None and self.publisher.role == "server":
            self._last_round = self._last_round or 1  # so that it finishes a run of which it only states the plan
        return (self._last_round or 1) if round is None else self.see_round(round)

    def check_updates(self, round: int, updates: Mapping[Any, "Update"]) -> None:
        """Compare a round's updates, which are given by node, and publish their flags."""
        from fedgauge.collectors.updates.flags import UpdateHistory

        self._update_history = self._update_history or UpdateHistory()
        plain = self.see_round(round, is_work=True)
        hashed = {self.publisher.pseudonyms.node(node): update for node, update in updates.items()}
        self.publisher.update_flags(plain, self._update_history.flag(_valid(plain) or 0, hashed))

    def reduction(self) -> "Reduction":
        """What reduces this node's predictions to events. It holds a round's first split until the second comes."""
        from fedgauge.collectors.predictions.reduction import Reduction

        self._reduction = self._reduction or Reduction(self.publisher.pseudonyms)
        return self._reduction

    def status(self) -> dict[str, Any]:
        """The last known totals and budget, as `Collector.status` describes them."""
        try:
            from fedgauge.collectors.status.answer import answer

            return answer(self.publisher)
        except Exception as error:  # even an import can fail, as when the process is out of descriptors
            warn_once("status", f"status() failed, and training goes on: {error!r}")
            return dict.fromkeys(_STATUS_FIGURES) | {"covers": "process", "reason": f"It failed with {error!r}."}

    def flush(self, seconds: float | None = None) -> bool:
        """Wait, at most `seconds`, for events to be delivered, and say whether they all were."""
        return self._wait_for(lambda limit: self.publisher.outbox.flush(limit), seconds)

    def close(self, *, finished: bool) -> None:
        """Flush, warn of what is left, and give back threads and descriptors.

        With `finished`, a server or peer first publishes the end of its run.
        """
        with contained("close"):
            self.cut_spans()
            if finished and os.getpid() == self._pid:
                self._publish_finish()
        with contained("close"):
            outbox = self.publisher.outbox
            if not self._wait_for(self.publisher.close, None) and self.publisher.settings.flush_seconds:
                _warn_of_leftovers(outbox.unsaved)
        with contained("close"):
            run_uninterrupted(self.publisher.contributor.close)
        with contained("close"):
            close_guard()
            run_uninterrupted(process_ticker().stop_if_idle)
            stop_worker()

    @uninterrupted
    def _publish_finish(self) -> None:
        role, last_round = self.publisher.role, self._last_round
        if last_round and role != "client":
            # A server that only states the plan or tests the model cannot know which round was the last.
            later = {"or_later": True} if role == "server" and not self._follows_rounds else {}
            self.publisher.publish(last_round, {"type": "finish"} | later)
            self._last_round, self._follows_rounds = None, False
            with suppress(OSError):
                self._finished_marker().touch(mode=0o600)

    def _wait_for(self, delivery: Callable[[float], bool], seconds: float | None) -> bool:
        with contained("flush"):
            limit, started = self.publisher.settings.flush_seconds if seconds is None else seconds, time.monotonic()
            delivered = delivery(limit)
            # Or a process that lives for one message would never leave a grid service's answer to the next.
            self.publisher.grid.wait_for_services(limit - (time.monotonic() - started))
            return delivered
        return False

    def _ledger(self) -> Ledger:
        return process_ledger(self.publisher.settings, self._own_meter)

    def _refreshed_ledger(self) -> Ledger:
        self.publisher.grid.refresh()
        return self._ledger()

    def __getstate__(self) -> dict[str, Any]:
        """The unpickled copy reports as the same node. Open spans, and the right to finish the run, stay here."""
        import pickle

        state: dict[str, Any] = vars(self) | {"_pid": None}
        state.pop("_update_history", None)  # it tells of the sites' updates, and a pickle may be published
        state.pop("_reduction", None)  # it holds a figure for each of the site's rows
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
        vars(recorder).update({name: state.pop(name) for name in ("_own_meter", "_last_round", "_pid")})
        del state["_spans"]
        return recorder

    def _finished_marker(self) -> Path:
        return SpoolFiles.of(self.publisher.settings.data_dir, self.publisher.federation).finished


def _valid(round: float | None) -> int | None:
    return round if isinstance(round, int) and 1 <= round <= MAX_ROUND else None


def _end(span: Span, *, failed: bool) -> None:
    # A child forked inside the block leaves through here too, and the span is its parent's.
    if os.getpid() == span.pid:
        with contained("ending a span"):
            span.end(failed=failed)
            release_guard()


def _warn_of_leftovers(unsaved: int) -> None:
    if unsaved:
        warn_once("unsaved", f"{counted(unsaved, 'batch', 'batches')} will be lost if this process ends now.")
    else:
        warn_once("close", "some events are still in the spool. `fedgauge send`, or a run with this `url`, sends them.")
