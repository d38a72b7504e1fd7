"""Folds one federation's batches into rows. Both runtimes call this, and nothing else aggregates."""

import hashlib
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from fedgauge.errors import FormatError
from fedgauge.hardware_refs.processors import Catalogue
from fedgauge.model.events import (
    MAX_NODES_PER_BATCH,
    MAX_NODES_PER_FEDERATION,
    Batch,
    Config,
    Dataset,
    Energy,
    Evaluation,
    Finish,
    Grid,
    Hardware,
    Invalid,
    Model,
    Probe,
    Role,
    RoundEnd,
    RoundStart,
    Transfer,
    UnknownEvent,
    nodes_named,
)
from fedgauge.model.exact import ONE, add, add_all
from fedgauge.model.rows import AggregateRow, PartRow, RejectedRow, RoundRow
from fedgauge.model.site_round import FAILED, FINISHED, REPORTED, SELECTED, SiteRound, Tally, add_tally, region_sums
from fedgauge.stream_processor.evidence import record_evidence, record_selection
from fedgauge.stream_processor.open_site import OpenSite
from fedgauge.stream_processor.pricing import InForce, Placed
from fedgauge.stream_processor.ratings import Ratings
from fedgauge.stream_processor.records import FederationState, Order, RegionState, RoundState, stamp
from fedgauge.stream_processor.sites import PackedRow, SiteState, site_key
from fedgauge.stream_processor.state import STATE_VERSION, State, Store
from fedgauge.stream_processor.streams import admit

Row = AggregateRow | PackedRow

_Other = Config | Model | Dataset | Evaluation | Probe | RoundStart | RoundEnd | Finish
_SITE_WEIGHT, _ROUND_WEIGHT = 5, 10
_OWN_WORK = frozenset({Grid, Hardware, Energy, Transfer})

# A row within its federation: its kind; its round, or None for a total; and its key.
RowName = tuple[str, int | None, str]


def name_of(row: Row) -> RowName:
    if isinstance(row, PackedRow):
        return "site", row.round, row.key
    if isinstance(row, PartRow):
        return row.dimension, row.round, row.key
    # Every commit writes the federation's own row, and a dead letter never changes.
    return ("round", row.round, "") if isinstance(row, RoundRow) else ("federation", None, "")


@dataclass(slots=True)
class _Seen:
    """Marks a dead letter as counted."""


