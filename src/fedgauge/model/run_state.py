"""A federation as it stood after one round, which is all that a FactSheet is filled from."""

from collections.abc import Mapping
from dataclasses import dataclass

from fedgauge.model.sums import Sums
from fedgauge.model.values import Scalar


@dataclass(frozen=True, slots=True)
class ClassTotals:
    """The federation's samples per class, reduced to the number of classes, the sum and the sum of squares."""

    classes: int
    samples: int
    squares: int


@dataclass(frozen=True, slots=True)
class RunState:
    """The sums and facts of a run, up to and including one round.

    A score's *scope* is one of its two sums: `cumulative` covers every round, and `window` the last few.
    """

    cumulative: Sums
    window: Sums
    facts: Mapping[str, Scalar]
    classes: ClassTotals | None  # None if there are too many
    first_at: float
    last_at: float
    last_round: int  # the highest round with any work in it


def observed_clients(sums: Sums) -> int:
    """The number of distinct clients that have reported, or that were selected if those are more.

    It is not their union, since nodes without a shared key go by two names.
    """
    return round(max(sums.get("new_clients", 0), sums.get("new_selected", 0)))


def of_clients(run: RunState, sites: float) -> float:
    """The share of the observed clients that this many sites are."""
    known = observed_clients(run.cumulative)
    return sites / known if sites < known else 1.0
