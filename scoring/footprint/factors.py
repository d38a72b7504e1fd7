"""Factors, and the products of them that add up to a footprint. A statement prints both, so its sum can be redone."""

import math
from collections.abc import Iterable
from typing import Literal, NamedTuple, get_args

Part = Literal["computing", "communication", "idle", "embodied"]
PARTS: tuple[Part, ...] = get_args(Part)


class Range(NamedTuple):
    """A figure with its low and its high scenario."""

    low: float
    value: float
    high: float

    @classmethod
    def total(cls, ranges: Iterable["Range"]) -> "Range":
        """The sum of some ranges, scenario by scenario."""
        return cls(*map(math.fsum, zip((0, 0, 0), *ranges, strict=True)))


class Factor(NamedTuple):
    """A number in the calculation. `low` and `high` are its values in the scenarios of those names."""

    name: str
    low: float
    value: float
    high: float
    unit: str
    source: str

    @classmethod
    def spread(cls, name: str, value: float, unit: str, source: str, by: tuple[float, float] = (1, 1)) -> "Factor":
        """A factor whose scenarios are its value times the two numbers in `by`."""
        return cls(name, value * by[0], value, value * by[1], unit, source)


class Term(NamedTuple):
    """Some grams of one part: the product of `factors`, divided by `divisor` if there is one.

    `assumption` names what it rests on, if that is an assumption of ours and not the sites' word.
    """

    part: Part
    name: str
    factors: tuple[Factor, ...]
    divisor: Factor | None = None
    assumption: str | None = None

    @property
    def grams(self) -> Range:
        """Its grams in each scenario."""
        low, value, high = (1, 1, 1) if self.divisor is None else self.divisor[1:4]
        return Range(
            math.prod(factor.low for factor in self.factors) / low,
            math.prod(factor.value for factor in self.factors) / value,
            math.prod(factor.high for factor in self.factors) / high,
        )
