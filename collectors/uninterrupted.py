"""Running a collector's own work where no interrupt can cut it short.

Python raises KeyboardInterrupt, and runs signal handlers, between any two steps of the main thread and of no other.
No `try` can guard every such step, and a lock or a transaction that is left half way loses all later events. So the
main thread hands the work to a thread of ours, and only waits. An interrupt ends the wait, and the work goes on.
"""

import _thread
import os
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from contextvars import copy_context
from functools import partial, wraps
from queue import Empty, SimpleQueue
from typing import Generic, ParamSpec, TypeVar

from fedgauge.errors import UnavailableError

# Far more than a locked spool takes. It only keeps a hung disk or meter from hanging the training too.
_WAIT_SECONDS = 20.0
_IDLE_SECONDS = 120.0
_JOIN_SECONDS = 1.0

_Arguments = ParamSpec("_Arguments")
_Result = TypeVar("_Result")


class StillRunningError(UnavailableError):
    """The caller has stopped waiting for some work, which goes on."""


def uninterrupted(function: Callable[_Arguments, _Result]) -> Callable[_Arguments, _Result]:
    """Decorate a function so that it runs to its end, whatever interrupts its caller."""

    @wraps(function)
    def call(*arguments: _Arguments.args, **named: _Arguments.kwargs) -> _Result:
        return run_uninterrupted(partial(function, *arguments, **named))

    return call


def run_uninterrupted(work: Callable[[], _Result], seconds: float = _WAIT_SECONDS) -> _Result:
    """Run `work` to its end, and give its result or its exception. Raises StillRunningError after `seconds`."""
    # While the interpreter is torn down, no other thread runs.
    if not in_main_thread() or sys.is_finalizing():
        return work()
    return (_WORKERS.get(os.getpid()) or _WORKERS.setdefault(os.getpid(), _Worker())).run(work, seconds)


def in_main_thread() -> bool:
    """Whether this is the thread that signals interrupt."""
    return threading.get_ident() == threading.main_thread().ident


def stop_worker() -> None:
    """End the thread, once its work is done. The next call starts another."""
    if worker := _WORKERS.get(os.getpid()):
        worker.stop()


class _Job(Generic[_Result]):
    result: _Result
    error: BaseException | None = None

    def __init__(self, work: Callable[[], _Result]) -> None:
        self._work, self._context = work, copy_context()
        self.running = threading.Lock()
        self.running.acquire()

    def run(self) -> None:
        try:
            self.result = self._context.run(self._work)
        except BaseException as error:
            self.error = error
        self.running.release()


class _Worker:
    """Runs jobs in order. Each step that the main thread takes here is one call into C, which is done or not done."""

    def __init__(self) -> None:
        self._jobs: SimpleQueue[Callable[[], None] | None] = SimpleQueue()
        self._serving = threading.Lock()
        self._thread: threading.Thread | None = None
        self._overdue: threading.Lock | None = None

    def run(self, work: Callable[[], _Result], seconds: float) -> _Result:
        job = _Job(work)
        self._jobs.put(job.run)
        if not self._serving.locked():
            try:
                _thread.start_new_thread(self._start, ())  # `Thread.start` takes many steps
            except RuntimeError:  # out of threads, or the interpreter is ending
                self._serve(idle_seconds=0)
        if not job.running.acquire(timeout=0 if self._overdue and self._overdue.locked() else seconds):
            self._overdue = job.running
            raise StillRunningError("the disk or a meter does not answer, so events are recorded late.")
        if job.error:
            raise job.error
        return job.result

    def stop(self) -> None:
        if (thread := self._thread) and self._serving.locked() and thread is not threading.current_thread():
            self._jobs.put(None)
            thread.join(_JOIN_SECONDS)

    def _start(self) -> None:
        try:
            threading.Thread(target=self._serve, name="fedgauge-recorder", daemon=True).start()
        except RuntimeError:
            self._serve(idle_seconds=0)

    def _serve(self, idle_seconds: float = _IDLE_SECONDS) -> None:
        # A job that came just as the lock was released has started no thread, so the queue is looked at again.
        while not self._jobs.empty() and self._serving.acquire(blocking=False):
            try:
                self._thread = threading.current_thread() if idle_seconds else None
                with suppress(Empty):
                    while job := self._jobs.get(timeout=idle_seconds):
                        job()
                        del job  # or it would keep a dropped collector alive
            finally:
                self._serving.release()


# By process, since a forked child inherits no thread.
_WORKERS: dict[int, _Worker] = {}
