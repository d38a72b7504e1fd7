"""This process and its children, which together are one client."""

import os
import time
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import psutil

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


def process_tree_seconds() -> float:
    """CPU time of this process and its children, living or ended."""
    if os.getpid() in _ALONE:
        return time.process_time()
    ended = os.times()
    seconds = time.process_time() + ended.children_user + ended.children_system
    for child in descendants():
        with suppress(Exception):  # it ended, or belongs to another user
            times = child.cpu_times()
            seconds += times.user + times.system + times.children_user + times.children_system
    return seconds
