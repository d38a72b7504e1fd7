"""One thread for all of a process's periodic work. Starting one for each span would make training wait for it."""

import os
import threading
import time
from contextlib import suppress
from typing import Protocol

_JOIN_SECONDS = 1.0


class Task(Protocol):
    """Work to be done every `tick_seconds`."""

    tick_seconds: float

    def tick(self) -> None:
        """Do the work once. It must not raise."""


class Ticker:
    """Runs each task when it is due. Its thread lives while there are any, and a little longer."""

    def __init__(self) -> None:
        self._due: dict[Task, float] = {}
        self._changed = threading.Condition()
        self._thread: threading.Thread | None = None
        self._wakes_at = 0.0

    def tasks(self) -> list[Task]:
        """The tasks that have been added and not removed. It takes no lock, so a signal handler may ask."""
        return list(self._due)

    def add(self, task: Task) -> None:
        """Run a task from now on. With no thread to be had, it is listed but not run."""
        with self._changed:
            self._due[task] = time.monotonic() + task.tick_seconds
            if self._thread is None:
                self._wakes_at = self._due[task]
                thread = threading.Thread(target=self._run, name="fedgauge-spans", daemon=True)
                with suppress(RuntimeError):
                    thread.start()
                    self._thread = thread
            elif self._due[task] < self._wakes_at:
                self._changed.notify()

    def remove(self, task: Task) -> None:
        """Stop running a task, if it was added."""
        with self._changed:
            self._due.pop(task, None)

    def stop_if_idle(self) -> None:
        """End the thread now, if it has no task."""
        with self._changed:
            if self._due or (thread := self._thread) is None:
                return
            self._wakes_at = 0.0
            self._changed.notify()
        thread.join(_JOIN_SECONDS)

    def _run(self) -> None:
        while task := self._next():
            task.tick()
            with self._changed:
                if task in self._due:
                    self._due[task] = time.monotonic() + task.tick_seconds

    def _next(self) -> Task | None:
        """Waits for a task that is due. None, which ends the thread, if none is left by then."""
        with self._changed:
            while self._due or time.monotonic() < self._wakes_at:
                if self._due:
                    task = min(self._due, key=self._due.__getitem__)
                    self._wakes_at = self._due[task]
                    if self._wakes_at <= time.monotonic():
                        return task
                self._changed.wait(self._wakes_at - time.monotonic())
            self._thread = None
            return None


# By process, since a forked child inherits no thread.
_TICKERS: dict[int, Ticker] = {}


def process_ticker() -> Ticker:
    """This process's ticker."""
    return _TICKERS.get(os.getpid()) or _TICKERS.setdefault(os.getpid(), Ticker())
