"""This process and its children, which together are one client."""

import os
import time
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import psutil

_MOST_SCANS = 3
_ALONE: set[int] = set()


def leave_out_children() -> None:
    """Stop counting this process's children, which are other nodes. Call it before any span."""
    _ALONE.add(os.getpid())


def descendants() -> list["psutil.Process"]:
    """Live children at any depth, such as a data loader's workers."""
    if os.getpid() in _ALONE:
        return []
    if hasattr(os, "waitid"):
        try:
            # Reaps nothing. It spares a childless process the scan of every process on the host.
            os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)
        except ChildProcessError:
            return []
    import psutil

    return psutil.Process().children(recursive=True)


def has_open(pid: int, *device_files: str) -> bool:
    """Whether a process holds one of these files of /dev, as it does from the moment that it uses a GPU."""
    with suppress(OSError):
        for descriptor in Path(f"/proc/{pid}/fd").iterdir():
            with suppress(OSError):
                if descriptor.readlink().name in device_files:
                    return True
    return False


def tree_pids() -> set[int]:
    """The ids of this process and its live descendants."""
    return {os.getpid(), *(child.pid for child in descendants())}


class TreeClock:
    """The CPU seconds of this process and its children, living or ended, as a total that never falls.

    An ended child's time moves to its parent's count of ended children. On Windows, or if nobody waits for it, the
    time vanishes instead. So each process is followed by itself, and what it had been seen to use stays counted.
    """

    def __init__(self) -> None:
        self._total = self._own = self._ended = 0.0
        self._children: dict[psutil.Process, tuple[float, float]] = {}

    def __call__(self) -> float:
        if os.getpid() in _ALONE:
            return time.process_time()
        own, (ended, children) = time.process_time(), _children_seconds()
        gone = sum(sum(seconds) for child, seconds in self._children.items() if child not in children)
        self._total += own - self._own
        moved = ended - self._ended
        for child, (its_own, its_ended) in children.items():
            own_before, ended_before = self._children.get(child, (0.0, 0.0))
            self._total += max(0.0, its_own - own_before)
            moved += its_ended - ended_before
        self._total += max(0.0, moved - gone)
        self._own, self._ended, self._children = own, ended, children
        return self._total


def _children_seconds() -> tuple[float, dict["psutil.Process", tuple[float, float]]]:
    """The CPU seconds of our ended children; and of each living descendant, and of its ended children."""
    for _ in range(_MOST_SCANS):
        ended, living = _ended_seconds(), {}
        for child in descendants():
            with suppress(Exception):  # it ended, or belongs to another user
                times = child.cpu_times()
                living[child] = (times.user + times.system, times.children_user + times.children_system)
        # A child that ended during the scan would be in both counts, or in neither.
        if _ended_seconds() == ended:
            break
    return ended, living


def _ended_seconds() -> float:
    times = os.times()
    return times.children_user + times.children_system


def process_tree_seconds() -> float:
    """The CPU seconds that this process and its children have used so far."""
    return TreeClock()()
