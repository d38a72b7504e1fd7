"""One metered command, from its start to its end."""

import signal
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress

from fedgauge.collectors.collector import Collector, recorder_of
from fedgauge.collectors.meters.processes import descendants
from fedgauge.collectors.notices import contained, warn_once
from fedgauge.collectors.wrapper.command import Command, reap
from fedgauge.collectors.wrapper.lines import LineScanner
from fedgauge.collectors.wrapper.metering import Metering
from fedgauge.collectors.wrapper.options import RunOptions
from fedgauge.collectors.wrapper.rounds import RoundCounter
from fedgauge.collectors.wrapper.streams import Watcher, tap_output
from fedgauge.text import printable

# For what ends a moment after the command, such as the resource tracker of Python's multiprocessing.
_STRAGGLER_SECONDS = 1.0
# A disk or a meter that hangs holds up the exit for this long.
_HUNG_SECONDS = 20.0
# A second Ctrl-C ends our waiting, but only after this long, in which the last slice is saved.
_SAVE_SECONDS = 2.0
_LOOK_SECONDS = 0.01
# A run of several days should not have to end before its user hears of a wrong pattern.
_FIRST_MATCH_SECONDS = 600.0
_ENDINGS = (signal.SIGINT, signal.SIGTERM, signal.SIGQUIT, signal.SIGHUP)

_NEVER_MATCHED = "the round pattern never matched a line of the command's output, so all its energy counts in round 1."
_NO_ROUND = "no line that matched the round pattern gave a round, so all the command's energy counts in round 1."
_LEFT_RUNNING = "the command left processes running. They count only up to its end: have it wait for them."
_NOT_SEARCHED = "some output could not be searched for rounds, so their number may be too low."


def run_command(words: Sequence[str], new_collector: Callable[[], Collector], options: RunOptions) -> int:
    """Run a command, metered as one site, and give its exit status, or minus the signal that killed it.

    It takes over this process's signals and descriptors for good. It raises only before the command has started:
    SettingsError from `new_collector`, or StartError.
    """
    command = Command(words)
    collector = new_collector()
    flush_seconds = recorder_of(collector).publisher.settings.flush_seconds
    metering = Metering(collector, options)
    rounds = _RoundWatch(options, metering)
    try:
        taps = tap_output(rounds.new_watcher) if options.pattern else []
        command.start(taps)
    except Exception:
        metering.abandon()
        raise
    with contained("starting the meters"):
        metering.thread.start()
        rounds.warn_if_silent()

    status = command.wait()

    with contained("ending the run"):
        patience = _Patience()
        if not patience.wait(lambda _: _is_alone(), _STRAGGLER_SECONDS):
            metering.mark([], [_LEFT_RUNNING])
        metering.stop()
        patience.wait(metering.is_stopped.wait, _HUNG_SECONDS)
        command.close()
        for tap in taps:
            tap.drain()
        for tap in taps:
            patience.join(tap.thread)
        metering.mark([], rounds.final_doubts())
        metering.finish(status)
        if not patience.join(metering.thread, flush_seconds + _HUNG_SECONDS):
            warn_once("unsaved", "the last figures could not be saved in time, and may be missing.")
    return status


class _RoundWatch:
    """Takes the rounds from all of a command's streams to the metering."""

    def __init__(self, options: RunOptions, metering: Metering) -> None:
        self._pattern, self._metering = options.pattern, metering
        self._counter = RoundCounter(first_round=options.first_round, line_ends_round=options.line_ends_round)
        self._lock = threading.Lock()

    def new_watcher(self) -> Watcher:
        assert self._pattern
        scanner = LineScanner(self._pattern)

        def watch(data: bytes) -> None:
            try:
                if lines := scanner.feed(data, time.monotonic()):
                    with self._lock:
                        self._metering.mark(self._counter.boundaries(lines), self._counter.doubts)
            except Exception:  # the output must go on
                self._metering.mark([], [_NOT_SEARCHED])

        return watch

    def warn_if_silent(self) -> None:
        def look() -> None:
            if not self._counter.has_matched:
                warn_once("pattern", "the round pattern has matched no line of the command's output so far.")

        if self._pattern:
            timer = threading.Timer(_FIRST_MATCH_SECONDS, look)
            timer.daemon = True
            timer.start()

    def final_doubts(self) -> list[str]:
        if not self._pattern or self._counter.has_rounds:
            return []
        if self._counter.has_matched:
            return [_NO_ROUND]
        # The pattern stays out of the stored caveat, as all of the user's words do.
        warn_once(_NEVER_MATCHED, f"{_NEVER_MATCHED} (--round-pattern '{printable(self._pattern.pattern, 200)}')")
        return [_NEVER_MATCHED]


class _Patience:
    """Waits after the command's end, which a signal to end cuts short."""

    def __init__(self) -> None:
        self._at_least_until = time.monotonic() + _SAVE_SECONDS
        self._is_over = False

    def wait(self, is_done: Callable[[float], bool], seconds: float) -> bool:
        """Whether `is_done`, which may wait for the time that it is given, came true."""
        deadline = time.monotonic() + seconds
        while not is_done(_LOOK_SECONDS):
            self._is_over |= bool(signal.sigtimedwait(_ENDINGS, 0))
            if time.monotonic() > (min(deadline, self._at_least_until) if self._is_over else deadline):
                return False
        return True

    def join(self, thread: threading.Thread, seconds: float = float("inf")) -> bool:
        def has_ended(wait: float) -> bool:
            with suppress(RuntimeError):  # it never started
                thread.join(wait)
            return not thread.is_alive()

        return self.wait(has_ended, seconds)


def _is_alone() -> bool:
    reap()
    if not descendants():
        return True
    time.sleep(_LOOK_SECONDS)
    return False
