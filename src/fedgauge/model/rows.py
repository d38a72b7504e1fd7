"""The rows that the processor and the scoring service store.

Rows are whole values, never increments, so writing one is idempotent. Fields marked
``compare=False`` record arrival and storage; every other field is the same for any order of batches.
"""

from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from pydantic import ConfigDict, with_config

from fedgauge.model.beginnings import Beginning, ServerCourse
from fedgauge.model.values import ProcessorKind, Role, Scalar

SERIES_VERSION = 1

# A report lists this many caveats, and this many senders of each. One more is stored, to show that there are more.
CAVEATS_LISTED = 50
SENDERS_LISTED = 3

# Beyond this many acceptances of incidents, those of the lowest rounds are forgotten.
ACCEPTANCES_KEPT = 1000

# A federation remembers this many servers. Those that report energy or traffic are also sites, however many.
SERVERS_KEPT = 20

# Every stream that an importer writes starts with this.
IMPORTED = "import/"

Dimension = Literal["site", "region"]


def site_key(role: Role, node: str) -> str:
    """What identifies a site within its federation."""
    return f"{role}/{node}"


@dataclass(frozen=True, slots=True)
class StoredCaveat:
    """A doubt that was sent with a run. `sites` has a few of its senders, and none if it is about the whole run."""

    text: str
    sites: tuple[str, ...]
    first_round: int


class Acceptance(NamedTuple):
    """An operator's word that an incident is the new normal, from after `round`."""

    round: int
    incident: str


@dataclass(frozen=True, slots=True)
class FederationRow:
    """What arrived for one federation. Times are the log's, in Unix seconds, and 0 for never.

    The series should hold at least `round_rows` rounds and `site_rows` sites' totals. `deleted_at` is when an earlier
    run of its name was deleted, and `left_out_batches` have been taken for that run's by their date.
    `servers` has the shown name, if any, of each node that has led the run or stated something as its server.
    """

    federation: str
    batches: int
    missing_batches: int
    rejected_batches: int
    ignored_events: int
    repeated_batches: int = field(compare=False)
    last_received_at: float = field(compare=False)
    last_loss_at: float = field(compare=False)
    stamp_ns: int = field(compare=False)
    round_rows: int = field(default=0, compare=False)
    site_rows: int = field(default=0, compare=False)
    caveats: tuple[StoredCaveat, ...] = ()
    accepted: tuple[Acceptance, ...] = ()
    imported_batches: int = 0
    tags: dict[str, str] = field(default_factory=dict)
    deleted_at: float = 0.0
    left_out_batches: int = 0
    server: ServerCourse = field(default_factory=ServerCourse, compare=False)
    servers: dict[str, str | None] = field(default_factory=dict, compare=False)
    seal: tuple[int, int] = field(default=(0, 0), compare=False)  # a round, and the checksum up to it: see seals.py

    @property
    def is_imported(self) -> bool:
        """Whether it was made from another tool's files, as at least half of its batches were."""
        return 2 * self.imported_batches >= self.batches > 0


@dataclass(frozen=True, slots=True)
class RoundRow:
    """One round's sums, and the facts that were stated in it. Times are the events', in Unix seconds.

    `classes` is the round's change in samples per class, and None where that would be too many classes.
    `predictions` is likewise its change in the pool of the sites' counts over their predictions.
    `server_at` is when the server last worked in it, and `finished_at` when it was last marked as the end.
    `seconds` is how long it lasted by the server's clock, if the server both started and ended it.
    """

    federation: str
    round: int
    first_at: float
    last_at: float
    ended: bool
    finished: bool
    sums: dict[str, float]
    facts: dict[str, Scalar]
    classes: dict[str, int] | None
    stamp_ns: int = field(compare=False)
    server_at: float | None = None
    finished_at: float | None = None
    finished_or_later: bool = False  # by a server that did not follow the rounds
    arrivals: int = field(default=0, compare=False)  # rises with every batch that has an event for it
    predictions: dict[str, int] | None = field(default_factory=dict)
    seconds: float | None = None


@dataclass(frozen=True, slots=True, order=True)
class UsedProcessor:
    """A processor that a site used. `source` is the origin of `mark_per_watt`, which is 0 if that is `unknown`."""

    kind: ProcessorKind
    name: str
    source: str
    mark_per_watt: float


