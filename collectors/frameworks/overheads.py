"""What a run uses beside its figures, as the server learns it: the relay's bytes, and a simulation's own CPU time."""

import logging
from collections.abc import Iterator

from fedgauge.collectors.relay.formats import WorkerTime
from fedgauge.collectors.relay.receiving import ParcelContents
from fedgauge.text import counted

# The relay is worth a caveat once it has added this share to the replies and, outside a simulation, this many bytes.
_RELAY_SHARE, _RELAY_BYTES = 0.1, 100_000
_MOST_WORKERS = 10_000
_log = logging.getLogger("fedgauge")


class Overheads:
    """The overheads so far, and their caveats.

    A stored caveat cannot be revised. So each is stated as soon as it holds, since a run may never reach its end, and
    the simulation's once more at the end, if its figure has doubled.
    """

    def __init__(self) -> None:
        self._relay_bytes = self._payload_bytes = 0
        self._workers: dict[str, WorkerTime] = {}
        self._has_stated_relay = False
        self._stated_seconds = 0.0

    def add(self, parcel: object, contents: ParcelContents) -> None:
        """Count what came with one reply."""
        if contents.payloads and isinstance(parcel, str):
            self._relay_bytes += len(parcel)
            self._payload_bytes += contents.uplink_bytes
        if worker := contents.worker:
            known = self._workers.get(worker.id)
            # Replies are read in any order.
            if worker.outside > known.outside if known else len(self._workers) < _MOST_WORKERS:
                self._workers[worker.id] = worker

    def caveats(self, round: int, *, is_last: bool) -> Iterator[str]:
        """The caveats that are due at the end of a round, or with `is_last` at the end of the run."""
        if self._payload_bytes:
            share = self._relay_bytes / self._payload_bytes
            added = f"Up to round {round}, fedgauge's relay added {self._relay_bytes / 1000:,.0f} kB to the replies"
            added += f", or {share:.0%} of their payload. The bytes and their emissions leave that out."
            if is_last:
                _log.info("fedgauge: %s", added)
            is_large = share >= _RELAY_SHARE and (self._workers or self._relay_bytes >= _RELAY_BYTES)
            if is_large and not self._has_stated_relay:
                self._has_stated_relay = True
                yield f"{added} With `relay=False`, events go beside the replies."
        outside = sum(worker.outside for worker in self._workers.values())
        if outside > 2 * self._stated_seconds and (is_last or not self._stated_seconds):
            self._stated_seconds = outside
            in_tasks = sum(worker.in_tasks for worker in self._workers.values())
            yield (
                f"Up to round {round}, the simulation's {counted(len(self._workers), 'Ray actor')} used "
                f"{outside:,.1f} CPU-seconds to start and between messages, beside {in_tasks:,.1f} in the sites' "
                "work. That and Ray's other processes are not counted, except while the server aggregates or evaluates."
            )
