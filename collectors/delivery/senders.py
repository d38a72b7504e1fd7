"""The background threads that empty the outboxes: one for each destination, however many runs a process has."""

import math
import os
import random
import threading
import time
from dataclasses import dataclass
from operator import attrgetter

from fedgauge.collectors.delivery.outbox import Outbox
from fedgauge.collectors.notices import warn_once
from fedgauge.collectors.uninterrupted import uninterrupted
from fedgauge.settings import Settings
from fedgauge.transports import open_transport
from fedgauge.transports.transport import TooFastError

_FIRST_RETRY_SECONDS = 0.25
_LONGEST_RETRY_SECONDS = 30.0
_LONGEST_TOLD_SECONDS = 300.0
_BUSY_RETRY_SECONDS = 0.02
# A round's batches come close together, and one send for them all spares the disk and the training thread.
_GATHER_SECONDS = 0.05
# After this long without work the thread ends and closes its connections. The next batch starts another.
_IDLE_SECONDS = 120.0
_JOIN_SECONDS = 2.0
# Each takes three descriptors, which collectors that are never closed must not use up.
_MOST_OPEN_SPOOLS = 32
# After a close has waited in vain, the next waits this share as long. So any number add up to about one wait.
_PATIENCE_LEFT = 0.1


@dataclass(slots=True)
class _Turn:
    """When an outbox's next attempt is due, and how long to pause if that fails."""

    due: float
    pause: float = _FIRST_RETRY_SECONDS


