"""A round's stragglers: the sites that worked far longer than the rest, and what waiting for each of them cost."""

from collections.abc import Iterable, Iterator
from statistics import median_low
from typing import NamedTuple

from fedgauge.scoring.footprint.waiting import Shift, sends_update

# A straggler takes over this many times as long as the median site that trains.
STRAGGLER_FACTOR = 1.5


class Finish(NamedTuple):
    """How long after a round's start a site was done, and what is emitted in each second of waiting from then on.

    `site` is None for a machine that sends no update.
    """

    seconds: float
    site: str | None
    g_per_second: float


def stragglers(machines: Iterable[tuple[Shift, float]]) -> Iterator[tuple[str, float, float]]:
    """Each straggler's key, the seconds by which it held the round up, and the grams of that waiting.

    Each machine comes with the grams that it emits in a second of waiting. Each stretch of time is shared among the
    stragglers that are still working in it.
    """
    finishes = list(_finishes(machines))
    training = [one.seconds for one in finishes if one.site]
    if len(training) < 2 or max(training) <= (limit := STRAGGLER_FACTOR * median_low(training)):
        return
    # The round could not have ended before the others had.
    since = max(one.seconds for one in finishes if one.seconds <= limit or not one.site)
    waiting = sum(one.g_per_second for one in finishes if one.seconds <= since)
    late = sorted((one.seconds, one.site, one.g_per_second) for one in finishes if one.site and one.seconds > since)
    seconds = grams = 0.0
    for done, (until, site, own) in enumerate(late):
        each = (until - since) / (len(late) - done)
        seconds, grams = seconds + each, grams + each * waiting
        yield site, seconds, grams
        since, waiting = until, waiting + own


def _finishes(machines: Iterable[tuple[Shift, float]]) -> Iterator[Finish]:
    for shift, idle in machines:
        if shift.trains:
            # A shared machine is done when its slowest site is. A faster one is done as much sooner as it worked less.
            *faster, (longest, last) = sorted((site.seconds, site.key) for site in shift.sites if sends_update(site))
            yield Finish(shift.worked, last, idle)
            yield from (Finish(max(0.0, shift.worked - longest + seconds), key, 0.0) for seconds, key in faster)
        elif shift.stays:
            yield Finish(shift.worked, None, idle)
