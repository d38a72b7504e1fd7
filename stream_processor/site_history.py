"""A site's history of one value, such as its accuracy, as a list that is linked backwards through small keys.

An entry that arrives in order costs the same in any round. A late one visits the entries after it.
"""

from dataclasses import dataclass, field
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
    """One round in a site's history, with the entry before it, and the rounds of those after it in ascending order."""

    entry: Entry
    previous: Entry | None
    later_rounds: list[int]


def find_entry(state: State, history: str, round: int) -> EntryInHistory:
    """The entry of a round, made if there is none, with its neighbours."""

    def entry_of(number: int) -> Entry:
        return state.existing(f"entry/{number}/{history}", Entry)

    head = state.edit(f"history/{history}", _Head, _Head)
    later, at = [], head.last_round
    while at is not None and at > round:
        later.append(at)
        at = entry_of(at).previous_round
    if at != round:
        if later:
            entry_of(later[-1]).previous_round = round
        else:
            head.last_round = round
    entry = state.edit(f"entry/{round}/{history}", Entry, lambda: Entry(at))
    previous = state.read(f"entry/{entry.previous_round}/{history}", Entry) if entry.previous_round else None
    return EntryInHistory(entry, previous, later[::-1])
