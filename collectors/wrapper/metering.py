"""Meters a command on a thread of its own, so that no meter, disk or network can hold the command up."""

import math
import threading
import time
from collections import deque
from collections.abc import Iterable
from dataclasses import dataclass, field

from fedgauge.collectors.collector import Collector, recorder_of
from fedgauge.collectors.meters.choice import process_ledger
from fedgauge.collectors.meters.ledger import Account, Ledger
from fedgauge.collectors.meters.meter import Device, Draw
from fedgauge.collectors.notices import doubt
from fedgauge.collectors.spans import Slice
from fedgauge.collectors.wrapper.options import RunOptions
from fedgauge.collectors.wrapper.rounds import Boundary

# Between boundaries the meters are read this often, which also finds the children whose time no parent collects.
_READ_SECONDS = 1.0
# Work in round 1 would make a resumed run look like a new one, so the first line is awaited for this many slices.
_SLICES_BEFORE_A_LINE = 10
_MOST_WAITING = 5_000
# Between two readings, so that a backlog does not put off the last one.
_MOST_AT_ONCE = 100
_TOO_FAST = "rounds came faster than they could be recorded, so some are counted with a neighbour."


@dataclass(slots=True)
class Usage:
    """The energy of a stretch of time, by device."""

    start: float
    end: float
    draws: dict[Device, Draw] = field(default_factory=dict)

    def add(self, draws: Iterable[Draw], end: float) -> None:
        """Add the energy of the stretch that follows, up to `end`."""
        self.end = end
        for draw in draws:
            before = self.draws.get(draw.device, Draw(draw.device, 0.0, worked=False))
            self.draws[draw.device] = Draw(draw.device, before.kwh + draw.kwh, before.worked or draw.worked)

    def move_to(self, earlier: "Usage", until: float) -> None:
        """Give the stretch before this one our part up to `until`, in proportion to time."""
        until = min(max(until, self.start), self.end)
        share = (until - self.start) / (self.end - self.start) if until < self.end else 1.0
        earlier.add((draw._replace(kwh=draw.kwh * share) for draw in self.draws.values()), until)
        self.draws = {device: draw._replace(kwh=draw.kwh * (1 - share)) for device, draw in self.draws.items()}
        self.start = until


class Metering:
    """One site's energy from now until `stop`, published by round. No method raises, or waits for the thread.

    It is one long span, whose readings are cut where the boundaries fall. Start `thread` once the command runs.
    """

    def __init__(self, collector: Collector, options: RunOptions) -> None:
        self._collector, self._options = collector, options
        self._recorder = recorder = recorder_of(collector)
        self._publisher = recorder.publisher
        self._phase = "aggregation" if self._publisher.role == "server" else "training"
        self._round, self._highest, self._latest = 1, 0, 0
        self._has_rounds = False
        self._waiting: deque[Boundary] = deque()
        self._doubts: set[str] = set()
        self._woken, self.is_stopped = threading.Event(), threading.Event()
        self._is_stopping = False
        self._status: int | None = None
        self._open: tuple[Ledger, Account] | None = None
        self._read_seconds = min(_READ_SECONDS, self._publisher.settings.slice_seconds)
        with recorder.contained("starting the meters"):
            ledger = process_ledger(self._publisher.settings)
            self._open = ledger, ledger.open()
        now = time.monotonic()
        # What belongs to the present round and is not yet published; and the latest reading, which is not yet assigned.
        self._held, self._reading = Usage(now, now), Usage(now, now)
        self.thread = threading.Thread(target=self._run, name="fedgauge-metering", daemon=True)

    def mark(self, boundaries: list[Boundary], doubts: Iterable[str] = ()) -> None:
        """Note changes of round, and doubts to store with the run."""
        self._doubts.update(doubts)
        if len(boundaries) > (room := max(0, _MOST_WAITING - len(self._waiting))):
            self._doubts.add(_TOO_FAST)
            # The latest always counts, in place of the one before it.
            if not room and self._waiting:
                self._waiting.pop()
            boundaries = [*boundaries[: max(0, room - 1)], boundaries[-1]]
        if boundaries:
            self._waiting += boundaries
            self._woken.set()

    def stop(self) -> None:
        """Ask for the last reading. Boundaries may still follow, from output that is on its way."""
        self._is_stopping = True
        self._woken.set()

    def finish(self, status: int) -> None:
        """Have the thread publish the rest, deliver it and end. `status` is the command's, or minus its signal."""
        self._status = status
        self.stop()

    def abandon(self) -> None:
        """Publish nothing, since the command did not start."""
        with self._recorder.contained("closing the meters"):
            self._read(last=True)
        self._recorder.close(finished=False)

    def _run(self) -> None:
        self._collector.configure(round=1, tags=self._options.tags)  # which also lists the run before its first slice
        status = None
        while status is None or self._waiting:
            self._woken.wait(0 if self._waiting else self._read_seconds)
            self._woken.clear()
            status = self._status
            with self._recorder.contained("metering", self._round):
                self._step()
        with self._recorder.contained("metering", self._round):
            self._publish_end(status)
        self._recorder.close(finished=False)

    def _step(self) -> None:
        is_last, count = self._is_stopping, min(len(self._waiting), _MOST_AT_ONCE)
        with self._recorder.contained("reading the meters", self._round):
            self._read(last=is_last)
        if is_last:
            self.is_stopped.set()
        for _ in range(count):
            boundary = self._waiting.popleft()
            self._reading.move_to(self._held, boundary.at)
            if boundary.ended:
                self._publish(boundary.ended)
            self._round, self._has_rounds = boundary.begun, True
        if not (is_last or self._waiting):
            self._reading.move_to(self._held, math.inf)
            is_awaited = self._options.pattern and not (self._has_rounds or self._latest)
            slices = _SLICES_BEFORE_A_LINE if is_awaited else 1
            if self._held.end - self._held.start >= slices * self._publisher.settings.slice_seconds:
                self._publish(self._round)

    def _read(self, *, last: bool) -> None:
        if self._open:
            ledger, account = self._open
            self._open = None if last else self._open
            taken = ledger.take(account, close=last)
            self._reading.add(taken.draws.values(), time.monotonic())
            self._doubts |= taken.doubts

    def _publish(self, round: int, *, failed: bool = False) -> None:
        held, self._held = self._held, Usage(self._held.end, self._held.end)
        self._highest, self._latest = max(self._highest, round), round
        with self._recorder.contained(self._phase, round):
            while self._doubts:
                doubt(self._doubts.pop())
            self._publisher.grid.refresh()
            piece = Slice(list(held.draws.values()), held.end - held.start, first=False, failed=failed)
            self._publisher.energy(round, self._phase, piece, {})

    def _publish_end(self, status: int) -> None:
        self._reading.move_to(self._held, math.inf)
        # Where lines end rounds, what follows the last is no new round, unless the command failed in it.
        is_epilogue = self._options.line_ends_round and not status and self._latest
        self._publish(self._latest if is_epilogue else self._round, failed=status != 0)
        if status:
            # Not logged: the status tells the user, and a command that `head` ends is quiet about it.
            how = f"exited with status {status}" if status > 0 else f"was ended by signal {-status}"
            self._publisher.caveat(self._latest, f"the command {how}, which counts as a dropout.")
        elif self._options.ends_run:
            # A server whose rounds are not known cannot say which was the last.
            later = {"or_later": True} if self._publisher.role == "server" and not self._has_rounds else {}
            self._publisher.publish(self._highest, {"type": "finish"} | later)