class Aggregator:
    """Lives for one commit: `add` any number of records, then `finish`.

    `federation` is None for the records that name none. `received_at` is the log's Unix time for a record.
    It dates only what has no time of its own, and is the same on a replay. Serial numbers are given out as events
    are read, and never in `finish`, so that a replay that commits elsewhere stamps each row as before.
    """

    def __init__(
        self, federation: str | None, store: Store, kwh_per_byte: float, received_at: float, catalogue: Catalogue
    ) -> None:
        self._name, self._store, self._kwh_per_byte = federation, store, kwh_per_byte
        self._ratings = Ratings(catalogue)
        self._state = State(store)
        self._rounds: dict[int, RoundState] = {}
        self._sites: dict[Role, dict[str, OpenSite]] = {"client": {}, "server": {}, "peer": {}}
        # By round, what the site-rounds that are being changed had added before.
        self._taken: defaultdict[int, Tally] = defaultdict(dict)
        # By round, region and phase: energy, emissions and bytes.
        self._priced: dict[tuple[int, str, str], list[int]] = {}
        self._rejected: list[Row] = []
        # What it holds in memory, in site-rounds.
        self.weight = 0
        self._totals = self._state.edit("federation", FederationState, lambda: FederationState(int(received_at)))
        if self._totals.version != STATE_VERSION:
            raise FormatError(f"The processor's state of {federation!r}", self._totals.version, STATE_VERSION)

    def add(self, record: Batch | Invalid, received_at: float) -> None:
        totals = self._totals
        if isinstance(record, Invalid):
            self._reject(record, received_at)
        elif totals.sites >= MAX_NODES_PER_FEDERATION - MAX_NODES_PER_BATCH and self._overfills(record):
            reason = f"the federation would have over {MAX_NODES_PER_FEDERATION:,} nodes: give each one a lasting name"
            self._reject(Invalid(record.model_dump_json(exclude_unset=True).encode(), reason, self._name), received_at)
        elif (missing := admit(self._state, record.stream, record.seq)) is None:
            totals.repeated += 1
        else:
            totals.batches += 1
            totals.missing += missing
            if received_at > totals.last_received_at:
                totals.last_received_at = received_at
            if missing > 0:
                totals.last_loss_at = received_at
            self._count(record)

    def rewrite(self, names: Iterable[RowName]) -> None:
        """Have `finish` return these rows although they have not changed. Unknown ones are left out."""
        for kind, round, key in names:
            if kind == "round":
                self._state.keep(f"round/{round}", RoundState)
            elif kind == "region":
                self._state.keep(f"region/{round or 'all'}/{key}", RegionState)
            elif kind == "site" and (known := self._state.keep(f"site/{key}", SiteState)):
                if round is None or self._state.read(f"round/{round}", RoundState) is None:
                    continue
                site = self._site(known.role, known.node, self._rounds.get(round) or self._round(round, 0))
                if round not in site.changing and (work := site.reopen(round, self._taken[round])):
                    site.changing[round] = work
                    self.weight += 1

    def finish(self) -> list[Row]:
        """Write the state to the store, and return every row that changed."""
        rows, name = self._rejected, self._name
        if name is None:
            self._state.save()
            return rows
        tallies: dict[int, Tally] = {number: {} for number in self._rounds}
        for sites in self._sites.values():
            for site in sites.values():
                if site.changing:
                    rows += site.close(name, tallies)
        for number, round in self._rounds.items():
            add_tally(round.sums, tallies[number])
            add_tally(round.sums, self._taken[number], -1)
        for (number, region, phase), amounts in self._priced.items():
            sums = region_sums(phase, *amounts)
            for span in ("all", number):
                add_all(self._state.existing(f"region/{span}/{region}", RegionState).sums, sums)
        for value in self._state.save():
            if isinstance(value, (SiteState, RegionState, RoundState, FederationState)):
                rows.append(value.row(name))
        return rows

    def _overfills(self, batch: Batch) -> bool:
        keys = {site_key("client", node) for node in nodes_named(batch)}
        if batch.role != "server" or any(type(event) in _OWN_WORK for event in batch.events):
            keys.add(site_key(batch.role, batch.node))
        new = sum(self._state.read(f"site/{key}", SiteState) is None for key in keys)
        return self._totals.sites + new > MAX_NODES_PER_FEDERATION

    def _reject(self, record: Invalid, received_at: float) -> None:
        digest = hashlib.sha256(record.payload).hexdigest()[:32]
        if self._state.read(f"rejected/{digest}", _Seen) is None:
            self._state.edit(f"rejected/{digest}", _Seen, _Seen)
            self._totals.rejected += 1
            self._totals.last_loss_at = received_at
            stamp_ns = stamp(int(received_at), int(digest, 16))
            self._rejected.append(RejectedRow(self._name, digest, record.reason, record.payload, stamp_ns))

    def _count(self, batch: Batch) -> None:
        """Nearly every event passes through here, so it asks for types directly: `match` takes five times as long."""
        grids: list[Placed[Grid]] = []
        hardware: list[Placed[Hardware]] = []
        uses: list[tuple[float, int, Any, SiteRound]] = []
        name, number, work = batch.name, 0, None
        event: Any  # mypy cannot rule a type out by `is`
        for position, event in enumerate(batch.events):
            if type(event) is UnknownEvent:
                self._totals.ignored_events += 1
                continue
            at = event.at.timestamp()
            if event.round != number:
                number, work = event.round, None
                round = self._rounds.get(number) or self._round(number, at)
            if type(event) not in _OWN_WORK:
                self._count_other(batch, event, round, (at, batch.stream, batch.seq, position))
                continue
            round.see_time(at, True)
            if work is None or name is not None:
                work = self._own(batch, round, at)
            if type(event) is Grid:
                work.see_grid(event, at)
                grids.append((at, position, event))
            elif type(event) is Hardware:
                work.see_hardware(event, at, self._ratings.used(event))
                hardware.append((at, position, event))
            else:
                uses.append((at, position, event, work))

        # A collector's batch has at most one of each, and then there is nothing to choose.
        choice = (InForce(grids), InForce(hardware)) if len(grids) > 1 or len(hardware) > 1 else None
        placed, machine = grids[0] if grids else None, hardware[0] if hardware else None
        for at, position, use, work in uses:
            number, grid = work.round, None
            if choice is not None:
                placed, machine = choice[0].at(number, at, position), choice[1].at(number, at, position)
            if placed is not None and (grid := placed[2]).round != number:
                work.see_grid(placed[2], placed[0])
            if type(use) is Energy:
                if machine is not None and machine[2].round != number:
                    work.see_hardware(machine[2], machine[0], self._ratings.used(machine[2]))
                region, phase, kwh, grams, size = work.see_energy(use, grid)
            else:
                region, phase, kwh, grams, size = work.see_transfer(use, grid, self._kwh_per_byte)
            amounts = self._priced.get((number, region, phase)) or self._open_region(number, region, phase)
            amounts[0] += kwh
            amounts[1] += grams
            amounts[2] += size

    def _count_other(self, batch: Batch, event: _Other, round: RoundState, order: Order) -> None:
        round.see_time(order[0], not isinstance(event, Finish))
        match event:
            case RoundStart():
                round.active = True
                for node in event.selected:
                    site = self._site("client", node, round)
                    work = site.changing.get(round.round) or self._open_work(site, round)
                    if not work.flags & SELECTED:
                        work.flags |= SELECTED
                        self._join(site.state, round, "new_selected")
                        record_selection(self._state, site.state, round)
            case RoundEnd():
                round.active = round.ended = True
                round.roll_called |= event.complete
                for node in event.failed:
                    site = self._site("client", node, round)
                    (site.changing.get(round.round) or self._open_work(site, round)).flags |= FAILED
            case Finish() if batch.role == "peer":
                self._own(batch, round, order[0]).flags |= FINISHED
            case Finish():
                round.finished = True
            case _:
                if isinstance(event, Dataset | Evaluation) and batch.role != "server":
                    # A client that is never selected is still one of the federation's.
                    self._known(batch, round, order[0])
                    self._join(self._sites[batch.role][batch.node].state, round, "new_clients")
                record_evidence(self._state, batch, event, round, order)

    def _round(self, number: int, at: float) -> RoundState:
        self.weight += _ROUND_WEIGHT
        round = self._rounds[number] = self._state.edit(
            f"round/{number}", RoundState, lambda: RoundState(number, int(at))
        )
        return round

    def _own(self, batch: Batch, round: RoundState, at: float) -> SiteRound:
        """The sender's own work in a round."""
        work = self._known(batch, round, at)
        if not work.flags & REPORTED:
            work.flags |= REPORTED
            round.active = True
            if work.role != "server":
                self._join(self._sites[work.role][batch.node].state, round, "new_clients")
        return work

    def _known(self, batch: Batch, round: RoundState, at: float) -> SiteRound:
        site = self._sites[batch.role].get(batch.node) or self._site(batch.role, batch.node, round)
        if batch.name is not None:
            name = (at, batch.name)
            site.state.name = max(name, site.state.name or name)
        return site.changing.get(round.round) or self._open_work(site, round)

    def _site(self, role: Role, node: str, round: RoundState) -> OpenSite:
        if (site := self._sites[role].get(node)) is None:
            totals = self._totals

            def new_site() -> SiteState:
                totals.sites += 1
                return SiteState(role, node, totals.sites, stamp(round.second, totals.sites))

            state = self._state.edit(f"site/{site_key(role, node)}", SiteState, new_site)
            site = self._sites[role][node] = OpenSite(state, self._store)
            self.weight += _SITE_WEIGHT
        return site

    def _open_work(self, site: OpenSite, round: RoundState) -> SiteRound:
        number = round.round
        work = site.reopen(number, self._taken[number]) if number <= site.state.highest_round else None
        work = site.changing[number] = work or SiteRound(site.state.role, number, self._part_stamp(round))
        self.weight += 1
        return work

    def _part_stamp(self, round: RoundState) -> int:
        self._totals.round_parts += 1
        return stamp(round.second, self._totals.round_parts)

    def _open_region(self, number: int, region: str, phase: str) -> list[int]:
        round, totals = self._rounds[number], self._totals

        def new_region() -> RegionState:
            totals.regions += 1
            return RegionState(region, None, totals.regions, stamp(round.second, totals.regions))

        def new_part() -> RegionState:
            return RegionState(region, number, whole.number, self._part_stamp(round))

        whole = self._state.edit(f"region/all/{region}", RegionState, new_region)
        self._state.edit(f"region/{number}/{region}", RegionState, new_part)
        return self._priced.setdefault((number, region, phase), [0, 0, 0])

    def _join(self, site: SiteState, round: RoundState, key: str) -> None:
        """Count a site in its first round only, which makes the number of distinct sites a plain sum."""
        first = site.first_rounds.get(key)
        if first is None or round.round < first:
            site.first_rounds[key] = round.round
            add(round.sums, key, ONE)
            if first is not None:
                add(self._state.existing(f"round/{first}", RoundState).sums, key, -ONE)
