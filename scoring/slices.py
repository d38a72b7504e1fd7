"""Long work as a generator that yields wherever it may be paused, so that its caller can do it in slices."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

Steps = Iterator[None]

# The longest that one federation's work should keep the others waiting.
SLICE_SECONDS = 0.015

_NOTABLE_CPU_SECONDS = 0.001
_LONG_WORK = threading.Lock()


@contextmanager
def in_the_background() -> Iterator[None]:
    """Around a slice of long work: only one thread does such a slice at a time, and it rests if others had work too.

    Python runs one thread at a time. Beside one that computes, the others wait after each of their calls of I/O.
    """
    has_lock = _LONG_WORK.acquire(timeout=3 * SLICE_SECONDS)  # the other's slice may be waiting for a server
    try:
        before = _others_cpu_seconds()
        yield
        if _others_cpu_seconds() - before > _NOTABLE_CPU_SECONDS:
            time.sleep(SLICE_SECONDS)
    finally:
        if has_lock:
            _LONG_WORK.release()


def _others_cpu_seconds() -> float:
    return time.process_time() - time.thread_time()


def advance(steps: Steps, seconds: float) -> bool:
    """Take at least one step, and more for about this long. Returns whether the work is finished."""
    deadline = time.monotonic() + seconds
    return not any(time.monotonic() >= deadline for _ in steps)


def finish(steps: Steps) -> None:
    """Take all the remaining steps."""
    for _ in steps:
        pass
