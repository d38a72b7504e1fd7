"""What every source of a federation's totals offers."""

from typing import NamedTuple, Protocol


class Totals(NamedTuple):
    """A source's answer. None is what it does not know.

    Everything that was delivered over `lag_seconds` ago is counted. With `has_spool`, so is everything that was spooled
    before the source was asked.
    """

    energy_kwh: float = 0.0
    emissions_g: float = 0.0
    round: int = 0
    lag_seconds: float | None = None
    has_spool: bool = False
    kwh_per_byte: float | None = None
    budget_g: float | None = None
    budget_spent: bool | None = None


class Source(Protocol):
    """A place from which a federation's totals can be read."""

    def read(self) -> Totals:
        """Read them, and keep no connection or file open. Raises FedgaugeError."""
