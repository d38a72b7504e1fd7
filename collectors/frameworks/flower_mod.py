"""The client's half of the Flower adapter."""

import inspect
import itertools
from collections.abc import Callable, Iterator, Mapping
from contextlib import nullcontext
from contextvars import ContextVar
from typing import Any

from fedgauge.collectors.collector import Collector
from fedgauge.collectors.frameworks.conventions import named, site_results
from fedgauge.collectors.frameworks.flower_memory import SiteMemory
from fedgauge.collectors.frameworks.flower_records import carrying, exchanges_keys, payload_bytes, scalars, take_carried
from fedgauge.collectors.frameworks.flower_runtime import SimulationWorker, lives_for_one_message, simulation_worker
from fedgauge.collectors.frameworks.site import FrameworkSite, Sites
from fedgauge.collectors.frameworks.site_settings import SettingsFunction, SiteRequest
from fedgauge.collectors.frameworks.versions import require
from fedgauge.collectors.meters.processes import process_tree_seconds
from fedgauge.collectors.models import made_by
from fedgauge.collectors.notices import contained, doubt, warn_once
from fedgauge.collectors.relay.formats import Note, unpack

_CURRENT: ContextVar[Collector | None] = ContextVar("fedgauge_flower_site", default=None)
_MESSAGES = itertools.count()


class FlowerMod:
    """Measures a ClientApp: ``ClientApp(mods=[FlowerMod()])``. Put it first, so that it covers the other mods.

    The server's strategy must be wrapped in `flower_strategy`, which tells each client the federation and round.
    The site's own settings come from FEDGAUGE_* variables or fedgauge.toml. Wrong ones raise SettingsError
    here, as does an unsupported Flower. After that the mod raises nothing of its own.

    Args:
        relay: Send events inside the replies, for the server to publish. With False, they go straight to
            this site's FEDGAUGE_URL, or to its data folder.
        sites: A function from Flower's Context to that client's own settings, under the names of Collector's
            arguments: ``lambda context: {"location": "PL", "watts": 7}``. It is called for each message. If it
            raises or gives a wrong setting, the shared settings stand in, and the report says so.
    """

    _own_settings: SettingsFunction | None = None  # a pickle of an earlier release has none

    def __init__(self, *, relay: bool = True, sites: Callable[[Any], Mapping[str, Any]] | None = None) -> None:
        require("flwr")
        self._sites = Sites(relay=relay)
        if sites is not None:
            self._own_settings = SettingsFunction(sites)

    @property
    def collector(self) -> Collector | None:
        """This site's collector, for calls such as `dataset` and `probe`. None outside a measured message."""
        return _CURRENT.get()

    def __call__(self, message: Any, context: Any, call_next: Callable[[Any, Any], Any]) -> Any:
        site, worker, is_key_exchange = None, None, False
        with contained("Flower mod"):
            worker = simulation_worker()
            if (carried := take_carried(message.content)) is not None:
                note = unpack(Note, carried)
                # Read now, because the app may empty the message.
                work = named([*scalars(message.content), context.run_config], "local_steps")
                site = self._sites.of(note, self._request(context, worker))
            elif exchanges_keys(message.content):
                is_key_exchange = True
            elif message.metadata.message_type.startswith(("train", "evaluate")):
                warn_once("note", "this message is not measured: it is not from a fedgauge.flower_strategy.")
        if is_key_exchange:
            with worker.task() if worker else nullcontext():
                return _exchange_keys(message, context, call_next)
        if site is None:
            return call_next(message, context)

        try:
            with worker.task() if worker else nullcontext():
                reply = _measure(site, note, message, context, call_next)
            with site.contained("reading the reply", note):
                if reply.has_content():
                    values = scalars(reply.content)
                    work |= named(values, "samples", "local_steps")
                    found = site_results(values, of_evaluation=note.phase == "evaluation")
                    site.replied(note, payload_bytes(reply.content), work, found)
                    _state_local_privacy(site, note, call_next)
            # Only now, since a simulation takes back the state of a message that raises, and they would count twice.
            with site.contained("secure aggregation", note):
                _report_key_exchanges(site, note, context)
            with contained("relay"):
                if reply.has_content() and (parcel := site.parcel(worker.time() if worker else None)):
                    reply.content = carrying(reply.content, parcel)
            return reply
        finally:
            # One process may play thousands of sites.
            with contained("relay"):
                site.close_spool()

    def _request(self, context: Any, worker: SimulationWorker | None) -> SiteRequest:
        if not (self._own_settings or worker):
            return SiteRequest()
        request = self._own_settings.request(context) if self._own_settings else SiteRequest()
        partition = context.node_config.get("partition-id")
        name = None if partition is None else f"partition-{partition}"
        return request._replace(default_name=name, is_simulated=not lives_for_one_message())


def _is_new_process() -> bool:
    """Whether this process was started for this message. It is true once at most."""
    return next(_MESSAGES) == 0 and lives_for_one_message()


def _measure(site: FrameworkSite, note: Note, message: Any, context: Any, call_next: Callable[[Any, Any], Any]) -> Any:
    remembered = None
    with site.contained("recalling a move", note):
        if remembered := SiteMemory.of(context).moved_to:
            site.publisher.move(remembered)
    token = _CURRENT.set(site.collector)
    try:
        with site.task(note, with_start_up=_is_new_process()):
            return call_next(message, context)
    finally:
        _CURRENT.reset(token)
        if site.publisher.moved_to != remembered:
            with site.contained("remembering a move", note):
                SiteMemory.of(context).model_copy(update={"moved_to": site.publisher.moved_to}).save(context)


def _exchange_keys(message: Any, context: Any, call_next: Callable[[Any, Any], Any]) -> Any:
    """These messages pass no strategy, and so carry no note. The site's next one that does reports them."""
    started = 0.0
    with contained("secure aggregation"):
        started = 0.0 if _is_new_process() else process_tree_seconds()
    reply = call_next(message, context)
    with contained("secure aggregation"):
        memory, size = SiteMemory.of(context), payload_bytes(reply.content) if reply.has_content() else 0
        memory.add_key_exchange(int(message.metadata.group_id), max(0.0, process_tree_seconds() - started), size)
        memory.save(context)
    return reply


def _report_key_exchanges(site: FrameworkSite, note: Note, context: Any) -> None:
    memory = SiteMemory.of(context)
    if memory.key_exchanges:
        memory.model_copy(update={"key_exchanges": {}}).save(context)
    for round, (cpu_seconds, sent_bytes) in memory.key_exchanges.items():
        site.exchanged_keys(min(round, note.round), cpu_seconds, sent_bytes)


def _state_local_privacy(site: FrameworkSite, note: Note, call_next: object) -> None:
    for mod in _later_mods(call_next) if note.phase == "training" else ():
        if getattr(made_by(mod, "flwr"), "__name__", None) == "LocalDpMod":
            # The mod's epsilon is spent anew in every round, and basic composition bounds the total.
            delta = mod.delta * note.turn
            site.collector.configure(
                round=note.round, dp_epsilon=mod.epsilon * note.turn, dp_delta=delta if 0 < delta < 1 else None
            )
            if mod.sensitivity < mod.clipping_norm:
                doubt("LocalDpMod's sensitivity is below its clipping norm, so its noise is too weak for its epsilon.")


def _later_mods(call_next: object) -> Iterator[Any]:
    """Flower chains mods through closures, and shows a mod the others in no other way."""
    while inspect.isfunction(call_next) and call_next.__module__.startswith("flwr."):
        held = inspect.getclosurevars(call_next).nonlocals
        yield held.get("_mod")
        call_next = held.get("_ffn")
