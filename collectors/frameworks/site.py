"""A client's side of any framework: a collector that takes its federation and its name from the server's notes."""

import atexit
from collections.abc import Iterator
from contextlib import AbstractContextManager, closing, contextmanager, suppress
from functools import cached_property
from typing import Any

from fedgauge.collectors import arguments
from fedgauge.collectors.arguments import Fields
from fedgauge.collectors.collector import Collector, collector_for, recorder_of
from fedgauge.collectors.delivery.outbox import Outbox
from fedgauge.collectors.meters.host import host_cpu
from fedgauge.collectors.meters.meter import Device, Draw
from fedgauge.collectors.meters.processes import process_tree_seconds
from fedgauge.collectors.notices import contained
from fedgauge.collectors.publisher import Publisher
from fedgauge.collectors.recorder import Recorder
from fedgauge.collectors.relay.formats import Note
from fedgauge.collectors.relay.sending import RelayOutbox
from fedgauge.collectors.site_grid import site_grid
from fedgauge.collectors.spans import Slice
from fedgauge.model.units import JOULES_PER_KWH
from fedgauge.settings import Settings, load_settings


class _SitePublisher(Publisher):
    def __init__(self, note: Note, settings: Settings, *, relay: bool) -> None:
        super().__init__(note.federation, "client", settings, note.node)
        self._relays = relay

    @cached_property
    def relay(self) -> RelayOutbox | None:
        return RelayOutbox(self.settings, self.federation, self.node_id) if self._relays else None

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in super().__getstate__().items() if name != "relay"}

    @property
    def outbox(self) -> Outbox | RelayOutbox:  # type: ignore[override]
        return self.relay or super().outbox

    def close(self, seconds: float) -> bool:
        if self.relay is None:
            return super().close(seconds)
        with closing(self.relay):
            return self.relay.flush(seconds)


# Pickles of release dd86378 name this class.
SiteCollector = Collector


class FrameworkSite:
    """One client of a framework, as its adapter sees it. `collector` is what training code may be handed."""

    def __init__(self, note: Note, *, relay: bool) -> None:
        self.publisher = _SitePublisher(note, load_settings(), relay=relay)
        self.collector = collector_for(Recorder(self.publisher))
        # By then the reply has left. It lets a grid service's answer reach the cache, for the next process.
        atexit.register(self.publisher.grid.wait_for_services, self.publisher.settings.flush_seconds)

    @contextmanager
    def task(self, note: Note, *, with_start_up: bool) -> Iterator[None]:
        """Measure one task. `with_start_up` adds what the process has used so far, which no meter saw."""
        with contained("relay"):
            if self.publisher.relay:
                self.publisher.relay.acknowledge(note.received)
        used = 0.0
        recorder = recorder_of(self.collector)
        with recorder.contained("start-up", note.round):
            used = process_tree_seconds() if with_start_up else 0.0
        with recorder.span(note.phase, note.round, {}):
            # Reported before the work, so that it counts even if the process is killed.
            if used:
                with recorder.contained("start-up", note.round):
                    self._estimate(note, "start_up", used, {})
            yield

    def reading_reply(self, note: Note) -> AbstractContextManager[None]:
        """Contain the reading of a task's reply, and store any doubt about it with the run."""
        return recorder_of(self.collector).contained("reading the reply", note.round)

    def replied(self, note: Note, size: int | None, work: Fields, results: Fields) -> None:
        """Report what the reply shows. `work` may hold `samples` and `local_steps`."""
        if size is not None:
            self.collector.sent(note.round, size)
        if results:
            self.collector.evaluated(note.round, **results)
        if note.phase == "training" and (counts := arguments.counts(**work)):
            # They belong to an energy event, and were not known when the span sent its first.
            self._estimate(note, "cpu_time", 0.0, counts)

    def parcel(self) -> str | None:
        """The batches to send with the next reply, as JSON; None for a site that does not use the relay."""
        return self.publisher.relay.parcel() if self.publisher.relay else None

    def _estimate(self, note: Note, method: str, cpu_seconds: float, once: Fields) -> None:
        cpu = host_cpu(self.publisher.settings.data_dir)
        draw = Draw(Device("cpu", cpu.name, method, "estimated"), cpu_seconds * cpu.watts_per_thread / JOULES_PER_KWH)
        idle = None
        with suppress(Exception):  # meters that did not start have been reported by the span
            idle = recorder_of(self.collector).idle_power()
        piece = Slice([draw], cpu_seconds, first=True, failed=False, idle=idle)
        self.publisher.energy(note.round, note.phase, piece, once)


class Sites:
    """The sites of one process. A simulation plays many clients in one."""

    def __init__(self, *, relay: bool) -> None:
        # Wrong settings must fail here, although no collector can be made before the first task.
        site_grid(load_settings())
        self._relay = relay
        self._known: dict[tuple[str, str], FrameworkSite] = {}

    def of(self, note: Note) -> FrameworkSite:
        """The site that a note is for, which is made by its first note."""
        key = (note.federation, note.node)
        return self._known.get(key) or self._known.setdefault(key, FrameworkSite(note, relay=self._relay))

    def __getstate__(self) -> dict[str, object]:
        # A simulation pickles the app to send it to its workers, and collectors hold locks.
        return vars(self) | {"_known": {}}
