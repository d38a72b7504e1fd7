"""A round's stragglers: the sites that worked far longer than the rest, and what waiting for each of them cost."""

from array import array
from collections.abc import Iterable, Iterator
from statistics import median_low

from fedgauge.scoring.footprint.waiting import Shift, sends_update

# A straggler takes over this many times as long as the median site that trains.
STRAGGLER_FACTOR = 1.5

# How long after a round's start a site was done; its key, or None for a machine that sends no update; and the grams of
# each second of waiting from then on.
_Finish = tuple[float, str | None, float]


class _Finishes:
    """A round's finishes, kept as columns: as tuples, those of 100,000 sites take four times the memory."""

    def __init__(self, finishes: Iterable[_Finish]) -> None:
        self._seconds, self._sites, self._g_per_second = array("d"), list[str | None](), array("d")
        for seconds, site, g_per_second in finishes:
            self._seconds.append(seconds)
            self._sites.append(site)
            self._g_per_second.append(g_per_second)

    def __iter__(self) -> Iterator[_Finish]:
        return zip(self._seconds, self._sites, self._g_per_second, strict=True)


def stragglers(machines: Iterable[tuple[Shift, float]]) -> Iterator[tuple[str, float, float]]:
    """Each straggler's key, the seconds by which it held the round up, and the grams of that waiting.

    Each machine comes with the grams that it emits in a second of waiting. Each stretch of time is shared among the
    stragglers that are still working in it.
    """
    finishes = _Finishes(_finishes(machines))
    training = [seconds for seconds, site, _ in finishes if site]
    if len(training) < 2 or max(training) <= (limit := STRAGGLER_FACTOR * median_low(training)):
        return
    # The round could not have ended before the others had.
    since = max(seconds for seconds, site, _ in finishes if seconds <= limit or not site)
    waiting = sum(own for seconds, _, own in finishes if seconds <= since)
    late = sorted((seconds, site, own) for seconds, site, own in finishes if site and seconds > since)
    seconds = grams = 0.0
    for done, (until, site, own) in enumerate(late):
        each = (until - since) / (len(late) - done)
        seconds, grams = seconds + each, grams + each * waiting
        yield site, seconds, grams
        since, waiting = until, waiting + own


def _finishes(machines: Iterable[tuple[Shift, float]]) -> Iterator[_Finish]:
    for shift, idle in machines:
        if shift.trains:
            # A shared machine is done when its slowest site is. A faster one is done as much sooner as it worked less.
            *faster, (longest, last) = sorted((site.seconds, site.key) for site in shift.sites if sends_update(site))
            yield shift.worked, last, idle
            yield from ((max(0.0, shift.worked - longest + seconds), key, 0.0) for seconds, key in faster)
        elif shift.stays:
            yield shift.worked, None, idle
