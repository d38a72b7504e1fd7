"""The state kept for a federation, a round and a region, and the row that each becomes."""

from bisect import bisect_left
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Annotated

from pydantic import Field

from fedgauge.model.beginnings import ServerCourse
from fedgauge.model.exact import ONE, StoredSums, add, add_all, exact, rounded
from fedgauge.model.facts import ROUND_MEANS, standing
from fedgauge.model.pooling import MAX_POOL_KEYS
from fedgauge.model.quantities import UNUSABLE
from fedgauge.model.rows import (
    ACCEPTANCES_KEPT,
    CAVEATS_LISTED,
    SENDERS_LISTED,
    SERVERS_KEPT,
    Acceptance,
    FederationRow,
    PartRow,
    RoundRow,
    StoredCaveat,
)
from fedgauge.model.seals import Marks
from fedgauge.model.values import MAX_CLASSES, MAX_TAGS, Scalar
from fedgauge.stream_processor.state import STATE_VERSION


@dataclass(slots=True)
class FederationState:
    """A federation's counts of what has arrived, the serial numbers that it has given out, and its remarks."""

    second: int
    version: int = STATE_VERSION
    batches: int = 0
    missing: int = 0
    repeated: int = 0
    rejected: int = 0
    ignored_events: int = 0
    last_received_at: float = 0.0
    last_loss_at: float = 0.0
    sites: int = 0
    regions: int = 0
    round_parts: int = 0
    rounds: int = 0
    caveats: dict[str, StoredCaveat] = field(default_factory=dict)
    accepted: tuple[Acceptance, ...] = ()
    imported: int = 0
    tags: dict[str, tuple[float, str]] = field(default_factory=dict)  # each value after its Unix time
    deleted_at: float = 0.0
    left_out: int = 0
    server: ServerCourse = field(default_factory=ServerCourse)
    servers: dict[str, tuple[float, str]] = field(default_factory=dict)  # each shown name after its Unix time
    marks: Marks | None = None  # unless an earlier release has counted some of the run

    @property
    def is_empty(self) -> bool:
        """Whether nothing has been counted, not even a dead letter."""
        return not (self.batches or self.rejected)

    def accept(self, acceptance: Acceptance) -> None:
        """Note that an incident was accepted."""
        place = bisect_left(self.accepted, acceptance)
        if self.accepted[place : place + 1] != (acceptance,):
            self.accepted = (*self.accepted[:place], acceptance, *self.accepted[place:])[-ACCEPTANCES_KEPT:]

    def add_caveat(self, text: str, sender: str | None, round: int) -> None:
        """Note a caveat. Beyond the limits, the first by the alphabet stay, whatever the order of arrival."""
        known = self.caveats.get(text) or StoredCaveat(text, (), round)
        senders = sorted({*known.sites, sender} if sender else known.sites)[: SENDERS_LISTED + 1]
        self.caveats[text] = StoredCaveat(text, tuple(senders), min(round, known.first_round))
        if len(self.caveats) > CAVEATS_LISTED + 1:
            del self.caveats[max(self.caveats)]

    def add_tags(self, tags: Mapping[str, str], at: float) -> None:
        """Note some tags, of which each keeps its latest value. Beyond the limit, the first by the alphabet stay."""
        for name, value in tags.items():
            self.tags[name] = max((at, value), self.tags.get(name, (at, value)))
        self.tags = dict(sorted(self.tags.items())[:MAX_TAGS])

    def add_server(self, node: str, name: str | None, at: float) -> None:
        """Note a server, under the latest name that it has shown. Beyond the limit, the first by the alphabet stay."""
        shown = (at, name) if name else (0.0, "")
        self.servers[node] = max(shown, self.servers.get(node, shown))
        if len(self.servers) > SERVERS_KEPT:
            del self.servers[max(self.servers)]

    def row(self, federation: str) -> FederationRow:
        """The federation's counts as a row of the series."""
        return FederationRow(
            federation,
            batches=self.batches,
            missing_batches=max(0, self.missing),
            rejected_batches=self.rejected,
            ignored_events=self.ignored_events,
            repeated_batches=self.repeated,
            last_received_at=self.last_received_at,
            last_loss_at=self.last_loss_at,
            stamp_ns=stamp(self.second, 0),
            round_rows=self.rounds,
            site_rows=self.sites,
            caveats=tuple(self.caveats[text] for text in sorted(self.caveats)),
            accepted=self.accepted,
            imported_batches=self.imported,
            tags={name: value for name, (_, value) in self.tags.items()},
            deleted_at=self.deleted_at,
            left_out_batches=self.left_out,
            server=self.server,
            servers={node: name or None for node, (_, name) in sorted(self.servers.items())},
            seal=self.marks.seal() if self.marks else (0, 0),
        )


def _added_within(counts: dict[str, int] | None, change: Mapping[str, int], most: int) -> dict[str, int] | None:
    """Add to some counts in place. They become None for good once they have more than `most` keys."""
    if counts is None:
        return None
    add_all(counts, change)
    return counts if len(counts) <= most else None


