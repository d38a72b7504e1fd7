"""Locks between processes, which end with their holder however it dies.

filelock serves Windows only: it imports asyncio, which every training process would pay for as it starts.
"""

import os
import sys
from collections.abc import Callable
from pathlib import Path

Release = Callable[[], None]

if sys.platform == "win32":

    def try_lock(path: Path) -> Release | None:
        from filelock import FileLock, Timeout

        lock = FileLock(path, timeout=0, thread_local=False)
        try:
            lock.acquire()
        except Timeout:
            return None
        return lock.release

else:
    import fcntl

    _HELD: dict[object, int] = {}

    def try_lock(path: Path) -> Release | None:
        """What releases the lock, or None if another holds it. Raises OSError if the file cannot be made."""
        descriptor, hold = os.open(path, os.O_RDWR | os.O_CREAT, 0o600), object()
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError as error:
            os.close(descriptor)
            if isinstance(error, BlockingIOError):
                return None
            raise
        _HELD[hold] = descriptor

        def release() -> None:
            if _HELD.pop(hold, None) is not None:
                fcntl.flock(descriptor, fcntl.LOCK_UN)
                os.close(descriptor)

        return release

    def _disown() -> None:
        """A child that outlives a killed parent must not keep the parent's locks alive."""
        while _HELD:
            os.close(_HELD.popitem()[1])

    os.register_at_fork(after_in_child=_disown)
