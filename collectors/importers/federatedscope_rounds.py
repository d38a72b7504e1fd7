"""Which round and which client each row of FederatedTrust's emissions.csv belongs to. The file says neither.

The server's aggregation closes each round, and clients write their row and their result in the same order.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import count

from fedgauge.collectors.importers.federatedscope_files import EnergyRow, Gap
from fedgauge.collectors.importers.federatedscope_results import Result

Line = EnergyRow | Gap


def in_rounds(lines: Sequence[Line], trainings: Sequence[Result]) -> list[EnergyRow]:
    """The rows, each with its round and its place among that round's clients, also where lines were lost."""
    stretches: list[list[Line]] = [[]]
    for line in lines:
        stretches[-1].append(line)
        if isinstance(line, EnergyRow) and (line.role, line.phase) == ("server", "aggregation"):
            stretches.append([])
    intact = [_clients(stretch) for stretch in stretches[:-1] if not any(isinstance(each, Gap) for each in stretch)]
    size = max([*intact, *Counter(result.state for result in trainings).values()], default=0)
    rounds = (round for stretch in stretches for round in _split(stretch, size))
    return [row for number, round in enumerate(rounds, 1) for row in _placed(round, number, size)]


def _clients(lines: Sequence[Line]) -> int:
    return sum(isinstance(line, EnergyRow) and line.role == "client" for line in lines)


def _split(stretch: Sequence[Line], size: int) -> Iterator[Sequence[Line]]:
    """Cut the lines up to an aggregation at each gap that hides another. No round has over `size` clients, if known.

    Such a gap goes to both rounds, since it may hide clients of either.
    """
    start, gaps = 0, [(i, line) for i, line in enumerate(stretch) if isinstance(line, Gap)]
    for (i, gap), end in zip(gaps, [*(i for i, _ in gaps[1:]), len(stretch)], strict=False):
        # What is left of an aggregation may also be a stray piece of a row that is whole elsewhere.
        is_named = gap.names_server and i + 1 - start + gap.names_client > max(size, 1)
        if i > start - gap.names_client and (is_named or 0 < size < _clients(stretch[start:end])):
            yield stretch[max(start - 1, 0) : i + 1]
            start = i + 1
    yield stretch[max(start - 1, 0) :]


def _placed(round: Sequence[Line], number: int, size: int) -> Iterator[EnergyRow]:
    place, missing = 0, size - _clients(round)
    for line in round:
        if isinstance(line, EnergyRow):
            place += line.role == "client"
            yield replace(line, round=number, place=place)
        elif missing > 0:
            place, missing = place + 1, missing - 1


def clients_of(rows: Sequence[EnergyRow], trainings: Sequence[Result], *, is_damaged: bool) -> list[int] | None:
    """The client behind each row, and 0 for the server. None unless the sample counts confirm it.

    In damaged files a row takes the nearest result that has its count, or else another client that has.
    """
    waiting: dict[int, dict[int, Result]] = defaultdict(dict)  # by round and place
    for result in trainings:
        waiting[result.state + 1][len(waiting[result.state + 1]) + 1] = result
    found: dict[int, int] = {}
    for i, row in enumerate(rows):
        if row.role == "client":
            results = waiting[row.round]
            places = sorted(results, key=lambda place: abs(place - row.place)) if is_damaged else [row.place]
            if place := next((place for place in places if place in results and _fits(row, results[place])), None):
                found[i] = results.pop(place).client or 0
    unmatched = [i for i, row in enumerate(rows) if row.role == "client" and i not in found]
    if unmatched and not (is_damaged and len(unmatched) <= len(found)):
        return None
    for i in unmatched:
        taken = {client for other, client in found.items() if rows[other].round == rows[i].round}
        alike = (result.client for result in trainings if result.client not in taken and _fits(rows[i], result))
        known = {*found.values(), *(result.client for result in trainings)}
        found[i] = next(alike, None) or next(number for number in count(1) if number not in known)
    return [found.get(i, 0) for i in range(len(rows))]


def _fits(row: EnergyRow, result: Result) -> bool:
    return row.samples in (None, result.figures["train_total"])