def stamp(second: int, serial: int) -> int:
    """A series timestamp: a second that is fixed when the row is first seen, made unique by its nanoseconds."""
    return second * 10**9 + serial % 10**9


# Of two statements in one round, the later by (time, stream, seq, position) stands.
Order = tuple[float, str, int, int]
ANY_TIME: Order = (0.0, "", 0, 0)


@dataclass(slots=True)
class RoundState:
    """One round's sums and facts so far."""

    round: int
    second: int
    times: tuple[bool, float, float] | None = None  # whether they are of work, the first, and the last
    active: bool = False
    ended: bool = False
    finished: bool = False
    dropouts_listed: Annotated[bool, Field(alias="roll_called")] = False  # the server has named every one
    sums: StoredSums = field(default_factory=dict)
    facts: dict[str, tuple[Order, Scalar]] = field(default_factory=dict)
    classes: dict[str, int] | None = field(default_factory=dict)
    server_at: float | None = None
    finished_at: float | None = None
    finished_or_later: bool = False
    arrivals: int = 0
    predictions: dict[str, int] | None = field(default_factory=dict)
    # The server's latest start and end of it: a restarted server begins a round again.
    started_at: float | None = None
    ended_at: float | None = None
    mark: int = 0  # of its row as it was last written

    def see_time(self, at: float, is_work: bool) -> None:
        """Widen the round's first and last times.

        An operator may mark a run finished days later, so that counts only while there is no other time.
        """
        times = self.times
        if times is None or is_work > times[0]:
            self.times = (is_work, at, at)
        elif is_work == times[0] and not times[1] <= at <= times[2]:
            self.times = (is_work, min(at, times[1]), max(at, times[2]))

    def record_fact(self, name: str, value: Scalar, order: Order) -> None:
        """Note a statement of a fact, which stands unless another one in this round outranks it."""
        (_, older), (latest, newer) = sorted((self.facts.get(name, (order, value)), (order, value)))
        self.facts[name] = (latest, standing(name, older, newer))

    def record_whether_any(self, name: str, holds: bool) -> None:
        """Note a fact that is true of the round if it is of any of its reports."""
        if holds or name not in self.facts:
            self.facts[name] = (ANY_TIME, holds)

    def add_to_mean(self, name: str, value: float, *, is_initial: bool) -> None:
        """Add a report to one of the round's means. The initial ones have a mean of their own."""
        name = f"{name}.initial" if is_initial else name
        add_all(self.sums, {f"{name}.sum": exact(value), f"{name}.n": ONE})

    def count_classes(self, change: Mapping[str, int]) -> None:
        """Add a change in the samples per class."""
        self.classes = _added_within(self.classes, change, MAX_CLASSES)

    def pool_predictions(self, change: Mapping[str, int]) -> None:
        """Add a change in the sites' counts over their predictions."""
        self.predictions = _added_within(self.predictions, change, MAX_POOL_KEYS)

    def row(self, federation: str) -> RoundRow:
        """The round as a row of the series."""
        sums = dict(self.sums)
        add(sums, "rounds", self.active * ONE)
        # By count and not by name, which stays right where the nodes do not share a hashing key.
        silent = sums.get("selected", 0) - sums.get("participants", 0) if self.ended and not self.dropouts_listed else 0
        add(sums, "dropouts", max(sums.get("failed", 0), silent))
        if engaged := sums.get("selected") or sums.get("trained"):
            sums |= {"engaged.sum": engaged, "engaged.n": ONE}
        facts = {name: value for name, (_, value) in self.facts.items()}
        # A mean stands until a later round has another, and replaces the reason why a probe failed.
        for name in ROUND_MEANS:
            source = name if f"{name}.n" in sums or name in facts else f"{name}.initial"
            if f"{source}.n" in sums and facts.get(name) != UNUSABLE:
                facts[name] = sums.get(f"{source}.sum", 0) / sums[f"{source}.n"]
        _, first_at, last_at = self.times or (False, self.second, self.second)
        return RoundRow(
            federation,
            self.round,
            first_at,
            last_at,
            self.ended,
            self.finished or 0 < sums.get("peer_rounds", 0) == sums.get("peers_finished"),
            rounded(sums),
            dict(sorted(facts.items())),
            None if self.classes is None else dict(sorted(self.classes.items())),
            stamp(self.second, self.round),
            self.server_at,
            self.finished_at,
            self.finished_or_later,
            self.arrivals,
            None if self.predictions is None else dict(sorted(self.predictions.items())),
            None if self.started_at is None or self.ended_at is None else max(0.0, self.ended_at - self.started_at),
        )


@dataclass(slots=True)
class RegionState:
    """A region's sums in one round, or in all when `round` is None."""

    region: str
    round: int | None
    number: int
    stamp_ns: int
    sums: StoredSums = field(default_factory=dict)

    def row(self, federation: str) -> PartRow:
        """The region's sums as a row of the series."""
        sums = rounded(self.sums)
        return PartRow(federation, "region", self.region, self.round, sums, None, None, self.number, self.stamp_ns)
