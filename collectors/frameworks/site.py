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
from fedgauge.collectors.frameworks.site_settings import SiteRequest, site_settings
from fedgauge.collectors.meters.host import host_cpu
from fedgauge.collectors.meters.meter import Device, Draw
from fedgauge.collectors.meters.own_machine import powered_machine
from fedgauge.collectors.meters.processes import process_tree_seconds
from fedgauge.collectors.notices import contained, doubt
from fedgauge.collectors.publisher import Publisher
from fedgauge.collectors.recorder import Recorder
from fedgauge.collectors.relay.formats import Note, Parcel, WorkerTime
from fedgauge.collectors.relay.sending import RelayOutbox
from fedgauge.collectors.site_grid import site_grid
from fedgauge.collectors.spans import Slice
from fedgauge.hardware_refs.grid import GridFigure
from fedgauge.model.units import JOULES_PER_KWH
from fedgauge.settings import Settings, load_settings

_SHARED_SETTINGS = SiteRequest()


class _SitePublisher(Publisher):
    moved_to: GridFigure | None = None

    def __init__(self, note: Note, settings: Settings, *, relay: bool) -> None:
        super().__init__(note.federation, "client", settings, note.node)
        self._relays = relay

    @cached_property
    def relay(self) -> RelayOutbox | None:
        return RelayOutbox(self.settings, self.federation, self.node_id) if self._relays else None

    def move(self, figure: GridFigure) -> None:
        super().move(figure)
        self.moved_to = figure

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

    def __init__(self, note: Note, request: SiteRequest = _SHARED_SETTINGS, *, relay: bool) -> None:
        settings, self._meter, self._problems = site_settings(request, note.node)
        self.publisher = _SitePublisher(note, settings, relay=relay)
        self.collector = collector_for(Recorder(self.publisher, self._meter))
        if self.publisher.grid.asks_services:
            # By then the reply has left. It lets a grid service's answer reach the cache, for the next process.
            atexit.register(self.publisher.grid.wait_for_services, settings.flush_seconds)

    @contextmanager
    def task(self, note: Note, *, with_start_up: bool) -> Iterator[None]:
        """Measure one task. `with_start_up` adds what the process has used so far, which no meter saw."""
        with contained("relay"):
            if self.publisher.relay:
                self.publisher.relay.acknowledge(note.received)
        used = 0.0
        recorder = recorder_of(self.collector)
        with recorder.contained("settings", note.round):
            for problem in self._problems:
                doubt(*problem)
        with recorder.contained("start-up", note.round):
            used = process_tree_seconds() if with_start_up else 0.0
        with recorder.span(note.phase, note.round, {}):
            # Reported before the work, so that it counts even if the process is killed.
            if used:
                with recorder.contained("start-up", note.round):
                    self._estimate(note.round, note.phase, "start_up", used, {})
            yield

    def contained(self, step: str, note: Note) -> AbstractContextManager[None]:
        """Contain one of the adapter's steps around a task, and store any doubt about it with the run."""
        return recorder_of(self.collector).contained(step, note.round)

    def replied(self, note: Note, size: int | None, work: Fields, results: Fields) -> None:
        """Report what the reply shows. `work` may hold `samples` and `local_steps`."""
        if size is not None:
            self.collector.sent(note.round, size)
        if results:
            self.collector.evaluated(note.round, **results)
        if note.phase == "training" and (counts := arguments.counts(**work)):
            # They belong to an energy event, and were not known when the span sent its first.
            self._estimate(note.round, note.phase, "cpu_time", 0.0, counts)

    def exchanged_keys(self, round: int, cpu_seconds: float, sent_bytes: int) -> None:
        """Report the site's part in a round's secure aggregation, apart from the message in which it trained."""
        self._estimate(round, "aggregation", "key_exchange", cpu_seconds, {})
        self.collector.sent(round, sent_bytes)

    def parcel(self, worker: WorkerTime | None = None) -> str | None:
        """What to send with the next reply, as JSON; None if there is neither a relay nor a `worker` to tell of."""
        if (relay := self.publisher.relay) is None and worker is None:
            return None
        return Parcel(batches=relay.waiting() if relay else [], worker=worker).model_dump_json(exclude_none=True)

    def close_spool(self) -> None:
        """Give back the relay's descriptors, until its next use."""
        if self.publisher.relay:
            self.publisher.relay.close()

    def _estimate(self, round: int, phase: str, method: str, cpu_seconds: float, once: Fields) -> None:
        settings = self.publisher.settings
        cpu = host_cpu(settings.data_dir)
        watts = (settings.watts if powered_machine(settings.machine) else None) or cpu.watts_per_thread
        draw = Draw(Device("cpu", cpu.name, method, "estimated"), cpu_seconds * watts / JOULES_PER_KWH)
        idle = None
        with suppress(Exception):  # meters that did not start have been reported by the span
            idle = recorder_of(self.collector).idle_power()
        piece = Slice([draw], cpu_seconds, first=True, failed=False, idle=idle)
        self.publisher.energy(round, phase, piece, once, own_meter=bool(self._meter))


class Sites:
    """The sites of one process. A simulation plays many clients in one."""

    def __init__(self, *, relay: bool) -> None:
        # Wrong settings must fail here, although no collector can be made before the first task.
        site_grid(load_settings())
        self._relay = relay
        self._known: dict[tuple[str, str], tuple[str, FrameworkSite]] = {}

    def of(self, note: Note, request: SiteRequest = _SHARED_SETTINGS) -> FrameworkSite:
        """The site that a note is for. It is made by its first note, and again when its settings change."""
        key, asked = (note.federation, note.node), repr(request)
        if key not in self._known or self._known[key][0] != asked:
            self._known[key] = asked, FrameworkSite(note, request, relay=self._relay)
        return self._known[key][1]

    def __getstate__(self) -> dict[str, object]:
        # A simulation pickles the app to send it to its workers, and collectors hold locks.
        return vars(self) | {"_known": {}}
