"""The lock that a rebuild holds on a data folder. It ends with the process, however that dies."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from fedgauge.errors import UnavailableError

_NAME = "rebuild.lock"


@contextmanager
def as_the_only_rebuild(data_dir: Path, notify: Callable[[str], object]) -> Iterator[None]:
    """Hold the lock, after waiting for any other rebuild to end."""
    lock = FileLock(data_dir / _NAME, mode=0o600)
    with ExitStack() as held:
        try:
            try:
                held.enter_context(lock.acquire(timeout=1))
            except Timeout:
                notify("Waiting for another rebuild to end.")
                held.enter_context(lock.acquire())
        except OSError as error:
            raise UnavailableError(f"Cannot use {data_dir / _NAME}: {error.strerror}.") from error
        yield


def is_rebuilding(data_dir: Path) -> bool:
    """Whether any process holds the lock."""
    try:
        with FileLock(data_dir / _NAME, mode=0o600, timeout=0):
            return False
    except Timeout:
        return True
    except OSError as error:
        raise UnavailableError(f"Cannot use {data_dir / _NAME}: {error.strerror}.") from error
