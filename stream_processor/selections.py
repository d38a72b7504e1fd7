"""The sum of each site's selections squared, from which scoring finds how evenly the clients are chosen.

A site's k-th selection adds 2k - 1 to its round. A late one moves each later one up a rank, which changes its round.
"""

from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field

from fedgauge.model.exact import ONE, add
from fedgauge.model.rows import site_key
from fedgauge.stream_processor.open_federation import OpenFederation
from fedgauge.stream_processor.open_site import OpenSite
from fedgauge.stream_processor.records import RoundState
from fedgauge.stream_processor.sites import SELECTIONS_KEPT, SiteState
from fedgauge.stream_processor.state import State

_SQUARES = "selection_squares"
_PER_CHUNK = 32


@dataclass(slots=True)
class _Chunk:
    rounds: list[int] = field(default_factory=list)


def record_selection(federation: OpenFederation, site: OpenSite, round: RoundState) -> None:
    """Note that a site was selected in a round. A late selection waits for `rank_late_selections`."""
    state = site.state
    if state.selections and round.round < state.selections[-1]:
        federation.late_selections[site].append(round.round)
        return
    state.selections.append(round.round)
    rank = state.chunks * _PER_CHUNK + len(state.selections)
    add(round.sums, _SQUARES, (2 * rank - 1) * ONE)
    if len(state.selections) >= SELECTIONS_KEPT + _PER_CHUNK:
        _put_away(federation.state, state)


def rank_late_selections(federation: OpenFederation) -> None:
    """Rank a batch's late selections together, so that each site's history and each later round is visited once."""
    changes = Counter[int]()
    moved: defaultdict[int, Counter[int]] = defaultdict(Counter)  # by a number of ranks, the sites moved in each round
    for site, late in federation.late_selections.items():
        _merge(federation.state, site.state, sorted(late), changes, moved)
    federation.late_selections.clear()
    for ranks, sites_by_round in moved.items():
        for number, sites in sites_by_round.items():
            changes[number] += 2 * ranks * sites
    for number, change in changes.items():
        add(federation.existing_round(number).sums, _SQUARES, change * ONE)


def _merge(
    state: State, site: SiteState, late: list[int], changes: Counter[int], moved: Mapping[int, Counter[int]]
) -> None:
    pieces = [site.selections]
    while site.chunks and late[0] < pieces[-1][0]:
        site.chunks -= 1
        pieces.append(_chunk(state, site).rounds)
    known = [round for piece in reversed(pieces) for round in piece]
    places = [bisect_left(known, round) for round in late]
    for count, (round, place, end) in enumerate(zip(late, places, [*places[1:], len(known)], strict=True), 1):
        changes[round] += 2 * (site.chunks * _PER_CHUNK + place + count) - 1
        if place < end:
            moved[count].update(known[place:end])
    site.selections = sorted(known + late)
    _put_away(state, site)


def _put_away(state: State, site: SiteState) -> None:
    """Move a site's older selections into chunks, so that its own state stays small."""
    rounds, start = site.selections, 0
    while len(rounds) - start >= SELECTIONS_KEPT + _PER_CHUNK:
        _chunk(state, site).rounds = rounds[start : start + _PER_CHUNK]
        site.chunks += 1
        start += _PER_CHUNK
    del rounds[:start]


def _chunk(state: State, site: SiteState) -> _Chunk:
    return state.edit(f"selections/{site.chunks}/{site_key(site.role, site.node)}", _Chunk, _Chunk)
