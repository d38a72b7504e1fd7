"""One round's waiting: how long each machine worked and stood idle.

No two machines' clocks are ever compared, since they may be hours apart.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from fedgauge.model.layouts import FAILED, TRAINED
from fedgauge.model.readings import Reading
from fedgauge.model.rows import RoundRow


@dataclass(slots=True)
class Shift:
    """One machine's part in a round, with the sites that worked on it. Times are in seconds."""

    sites: list[Reading]
    is_identified: bool  # its sites said which machine they are on
    worked: float
    trains: bool  # it sent an update
    stays: bool  # until the round ends: it trains, or it is the server's
    waited: float


def shifts(row: RoundRow, readings: Sequence[Reading]) -> Iterator[Shift]:
    """The machines that reported any time in a round. A site that names no machine counts as one of its own."""
    by_machine: dict[str, list[Reading]] = {}
    alone = []
    for reading in readings:
        if reading.seconds and reading.machine and (name := reading.machine.stated.id):
            by_machine.setdefault(name, []).append(reading)
        elif reading.seconds:
            alone.append(reading)
    named = [(sites, _worked(sites)) for sites in by_machine.values()]
    slowest = max(
        max((site.seconds for site in alone if _stays(site)), default=0.0),
        max((worked for sites, worked in named if any(map(_stays, sites))), default=0.0),
    )

    # Sites that name no machine may be taking turns on one, and then the server's long round is no wait at all.
    for site in alone:
        stays = _stays(site)
        yield Shift([site], False, site.seconds, sends_update(site), stays, slowest - site.seconds if stays else 0.0)
    length = max(slowest, row.seconds or 0.0)
    for sites, worked in named:
        stays = any(map(_stays, sites))
        yield Shift(sites, True, worked, any(map(sends_update, sites)), stays, length - worked if stays else 0.0)


def sends_update(reading: Reading) -> bool:
    """Whether a site trained in its round, and did not drop out."""
    return reading.flags & (TRAINED | FAILED) == TRAINED


def _stays(reading: Reading) -> bool:
    return sends_update(reading) or reading.key.startswith("server/")


def _worked(sites: Sequence[Reading]) -> float:
    """How long at least one of a machine's sites was working."""
    in_turn = sum(site.seconds for site in sites)
    spans = [(start, end) for site in sites if site.machine for start, end in site.machine.spans.values()]
    return min(in_turn, _covered(spans) or in_turn)


def _covered(spans: Iterable[tuple[float, float]]) -> float:
    total = reached = 0.0
    for start, end in sorted(spans):
        if end > reached:
            total, reached = total + end - max(start, reached), end
    return total
