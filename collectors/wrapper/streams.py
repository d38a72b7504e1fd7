"""Passes a command's output on unchanged, and shows it to the round pattern on the way."""

import errno
import fcntl
import os
import select
import stat
import subprocess
import termios
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from fedgauge.collectors.notices import warn_once

Watcher = Callable[[bytes], None]

_READ_BYTES = 65_536
_PIPE_BYTES = 2**20
# Each read costs a busy machine time. So after this many in quick succession, small writes are left to gather.
_QUICK_READS = 50
_GATHER_SECONDS = 0.025
# For a terminal, which holds little, and for a reader that the command may be waiting for.
_BRIEF_GATHER_SECONDS = 0.003
_SMALL_TERMINAL_BYTES = 2048
_OUTPUT_FLAGS = 1


class Tap:
    """A pipe, or for a terminal a pseudo-terminal, between a command and one of our streams.

    The command gets `inlet` as each of its `descriptors`. `watcher` sees every byte, and must not raise.
    """

    def __init__(self, descriptors: tuple[int, ...], watcher: Watcher) -> None:
        self.descriptors, self._watcher = descriptors, watcher
        self._target = descriptors[0]
        self.is_terminal = os.isatty(self._target)
        self._outlet, self.inlet = os.openpty() if self.is_terminal else os.pipe()
        if self.is_terminal:
            modes = termios.tcgetattr(self._target)
            modes[_OUTPUT_FLAGS] &= ~termios.OPOST  # the real terminal will turn newlines into its own
            termios.tcsetattr(self.inlet, termios.TCSANOW, modes)
        else:
            with suppress(OSError):
                fcntl.fcntl(self.inlet, fcntl.F_SETPIPE_SZ, _PIPE_BYTES)
        is_brief = self.is_terminal or (_is_channel(0) and _is_channel(self._target))
        self._gather_seconds = _BRIEF_GATHER_SECONDS if is_brief else _GATHER_SECONDS
        os.set_blocking(self._outlet, False)
        self._ended = os.eventfd(0)
        self._closing, self._is_closed = threading.Lock(), False
        self.copy_size()
        self.thread = threading.Thread(target=self._run, name="fedgauge-output", daemon=True)
        self.thread.start()

    def copy_size(self) -> None:
        """Give the pseudo-terminal the real one's size."""
        with self._closing, suppress(termios.error):
            if self.is_terminal and not self._is_closed:
                termios.tcsetwinsize(self._outlet, termios.tcgetwinsize(self._target))

    def drain(self) -> None:
        """Have the thread end, once it has passed on what has been written so far."""
        os.eventfd_write(self._ended, 1)

    def _run(self) -> None:
        with suppress(OSError):  # or on a busy machine each write would lose the command its core to this thread
            os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))
        try:
            if self._copy_until_ended() and self._copy_rest():
                self._hand_over()
            self._watcher(b"\n")
        finally:
            with self._closing:
                self._is_closed = True
                os.close(self._outlet)
            if 2 not in self.descriptors:  # which our own messages need
                let_go(self._target)

    def _copy_until_ended(self) -> bool:
        """Copy while the command runs, and say whether both sides are still open."""
        events = select.poll()
        events.register(self._outlet, select.POLLIN)
        events.register(self._ended, select.POLLIN)
        events.register(self._target, 0)  # reports only that its reader has gone
        small, gap, due = _SMALL_TERMINAL_BYTES if self.is_terminal else _READ_BYTES, self._gather_seconds, 0.0
        while self._ended not in (ready := dict(events.poll())):
            if self._target in ready or (size := self._copy()) is None:
                return False
            if size < small:
                now = time.monotonic()
                if (due := max(due, now - _QUICK_READS * gap) + gap) > now:
                    time.sleep(due - now)
        return True

    def _copy_rest(self) -> bool:
        """Copy what is waiting, and say whether both sides are still open."""
        left = _PIPE_BYTES  # a process that is left running may never stop writing
        while (size := self._copy()) and left > 0:
            left -= size
        return size is not None

    def _copy(self) -> int | None:
        """Copy one read, and give its size. None if either side has closed."""
        try:
            data = os.read(self._outlet, _READ_BYTES)
        except BlockingIOError:
            return 0
        except OSError:  # how a pseudo-terminal ends
            return None
        self._watcher(data)
        return len(data) if data and self._write(memoryview(data)) else None

    def _write(self, data: memoryview) -> bool:
        while data:
            try:
                data = data[os.write(self._target, data) :]
            except BlockingIOError:
                select.select([], [self._target], [])
            except OSError as error:
                if isinstance(error, ConnectionError) or (self.is_terminal and error.errno == errno.EIO):
                    return False
                warn_once("output", f"some of the command's output could not be written: {error.strerror}.")
                break
        return True

    def _hand_over(self) -> None:
        """Leave the copying to `cat`, or a process that outlives the command would be killed for writing."""
        os.set_blocking(self._outlet, True)
        with suppress(OSError):
            subprocess.Popen(
                ["cat"], stdin=self._outlet, stdout=self._target, stderr=subprocess.DEVNULL, start_new_session=True
            )


def _is_channel(descriptor: int) -> bool:
    return stat.S_IFMT(os.fstat(descriptor).st_mode) in (stat.S_IFIFO, stat.S_IFSOCK)


def let_go(descriptor: int) -> None:
    """Close one of the command's descriptors here, so that its other end sees it close. Its number stays taken."""
    with suppress(OSError), Path(os.devnull).open("r+b") as null:
        os.dup2(null.fileno(), descriptor)


def tap_output(new_watcher: Callable[[], Watcher]) -> list[Tap]:
    """Tap standard output and standard error. If they are one file they share a tap, which keeps their order."""
    descriptors = [one for one in (1, 2) if os.get_inheritable(one)]
    if len(descriptors) == 2 and os.path.sameopenfile(1, 2):
        return [Tap((1, 2), new_watcher())]
    return [Tap((one,), new_watcher()) for one in descriptors]
