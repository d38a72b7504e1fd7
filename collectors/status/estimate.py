"""Joining the federation's totals, as last read, with what this process has published since. Pure code.

The totals hold some of this process's batches, and no source says which. But they hold none that was published after
they were read, and all that were delivered long enough before. That bounds the *rest*: what the federation has emitted
besides this process. The rest only grows, so its best lower bound so far stands, and nothing is counted twice.
"""

from typing import Any, NamedTuple

from fedgauge.collectors.published import Published, Usage
from fedgauge.collectors.status.totals import Totals


class Known(NamedTuple):
    """The latest totals, the monotonic time at which they were asked for, and the rest's kWh and grams."""

    totals: Totals
    asked_at: float
    attempt: int
    kwh_per_byte: float
    rest: tuple[float, float]


def learn(
    earlier: Known | None, totals: Totals, asked_at: float, own: Published, counted: Usage | None, kwh_per_byte: float
) -> Known:
    """What is known after a read. `own` is from after it, and `counted` is the part of that which is surely in it."""
    price = kwh_per_byte if totals.kwh_per_byte is None else totals.kwh_per_byte
    if earlier is None or earlier.attempt != own.attempt or earlier.kwh_per_byte != price:
        before = (0.0, 0.0)
    elif totals.energy_kwh < earlier.totals.energy_kwh * (1 - 1e-9):  # deleted, or being replayed
        before = (-float("inf"), -float("inf"))
    else:
        before = earlier.rest
    read, at_most, at_least = totals[:2], own.begun.priced(price), (counted or Usage()).priced(price)
    kwh, grams = (max(read[i] - at_most[i], min(before[i], read[i] - at_least[i])) for i in (0, 1))
    return Known(totals, asked_at, own.attempt, price, (kwh, grams))


def status_of(
    own: Published,
    known: Known | None,
    *,
    reason: str | None,
    now: float,
    kwh_per_byte: float,
    budget_g: float | None,
    first_round: int,
) -> dict[str, Any]:
    """The result of `Collector.status`. `kwh_per_byte` and `budget_g` are the collector's own settings."""
    totals = known.totals if known else Totals()
    is_whole = known is not None
    own_kwh, own_grams = own.begun.priced(known.kwh_per_byte if known else kwh_per_byte)
    rest_kwh, rest_grams = known.rest if known else (0.0, 0.0)
    kwh, grams = rest_kwh + own_kwh, max(0.0, rest_grams + own_grams)
    budget = min((one for one in (budget_g, totals.budget_g) if one is not None), default=None)

    spent = None
    if budget is not None and (grams > budget or totals.budget_spent):
        spent = True
    elif budget is not None and is_whole:
        spent = False
    remaining = 0.0 if spent else budget - grams if budget is not None and is_whole else None
    round = max(own.round, totals.round)
    return {
        "covers": "federation" if is_whole else "process",
        "emissions_g": grams if kwh > 0 else None,
        "energy_kwh": kwh if kwh > 0 else None,
        "round": round - 1 + first_round if round and kwh > 0 else None,
        "budget_g": budget,
        "remaining_g": remaining,
        "budget_spent": spent,
        "age_seconds": now - known.asked_at + (totals.lag_seconds or 0.0) if known else None,
        "reason": reason,
    }
