"""Passes signals on to a command, so that it gets each one once.

The command stays in our process group, where the shell and the terminal expect it. So Ctrl-C, `timeout` and a
scheduler reach it directly, and us too, and only what was sent to us alone must be passed on. A signal does not say
whom else it went to. A witness does: an idle process in the same group, whose id nobody knows.
"""

import os
import select
import signal
import subprocess
import sys
from contextlib import suppress

from fedgauge.collectors.meters.processes import leave_out_self

# The last two are about our own writes.
WATCHED = signal.valid_signals() - {signal.SIGKILL, signal.SIGSTOP, signal.SIGPIPE, signal.SIGXFSZ}
STOPS = (signal.SIGTSTP, signal.SIGTTIN, signal.SIGTTOU)

_FROM_KERNEL = 0x80  # SI_KERNEL
_ANSWER_SECONDS = 2.0
# It inherits our blocked signals. It waits a moment, for a sender that goes through the processes one by one.
_WITNESS = """
import os, signal
while asked := os.read(0, 2):
    got = signal.sigtimedwait([asked[0]], asked[1] / 1000)
    os.write(1, b"%d\\n" % (got.si_pid if got else -1))
"""
_WITNESS_WAITS_MS = 50


class Forwarder:
    """Sends a command the signals that have not reached it. Every thread must have `WATCHED` blocked."""

    def __init__(self, command_pid: int) -> None:
        self._command = command_pid
        self._witness: subprocess.Popen[bytes] | None = None
        with suppress(OSError):
            # By the interpreter's real path, which keeps a `pkill -f fedgauge` from looking like a signal to all.
            self._witness = subprocess.Popen(
                [os.path.realpath(sys.executable), "-I", "-S", "-c", _WITNESS],
                bufsize=0,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.DEVNULL,
            )
            leave_out_self(self._witness.pid)

    def forward(self, received: signal.struct_siginfo) -> None:
        """Pass a signal on, unless the command has had it too."""
        with suppress(OSError):  # the command may have become another user's
            if not (self._went_to_all(received) and os.getpgid(self._command) == os.getpgrp()):
                os.kill(self._command, received.si_signo)

    def close(self) -> None:
        """End the witness."""
        witness, self._witness = self._witness, None
        if witness:
            with witness:
                witness.kill()

    def _went_to_all(self, received: signal.struct_siginfo) -> bool:
        number = received.si_signo
        sender = self._ask(number, _WITNESS_WAITS_MS)
        if sender is None:
            # The terminal's signals go to the whole group, except that a hang-up goes to the session's leader.
            return received.si_code == _FROM_KERNEL and number != signal.SIGHUP
        if sender != received.si_pid:
            return False
        # `timeout` signals us and then the group. The witness has answered for both.
        while signal.sigtimedwait([number], 0):
            self._ask(number, 0)
        return True

    def _ask(self, number: int, wait_ms: int) -> int | None:
        """Who sent the witness this signal: -1 for nobody, and None if it does not answer."""
        if not (self._witness and self._witness.stdin and self._witness.stdout):
            return None
        with suppress(OSError, ValueError):
            self._witness.stdin.write(bytes([number, wait_ms]))
            answers = select.poll()
            answers.register(self._witness.stdout, select.POLLIN)
            if answers.poll(1000 * _ANSWER_SECONDS):
                return int(self._witness.stdout.read(64))
        self.close()
        return None


def act_by_default(number: int) -> None:
    """Let a signal do to this process what it does by default. It returns if that is to stop, once we go on."""
    if number not in (signal.SIGKILL, signal.SIGSTOP):
        signal.signal(number, signal.SIG_DFL)
    signal.raise_signal(number)
    signal.pthread_sigmask(signal.SIG_SETMASK, signal.pthread_sigmask(signal.SIG_UNBLOCK, [number]))
