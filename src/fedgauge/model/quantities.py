"""The kinds of quantity that nodes report as evidence, and how the reports of each kind become one value.

The table of FactSheet fields names each quantity once. From there it becomes a field of its event, the processor
stores it, and the FactSheet reads it back.
"""

from collections.abc import Callable, Mapping
from types import MappingProxyType
from typing import Any, Literal, NamedTuple

from fedgauge.model.pointwise import pointwise
from fedgauge.model.run_state import RunState, observed_clients, of_clients
from fedgauge.model.sums import Sums
from fedgauge.model.values import Amount, Share

EventType = Literal["config", "model", "dataset", "evaluation", "probe"]

# Rounding in sums of changes leaves a variance of about 1e-16 where there is none.
_NO_VARIANCE = 1e-13

# The stored fact, in place of a number, of a result that could not be used.
UNUSABLE = "NaN or out of range"


class Evidence(NamedTuple):
    """A FactSheet field's value, and where it came from. `sources` gives the shares behind a source of `mixed`.

    The last two qualify it for a profile that goes by what is observed. `shown` is the share of the sites or rounds
    that it covers, and 0 for a value that earns nothing yet. `counts_as` is the range that is scored in its place.
    """

    value: Any
    source: str
    sources: Mapping[str, float] = MappingProxyType({})
    shown: float = 1.0
    counts_as: tuple[float, float] | None = None


class Unusable(NamedTuple):
    """The reason why a field has no value, although its evidence was sent."""

    reason: str


# What a reader finds in a run. None means that nothing was reported.
Finding = Evidence | Unusable | None
# Works out one field from a run, and from the sums of the scope that is being scored.
Reader = Callable[[RunState, Sums], Finding]
# What a report shows beside a value, such as how many rows it rests on. It never runs on columns.
Details = Callable[[RunState, Sums], dict[str, Any]]


class Quantity:
    """One value that an event may carry. Calling it reads its combined value from a run.

    Args:
        name: Its key in stored rows, so it must never change.
        event: The type of event that carries it.
        kind: Its type and limits, from `fedgauge.model.values`, or `bool`.
        key: Its field in the event, and the collector's argument. By default, `name`.
        sender: Whose reports count, if not everyone's. A site is a client or a peer.
    """

    def __init__(
        self,
        name: str,
        event: EventType,
        kind: Any,
        *,
        key: str | None = None,
        sender: Literal["server", "site"] | None = None,
    ) -> None:
        self.name, self.event, self.kind, self.key, self.sender = name, event, kind, key or name, sender
        self._source = "declared" if event == "config" else "measured"

    def __call__(self, run: RunState, scope: Sums) -> Finding:
        if (value := run.facts.get(self.name)) is None:
            return None
        return (
            self._unusable if self.event == "evaluation" and isinstance(value, str) else Evidence(value, self._source)
        )

    @property
    def _unusable(self) -> Unusable:
        return Unusable(f"the latest {self.key} is {UNUSABLE}")


class Latest(Quantity):
    """A fact that holds until a later report replaces it."""


class Lowest(Quantity):
    """A fact for which the lowest report holds, whenever it came."""


class Highest(Quantity):
    """A fact for which the highest report holds, whenever it came."""


class RoundMean(Quantity):
    """The mean of the reports in the latest round that has any. It has no value if one of them is unusable."""


class ProbeMean(RoundMean):
    """A probe's mean result in the latest round that has any. A failure in a later round withdraws it."""

    def __init__(self, name: str) -> None:
        super().__init__(name, "probe", Amount)

    def __call__(self, run: RunState, scope: Sums) -> Finding:
        result = run.facts.get(self.name)
        return Unusable(f"the last probe failed: {result}") if isinstance(result, str) else super().__call__(run, scope)


class SiteMean(Quantity):
    """The mean of each site's latest report of a share, such as its accuracy. `Spread` reads how much they differ.

    A site whose latest report is unusable is left out. If all of the latest round's are, there is no value: the
    others' are then of an earlier model.
    """

    def __init__(self, name: str, event: EventType) -> None:
        super().__init__(name, event, Share, sender="site")
        self.usable_fact, self.unusable_sum = f"{name}.usable", f"{name}.unusable"

    def __call__(self, run: RunState, scope: Sums) -> Finding:
        if run.cumulative.get(self.unusable_sum) and not (run.facts[self.usable_fact] and self.count_and_total(run)[0]):
            return self._unusable
        count, total = self.count_and_total(run)
        return Evidence(min(1.0, total / count), self._source, shown=of_clients(run, count)) if count else None

    def count_and_total(self, run: RunState) -> tuple[float, float]:
        """The number of sites that have reported, and the sum of their values, without any residue of rounding."""
        sums = run.cumulative
        total = sums.get(f"{self.name}.sum", 0.0)
        all_zero = not sums.get(f"{self.name}.above_zero") or total < 1e-9
        return sums.get(f"{self.name}.n", 0), 0.0 if all_zero else total


class Spread:
    """Reads the coefficient of variation of a SiteMean's values. It counts as what silent sites could make it."""

    def __init__(self, quantity: SiteMean) -> None:
        self.quantity = quantity

    def __call__(self, run: RunState, scope: Sums) -> Finding:
        if not isinstance(mean := self.quantity(run, scope), Evidence):
            return mean
        name, (count, total) = self.quantity.name, self.quantity.count_and_total(run)
        if not total:
            return Unusable(f"every client's {name} is 0")
        if count <= 1:
            return Unusable(f"only one client has reported its {name}")
        squares, silent = run.cumulative.get(f"{name}.squares", 0.0), observed_clients(run.cumulative) - count
        ends = _variation_with(silent, count, total, squares) if silent > 0 else None
        return Evidence(variation(count, total, squares), "measured", counts_as=ends)


def _variation_with(more: float, count: float, total: float, squares: float) -> tuple[float, float]:
    """The least and the most that the coefficient of variation of some shares can be, with this many more."""
    # It is least when the others all have one value, and most when this many of them have 1 and the rest 0.
    alike = squares / total
    ones = pointwise(min, pointwise(max, total - 2 * squares, 0.0), more)
    return (
        pointwise(variation, count + more, total + more * alike, squares + more * alike**2),
        pointwise(variation, count + more, total + ones, squares + ones),
    )


def variation(count: float, total: float, squares: float) -> float:
    """The coefficient of variation: the population standard deviation over the mean, capped at 1."""
    excess = count * squares / total**2 - 1
    spread: float = min(1.0, excess**0.5) if excess > _NO_VARIANCE else 0.0
    return spread
