"""How a collector reports trouble: in the log, once per cause, and never by raising."""

import logging
import time
from collections.abc import Iterator
from contextlib import contextmanager

_REPEAT_SECONDS = 3600
_log = logging.getLogger("fedgauge")
_last: dict[str, float] = {}


def warn_once(cause: str, message: str) -> None:
    """Log a warning, at most hourly for each cause, so that a fault shows in a three-week log without filling it."""
    now = time.monotonic()
    if cause not in _last or now - _last[cause] > _REPEAT_SECONDS:
        _last[cause] = now
        _log.warning("fedgauge: %s", message)


def warn_failed(call: str, error: Exception) -> None:
    """Log that a call failed and that training goes on."""
    warn_once(f"{call} {type(error).__name__}", f"{call} failed, and training goes on: {error}")


@contextmanager
def contained(call: str) -> Iterator[None]:
    """Log any exception of the block instead of raising it into training code."""
    try:
        yield
    except Exception as error:
        warn_failed(call, error)
