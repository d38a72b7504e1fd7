"""This host's CPU, detected once and cached: detection is slow, and frameworks start a process per message."""

import json
import os
import platform
import re
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import NamedTuple

from fedgauge.files import private_folder
from fedgauge.hardware_refs import codecarbon_data
from fedgauge.text import digest

_CACHE_VERSION = 2


class HostCpu(NamedTuple):
    """The host's CPU: its name, one busy thread's draw, and whether CodeCarbon can read a sensor for it.

    `share` is the part of it that this machine has, which is below 1 only for a virtual guest.
    """

    name: str
    watts_per_thread: float
    codecarbon_sensor: bool = False
    share: float = 1.0


def watts_per_thread(name: str, threads_per_socket: float, *, virtual: bool) -> float:
    """One busy thread's share of the thermal design power."""
    from fedgauge.hardware_refs.specs import cpu_cores, tdp_watts  # only when the cache has no answer

    tdp = tdp_watts("cpu", name)
    if virtual:
        # A guest sees a few threads of a large part, and only the part's name can say how large.
        cores = cpu_cores(name)
        threads_per_socket = max(threads_per_socket, 2 * cores) if cores else 0
    if not tdp or not threads_per_socket:
        return codecarbon_data.DEFAULT_WATTS_PER_THREAD
    return tdp / threads_per_socket


def guest_share(name: str, threads: int) -> float:
    """The part of a processor that a virtual guest with this many threads has, or 1 if its size is unknown."""
    from fedgauge.hardware_refs.specs import cpu_cores

    cores = cpu_cores(name)
    return min(1.0, threads / (2 * cores)) if cores else 1.0


@cache
def host_cpu(data_dir: Path) -> HostCpu:
    """Detect the host's CPU, or read it from the data folder's cache. A cache that fails only costs time."""
    description = _first_processor()
    # Hosts may share a data folder, and a virtual machine may wake on other hardware.
    identity = (_CACHE_VERSION, platform.node(), os.cpu_count(), re.findall(r"model name.*", description))
    path = data_dir / "hosts" / f"{digest(repr(identity))}.json"
    with suppress(OSError, ValueError, TypeError):
        return HostCpu(**json.loads(path.read_bytes()))

    name, threads = _detect(description)
    virtual = "hypervisor" in description
    share = guest_share(name, os.cpu_count() or 1) if virtual else 1.0
    cpu = HostCpu(name[:200], watts_per_thread(name, threads, virtual=virtual), codecarbon_data.has_cpu_sensor(), share)
    with suppress(OSError):
        private_folder(path.parent)
        path.write_text(json.dumps(cpu._asdict()))
    return cpu


def _detect(description: str) -> tuple[str, float]:
    """The CPU's name and threads per socket. Linux on x86 states both, which spares importing CodeCarbon."""
    fields = dict(re.findall(r"^(model name|siblings)\s*: (.+)", description, re.MULTILINE))
    if len(fields) == 2:
        return fields["model name"].strip(), float(fields["siblings"])
    name, sockets = codecarbon_data.detect_cpu()
    return name, (os.cpu_count() or 1) / sockets


def _first_processor() -> str:
    try:
        with Path("/proc/cpuinfo").open(encoding="utf-8", errors="replace") as file:
            return file.read(16_384).partition("\n\n")[0]
    except OSError:
        return ""
