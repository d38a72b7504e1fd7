"""Sums in fixed point.

Floating-point addition depends on order, so two replays of one log could differ in the last digits, and
taking a share out again would leave a residue. Integers have neither fault.
"""

from collections.abc import Mapping, Sequence
from itertools import repeat
from typing import Annotated

from pydantic import PlainSerializer, PlainValidator

# Resolves 1e-29 kWh, far below the last digit of any reading.
ONE = 1 << 96
SCALE = float(ONE)

ExactSums = dict[str, int]


def exact(value: float) -> int:
    """A number in fixed point."""
    return int(value * SCALE)


def add(sums: ExactSums, key: str, amount: int) -> None:
    """Add one amount. A zero is stored as no key, so that sums are equal however they came about."""
    if total := sums.get(key, 0) + amount:
        sums[key] = total
    else:
        sums.pop(key, None)


def add_all(sums: ExactSums, amounts: Mapping[str, int], times: int = 1) -> None:
    """Add several amounts, each multiplied by `times`."""
    for key, amount in amounts.items():
        if total := sums.get(key, 0) + times * amount:
            sums[key] = total
        else:
            sums.pop(key, None)


def difference(after: ExactSums, before: ExactSums) -> ExactSums:
    """What must be added to `before` to give `after`."""
    change = dict(after)
    add_all(change, before, -1)
    return change


def rounded(sums: ExactSums) -> dict[str, float]:
    """The sums as floats. Each is rounded once, in the conversion, since the scale is a power of two."""
    return {key: amount / SCALE for key, amount in sorted(sums.items()) if amount}


def packed(sums: ExactSums) -> tuple[str, str]:
    """The sums as two strings: the keys, and the amounts in hexadecimal. As JSON they take ten times as long."""
    return " ".join(sums), "%x " * len(sums) % tuple(sums.values())


def unpacked(stored: Sequence[str]) -> ExactSums:
    """The reverse of `packed`."""
    return dict(zip(stored[0].split(), map(int, stored[1].split(), repeat(16)), strict=True))


StoredSums = Annotated[ExactSums, PlainValidator(unpacked), PlainSerializer(packed)]
