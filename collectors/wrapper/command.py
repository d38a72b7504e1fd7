"""Starts a command as our own parent would have, waits for it, and ends as it did."""

import ctypes
import errno
import os
import resource
import shutil
import signal
import subprocess
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import NoReturn

from fedgauge.collectors.meters.processes import descendants, leave_out_self
from fedgauge.collectors.wrapper.signals import STOPS, WATCHED, Forwarder, act_by_default
from fedgauge.collectors.wrapper.streams import Tap, let_go
from fedgauge.errors import FedgaugeError
from fedgauge.text import brief

_PR_SET_PDEATHSIG = 1
_PR_SET_CHILD_SUBREAPER = 36
_prctl = ctypes.CDLL(None).prctl
_prctl.argtypes = [ctypes.c_int, *4 * [ctypes.c_ulong]]


class StartError(FedgaugeError):
    """A command could not be started. `status` is a shell's: 127 if it is missing, and otherwise 126."""

    def __init__(self, program: str, error: OSError) -> None:
        self.status = 127 if error.errno == errno.ENOENT else 126
        if self.status == 126:
            reason = "it is a folder" if Path(program).is_dir() else error.strerror
            super().__init__(f"The command {brief(program)} cannot be run: {reason}.")
        elif shutil.which(program):
            super().__init__(f"The command {brief(program)} cannot be run: its interpreter was not found.")
        elif "/" not in program and os.path.isfile(program):  # noqa: PTH113  (it takes any name)
            super().__init__(
                f"The command {brief(program)} was not found on PATH. For the file here, put ./ before it."
            )
        else:
            hint = " Give its arguments as words of their own, or use `sh -c`." if " " in program else ""
            super().__init__(f"The command {brief(program)} was not found.{hint}")


