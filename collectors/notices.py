"""How a collector complains: in the log, once per cause, and never by raising."""

import logging
import time

_REPEAT_SECONDS = 3600
_log = logging.getLogger("fedgauge")
_last: dict[str, float] = {}


def warn_once(cause: str, message: str) -> None:
    """At most hourly, so that a fault shows in a three-week log without filling it."""
    now = time.monotonic()
    if cause not in _last or now - _last[cause] > _REPEAT_SECONDS:
        _last[cause] = now
        _log.warning("fedgauge: %s", message)
