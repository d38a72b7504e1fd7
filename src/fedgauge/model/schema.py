"""The wire format: one batch of events per Kafka record, or per line of an HTTP body or .jsonl file.

These models define it. Other code imports `events`, which has a struct that is made from each.
"""

from datetime import UTC, datetime
from typing import Annotated, Any, Literal, Self, TypeVar, get_args

from pydantic import (
    AwareDatetime,
    BaseModel,
    ConfigDict,
    Field,
    create_model,
    field_validator,
    model_validator,
)

from fedgauge.model.fields import QUANTITIES
from fedgauge.model.phases import Direction, Phase
from fedgauge.model.values import (
    MAX_CAVEAT_CHARS,
    MAX_CLASSES,
    MAX_G_PER_KWH,
    MAX_GROUPS,
    MAX_NODES_PER_EVENT,
    MAX_PREDICTED_CLASSES,
    MAX_TAG_CHARS,
    MAX_TAGS,
    Amount,
    Count,
    Name,
    Positive,
    ProcessorKind,
    Role,
    Round,
    ShortText,
    Text,
)

MAX_EVENTS = 10_000
EARLIEST, END_OF_TIME = datetime(1970, 1, 1, tzinfo=UTC), datetime(2200, 1, 1, tzinfo=UTC)

Hash = Annotated[str, Field(pattern=r"^[A-Za-z0-9_.:-]{1,32}$")]
Intensity = Annotated[float, Field(ge=0, le=MAX_G_PER_KWH, strict=True)]
Nodes = Annotated[list[Name], Field(max_length=MAX_NODES_PER_EVENT, fail_fast=True)]
TagText = Annotated[str, Field(min_length=1, max_length=MAX_TAG_CHARS)]


class _WireObject(BaseModel):
    model_config = ConfigDict(frozen=True, allow_inf_nan=False, protected_namespaces=())


class _Event(_WireObject):
    at: Annotated[AwareDatetime, Field(ge=EARLIEST, lt=END_OF_TIME)]
    round: Round


_E = TypeVar("_E", bound=_Event)


def _type_name(event: type[_Event]) -> str:
    return str(get_args(event.model_fields["type"].annotation)[0])


def _with_quantities(event: type[_E]) -> type[_E]:
    """Give an event an optional field for each quantity that the table of FactSheet fields says it carries."""
    fields: dict[str, Any] = {one.key: (one.kind | None, None) for one in QUANTITIES if one.event == _type_name(event)}
    return create_model(event.__name__, __base__=event, __doc__=event.__doc__, __module__=__name__, **fields)


class Processor(_WireObject):
    """One processor model.

    `mark_per_watt` is the site's own figure: an override, unless `mark_source` says `table` or `estimated`.
    """

    kind: ProcessorKind
    name: Annotated[str, Field(max_length=200)]
    count: Positive = 1
    used: bool = True
    mark_per_watt: Annotated[float, Field(gt=0, le=1e6, strict=True)] | None = None
    mark_source: ShortText | None = None


class Machine(_WireObject):
    """The machine that a site works on, for its idle and embodied carbon.

    Sites with the same `id` share it. `idle_watts` is its draw while nobody works on it, with any PUE. `share` is the
    part of it that they have reserved, GPUs aside. `embodied_kg` is what making it emitted, GPUs included.
    """

    id: Hash | None = None
    idle_watts: Annotated[float, Field(ge=0, le=1e8, strict=True)] | None = None
    idle_source: ShortText = "declared"
    share: Annotated[float, Field(gt=0, le=1, strict=True)] = 1.0
    embodied_kg: Annotated[float, Field(ge=0, le=1e8, strict=True)] | None = None
    lifespan_years: Annotated[float, Field(ge=0.1, le=100, strict=True)] | None = None


class Hardware(_Event):
    """The processors behind this batch's energy. `source` is `detected` or `declared`."""

    type: Literal["hardware"]
    processors: Annotated[list[Processor], Field(max_length=32)]
    source: ShortText = "declared"
    machine: Machine | None = None


