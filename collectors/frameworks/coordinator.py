"""The server's side of any framework: who was asked, who answered, and the events that they sent along."""

import threading
from collections import Counter
from collections.abc import Hashable, Iterable
from typing import Any, Literal

from fedgauge.collectors import arguments
from fedgauge.collectors.collector import Collector, recorder_of
from fedgauge.collectors.frameworks.overheads import Overheads
from fedgauge.collectors.frameworks.round_updates import RoundUpdates
from fedgauge.collectors.notices import contained, doubt
from fedgauge.collectors.relay.formats import Note
from fedgauge.collectors.relay.receiving import open_parcel
from fedgauge.errors import SettingsError
from fedgauge.model.values import RobustRule

Task = Literal["training", "evaluation"]

# A virtual client has a stream on each machine of a cluster that has played it.
_STREAMS_ACKNOWLEDGED = 8
_IN_PART = (
    "Secure aggregation is counted in part. Left out are the keys that the server forwards, its work to remove the "
    "masks, and a site's stages after its last training or evaluation."
)


class Coordinator:
    """The server's record of each round's selections and replies, and its end of the relay.

    A client is whatever the framework calls it. Only its keyed hash is published or put in a note.
    """

    def __init__(self, federation: str | Collector) -> None:
        self.collector = federation if isinstance(federation, Collector) else Collector(federation, role="server")
        self._server = recorder_of(self.collector)
        if self._server.publisher.role != "server":
            raise SettingsError("federation: give a name, or a Collector with role='server'.")
        self._lock = threading.RLock()
        self.round = 1
        self._highest_round = 1
        self._selected: set[Hashable] = set()
        self._awaited: set[Hashable] = set()
        self._times_selected: Counter[Hashable] = Counter()
        self._received: dict[Hashable, dict[str, int]] = {}
        self._stated: dict[str, Any] = {}
        self._updates = RoundUpdates()
        self._overheads = Overheads()

    @property
    def is_waiting(self) -> bool:
        """Whether a round has begun and not ended."""
        return bool(self._selected)

    @property
    def longest_update(self) -> float:
        """The largest norm among the updates that have been checked in the round that is still open."""
        with self._lock:
            return max((update.norm for update in self._updates.summaries.values()), default=0.0)

    def select(self, round: int, clients: Iterable[Hashable]) -> None:
        """Add clients to those who train in a round. The round before ends here, if it has not yet."""
        with self._lock:
            if round != self.round:
                self.end_round()
            self.round = round
            if new := [client for client in dict.fromkeys(clients) if client not in self._selected]:
                self._selected.update(new)
                self._awaited.update(new)
                self._times_selected.update(new)
                self.collector.start_round(round, selected=map(str, new))

    def note(self, client: Hashable, round: int, task: Task) -> str:
        """The note to send with a client's task, as JSON."""
        with self._lock:
            self._highest_round = max(round, self._highest_round)
            return Note(
                federation=self._server.publisher.federation,
                node=self._server.publisher.pseudonyms.node(client),
                round=round,
                phase=task,
                turn=self._times_selected[client],
                received=self._received.setdefault(client, {}),
            ).model_dump_json()

    def receive(self, client: Hashable, parcel: object) -> None:
        """Publish what came with a reply. If that fails, the client is not told, and sends it again."""
        with contained("relay"), self._lock:
            if parcel is not None and client in self._received:
                node = self._server.publisher.pseudonyms.node(client)
                contents = open_parcel(parcel, self._server.publisher.federation, node, self._highest_round)
                self._overheads.add(parcel, contents)
                if self._server.publisher.outbox.forward(contents.payloads):
                    earlier = [pair for pair in self._received[client].items() if pair[0] not in contents.received]
                    self._received[client] = dict([*earlier, *contents.received.items()][-_STREAMS_ACKNOWLEDGED:])

    def delivered(self, client: Hashable, round: int) -> None:
        """Record that a client's update arrived. One for an earlier round does not make up for this one's."""
        with self._lock:
            if round == self.round:
                self._awaited.discard(client)

    def sent_model(self, client: Hashable, model: object) -> None:
        """Record the model that a client is to train in this round, so that its update can be checked."""
        with self._server.contained("updates", self.round), self._lock:
            self._updates.sent(client, model)

    def returned_model(self, client: Hashable, round: int, model: object, steps: float | None) -> None:
        """Summarise a client's update, before aggregation can change it. The round's end publishes the flags."""
        with self._server.contained("updates", round), self._lock:
            if round == self.round:
                self._updates.has_clear = True
                self._updates.returned(client, model, steps)

    def returned_unreadable(self, round: int) -> None:
        """Record that an update arrived which is not hidden, in a form that cannot be checked."""
        with self._lock:
            self._updates.has_clear |= round == self.round

    def returned_hidden(self, round: int) -> None:
        """Record that an update arrived which secure aggregation hides from the server."""
        with self._lock:
            self._updates.has_hidden |= round == self.round

    def end_round(self) -> None:
        """Publish the end of the round. Whoever has not delivered by now is a dropout, and nobody else."""
        with self._server.contained("updates", self.round), self._lock:
            updates, self._updates = self._updates, RoundUpdates()
            if updates.has_clear:
                # Without an earlier sign of it, nothing is declared: clients may mask their updates themselves.
                if self._stated.get("secure_aggregation"):
                    self.state(self.round, secure_aggregation=False)
                if updates.summaries:
                    self._server.check_updates(self.round, updates.summaries)
            elif updates.has_hidden:
                if "secure_aggregation" not in self._stated:
                    self._server.publisher.publish(self.round, {"type": "caveat", "text": _IN_PART, "whole_run": True})
                self.state(self.round, secure_aggregation=True)
        self._state_overheads(is_last=False)
        with contained("end_round"), self._lock:
            selected, failed, self._selected, self._awaited = self._selected, self._awaited, set(), set()
            if selected:
                self._server.publisher.with_nodes(self.round, "round_end", "failed", failed, complete=True)

    def close(self, *, finished: bool) -> None:
        """Flush the server's events. With `finished`, first mark the federation as finished."""
        self._state_overheads(is_last=True)
        self._server.close(finished=finished)

    def state(self, round: int, **plan: Any) -> None:
        """Declare the parts of the plan that have changed."""
        if changed := self._changes(plan):
            self.collector.configure(round=round, **changed)

    def state_noise(self, round: int, noise_multiplier: Any, clipping_norm: Any) -> None:
        """Declare the parameters of differential privacy, if they have changed."""
        given = arguments.quantities("config", dp_noise_multiplier=noise_multiplier, dp_clipping_norm=clipping_norm)
        if changed := self._changes(given):
            self._server.publisher.publish(round, {"type": "config"} | changed)

    def state_rule(self, round: int, rule: RobustRule | None, setting: float | None = None) -> None:
        """Declare how a round's updates were combined. An unknown rule, None, withdraws one that was stated here."""
        if rule or "robust_rule" in self._stated:
            self.state(round, robust_rule=rule or "mean", robust_setting=setting)

    def state_highest(self, round: int, name: str, count: float) -> None:
        """Declare a count, if it is the highest so far."""
        self.state(round, **{name: max(count, self._stated.get(name, 0))})

    def caveat(self, round: int, text: str) -> None:
        """Log a doubt about the figures, and store it with the run."""
        with self._server.contained("caveat", round):
            doubt(text)

    def count_clients(self, round: int, connected: int) -> None:
        """Declare the highest number of clients so far: one that has gone offline still belongs."""
        if connected:
            self.state_highest(round, "clients", connected)

    def _state_overheads(self, *, is_last: bool) -> None:
        with contained("overheads"), self._lock:
            for text in self._overheads.caveats(self.round, is_last=is_last):
                self._server.publisher.caveat(self.round, text)

    def _changes(self, facts: dict[str, Any]) -> dict[str, Any]:
        with self._lock:
            changed = {name: value for name, value in facts.items() if value not in (None, self._stated.get(name))}
            self._stated |= changed
            return changed
