"""Saving the open spans when the process ends inside them: by SIGTERM, by SIGHUP, or by an exit.

The process must end as it would have without us. So our handlers stand only while a span is open, only on Linux,
and only in place of Python's own. Where the signal would have killed the process, it still does, a moment later.
"""

import _signal  # type: ignore[import-not-found]  # `signal` would turn our handler into the default that it equals
import _socket  # `socket` adds nothing that is used here, and a fortieth to a process's start
import atexit
import ctypes
import os
import signal
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import cache, partial
from types import FrameType

from fedgauge.collectors.delivery.senders import flush_all
from fedgauge.collectors.notices import contained
from fedgauge.collectors.spans import open_spans
from fedgauge.collectors.ticker import process_ticker
from fedgauge.collectors.uninterrupted import in_main_thread, run_uninterrupted, uninterrupted

_SIGNALS = (signal.SIGTERM.value, signal.SIGHUP.value) if sys.platform == "linux" else ()
_SAVE_SECONDS = 2.0
_FLUSH_SECONDS = 1.0
# An embedded interpreter may set no handler, and a process may be out of descriptors. Spans work without the guard.
_UNAVAILABLE = (ValueError, OSError)


def guard_spans() -> None:
    """Handle the signals, until `release_guard`. Only the main thread can."""
    if in_main_thread():
        with suppress(*_UNAVAILABLE):
            _set_handlers()


def release_guard() -> None:
    """Put the handlers back as they were, unless a span is open. One that the program has set meanwhile stays."""
    if in_main_thread() and not open_spans():
        with suppress(*_UNAVAILABLE):
            _restore()


def close_guard() -> None:
    """Release the guard, and give back its descriptors."""
    release_guard()
    if in_main_thread() and not open_spans():
        _WATCH.close()
        run_uninterrupted(partial(process_ticker().remove, _WATCH))


class _InPlaceOfDefault(int):
    """The handler where there was none. It equals SIG_DFL, and the `signal` module shows it as that.

    So a library that sets its own handler inside a span neither holds back for ours, nor calls it, nor restores it.
    """

    def __call__(self, number: int, frame: FrameType | None) -> None:
        _save_and_die(number)


class _BeforeTheProgram:
    """The handler where the program has its own, which may end the process without leaving any block."""

    def __init__(self, theirs: Callable[[int, FrameType | None], object]) -> None:
        self.theirs = theirs

    def __call__(self, number: int, frame: FrameType | None) -> object:
        try:
            _save(failed=False)
        finally:
            result = self.theirs(number, frame)
        return result


class _Watch:
    """Acts on a signal for the main thread, which runs no handler while it is inside a long call into C.

    Python writes each signal's number to a socket. The kernel adds the writer's id, since a child may inherit it.
    """

    tick_seconds = 0.25

    def __init__(self) -> None:
        self._ends: tuple[_socket.socket, _socket.socket] | None = None
        self._is_on = False

    def start(self) -> bool:
        """Begin to watch, unless the program has its own use for that socket, as an event loop may."""
        self._ends = self._ends or _socket_pair()
        ours = self._ends[1].fileno()
        previous = signal.set_wakeup_fd(ours, warn_on_full_buffer=False)
        if previous not in (-1, ours):
            signal.set_wakeup_fd(previous)
            return False
        self._received()  # those were handled by someone else
        self._is_on = True
        if self not in process_ticker().tasks():
            self._schedule()
        return True

    def stop(self) -> None:
        self._is_on = False
        if self._ends and (previous := signal.set_wakeup_fd(-1)) != self._ends[1].fileno():
            signal.set_wakeup_fd(previous)

    def close(self) -> None:
        ends, self._ends = self._ends, None
        for end in ends or ():
            end.close()

    def tick(self) -> None:
        # Only a handler that stood from before the signal until now shows that nobody else has handled it.
        before = {number: _signal.getsignal(number) for number in _SIGNALS}
        for number in self._received():
            if isinstance(handler := before.get(number), _InPlaceOfDefault) and _signal.getsignal(number) is handler:
                _save_and_die(number)
        if not self._is_on:
            self._schedule()

    @uninterrupted
    def _schedule(self) -> None:
        """Tick while the watch is on. It leaves the ticker only at a tick, which spares each short span a wait."""
        process_ticker().remove(self)
        if self._is_on:
            process_ticker().add(self)

    def _received(self) -> set[int]:
        numbers: set[int] = set()
        with suppress(OSError, ValueError):  # nothing is left to read, or it has been closed
            while ends := self._ends:
                data, ((_, _, credentials),), *_ = ends[0].recvmsg(4096, 64)
                if int.from_bytes(credentials[:4], sys.byteorder) == os.getpid():
                    numbers.update(data)
        return numbers


