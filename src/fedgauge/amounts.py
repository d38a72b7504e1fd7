"""Amounts and times as text, each in the unit that suits it."""

from collections.abc import Sequence
from datetime import UTC, datetime

Units = Sequence[tuple[str, float]]

GRAMS: Units = (("t", 1e6), ("kg", 1e3), ("g", 1.0), ("mg", 1e-3), ("µg", 1e-6))
KWH: Units = (("MWh", 1e3), ("kWh", 1.0), ("Wh", 1e-3), ("mWh", 1e-6), ("µWh", 1e-9))
BYTES: Units = (("TB", 1e12), ("GB", 1e9), ("MB", 1e6), ("kB", 1e3), ("bytes", 1.0))


def scaled(value: float, units: Units) -> str:
    """An amount with four digits, in the largest of the units that it fills."""
    unit, size = next(((unit, size) for unit, size in units if value >= size), units[-1])
    return f"{value / size:.4g} {unit}"


def iso_time(seconds: float) -> str:
    """A Unix time in ISO 8601, in UTC and to the second."""
    return datetime.fromtimestamp(seconds, UTC).isoformat(timespec="seconds").replace("+00:00", "Z")
