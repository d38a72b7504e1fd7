"""Sums in fixed point.

Floating-point addition depends on order, so two replays of one log could differ in the last digits, and
taking a share out again would leave a residue. Integers have neither fault.
"""

from collections.abc import Mapping

# Resolves 1e-29 kWh, far below the last digit of any reading.
ONE = 1 << 96
_SCALE = float(ONE)

ExactSums = dict[str, int]


def exact(value: float) -> int:
    return int(value * _SCALE)


def add(sums: ExactSums, key: str, amount: int) -> None:
    """A zero is stored as no key, so that sums are equal however they came about."""
    if total := sums.get(key, 0) + amount:
        sums[key] = total
    else:
        sums.pop(key, None)


def add_all(sums: ExactSums, amounts: Mapping[str, int]) -> None:
    for key, amount in amounts.items():
        add(sums, key, amount)


def difference(after: ExactSums, before: ExactSums) -> ExactSums:
    change = dict(after)
    for key, amount in before.items():
        add(change, key, -amount)
    return change


def rounded(sums: ExactSums) -> dict[str, float]:
    return {key: sums[key] / ONE for key in sorted(sums)}