class Command:
    """The command's process. Make it before any thread or file, since it notes what this process inherited.

    From then on signals are blocked, and this process is charged only for what it starts.
    """

    def __init__(self, words: Sequence[str]) -> None:
        self._words = words
        self._mask = signal.pthread_sigmask(signal.SIG_BLOCK, WATCHED)
        # Where it is ignored, the kernel keeps neither a child's status nor its time.
        self._ignores_children = signal.signal(signal.SIGCHLD, signal.SIG_DFL) == signal.SIG_IGN
        self._environment = _environment()
        self._inherited = _inherited_descriptors()
        # One of our own files must not take the number of a standard stream that is closed.
        while (placeholder := os.open(os.devnull, os.O_RDWR)) <= 2:
            pass
        os.close(placeholder)
        self._taps: Sequence[Tap] = ()
        # A shell may have left us children, such as the `tee` of `> >(tee log)`.
        leave_out_self(*(child.pid for child in descendants()))

    def start(self, taps: Sequence[Tap]) -> None:
        """Start the command, with its output going to `taps`. Raises StartError."""
        self._taps = taps
        inlets = {descriptor: tap.inlet for tap in taps for descriptor in tap.descriptors}
        if any(1 in tap.descriptors and not tap.is_terminal for tap in taps):
            self._environment.setdefault("PYTHONUNBUFFERED", "1")
        # Orphans become our children, and so stay in the count.
        _prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
        try:
            self._process = self._spawn(self._words, inlets)
        except OSError as error:
            raise StartError(self._words[0], error) from None
        finally:
            for tap in taps:
                os.close(tap.inlet)
        self._forwarder = Forwarder(self._process.pid)
        for descriptor in self._inherited - {2, *inlets}:
            let_go(descriptor)

    def wait(self) -> int:
        """Pass signals on until the command ends, and give its exit status, or minus the signal that killed it."""
        is_asked_to_stop, stopped_by = False, 0
        while True:
            received = signal.sigwaitinfo(WATCHED)
            if received.si_signo == signal.SIGCHLD:
                for pid, status in reap(os.WUNTRACED | os.WCONTINUED):
                    if pid == self._process.pid and (os.WIFEXITED(status) or os.WIFSIGNALED(status)):
                        self._process.returncode = os.waitstatus_to_exitcode(status)
                    elif pid == self._process.pid:
                        stopped_by = os.WSTOPSIG(status) if os.WIFSTOPPED(status) else 0
                if self._process.returncode is not None:
                    return self._process.returncode
            else:
                self._forward(received)
                is_asked_to_stop |= received.si_signo in STOPS
                if received.si_signo == signal.SIGCONT:
                    is_asked_to_stop, stopped_by = False, 0
            # Whoever stops the command alone, as a debugger does, would not wake us again.
            if is_asked_to_stop and stopped_by and signal.SIGCONT not in signal.sigpending():
                act_by_default(stopped_by)
                is_asked_to_stop = False

    def close(self) -> None:
        """End what passed the signals on. Call it after the last reading, which would count its time."""
        self._forwarder.close()

    def _forward(self, received: signal.struct_siginfo) -> None:
        if received.si_signo in (signal.SIGWINCH, signal.SIGCONT):
            for tap in self._taps:
                tap.copy_size()
        if received.si_signo == signal.SIGWINCH and any(tap.is_terminal for tap in self._taps):
            with suppress(OSError):  # it may have asked for the size before that was copied
                os.kill(self._process.pid, signal.SIGWINCH)
        else:
            self._forwarder.forward(received)

    def _spawn(self, words: Sequence[str], inlets: dict[int, int]) -> "subprocess.Popen[bytes]":
        try:
            return subprocess.Popen(
                words,
                stdout=inlets.get(1),
                stderr=inlets.get(2),
                env=self._environment,
                close_fds=False,
                preexec_fn=self._restore_in_child,
            )
        except OSError as error:
            # A shell runs a text file that has no #! line as a script.
            if error.errno == errno.ENOEXEC and (script := shutil.which(words[0])):
                with Path(script).open("rb") as file:
                    if b"\0" not in file.readline(256):
                        return self._spawn(["/bin/sh", script, *words[1:]], inlets)
            raise

    def _restore_in_child(self) -> None:
        # SIGKILL cannot be passed on, so the kernel sends it for us.
        _prctl(_PR_SET_PDEATHSIG, signal.SIGKILL, 0, 0, 0)
        if self._ignores_children:
            signal.signal(signal.SIGCHLD, signal.SIG_IGN)
        if signal.getsignal(signal.SIGINT) != signal.SIG_IGN:
            signal.signal(signal.SIGINT, signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_SETMASK, self._mask)


def reap(options: int = 0) -> list[tuple[int, int]]:
    """Wait for the children that have ended, which adds their time to our count. Gives their ids and statuses."""
    changes = []
    with suppress(ChildProcessError):
        while (change := os.waitpid(-1, os.WNOHANG | options))[0]:
            changes.append(change)
    return changes


def end_as(status: int) -> NoReturn:
    """End this process with a command's exit status, or if that is negative, by its signal."""
    if status < 0:
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # or our core dump could replace the command's
        with suppress(OSError, ValueError):
            act_by_default(-status)
    # No signal kills a container's first process, so that one gets here too.
    os._exit(status if status >= 0 else 128 - status)


def _environment() -> dict[str, str]:
    """Our variables, without the LC_CTYPE that Python sets for itself in the C locale."""
    variables = dict(os.environ)
    if variables.get("LC_CTYPE") == "C.UTF-8":
        with suppress(OSError):
            given = os.fsdecode(Path("/proc/self/environ").read_bytes()).split("\0")
            del variables["LC_CTYPE"]
            variables.update(one.partition("=")[::2] for one in given if one.startswith("LC_CTYPE="))
    return variables


def _inherited_descriptors() -> set[int]:
    found = set()
    for descriptor in (int(path.name) for path in Path("/proc/self/fd").iterdir()):
        with suppress(OSError):  # the listing's own
            if os.get_inheritable(descriptor):
                found.add(descriptor)
    return found
