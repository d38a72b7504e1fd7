"""Amounts and times as text, each in the unit that suits it."""

from collections.abc import Sequence
from datetime import UTC, datetime
from decimal import Decimal

Units = Sequence[tuple[str, float]]

GRAMS: Units = (("t", 1e6), ("kg", 1e3), ("g", 1.0), ("mg", 1e-3), ("µg", 1e-6))
KWH: Units = (("MWh", 1e3), ("kWh", 1.0), ("Wh", 1e-3), ("mWh", 1e-6), ("µWh", 1e-9))
BYTES: Units = (("TB", 1e12), ("GB", 1e9), ("MB", 1e6), ("kB", 1e3), ("bytes", 1.0))

# By the unit of a FactSheet field: the units to write it in, and how many of their base it is.
SCALED: dict[str, tuple[Units, int]] = {
    "kWh": (KWH, 1),
    "g CO2e": (GRAMS, 1),
    "kg CO2e": (GRAMS, 1000),
    "bytes": (BYTES, 1),
}


def number(value: float, digits: int = 4) -> str:
    """A number with a few digits, or whole from 1,000 up. Only the absurdly large or small has an exponent."""
    if not 1e-9 <= abs(value) < 1e15:
        return f"{value:.{digits}g}"
    return f"{value:,.0f}" if abs(value) >= 1000 else f"{Decimal(f'{value:.{digits}g}'):,f}"


def scaled(value: float, units: Units) -> str:
    """An amount with four digits, in the largest of the units that it fills."""
    unit, size = next(((unit, size) for unit, size in units if value >= size), units[-1])
    return f"{number(value / size)} {unit}"


def figure(value: float, unit: str) -> str:
    """A FactSheet's number as text: an amount in the unit that suits it, a share in per cent, and the rest bare."""
    if unit in SCALED and value:
        units, size = SCALED[unit]
        return scaled(size * value, units)
    return f"{number(100 * value)}%" if unit.startswith("share") else number(value)


def iso_time(seconds: float) -> str:
    """A Unix time in ISO 8601, in UTC and to the second."""
    return datetime.fromtimestamp(seconds, UTC).isoformat(timespec="seconds").replace("+00:00", "Z")
