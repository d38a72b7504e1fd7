"""The shape of a profile: every pillar, notion, metric, weight and threshold."""

import hashlib
from functools import cached_property
from itertools import pairwise
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, field_validator, model_validator

from fedgauge.errors import suggestion
from fedgauge.model.fields import FIELDS
from fedgauge.model.quantities import Evidence
from fedgauge.scoring.factsheet import FactSheet, field_path, parse_value
from fedgauge.scoring.normalisers import name_key

PROFILE_VERSION = 1

StrictNumber = Annotated[float, Field(strict=True)]
Weight = Annotated[float, Field(ge=0, le=1e6, strict=True)]
Identifier = Annotated[str, Field(pattern=r"^[A-Za-z][A-Za-z0-9_]{0,63}$")]
FieldPath = Annotated[str, AfterValidator(field_path)]
MetricKey = tuple[str, str, str]  # pillar, notion, metric
Mean = Literal["arithmetic", "geometric"]

_NEEDS = {
    "scaled_score": "scale",
    "log_scale": "scale",
    "ranges": "edges",
    "score_mapping": "table",
    "score_ranking": "table",
}
_INPUT_KINDS = {
    "privacy_risk": ("flag", "amount", "amount"),
    "privacy_spent": ("flag", "amount"),
    "gpu_equivalent": ("amount", "share", "amount"),
}