class Sender:
    """Sends the outboxes of one destination in turn, and retries each with backoff.

    Its thread lives while a collector is open or a batch is undelivered.
    """

    def __init__(self, settings: Settings) -> None:
        # Now, and not on the thread that sends: a fork during an import leaves the child unable to finish it.
        import filelock  # noqa: F401

        # The thread serves every federation, so it must not sit out the limit on the rate of one.
        self._transport, self.flush_seconds = open_transport(settings, waits=False), settings.flush_seconds
        # The global generator belongs to the training code, whose results may depend on its state.
        self._jitter = random.Random()
        self._changed = threading.Condition()
        self._thread: threading.Thread | None = None
        self._outboxes: dict[str, Outbox] = {}
        self._turns: dict[Outbox, _Turn] = {}
        self._lately_used: dict[Outbox, None] = {}  # oldest first
        self._patience, self._impatient_until = 1.0, 0.0

    def outbox(self, federation: str, settings: Settings, user: object) -> Outbox:
        """A federation's outbox, which stays until `user` is released from it."""
        if (outbox := self._outboxes.get(federation)) is None:
            outbox = self._outboxes.setdefault(federation, Outbox(federation, settings, self._ask))
        outbox.users.add(user)
        self.flush_seconds = settings.flush_seconds
        return outbox

    def undelivered(self) -> list[Outbox]:
        """The outboxes that have requests yet to be met."""
        return list(self._turns)

    def patient_for(self, seconds: float) -> float:
        """How much of `seconds` to wait for a destination, which may have just kept others waiting."""
        return seconds * (self._patience if time.monotonic() < self._impatient_until else 1.0)

    def waited_in_vain(self, seconds: float) -> None:
        """Note that a wait of `patient_for(seconds)` saw no attempt end."""
        if time.monotonic() >= self._impatient_until:
            self._patience, self._impatient_until = 1.0, 0.0
        self._patience *= _PATIENCE_LEFT
        self._impatient_until = self._impatient_until or time.monotonic() + 2 * seconds

    @uninterrupted
    def release(self, outbox: Outbox, user: object) -> None:
        """Let go of an outbox. Its last user closes its spool, and the last of all ends the thread."""
        outbox.users.discard(user)
        self._close_if_unused(outbox)
        with self._changed:
            self._changed.notify()
            thread = None if self._is_needed() else self._thread
        if thread:
            thread.join(_JOIN_SECONDS)

    def _ask(self, outbox: Outbox, hurry: bool) -> int:
        with self._changed:
            request = outbox.requests = outbox.requests + 1
            if hurry or outbox not in self._turns:
                self._turns.setdefault(outbox, _Turn(0.0)).due = 0.0 if hurry else time.monotonic() + _GATHER_SECONDS
                self._changed.notify()
            if self._thread is None:
                thread = threading.Thread(target=self._run, name="fedgauge-sender", daemon=True)
                thread.start()
                self._thread = thread
        self._note_use(outbox)
        return request

    def _note_use(self, outbox: Outbox) -> None:
        with self._changed:
            self._lately_used.pop(outbox, None)
            self._lately_used[outbox] = None
            if len(self._lately_used) <= _MOST_OPEN_SPOOLS:
                return
            del self._lately_used[oldest := next(iter(self._lately_used))]
        oldest.close()

    def _close_if_unused(self, outbox: Outbox) -> None:
        with self._changed:
            if outbox.users:
                return
            self._lately_used.pop(outbox, None)
            if outbox not in self._turns and self._outboxes.get(outbox.federation) is outbox:
                del self._outboxes[outbox.federation]
        outbox.close()

    def _is_needed(self) -> bool:
        return bool(self._turns) or any(outbox.users for outbox in list(self._outboxes.values()))

    def _run(self) -> None:
        while outbox := self._next():
            self._attempt(outbox)
            self._note_use(outbox)
            self._close_if_unused(outbox)
        self._transport.close()
        for outbox in list(self._lately_used):
            outbox.close()

    def _next(self) -> Outbox | None:
        """Waits for an outbox that is due. None, which ends the thread, if there is no more use for it."""
        idle_until = time.monotonic() + _IDLE_SECONDS
        with self._changed:
            while self._turns or (self._is_needed() and time.monotonic() < idle_until):
                outbox = min(self._turns, key=lambda one: self._turns[one].due, default=None)
                due = self._turns[outbox].due if outbox else idle_until
                if outbox and due <= time.monotonic():
                    self._turns[outbox].due = math.inf
                    return outbox
                self._changed.wait(due - time.monotonic())
            self._thread = None
            return None

    def _attempt(self, outbox: Outbox) -> None:
        request, turn, told_to_wait = outbox.requests, self._turns[outbox], 0.0
        try:
            is_done, has_failed = outbox.deliver(self._transport.send), False
        except Exception as error:
            warn_once("send", f"{error} Training goes on, and events wait to be sent.")
            is_done, has_failed = False, True
            told_to_wait = error.seconds if isinstance(error, TooFastError) else 0.0
        with self._changed:
            pause = _BUSY_RETRY_SECONDS
            if has_failed:
                # The backoff comes on top, so that the many processes of one sender do not all return at once.
                pause = min(told_to_wait, _LONGEST_TOLD_SECONDS) + turn.pause * self._jitter.uniform(0.5, 1)
                turn.pause = min(2 * turn.pause, _LONGEST_RETRY_SECONDS)
                # A flush can outlast a short wait, and so goes on waiting.
                if not (told_to_wait and pause < self.flush_seconds):
                    outbox.tried = request
            elif is_done:
                pause, turn.pause, self._impatient_until = _GATHER_SECONDS, _FIRST_RETRY_SECONDS, 0.0
                if outbox.requests == request:
                    del self._turns[outbox]
                outbox.delivered = request
                outbox.tried = request
            turn.due = min(turn.due, time.monotonic() + pause)


_delivery_settings = attrgetter(
    *("data_dir", "spool_max_mb", "url", "topic_prefix", "token", "ca_file"),
    *("kafka_user", "kafka_password", "kafka_mechanism", "kafka_tls"),
)
# By process, since a forked child inherits no thread.
_SENDERS: dict[int, dict[object, Sender]] = {}


def process_sender(settings: Settings) -> Sender:
    """This process's sender to a destination. A thousand simulated clients share its thread and its connection."""
    senders, key = _SENDERS.setdefault(os.getpid(), {}), _delivery_settings(settings)
    return senders.get(key) or senders.setdefault(key, Sender(settings))


def flush_all(most_seconds: float = math.inf) -> None:
    """Give every undelivered batch that nobody has waited for one last attempt. They share one wait."""
    now, waits = time.monotonic(), []
    for sender in list(_SENDERS.get(os.getpid(), {}).values()):
        deadline = now + min(most_seconds, sender.patient_for(sender.flush_seconds))
        for outbox in sender.undelivered():
            outbox.save()
            if outbox.waited_for < outbox.requests:
                waits.append((outbox, outbox.hurry(), deadline))
    for outbox, request, deadline in waits:
        outbox.wait_for(request, deadline)
