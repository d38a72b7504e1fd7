"""Which of the batches that ended jobs left on this machine are for the configured destination."""

from contextlib import closing
from typing import NamedTuple

from fedgauge.collectors.delivery.spool import Spool
from fedgauge.collectors.delivery.spool_files import SpoolFiles
from fedgauge.settings import Settings


class Leftover(NamedTuple):
    """A spool's batches: all of them, or by `local` as in `Spool.drain`."""

    spool: Spool
    local: bool | None = None


def leftovers(settings: Settings, federation: str) -> tuple[list[Leftover], list[Leftover]]:
    """A federation's batches for the configured destination, and those for others.

    If it has only ever had one address, and now another is given, that is taken as a correction of it.
    """
    data_dir, own = settings.data_dir, Spool.for_destination(settings, federation)
    remote = Spool.all_remote(data_dir, federation)
    is_corrected = len(remote) == 1 and not own.exists()
    ours = [Leftover(spool) for spool in remote if is_corrected or spool.name == own.name]
    others = [Leftover(spool) for spool in remote if not is_corrected and spool.name != own.name]
    # Those for a relay, and those that an earlier release spooled for some address, name no destination.
    ours += map(Leftover, Spool.all_relayed(data_dir, federation))
    if (shared := Spool.of(data_dir, federation)).exists():
        ours.append(Leftover(shared, local=False))
        (others if settings.url else ours).append(Leftover(shared, local=True))
    return ours, others


def count_leftovers(settings: Settings, federation: str) -> int:
    """The number of batches that `discard_leftovers` would delete."""
    count = 0
    for spool, local in _of_this_destination(settings, federation):
        with closing(spool):
            count += spool.waiting(local=local)
    return count


def discard_leftovers(settings: Settings, federation: str) -> None:
    """Delete a federation's batches for the configured destination, and the mark that a run of its name has ended."""
    for spool, local in _of_this_destination(settings, federation):
        with closing(spool):
            spool.discard(local=local)
    SpoolFiles.of(settings.data_dir, federation).finished.unlink(missing_ok=True)


def _of_this_destination(settings: Settings, federation: str) -> list[Leftover]:
    """Without any guess at a corrected address: another deployment may have a run of the same name."""
    own = Leftover(Spool.for_destination(settings, federation), local=settings.url is None)
    relayed = map(Leftover, Spool.all_relayed(settings.data_dir, federation))
    return [one for one in (own, *relayed) if one.spool.exists()]