class Grid(_Event):
    """The intensity that prices this batch. `source` is the figure's origin, `place_source` the region's."""

    type: Literal["grid"]
    region: Name
    g_per_kwh: Intensity
    source: ShortText = "declared"
    place_source: ShortText | None = None
    basis: ShortText | None = None


class Energy(_Event):
    """An amount of energy, never a running total. `samples` and `local_steps` come once per span."""

    type: Literal["energy"]
    phase: Phase
    kwh: Annotated[float, Field(ge=0, le=1e7, strict=True)]
    seconds: Annotated[float, Field(ge=0, le=1e9, strict=True)] = 0.0
    pue: Annotated[float, Field(ge=1, le=100, strict=True, description="A factor that `kwh` already includes.")] = 1.0
    method: ShortText = "declared"
    source: ShortText | None = None
    samples: Count | None = None
    local_steps: Count | None = None
    failed: bool = False


class Transfer(_Event):
    """Payload bytes, reported by the node that sent them."""

    type: Literal["transfer"]
    direction: Direction
    bytes: Count


@_with_quantities
class Config(_Event):
    """The federation's plan. Each field that is given holds from this round on.

    `avg_entropy` and `class_imbalance` are for a source that has no client's own counts to send as `dataset`.
    `tags` label the whole run, such as with its strategy and seed. Of two values for one tag, the later stands.
    """

    type: Literal["config"]
    round: Round = 1
    tags: Annotated[dict[TagText, TagText], Field(max_length=MAX_TAGS)] | None = None


@_with_quantities
class Model(_Event):
    """What was read off the model itself. Parameters are scalars, not tensors."""

    type: Literal["model"]


@_with_quantities
class Dataset(_Event):
    """A client's samples per class, from this round on. Classes are hashed, under the key that `key_id` stands for."""

    type: Literal["dataset"]
    counts: Annotated[dict[Hash, Count], Field(min_length=1, max_length=MAX_CLASSES)]


@_with_quantities
class Evaluation(_Event):
    """How the model did on the sender's test data.

    `unusable` names the results that were NaN or out of range, which withdraws the sender's earlier ones.
    `initial` marks a result from before the round's training, which any other of the round replaces.
    """

    type: Literal["evaluation"]
    unusable: Annotated[tuple[ShortText, ...], Field(max_length=32)] = ()
    initial: bool = False


class Probe(_Event):
    """The result of the probe `clever` or `feature_importance`; or, without a value, why there is none.

    `initial` is as in an evaluation.
    """

    type: Literal["probe"]
    probe: ShortText
    value: Amount | None = None
    reason: Text | None = None
    initial: bool = False


class Predictions(_Event):
    """Counts and sums over a site's held-out rows. They replace its earlier ones. Small cells are left out.

    `classes` has each class's rows, and those of them that the model gets right. `groups` has each group's positives,
    true positives, negatives and false positives; with more than two classes, its rows, those right, and two zeros.
    Both are hashed under the key that `key_id` stands for. docs/predictions.md defines the three sums.
    `unusable` says that the model gave NaN, which withdraws the site's earlier predictions and membership attack.
    """

    type: Literal["predictions"]
    key_id: ShortText
    rows: Count = 0
    classes: Annotated[dict[Hash, tuple[Positive, Count]], Field(max_length=MAX_PREDICTED_CLASSES)] = {}
    groups: Annotated[dict[Hash, tuple[Count, Count, Count, Count]], Field(max_length=MAX_GROUPS)] | None = None
    calibration_gap: Amount = 0.0
    chance_gap: Amount = 0.0
    brier: Amount = 0.0
    unusable: bool = False
    initial: bool = False

    @model_validator(mode="after")
    def _adds_up(self) -> Self:
        of_groups = [pair for cells in (self.groups or {}).values() for pair in (cells[:2], cells[2:])]
        for pairs in (self.classes.values(), of_groups, [(self.rows, self.calibration_gap)]):
            if any(part > whole for whole, part in pairs) or sum(whole for whole, _ in pairs) > self.rows:
                raise ValueError("a count is larger than the one that it is a part of")
        return self


