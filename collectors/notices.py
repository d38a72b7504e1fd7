"""How a collector reports trouble: never by raising, but in the log, and in the run's report if figures suffer."""

import logging
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar

from fedgauge.collectors.uninterrupted import StillRunningError

Listener = Callable[[str], object]

_REPEAT_SECONDS = 3600
_log = logging.getLogger("fedgauge")
_last: dict[str, float] = {}
_listener: ContextVar[Listener | None] = ContextVar("fedgauge's listener", default=None)


def warn_once(cause: str, message: str) -> None:
    """Log a warning, at most hourly for each cause, so that a fault shows in a three-week log without filling it."""
    now = time.monotonic()
    if cause not in _last or now - _last[cause] > _REPEAT_SECONDS:
        _last[cause] = now
        _log.warning("fedgauge: %s", message)


def doubt(caveat: str, detail: object = "") -> None:
    """Log a doubt about the figures, and pass it to whoever is `listening`, to be stored with the run.

    `caveat` leaves the machine, so it is our own words. `detail`, such as an exception, goes to the log alone.
    """
    warn_once(caveat, f"{caveat} ({detail})" if detail else caveat)
    if listener := _listener.get():
        listener(caveat)


@contextmanager
def listening(listener: Listener) -> Iterator[None]:
    """Pass the block's doubts to `listener`."""
    outer = _listener.get()
    try:
        _listener.set(listener)
        yield
    finally:
        _listener.set(outer)


def logged_only() -> AbstractContextManager[None]:
    """Log the block's doubts, and store none of them with the run."""
    return listening(lambda _: None)


@contextmanager
def contained(call: str) -> Iterator[None]:
    """Report any exception of the block as a doubt, instead of raising it into training code."""
    try:
        yield
    except StillRunningError as error:
        warn_once("overdue", str(error))
    except Exception as error:
        doubt(f"{call} failed with {type(error).__name__}, so its figures are missing; training goes on.", error)