def _socket_pair() -> tuple[_socket.socket, _socket.socket]:
    reader, writer = _socket.socketpair()
    reader.setblocking(False)
    writer.setblocking(False)
    reader.setsockopt(_socket.SOL_SOCKET, _socket.SO_PASSCRED, 1)
    return reader, writer


def _save(*, failed: bool) -> None:
    def cut_all() -> None:
        for span in open_spans():
            span.cut(failed=failed)

    with contained("saving the open spans"):
        if open_spans():
            run_uninterrupted(cut_all, _SAVE_SECONDS)


def _save_and_die(number: int) -> None:
    try:
        _save(failed=True)
        flush_all(_FLUSH_SECONDS)
    finally:
        _set_c_handler(number, None)
        os.kill(os.getpid(), number)


def _set_handlers() -> None:
    for number in _SIGNALS:
        handler, in_c = _signal.getsignal(number), _c_handler(number)
        if isinstance(handler, _InPlaceOfDefault | _BeforeTheProgram):
            continue
        if callable(handler) and in_c == _pythons_c_handler():
            _signal.signal(number, _BeforeTheProgram(handler))
        # The kernel lets no default kill a container's first process.
        elif handler == signal.SIG_DFL and not in_c and os.getpid() != 1 and _WATCH.start():
            _signal.signal(number, _InPlaceOfDefault())


def _restore() -> None:
    for number in _SIGNALS:
        handler = _signal.getsignal(number)
        is_replaced_in_c = _c_handler(number) not in (None, _pythons_c_handler())
        if isinstance(handler, _BeforeTheProgram) and not is_replaced_in_c:
            _signal.signal(number, handler.theirs)
        elif isinstance(handler, _InPlaceOfDefault) and not is_replaced_in_c:
            # In C first, or Python would drop a signal that came between its own two steps.
            _set_c_handler(number, None)
            _signal.signal(number, _signal.SIG_DFL)
    _WATCH.stop()


# Python's record of a handler does not show one that a C library has set.
_c_handler = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.c_int)(("PyOS_getsig", ctypes.pythonapi))
_set_c_handler = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.c_int, ctypes.c_void_p)(("PyOS_setsig", ctypes.pythonapi))


@cache
def _pythons_c_handler() -> int:
    """The address of the C function behind every Python handler, learnt from a signal that nobody uses."""
    for unused in (number for number in range(signal.SIGRTMAX - 1, signal.SIGRTMIN, -1) if not _c_handler(number)):
        try:
            signal.signal(unused, print)
            return int(_c_handler(unused))
        finally:
            signal.signal(unused, signal.SIG_DFL)
    return 0


def _before_fork() -> None:
    # Python forgets a signal that reaches a child before its handlers are put back, and a pool would wait for ever.
    _FORKING.mask = signal.pthread_sigmask(signal.SIG_BLOCK, _SIGNALS)


def _after_fork(*, in_child: bool) -> None:
    try:
        if in_child:
            _restore()
            _WATCH.close()
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, _FORKING.mask)


def _at_exit() -> None:
    _save(failed=False)
    with contained("sending at the exit"):
        flush_all()


_WATCH, _FORKING = _Watch(), threading.local()
atexit.register(_at_exit)
if _SIGNALS:
    os.register_at_fork(
        before=_before_fork,
        after_in_parent=partial(_after_fork, in_child=False),
        after_in_child=partial(_after_fork, in_child=True),
    )
