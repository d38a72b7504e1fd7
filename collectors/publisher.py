"""Turns one node's measurements and statements into batches that stand alone."""

import json
import os
import platform
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from datetime import UTC, datetime
from time import time
from typing import TYPE_CHECKING, Any

from fedgauge.collectors.arguments import Fields, number
from fedgauge.collectors.delivery.outbox import Outbox
from fedgauge.collectors.delivery.senders import process_sender
from fedgauge.collectors.identity import Pseudonyms
from fedgauge.collectors.meters.meter import Draw
from fedgauge.collectors.notices import doubt, warn_once
from fedgauge.collectors.published import Contributor, Usage
from fedgauge.collectors.site_grid import SiteGrid, site_grid
from fedgauge.collectors.site_machine import machine_fields
from fedgauge.collectors.spans import Slice
from fedgauge.collectors.uninterrupted import uninterrupted
from fedgauge.errors import FedgaugeError, SettingsError
from fedgauge.hardware_refs.grid import GridFigure
from fedgauge.hardware_refs.stored_table import has_local_figures, load_catalogue
from fedgauge.model.values import (
    LARGEST,
    MAX_CAVEAT_CHARS,
    MAX_NODES_PER_EVENT,
    MAX_ROUND,
    NAME_RULE,
    WIRE_VERSION,
    ProcessorKind,
    Role,
    is_name,
)
from fedgauge.settings import Settings, load_settings
from fedgauge.text import printable

if TYPE_CHECKING:
    from fedgauge.hardware_refs.processors import Catalogue

_MOST_CAVEATS = 20