class Membership(_Event):
    """A membership attack on a site's own rows. It replaces the site's earlier one.

    Of all pairs of a training row and a held-out one, `pairs_won` counts those in which the training row has the lower
    loss, and a tie as half. A site with too few rows sends no counts.
    """

    type: Literal["membership"]
    train_rows: Count = 0
    test_rows: Count = 0
    pairs_won: Annotated[float, Field(ge=0, strict=True)] = 0.0
    initial: bool = False

    @model_validator(mode="after")
    def _adds_up(self) -> Self:
        if self.pairs_won > self.train_rows * self.test_rows:
            raise ValueError("more pairs are won than there are")
        return self


class RoundStart(_Event):
    """The server began a round. A long selection is spread over several of these."""

    type: Literal["round_start"]
    selected: Nodes = []


class RoundEnd(_Event):
    """The server closed a round. `failed` lists the clients whose update it did not get: all of them, if `complete`."""

    type: Literal["round_end"]
    failed: Nodes = []
    complete: bool = False


class Updates(_Event):
    """The server checked these clients' updates. Each has its flags in this round, and a usual one has none.

    The flags are `broken`, `idle`, `copied`, `scaled` and `opposed`. A long list is spread over several events.
    """

    type: Literal["updates"]
    flags: Annotated[
        dict[Name, Annotated[list[ShortText], Field(max_length=16)]], Field(max_length=MAX_NODES_PER_EVENT)
    ]


class Finish(_Event):
    """Training ended in this round, or with `or_later` in whichever it had reached. From a peer: its own did."""

    type: Literal["finish"]
    or_later: bool = False


class Caveat(_Event):
    """A doubt about the sender's figures from this round on, or with `whole_run` about the run's, for its reports."""

    type: Literal["caveat"]
    text: Annotated[str, Field(min_length=1, max_length=MAX_CAVEAT_CHARS)]
    whole_run: bool = False


class Accept(_Event):
    """An operator took an incident as the new normal, when the run had reached this round."""

    type: Literal["accept"]
    incident: Annotated[str, Field(min_length=1, max_length=64)]


_Evidence = Config | Model | Dataset | Evaluation | Probe | Predictions | Membership
Event = Hardware | Grid | Energy | Transfer | _Evidence | RoundStart | RoundEnd | Updates | Finish | Caveat | Accept
_KNOWN_TYPES = frozenset(map(_type_name, get_args(Event)))


class UnknownEvent(_WireObject):
    """An event from a newer collector. It is counted and skipped, so that the rest of its batch counts."""

    type: Annotated[str, Field(json_schema_extra={"not": {"enum": [*sorted(_KNOWN_TYPES)]}})]

    @field_validator("type")
    @classmethod
    def _is_unknown(cls, name: str) -> str:
        if name in _KNOWN_TYPES:
            raise ValueError("a known type must be valid")
        return name


_AnyEvent = Annotated[Annotated[Event, Field(discriminator="type")] | UnknownEvent, Field(union_mode="left_to_right")]


class Batch(_WireObject):
    """Events from one node. `(federation, stream, seq)` identifies the batch, and `seq` counts from 1.

    The numbers of its stream up to `deleted_seq` were a deleted run's, and are not missing. `imported` says that it
    comes from a file, and is no leftover of a deleted run.
    """

    v: Literal[1]
    federation: Name
    node: Name
    name: Name | None = None
    role: Role
    stream: Name
    seq: Positive
    deleted_seq: Count = 0
    imported: bool = False
    events: Annotated[list[_AnyEvent], Field(max_length=MAX_EVENTS, fail_fast=True)]
