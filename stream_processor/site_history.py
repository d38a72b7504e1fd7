"""A site's history of one value, such as its accuracy, as a list that is linked backwards through small keys.

An entry that arrives in order costs the same in any round. A late one must find the entry after it, and looks both
back from the last entry and up from its own round. So it visits few keys, unless both ways are long.
"""

from bisect import bisect_left
from dataclasses import dataclass, field
from operator import neg
from typing import NamedTuple

from fedgauge.model.exact import ExactSums
from fedgauge.stream_processor.records import Order
from fedgauge.stream_processor.state import State


@dataclass(slots=True)
class Entry:
    """The value that a site reported in one round."""

    previous_round: int | None
    order: Order | None = None
    value: ExactSums = field(default_factory=dict)


@dataclass(slots=True)
class _Head:
    last_round: int | None = None


class EntryInHistory(NamedTuple):
    """One round in a site's history, with the entry before it, and the round of the one after it."""

    entry: Entry
    previous: Entry | None
    next_round: int | None


def find_entry(state: State, history: str, round: int) -> EntryInHistory:
    """The entry of a round, made if there is none, with its neighbours."""
    head, key = state.edit(f"history/{history}", _Head, _Head), f"entry/{round}/{history}"
    if head.last_round is None or round >= head.last_round:
        following, at, head.last_round = None, head.last_round, round
    else:
        following = _next_round(state, history, head.last_round, round)
        if (at := state.required(f"entry/{following}/{history}", Entry).previous_round) != round:
            state.existing(f"entry/{following}/{history}", Entry).previous_round = round
    if at != round and (walked := state.walked.get(history)) and round > walked[-1]:
        walked.insert(bisect_left(walked, -round, key=neg), round)
    entry = state.edit(key, Entry, lambda: Entry(at))
    previous = state.read(f"entry/{entry.previous_round}/{history}", Entry) if entry.previous_round else None
    return EntryInHistory(entry, previous, following)


def _next_round(state: State, history: str, last: int, round: int) -> int:
    """The lowest round of a history that is above `round`, as `last` is."""
    walked, probed = state.walked.setdefault(history, [last]), round
    while walked[-1] > round:
        probed += 1
        if state.read(f"entry/{probed}/{history}", Entry):
            return probed
        if (earlier := state.required(f"entry/{walked[-1]}/{history}", Entry).previous_round) is None:
            break
        walked.append(earlier)
    return walked[bisect_left(walked, -round, key=neg) - 1]