class _Node(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    description: str = ""


class Metric(_Node):
    """One metric: the FactSheet fields that it reads, and how their values become a score.

    docs/profiles.md describes each key.
    """

    weight: Weight = 1.0
    inputs: Annotated[list[FieldPath], Field(min_length=1)]
    operation: Literal["value", "privacy_risk", "privacy_spent", "gpu_equivalent"] = "value"
    type: Literal[
        "true_score", "scaled_score", "log_scale", "ranges", "score_mapping", "score_ranking", "property_check"
    ]
    direction: Literal["asc", "desc"] = "asc"
    scale: tuple[StrictNumber, StrictNumber] | None = None
    midpoint: StrictNumber | None = None
    gpu_scale: tuple[StrictNumber, StrictNumber] | None = None
    edges: list[StrictNumber] | None = None
    table: dict[str, StrictNumber] | None = None
    aliases: dict[str, str] = {}
    containing: dict[str, str] = {}
    otherwise: StrictNumber | None = None
    waived: dict[FieldPath, FieldPath] = {}

    @model_validator(mode="after")
    def _is_usable(self) -> Self:
        if (needed := _NEEDS.get(self.type)) and not getattr(self, needed):
            raise ValueError(f"a metric of type {self.type} needs `{needed}`")
        for name in ("scale", "gpu_scale", "edges"):
            if any(low >= high for low, high in pairwise(getattr(self, name) or ())):
                raise ValueError(f'`{name}` must rise from left to right; direction = "desc" reverses a score')
        if self.type == "log_scale" and self.log_edges != sorted(set(self.log_edges)):
            raise ValueError("`midpoint` must lie between the ends of `scale`")
        if self.type == "score_mapping" and len(set((self.table or {}).values())) < 2:
            raise ValueError("`table` needs at least two different values")
        for alias, name in (*self.aliases.items(), *self.containing.items()):
            if name not in (self.table or {}):
                raise ValueError(
                    f"the alias {alias!r} names {name!r}, which `table` lacks.{suggestion(name, self.table or {})}"
                )
        self._check_inputs()
        return self

    def _check_inputs(self) -> None:
        kinds = tuple(FIELDS[path].kind for path in self.inputs)
        if self.operation != "value":
            if kinds != _INPUT_KINDS[self.operation] or self.type not in (
                "true_score",
                "scaled_score",
                "log_scale",
                "ranges",
            ):
                raise ValueError(f"{self.operation} takes the inputs that it has in `default`, and gives a number")
            if self.operation == "gpu_equivalent" and not (self.scale and self.gpu_scale):
                raise ValueError("gpu_equivalent needs `scale` and `gpu_scale`")
        elif self.type != "property_check":
            if len(kinds) > 1:
                raise ValueError(f"a metric of type {self.type} takes one input")
            if (kinds[0] == "text") != (_NEEDS.get(self.type) == "table"):
                raise ValueError(f"{self.inputs[0]} holds a value of kind {kinds[0]}, which {self.type} cannot score")

    @cached_property
    def log_edges(self) -> list[float]:
        """The values that a `log_scale` scores 0 and 1, and between them any that it scores a half."""
        low, high = self.scale or (0, 0)
        return [low, high] if self.midpoint is None else [low, self.midpoint, high]

    @property
    def unit(self) -> str:
        """The unit of its value."""
        if self.type == "property_check":
            return "share of fields filled"
        return "probability" if self.operation == "privacy_risk" else FIELDS[self.main_input].unit

    @property
    def main_input(self) -> str:
        """The field whose value it shows."""
        return self.inputs[self.operation == "privacy_spent"]

    @cached_property
    def entries(self) -> dict[str, float]:
        """The table and its aliases, by look-up key."""
        table = self.table or {}
        names = {name: name for name in table} | self.aliases
        return {name_key(written): table[name] for written, name in names.items()}

    def entry(self, name: object) -> float | None:
        """The table's entry for a name, such as a model's or an algorithm's."""
        key, table = name_key(name), self.table or {}
        by_part = (table[entry] for part, entry in self.containing.items() if name_key(part) in key)
        return self.entries[key] if key in self.entries else next(by_part, self.otherwise)


class Notion(_Node):
    """A weighted group of metrics, within a pillar."""

    weight: Weight = 1.0
    mean: Mean = "arithmetic"
    metrics: Annotated[dict[Identifier, Metric], Field(min_length=1)]


class Pillar(_Node):
    """One aspect of trust, such as privacy: a weighted group of notions."""

    weight: Weight = 1.0
    mean: Mean = "arithmetic"
    notions: Annotated[dict[Identifier, Notion], Field(min_length=1)]


class Profile(_Node):
    """A complete way of scoring: the pillars, and the rules for weights and for missing evidence."""

    format: Literal[1] = 1
    name: Annotated[str, Field(pattern=r"^[A-Za-z0-9][A-Za-z0-9._-]{0,63}$")]
    mean: Mean = "arithmetic"
    missing: Literal["skip", "zero", "unearned"] = "skip"
    evidence: Literal["declared", "observed"] = "declared"
    requires: FieldPath | None = None
    metric_weights: Literal["normalised", "as_given"] = "normalised"
    notion_weights: Literal["normalised", "as_given"] = "normalised"
    pillars: Annotated[dict[Identifier, Pillar], Field(min_length=1)]
    values: dict[FieldPath, Any] = {}

    @model_validator(mode="after")
    def _has_weight(self) -> Self:
        if not self.counted:
            raise ValueError("no metric counts: each has a weight of 0, or is in a notion or a pillar that has")
        return self

    @cached_property
    def counted(self) -> dict[MetricKey, Metric]:
        """The metrics that bear on the trust score. The others are only shown."""
        return {
            key: metric
            for key, metric in self.metrics.items()
            if metric.weight and self.pillars[key[0]].weight and self.pillars[key[0]].notions[key[1]].weight
        }

    @cached_property
    def fields(self) -> frozenset[str]:
        """The FactSheet fields that its scores depend on."""
        read = (path for one in self.metrics.values() for path in (*one.inputs, *one.waived.values()))
        return frozenset(filter(None, (*read, self.requires)))

    @field_validator("values")
    @classmethod
    def _parsed(cls, values: dict[str, Any]) -> dict[str, Any]:
        return {path: value for path in sorted(values) if (value := parse_value(path, values[path])) is not None}

    @cached_property
    def overrides(self) -> FactSheet:
        """The values that the profile fixes."""
        return {path: Evidence(value, "override") for path, value in self.values.items()}

    @cached_property
    def metrics(self) -> dict[MetricKey, Metric]:
        """Every metric, by pillar, notion and name."""
        return {
            (pillar_name, notion_name, name): metric
            for pillar_name, pillar in self.pillars.items()
            for notion_name, notion in pillar.notions.items()
            for name, metric in notion.metrics.items()
        }

    @cached_property
    def _scored_as(self) -> dict[str, list[str]]:
        names: dict[str, list[str]] = {}
        for key, metric in self.counted.items():
            if metric.type != "property_check" and metric.operation != "privacy_risk":
                names.setdefault(metric.main_input, []).append(key[2])
        return names

    def name_of(self, path: str) -> str:
        """What a reader knows a FactSheet field as: the metrics that score its value, or else its own name."""
        return " and ".join(self._scored_as.get(path) or [path.partition("/")[2]])

    def parametrised(self, overrides: FactSheet) -> "Profile":
        """A copy with the user's values built in. It has another name, so that its stored scores stand apart."""
        if not overrides:
            return self
        values = self.values | {path: evidence.value for path, evidence in overrides.items()}
        fields = dict(self.model_dump(exclude_defaults=True), values=values)
        return Profile.model_validate(
            fields | {"name": f"{self.name[:56]}-{Profile.model_validate(fields).version[:6]}"}
        )

    @cached_property
    def version(self) -> str:
        """A digest of everything that can change a score, so an edit cannot pass for the old profile."""
        notion = {"description": True, "metrics": {"__all__": {"description"}}}
        pillar = {"description": True, "notions": {"__all__": notion}}
        prose = {"name": True, "description": True, "pillars": {"__all__": pillar}}
        content = self.model_dump_json(exclude=prose, exclude_defaults=True)  # type: ignore[arg-type]
        return hashlib.sha256(content.encode()).hexdigest()[:12]
