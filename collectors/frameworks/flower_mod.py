"""The client's half of the Flower adapter."""

import inspect
import itertools
import sys
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from pathlib import Path
from typing import Any

from fedgauge.collectors.collector import Collector
from fedgauge.collectors.frameworks.conventions import named, site_results
from fedgauge.collectors.frameworks.flower_records import carrying, payload_bytes, scalars, take_carried
from fedgauge.collectors.frameworks.site import FrameworkSite, Sites
from fedgauge.collectors.frameworks.versions import require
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
    """

    def __init__(self, *, relay: bool = True) -> None:
        require("flwr")
        self._sites = Sites(relay=relay)

    @property
    def collector(self) -> Collector | None:
        """This site's collector, for calls such as `dataset` and `probe`. None outside a measured message."""
        return _CURRENT.get()

    def __call__(self, message: Any, context: Any, call_next: Callable[[Any, Any], Any]) -> Any:
        site = None
        with contained("Flower mod"):
            if (carried := take_carried(message.content)) is not None:
                note = unpack(Note, carried)
                # Read now, because the app may empty the message.
                work = named([*scalars(message.content), context.run_config], "local_steps")
                site = self._sites.of(note)
            elif message.metadata.message_type.startswith(("train", "evaluate")):
                warn_once("note", "this message is not measured: it is not from a fedgauge.flower_strategy.")
        if site is None:
            return call_next(message, context)

        token = _CURRENT.set(site.collector)
        try:
            with site.task(note, with_start_up=next(_MESSAGES) == 0 and _lives_for_one_message()):
                reply = call_next(message, context)
        finally:
            _CURRENT.reset(token)

        with site.reading_reply(note):
            if reply.has_content():
                values = scalars(reply.content)
                work |= named(values, "samples", "local_steps")
                found = site_results(values, of_evaluation=note.phase == "evaluation")
                site.replied(note, payload_bytes(reply.content), work, found)
                _state_local_privacy(site, note, call_next)
        with contained("relay"):
            if reply.has_content() and (parcel := site.parcel()):
                reply.content = carrying(reply.content, parcel)
        return reply


def _lives_for_one_message() -> bool:
    return Path(sys.argv[0]).stem == "flwr-clientapp"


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
