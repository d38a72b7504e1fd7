"""This process and its children, which together are one client."""

import os
import time
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import psutil

# /proc rounds a process's user time and its system time down to 10 ms each.
_MOST_ROUNDED_OFF_SECONDS = 0.02
_ALONE: set[int] = set()
# The processes that meter only their children, each with those of its children that are no part of the work.
_WRAPPERS: dict[int, set[int]] = {}


def leave_out_children() -> None:
    """Stop counting this process's children, which are other nodes. Call it before any span."""
    _ALONE.add(os.getpid())


def leave_out_self(*children: int) -> None:
    """Stop counting this process, which only watches a command, and these children of it. Linux only.

    The first call comes before any meter is made. Later ones add children.
    """
    _WRAPPERS.setdefault(os.getpid(), set()).update(children)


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

    if os.getpid() not in _WRAPPERS:
        return psutil.Process().children(recursive=True)
    found, waiting = [], [pid for pid in _children_of(os.getpid()) if pid not in _WRAPPERS[os.getpid()]]
    while waiting:
        with suppress(psutil.Error, OSError):  # it has ended
            found.append(psutil.Process(pid := waiting.pop()))
            waiting += _children_of(pid)
    return found


def _children_of(pid: int) -> list[int]:
    """A process's children, from Linux's own lists if it keeps them. psutil reads every process on the host."""
    tasks = Path(f"/proc/{pid}/task")
    if not Path("/proc/thread-self/children").exists():
        import psutil

        return [child.pid for child in psutil.Process(pid).children()]
    children: list[int] = []
    for task in tasks.iterdir():
        with suppress(OSError):  # the thread has ended
            children += map(int, (task / "children").read_bytes().split())
    return children


def has_open(pid: int, *device_files: str) -> bool:
    """Whether a process holds one of these files of /dev, as it does from the moment that it uses a GPU."""
    with suppress(OSError):
        for descriptor in Path(f"/proc/{pid}/fd").iterdir():
            with suppress(OSError):
                if descriptor.readlink().name in device_files:
                    return True
    return False


def tree_pids() -> set[int]:
    """The ids of this process, unless it is left out, and of its live descendants."""
    return {child.pid for child in descendants()} | ({os.getpid()} - _WRAPPERS.keys())


class TreeClock:
    """The CPU seconds of this process and its children, living or ended, as a total that never falls.

    An ended child's time moves to its parent's count of ended children. On Windows, or if nobody waits for it, the
    time vanishes instead. So each process is followed by itself, and what it had been seen to use stays counted.
    """

    def __init__(self) -> None:
        self._total = self._shown = self._own = self._ended = 0.0
        self._children: dict[psutil.Process, tuple[float, float]] = {}

    def __call__(self) -> float:
        if os.getpid() in _ALONE:
            return time.process_time()
        is_wrapper = os.getpid() in _WRAPPERS
        own, (ended, children) = 0.0 if is_wrapper else time.process_time(), _children_seconds(self._children)
        gone = sum(sum(seconds) for child, seconds in self._children.items() if child not in children)
        self._total += own - self._own
        moved = ended - self._ended
        for child, (its_own, its_ended) in children.items():
            own_before, ended_before = self._children.get(child, (0.0, 0.0))
            self._total += max(0.0, its_own - own_before)
            moved += its_ended - ended_before
        self._total += max(0.0, moved - gone)
        self._own, self._ended, self._children = own, ended, children
        # A wrapper's short rounds would otherwise get their time in steps, and some none.
        rest = sum(_rounded_off(child.pid, seconds) for child, (seconds, _) in children.items()) if is_wrapper else 0.0
        self._shown = max(self._shown, self._total + rest)
        return self._shown


def _children_seconds(
    known: Iterable["psutil.Process"],
) -> tuple[float, dict["psutil.Process", tuple[float, float]]]:
    """The CPU seconds of our ended children; and of each living descendant, and of its ended children.

    A list of descendants can miss one whose parent is just ending, so those that are `known` are asked too.
    """
    asked = set(descendants())
    asked.update([child for child in known if child not in asked and child.is_running()])
    while True:
        ended, living = _ended_seconds(), {}
        for child in asked:
            with suppress(Exception):  # it ended, or belongs to another user
                times = child.cpu_times()
                living[child] = (times.user + times.system, times.children_user + times.children_system)
        # One that was waited for during the scan could be in its parent's count and its own, or in neither.
        if (left := set(filter(_exists, living))) == asked:
            return ended, living
        asked = left


def _exists(process: "psutil.Process") -> bool:
    with suppress(Exception):
        return process.status() != "dead"
    return False


def _ended_seconds() -> float:
    if os.getpid() in _WRAPPERS:
        import resource  # finer than `os.times`, but not on every system

        usage = resource.getrusage(resource.RUSAGE_CHILDREN)
        return usage.ru_utime + usage.ru_stime
    times = os.times()
    return times.children_user + times.children_system


def _rounded_off(pid: int, seconds: float) -> float:
    """What a process has used beyond the `seconds` that /proc gave."""
    with suppress(OSError):
        clock = ~pid << 3 | 2  # what clock_getcpuclockid(3) gives on Linux
        return min(max(0.0, time.clock_gettime(clock) - seconds), _MOST_ROUNDED_OFF_SECONDS)
    return 0.0


def process_tree_seconds() -> float:
    """The CPU seconds that this process and its children have used so far."""
    return TreeClock()()
