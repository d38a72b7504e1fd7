"""One round's waiting: how long each machine worked and stood idle.

No two machines' clocks are ever compared, since they may be hours apart.
"""

from collections.abc import Iterable, Sequence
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
    waited: float = 0.0


def shifts(row: RoundRow, readings: Sequence[Reading]) -> list[Shift]:
    """The machines that reported any time in a round. A site that names no machine counts as one of its own."""
    by_machine: dict[str, list[Reading]] = {}
    found = []
    for reading in readings:
        if reading.seconds and reading.machine and (name := reading.machine.stated.id):
            by_machine.setdefault(name, []).append(reading)
        elif reading.seconds:
            trains = sends_update(reading)
            found.append(Shift([reading], False, reading.seconds, trains, trains or _serves(reading)))
    for sites in by_machine.values():
        trains = any(map(sends_update, sites))
        found.append(Shift(sites, True, _worked(sites), trains, trains or any(map(_serves, sites))))

    staying = [shift for shift in found if shift.stays]
    slowest = max((shift.worked for shift in staying), default=0.0)
    for shift in staying:
        # Sites that name no machine may be taking turns on one, and then the server's long round is no wait at all.
        shift.waited = max(slowest, (shift.is_identified and row.seconds) or 0.0) - shift.worked
    return found


def sends_update(reading: Reading) -> bool:
    """Whether a site trained in its round, and did not drop out."""
    return reading.flags & (TRAINED | FAILED) == TRAINED


def _serves(reading: Reading) -> bool:
    return reading.key.startswith("server/")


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