class Publisher:
    """Builds one node's batches and puts them in its outbox.

    `node_id` is a keyed hash that a server has assigned, to be used instead of the hash of the node's own name.
    Every round here is a stored one, counted from 1. `first_round` is the user's number for it, for what they are told.
    """

    # A pickle lacks the second, and one of an earlier release the first too.
    first_round = 1
    _contributor: Contributor | None = None

    def __init__(
        self, federation: str, role: Role, settings: Settings, node_id: str | None = None, *, first_round: int = 1
    ) -> None:
        node = settings.node or ("server" if role == "server" else platform.node())
        if settings.show_name and not is_name(settings.node):
            raise SettingsError(f"show_name needs a node name of {NAME_RULE} (got {settings.node!r}).")
        self.grid, self._moved = site_grid(settings), False
        self._caveats: set[str] = set()
        self._ratings: dict[tuple[ProcessorKind, str], Fields] = {}
        self.pseudonyms = Pseudonyms(federation, settings)
        self.federation, self.settings = federation, settings
        self._header = {"v": WIRE_VERSION, "federation": federation, "node": node_id or self.pseudonyms.node(node)}
        self._header |= {"role": role} | ({"name": node} if settings.show_name else {})
        self.first_round = first_round
        self._contributor = Contributor(federation, self._site, settings)
        _import_ratings(settings)

    @property
    def role(self) -> str:
        """The node's role: client, server or peer."""
        return str(self._header["role"])

    @property
    def node_id(self) -> str:
        """The keyed hash under which this node reports."""
        return str(self._header["node"])

    @property
    def contributor(self) -> Contributor:
        """This node's access to the sums of what this process has published."""
        if self._contributor is None or self._contributor.pid != os.getpid():
            self._contributor = Contributor(self.federation, self._site, self.settings)
        return self._contributor

    @property
    def _site(self) -> str:
        return f"{self.role}/{self.node_id}"

    @property
    def outbox(self) -> Outbox:
        """This process's outbox for the federation."""
        return process_sender(self.settings).outbox(self.federation, self.settings, self)

    def close(self, seconds: float) -> bool:
        """Flush the outbox and let go of it, and say whether everything was delivered. It can be used again."""
        sender, outbox = process_sender(self.settings), self.outbox
        try:
            delivered = outbox.flush(sender.patient_for(seconds))
            if seconds and outbox.tried < outbox.waited_for:
                sender.waited_in_vain(seconds)
            return delivered
        finally:
            sender.release(outbox, self)

    def move(self, figure: GridFigure) -> None:
        """Price all further batches at a fixed intensity."""
        self.grid, self._moved = SiteGrid(figure), True

    def __getstate__(self) -> dict[str, Any]:
        """A pickle may end up in a published checkpoint, so tokens and passwords stay behind."""
        withheld = {name: Settings.model_fields[name].make_default() for name in self.settings.holding_secrets()}
        settings = self.settings.model_copy(update=withheld)
        state = {name: value for name, value in vars(self).items() if name != "_contributor"}
        return state | {"settings": settings, "grid": SiteGrid(self.grid.yearly), "_withheld": list(withheld)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        withheld = state.pop("_withheld")
        vars(self).update(state, _caveats=set())
        with suppress(SettingsError):
            own = load_settings()
            self.settings = self.settings.model_copy(update={name: getattr(own, name) for name in withheld})
        _import_ratings(self.settings)
        if not self._moved:
            try:
                self.grid = site_grid(self.settings)
            except SettingsError as error:
                self.grid.doubts = ("the grid series or service is not at hand, so the yearly figure stands in.",)
                warn_once("grid", f"{error} The yearly figure stands in.")

    @uninterrupted
    def caveat(self, round: int, text: str) -> None:
        """Publish a doubt about this node's figures, unless it has been."""
        if text not in self._caveats and len(self._caveats) < _MOST_CAVEATS:
            self._caveats.add(text)
            with suppress(Exception):  # it is in the log, and may be about the very failure to publish
                self.publish(round, {"type": "caveat", "text": printable(text, MAX_CAVEAT_CHARS)})

    def publish(self, round: Any, *events: Fields) -> None:
        """Spool one batch. An invalid one is sent too, so that the report can say that it was rejected."""
        now = datetime.now(UTC)
        shared = {"at": now.isoformat(), "round": number(round)}
        body = [event | shared for event in events]

        def encode(stream: str, seq: int) -> bytes:
            batch = self._header | {"stream": stream, "seq": seq, "events": body}
            return json.dumps(batch, separators=(",", ":")).encode()

        payload = self.outbox.put(self._site, encode)
        if not _is_surely_valid(body[-1], now):
            _warn_if_invalid(payload, body[-1], self.first_round)

    @uninterrupted
    def energy(self, round: Any, phase: str, piece: Slice, once: Fields, *, own_meter: bool = False) -> None:
        """Publish a slice with its hardware and grid. `once` holds the fields that only a span's first slice has."""
        for text in piece.doubts:
            doubt(text)
        if not piece.draws:  # every meter failed
            return
        by_meter: dict[tuple[str, str], float] = {}
        for draw in piece.draws:
            meter = (draw.device.method, draw.device.source)
            by_meter[meter] = by_meter.get(meter, 0.0) + draw.kwh
        pue = self.settings.pue
        common = {"type": "energy", "phase": phase} | ({} if pue == 1 else {"pue": pue})
        events: list[Fields] = [
            common | {"kwh": kwh * pue, "method": method, "source": source}
            for (method, source), kwh in by_meter.items()
        ]
        events[0] |= {"seconds": piece.seconds} | (once if piece.first else {})
        if piece.failed:
            events[0]["failed"] = True
        machine = machine_fields(self.settings, self.pseudonyms, piece.idle, own_meter=own_meter)
        hardware, grid = self._hardware_event(piece.draws) | {"machine": machine}, self._grid_event(piece.seconds)
        kwh = sum(event["kwh"] for event in events)
        with self._counted(round, Usage(kwh, kwh * grid["g_per_kwh"]) if 0 <= kwh <= LARGEST else None):
            self.publish(round, hardware, grid, *events)

    @uninterrupted
    def transfer(self, round: Any, size: float | None) -> None:
        """Publish bytes that this node sent: downlink from a server, and uplink from any other."""
        direction = "downlink" if self.role == "server" else "uplink"
        grid, usage = self._grid_event(), None
        if isinstance(size, int) and 0 <= size <= LARGEST:
            usage = Usage(bytes=size, bytes_by_intensity=size * grid["g_per_kwh"])
        with self._counted(round, usage):
            self.publish(round, grid, {"type": "transfer", "direction": direction, "bytes": size})

    def with_nodes(self, round: Any, kind: str, field: str, nodes: Iterable[object], **more: Any) -> None:
        """Publish an event that lists nodes, in as many batches as the list needs."""
        ids = [self.pseudonyms.node(node) for node in ([nodes] if isinstance(nodes, str) else nodes)]
        for start in range(0, max(1, len(ids)), MAX_NODES_PER_EVENT):
            self.publish(round, {"type": kind, field: ids[start : start + MAX_NODES_PER_EVENT]} | more)

    def update_flags(self, round: Any, flags: Mapping[str, Sequence[str]]) -> None:
        """Publish the flags of the checked nodes, which are given by their hashes, in as many batches as they need."""
        pairs = sorted(flags.items())
        for start in range(0, len(pairs), MAX_NODES_PER_EVENT):
            self.publish(round, {"type": "updates", "flags": dict(pairs[start : start + MAX_NODES_PER_EVENT])})

    def dataset(self, round: Any, counts: Mapping[str, int]) -> None:
        """Publish the samples per class, under the hashes of the labels."""
        # In the order of the hashes, since the order of the labels would tell which is which.
        hashed = dict(sorted((self.pseudonyms.label(label), count) for label, count in counts.items()))
        self.publish(round, {"type": "dataset", "counts": hashed, "key_id": self.pseudonyms.key_id})

    def _counted(self, round: Any, usage: Usage | None) -> AbstractContextManager[None]:
        """Add a batch to the process's sums, unless the processor will reject it for its round or its amount."""
        if usage is not None and isinstance(plain := number(round), int) and 1 <= plain <= MAX_ROUND:
            return self.contributor.publishing(plain, usage)
        return nullcontext()

    def _grid_event(self, past_seconds: float = 0.0) -> Fields:
        now = time()
        grid = self.grid.over(now - past_seconds, now)
        return {
            "type": "grid",
            "region": grid.region,
            "g_per_kwh": grid.g_per_kwh,
            "source": grid.source,
            "place_source": grid.place_source,
        } | ({"basis": grid.basis} if grid.basis else {})

    def _rating(self, kind: ProcessorKind, name: str) -> Fields:
        """A figure that rests on this machine's table or overrides, which the server may not have."""
        if (kind, name) not in self._ratings:
            found = self._catalogue().local(kind, name) if has_local_figures(self.settings) else None
            rating = {"mark_per_watt": found.mark_per_watt, "mark_source": found.source} if found else {}
            self._ratings[kind, name] = rating
        return self._ratings[kind, name]

    def _catalogue(self) -> "Catalogue":
        from fedgauge.hardware_refs.processors import Catalogue

        try:
            return load_catalogue(self.settings)
        except (FedgaugeError, OSError) as error:
            doubt("this machine's hardware table cannot be read, and is not used.", error)
            return Catalogue((), self.settings.mark_per_watt)

    def _hardware_event(self, draws: list[Draw]) -> Fields:
        declared = self.settings.cpu
        models = Counter(
            (device.kind, declared if declared and device.kind == "cpu" else device.name, draw.worked)
            for draw in draws
            for device in [draw.device]
        )
        processors = [
            {"kind": kind, "name": name, "count": count, "used": used} | self._rating(kind, name)
            for (kind, name, used), count in models.items()
        ]
        return {
            "type": "hardware",
            "processors": processors,
            "source": "declared" if declared else "detected",
        }


def _import_ratings(settings: Settings) -> None:
    # Now, and not on the spans' thread: a fork during an import leaves the child unable to finish it.
    if has_local_figures(settings):
        import fedgauge.hardware_refs.processors  # noqa: F401


def import_validator_for(round: object) -> None:
    """Import now what the slices of a span would otherwise import on the spans' thread, if they will be invalid."""
    if not _is_valid_time(round, datetime.now(UTC)):
        import fedgauge.model.events  # noqa: F401


def _is_valid_time(round: object, now: datetime) -> bool:
    return isinstance(round, int) and 1 <= round <= MAX_ROUND and 2000 <= now.year < 2100


def _is_surely_valid(event: Fields, now: datetime) -> bool:
    """Whether the batch that ends with this event has nothing in it that the processor could reject.

    Validating here only words a warning, and loading the validator would double a new process's start.
    """
    if not _is_valid_time(event["round"], now):
        return False
    match event:
        case {"type": "energy", "kwh": kwh}:
            return bool(0 <= kwh <= 1e3)
        case {"type": "transfer", "bytes": int(size)}:
            return 0 <= size <= LARGEST
        case {"type": "dataset", "counts": counts}:
            return bool(max(counts.values()) <= LARGEST)
        case {"type": "model", "parameters": int(size)}:
            return 0 <= size <= LARGEST
        case {"type": "predictions" | "membership"}:  # counted here, from rows that have been checked
            return True
    # These hold only hashes, and values that `arguments` has checked.
    return event["type"] in ("config", "evaluation", "round_start", "round_end", "updates", "finish", "caveat")


def _warn_if_invalid(payload: bytes, event: Fields, first_round: int) -> None:
    from fedgauge.model.events import Invalid, parse_batch

    if isinstance(parsed := parse_batch(payload), Invalid):
        hint, round = "", event["round"]
        if first_round == 0 and round is not None and not 1 <= round <= MAX_ROUND:
            hint = f" With first_round=0, your round {round - 1} would be stored as {round}."
        elif round == 0:
            hint = " Rounds count from 1. For a loop that counts from 0, give the Collector first_round=0."
        warn_once(f"invalid {event['type']}", f"a batch will not be counted: {parsed.reason}.{hint}")
