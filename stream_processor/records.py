"""The state kept for a federation, a round, a site and a region, and the row that each becomes."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from fedgauge.alert_settings import MOST_MISSED_ROUNDS
from fedgauge.events import MAX_CLASSES, Role
from fedgauge.facts import ROUND_MEANS, Scalar, standing
from fedgauge.series import Attendance, FederationRow, PartRow, RoundRow, Site, UsedProcessor
from fedgauge.stream_processor.exact import ONE, ExactSums, add, add_all, rounded
from fedgauge.stream_processor.site_round import SiteRound
from fedgauge.stream_processor.state import STATE_VERSION


@dataclass(slots=True)
class FederationState:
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

    def row(self, federation: str) -> FederationRow:
        return FederationRow(
            federation,
            batches=self.batches,
            missing_batches=self.missing,
            rejected_batches=self.rejected,
            ignored_events=self.ignored_events,
            repeated_batches=self.repeated,
            last_received_at=self.last_received_at,
            last_loss_at=self.last_loss_at,
            stamp_ns=stamp(self.second, 0),
        )


def stamp(second: int, serial: int) -> int:
    """A series timestamp: a second that is fixed when the row is first seen, made unique by its nanoseconds."""
    return second * 10**9 + serial % 10**9


# Of two statements in one round, the later by (time, stream, seq, position) stands.
Order = tuple[float, str, int, int]


@dataclass(slots=True)
class RoundState:
    round: int
    second: int
    times: tuple[bool, float, float] | None = None
    active: bool = False
    ended: bool = False
    finished: bool = False
    roll_called: bool = False  # the server has named every dropout
    sums: ExactSums = field(default_factory=dict)
    facts: dict[str, tuple[Order, Scalar]] = field(default_factory=dict)
    classes: dict[str, int] | None = field(default_factory=dict)

    def see_time(self, at: float, *, is_work: bool) -> None:
        """An operator may mark a run finished days later, so that counts only while there is no other time."""
        if self.times is None or is_work > self.times[0]:
            self.times = (is_work, at, at)
        elif is_work == self.times[0]:
            self.times = (is_work, min(at, self.times[1]), max(at, self.times[2]))

    def state(self, name: str, value: Scalar | None, order: Order) -> None:
        if value is not None:
            (_, older), (latest, newer) = sorted((self.facts.get(name, (order, value)), (order, value)))
            self.facts[name] = (latest, standing(name, older, newer))

    def count_classes(self, change: Mapping[str, int]) -> None:
        if self.classes is not None:
            add_all(self.classes, change)
            if len(self.classes) > MAX_CLASSES:
                self.classes = None

    def row(self, federation: str) -> RoundRow:
        sums = dict(self.sums)
        add(sums, "rounds", self.active * ONE)
        # By count and not by name, which stays right where the nodes do not share a hashing key.
        silent = sums.get("selected", 0) - sums.get("participants", 0) if self.ended and not self.roll_called else 0
        add(sums, "dropouts", max(sums.get("failed", 0), silent))
        if engaged := sums.get("selected") or sums.get("trained"):
            sums |= {"engaged.sum": engaged, "engaged.n": ONE}
        facts = {name: value for name, (_, value) in self.facts.items()}
        # A mean stands until a later round has another, and replaces the reason why a probe failed.
        facts |= {name: sums.get(f"{name}.sum", 0) / sums[f"{name}.n"] for name in ROUND_MEANS if f"{name}.n" in sums}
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
        )


@dataclass(slots=True)
class RegionState:
    """A region's sums in one round, or in all when `round` is None."""

    region: str
    round: int | None
    number: int
    stamp_ns: int
    sums: ExactSums = field(default_factory=dict)

    def row(self, federation: str) -> PartRow:
        sums = rounded(self.sums)
        return PartRow(federation, "region", self.region, self.round, sums, None, None, self.number, self.stamp_ns)


@dataclass(slots=True)
class SiteState:
    """A site over the whole run. Tuples begin with the order in which their values supersede each other."""

    role: Role
    node: str
    number: int
    stamp_ns: int
    sums: ExactSums = field(default_factory=dict)
    name: tuple[float, str] | None = None
    place: tuple[int, float, str, str] | None = None
    hardware: tuple[int, str, list[UsedProcessor]] | None = None
    first_rounds: dict[str, int] = field(default_factory=dict)
    reported: tuple[int, int] | None = None
    unanswered: list[int] = field(default_factory=list)

    def follow(self, latest: SiteRound) -> None:
        """Show the place and hardware of the highest round that has them, and keep the attendance."""
        if latest.place and (self.place is None or latest.round >= self.place[0]):
            self.place = (latest.round, *latest.place)
        if latest.hardware and (self.hardware is None or latest.round >= self.hardware[0]):
            self.hardware = (latest.round, latest.hardware[1], latest.processors)
        if latest.reported:
            rounds = (latest.round, *(self.reported or ()))
            self.reported = (min(rounds), max(rounds))
        selections = {*self.unanswered, latest.round} if latest.selected else self.unanswered
        since = self.reported[1] if self.reported else 0
        # One more than an alert can ask for, since the newest may be an open round.
        self.unanswered = sorted(round for round in selections if round > since)[-MOST_MISSED_ROUNDS - 1 :]

    def row(self, federation: str) -> PartRow:
        region, place_source = self.place[2:] if self.place else (None, None)
        _, hardware_source, processors = self.hardware or (0, None, [])
        name = self.name[1] if self.name else None
        attendance = Attendance(*self.reported, self.unanswered) if self.reported else None
        site = Site(self.role, self.node, name, region, place_source, hardware_source, processors, attendance)
        key = site_key(self.role, self.node)
        return PartRow(federation, "site", key, None, rounded(self.sums), site, None, self.number, self.stamp_ns)


def site_key(role: Role, node: str) -> str:
    return f"{role}/{node}"


def site_round_row(federation: str, work: SiteRound, number: int) -> PartRow:
    region, place_source = work.place[1:] if work.place else (None, None)
    hardware_source = work.hardware[1] if work.hardware else None
    site = Site(work.role, work.node, None, region, place_source, hardware_source, work.processors)
    by_region = None
    if work.by_region and list(work.by_region) != [region]:
        by_region = {name: rounded(work.by_region[name]) for name in sorted(work.by_region)}
    key = site_key(work.role, work.node)
    return PartRow(federation, "site", key, work.round, rounded(work.sums()), site, by_region, number, work.stamp_ns)
