"""The machine that a site works on, as its hardware events describe it for idle and embodied carbon."""

import os
import platform
from contextlib import suppress
from functools import cache
from pathlib import Path

from fedgauge.collectors.arguments import Fields
from fedgauge.collectors.identity import Pseudonyms
from fedgauge.collectors.meters.host import host_cpu
from fedgauge.collectors.meters.idle import IdlePower
from fedgauge.collectors.meters.own_machine import OwnMachine
from fedgauge.settings import Settings

_BOOT_ID = Path("/proc/sys/kernel/random/boot_id")


def machine_fields(settings: Settings, pseudonyms: Pseudonyms, idle: IdlePower | None, *, own_meter: bool) -> Fields:
    """A hardware event's `machine`, without the fields that are unknown or at their default."""
    shared_folder = settings.data_dir if own_meter or settings.watts is not None else None
    fields: Fields = {"id": pseudonyms.machine(settings.machine or _running_machine(shared_folder))}
    if isinstance(own := settings.machine, OwnMachine):
        idle = idle if own_meter else None  # what the built-in meters saw is the host's
        if own.is_simulated and not own.is_named:
            # Without an id, it waits for the slowest site, and not for all those that the host plays in turn.
            del fields["id"]
    if settings.idle_watts is not None:
        fields["idle_watts"] = settings.idle_watts * settings.pue
    elif idle:
        fields |= {"idle_watts": idle.watts * settings.pue, "idle_source": idle.source}
    if (share := _share(settings)) < 1:
        fields["share"] = share
    stated = {"embodied_kg": settings.embodied_kg, "lifespan_years": settings.lifespan_years}
    return fields | {name: value for name, value in stated.items() if value is not None}


def _share(settings: Settings) -> float:
    if settings.machine_share is not None:
        return settings.machine_share
    # The detected share is of the detected part, and either setting describes another machine.
    return host_cpu(settings.data_dir).share if settings.embodied_kg is None and settings.cpu is None else 1.0


@cache
def _running_machine(shared_folder: Path | None) -> str:
    """Text that tells this machine from others. It is kept by the process, since a pickle may wake elsewhere.

    A whole-machine figure is shared only within one host name and data folder, so those then count as a machine.
    """
    machine = platform.node()
    with suppress(OSError, ValueError):
        # Containers have their host's boot id, and machines that were given one name do not.
        machine = _BOOT_ID.read_text().strip() or machine
    return machine if shared_folder is None else repr((machine, platform.node(), os.path.realpath(shared_folder)))