@dataclass(frozen=True, slots=True)
class Attendance:
    """The first and last rounds that a site reported, and the latest ones since then that it was selected for."""

    first_round: int
    last_round: int
    unanswered: list[int]


@dataclass(frozen=True, slots=True)
class Site:
    """Who a site is, and where and on what it last worked."""

    role: Role
    node: str
    name: str | None
    region: str | None
    place_source: str | None
    hardware_source: str | None
    processors: list[UsedProcessor]
    attendance: Attendance | None = None  # on a site's total, once it has reported
    # Likewise once it has trained, with the time of its first finish. Earlier releases did not keep these.
    began: Beginning | None = field(default=None, compare=False)
    finished_at: float | None = field(default=None, compare=False)


@dataclass(frozen=True, slots=True)
class PartRow:
    """One site's or region's share of a round, or of the whole run when `round` is None.

    `number` counts the federation's sites (or regions) in order of arrival. `by_region` splits the energy
    of a site that moved during the round.
    """

    federation: str
    dimension: Dimension
    key: str
    round: int | None
    sums: dict[str, float]
    site: Site | None
    by_region: dict[str, dict[str, float]] | None
    number: int = field(compare=False)
    stamp_ns: int = field(compare=False)


class PackedRow(NamedTuple):
    """A site's share of one round, as a store keeps it. `SiteRound.unpack` reads its `doc`."""

    federation: str
    key: str
    round: int
    number: int
    stamp_ns: int
    kwh: float
    grams: float
    doc: bytes


@with_config(ConfigDict(ser_json_bytes="base64", val_json_bytes="base64"))
@dataclass(frozen=True, slots=True)
class RejectedRow:
    """A dead letter. `digest` identifies the payload, so the same record is stored once."""

    federation: str | None
    digest: str
    reason: str
    payload: bytes
    stamp_ns: int = field(compare=False)


@dataclass(frozen=True, slots=True)
class ScopeScore:
    """The scores and figures of one scope: all rounds so far, or the window. None is no evidence.

    Under a profile whose scores are only what has been shown, `ceilings` has the most that full evidence could bring
    to each pillar and notion that counts.
    """

    rounds: int
    trust_score: float | None
    without_sustainability: float | None
    coverage: float
    bounds: tuple[float, float]
    provisional: bool
    pillars: dict[str, float | None]
    notions: dict[str, float | None]
    energy_kwh: dict[str, float]
    emissions_g: dict[str, float]
    client_g_per_kwh: float | None
    ceilings: dict[str, float] = field(default_factory=dict)

    @property
    def trust_ceiling(self) -> float | None:
        """The most that full evidence could make of the trust score, if that is only what has been shown."""
        return self.bounds[1] if self.ceilings else None


@dataclass(frozen=True, slots=True)
class ScoreRow:
    """One round as the scoring service emits it: its own figures, and both scores up to it.

    The highest round's row tells the run's present state. If that round is a stray, `current_round` says which one
    the run is in, and the scores, `open` and `finished` are the run's.
    """

    federation: str
    round: int
    profile: str
    profile_version: str
    window_rounds: int
    planned_rounds: int | None
    at: float
    open: bool
    finished: bool
    participants: int
    dropouts: int
    energy_kwh: dict[str, float]
    emissions_g: dict[str, float]
    cumulative: ScopeScore
    window: ScopeScore
    stamp_ns: int = field(compare=False)
    current_round: int | None = None
    revision: int = field(default=1, compare=False)  # of the code that scored it

    @property
    def reached(self) -> int:
        """The round that the run had reached with this row."""
        return self.current_round or self.round


@dataclass(frozen=True, slots=True)
class VariantRow:
    """A rescoring that was saved, and never changes. Its scores are stored under the profile name `@<name>`."""

    federation: str
    name: str
    report: dict[str, Any]
    stamp_ns: int


class TrendPoint(NamedTuple):
    """One point of a chart: the lowest scores and the summed emissions of the `rounds` rounds up to `round`.

    A store's points have no time, `at`.
    """

    round: int
    rounds: int
    cumulative_trust: float | None
    window_trust: float | None
    cumulative_sustainability: float | None
    window_sustainability: float | None
    compute_g: float
    uplink_g: float
    downlink_g: float
    at: float | None = None


# What the processor writes.
AggregateRow = FederationRow | RoundRow | PartRow | PackedRow | RejectedRow
