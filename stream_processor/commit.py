"""The last stage: writing a federation's changed state to its store, and making a row of each change."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from fedgauge.model.exact import ONE, add_all
from fedgauge.model.layouts import add_figures
from fedgauge.model.phases import PHASE_KEYS
from fedgauge.model.rows import AggregateRow, PackedRow, PartRow, RoundRow
from fedgauge.model.seals import mark
from fedgauge.stream_processor.deleted_runs import deleted_before
from fedgauge.stream_processor.open_federation import OpenFederation
from fedgauge.stream_processor.open_site import ROUNDS_PER_PAGE, AddedFigures
from fedgauge.stream_processor.records import FederationState, RegionState, RoundState
from fedgauge.stream_processor.sites import SiteState

# A row within its federation: its kind; its round, or None for a total; and its key.
RowName = tuple[str, int | None, str]


class Rewrite(NamedTuple):
    """A request to have some rows written again, although they have not changed."""

    federation: str | None
    rows: list[RowName]


def commit(federation: OpenFederation, give_way: Callable[[], None] = lambda: None) -> list[AggregateRow]:
    """Save a federation's state, and return every row that changed."""
    rows: list[AggregateRow] = [*federation.rejected]
    state, name = federation.state, federation.name
    totals = federation.totals
    if totals.is_empty:  # only leftovers or a Rewrite have come, which must not bring a deleted run back
        state.delete("federation")
    if name is None or totals.is_empty:
        state.save()
        return rows
    if deleted := deleted_before(state):
        totals.deleted_at, totals.left_out = deleted.at, deleted.left_out

    added: dict[int, AddedFigures] = {number: defaultdict(list) for number in federation.rounds}
    changing = (site for sites in federation.sites.values() for site in sites.values() if site.changing)
    sums_of = {site.state.number: site.close(name, added, rows) for site in changing}
    for number, round in federation.rounds.items():
        give_way()
        add_figures(round.sums, added[number])
        add_figures(round.sums, federation.replaced[number], -1)
    for (number, region, phase), (kwh, grams, size) in federation.regional.items():
        give_way()
        sums = dict(zip(PHASE_KEYS[phase], (kwh, grams, size * ONE), strict=True))
        for key in (f"region/all/{region}", f"region/{number}/{region}"):
            add_all(state.existing(key, RegionState).sums, sums)

    for round in state.edited(RoundState):
        give_way()
        rows.append(row := round.row(name))
        if totals.marks:
            before, round.mark = round.mark, mark(row)
            totals.marks.add(round.round, round.mark - before)

    for value in state.save():
        give_way()
        if type(value) is SiteState:
            rows.append(value.row(name, sums_of.get(value.number)))
        elif type(value) is RegionState or type(value) is FederationState:
            rows.append(value.row(name))
    return rows


def reopen_rows(federation: OpenFederation, names: Iterable[RowName]) -> None:
    """Have the commit return these rows as they stand. Unknown ones are left out."""
    state = federation.state
    for kind, number, key in names:
        if kind == "round":
            state.keep(f"round/{number}", RoundState)
        elif kind == "region":
            state.keep(f"region/{number or 'all'}/{key}", RegionState)
        elif kind == "site" and (known := state.keep(f"site/{key}", SiteState)):
            if number is None or state.read(f"round/{number}", RoundState) is None:
                continue
            site = federation.site(known.role, known.node, federation.round(number, 0))
            if number not in site.changing and (work := site.reopen(number, federation.replaced[number])):
                site.changing[number] = work
                state.weight += 1


def names_in(keys: Iterable[str]) -> list[RowName]:
    """The rows that a federation's state holds under these keys, by round. A site need not have each round named."""

    def names(kind: str, rest: str) -> Iterator[RowName]:
        number, _, key = rest.partition("/")
        if kind == "federation":
            yield kind, None, ""
        elif kind == "site":
            yield kind, None, rest
        elif kind in ("round", "region"):
            yield kind, None if number == "all" else int(number), key
        elif kind == "work":
            first = int(number) * ROUNDS_PER_PAGE
            yield from (("site", round, key) for round in range(max(1, first), first + ROUNDS_PER_PAGE))

    found = (name for key in keys for name in names(*key.partition("/")[::2]))
    return sorted(found, key=lambda name: name[1] or 0)


def name_of(row: AggregateRow) -> RowName:
    """The name by which a Rewrite asks for a row."""
    if isinstance(row, PackedRow):
        return "site", row.round, row.key
    if isinstance(row, PartRow):
        return row.dimension, row.round, row.key
    # Every commit writes the federation's own row, and a dead letter never changes.
    return ("round", row.round, "") if isinstance(row, RoundRow) else ("federation", None, "")


def first_changed(rows: Iterable[AggregateRow]) -> dict[str, int]:
    """For each federation, the round from which its scores are out of date."""
    first: dict[str, int] = {}
    for row in rows:
        if isinstance(row, RoundRow):
            first[row.federation] = min(row.round, first.get(row.federation, row.round))
    return first
