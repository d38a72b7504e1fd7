"""Folds one federation's batches into rows. Both runtimes call this, and nothing else aggregates."""

import hashlib
from dataclasses import dataclass

from fedgauge.errors import FormatError
from fedgauge.events import (
    Batch,
    Dataset,
    Energy,
    Evaluation,
    Event,
    Finish,
    Grid,
    Hardware,
    Invalid,
    Role,
    RoundEnd,
    RoundStart,
    Transfer,
    UnknownEvent,
)
from fedgauge.hardware_refs.processors import Catalogue
from fedgauge.series import AggregateRow, RejectedRow
from fedgauge.stream_processor.evidence import record_evidence, record_selection
from fedgauge.stream_processor.exact import ONE, ExactSums, add, add_all, difference
from fedgauge.stream_processor.pricing import InForce
from fedgauge.stream_processor.records import (
    FederationState,
    RegionState,
    RoundState,
    SiteState,
    site_key,
    site_round_row,
    stamp,
)
from fedgauge.stream_processor.site_round import Priced, SiteRound
from fedgauge.stream_processor.state import STATE_VERSION, State, Store
from fedgauge.stream_processor.streams import admit


@dataclass(slots=True)
class _Seen:
    """Marks a dead letter as counted."""


@dataclass(slots=True)
class _Touched:
    """A site-round in this commit, with what it had added to the sums before."""

    work: SiteRound
    site: SiteState
    round: RoundState
    before: ExactSums


class Aggregator:
    """Lives for one commit: `add` any number of records, then `finish`.

    `federation` is None for the records that name none. `received_at` is the log's Unix time for a record.
    It dates only what has no time of its own, and is the same on a replay.
    """

    def __init__(
        self, federation: str | None, store: Store, kwh_per_byte: float, received_at: float, catalogue: Catalogue
    ) -> None:
        self._catalogue = catalogue
        self._name = federation
        self._state = State(store)
        self._kwh_per_byte = kwh_per_byte
        self._touched: dict[str, _Touched] = {}
        self._rejected: list[AggregateRow] = []
        self._totals = self._state.edit("federation", FederationState, lambda: FederationState(int(received_at)))
        if self._totals.version != STATE_VERSION:
            raise FormatError(f"The processor's state of {federation!r}", self._totals.version, STATE_VERSION)

    def add(self, record: Batch | Invalid, received_at: float) -> None:
        if isinstance(record, Invalid):
            self._reject(record, received_at)
        elif (missing := admit(self._state, record.stream, record.seq)) is None:
            self._totals.repeated += 1
        else:
            self._totals.batches += 1
            self._totals.missing += missing
            self._totals.last_received_at = max(received_at, self._totals.last_received_at)
            if missing > 0:
                self._totals.last_loss_at = received_at
            self._count(record)

    def finish(self) -> list[AggregateRow]:
        """Write the state to the store, and return every row that changed."""
        rows, name = self._rejected, self._name
        if name is None:
            self._state.save()
            return rows
        for touched in self._touched.values():
            self._settle(touched)
            rows.append(site_round_row(name, touched.work, touched.site.number))
        for value in self._state.save():
            if isinstance(value, FederationState | RoundState | RegionState | SiteState):
                rows.append(value.row(name))
        return rows

    def _reject(self, record: Invalid, received_at: float) -> None:
        digest = hashlib.sha256(record.payload).hexdigest()[:32]
        if self._state.read(f"rejected/{digest}", _Seen) is None:
            self._state.edit(f"rejected/{digest}", _Seen, _Seen)
            self._totals.rejected += 1
            self._totals.last_loss_at = received_at
            stamp_ns = stamp(int(received_at), int(digest, 16))
            self._rejected.append(RejectedRow(self._name, digest, record.reason, record.payload, stamp_ns))

    def _count(self, batch: Batch) -> None:
        grids, hardware = InForce(batch, Grid), InForce(batch, Hardware)
        for position, event in enumerate(batch.events):
            if isinstance(event, UnknownEvent):
                self._totals.ignored_events += 1
                continue
            round = self._round(event)
            match event:
                case Energy():
                    work = self._own(batch, event, round)
                    if used := hardware.at(event.round, event.at, position):
                        work.see_hardware(used, self._catalogue)
                    self._to_region(round, work.see_energy(event, grids.at(event.round, event.at, position)))
                case Transfer():
                    grid = grids.at(event.round, event.at, position)
                    self._to_region(round, self._own(batch, event, round).see_transfer(event, grid, self._kwh_per_byte))
                case Grid():
                    self._own(batch, event, round).see_grid(event)
                case Hardware():
                    self._own(batch, event, round).see_hardware(event, self._catalogue)
                case RoundStart():
                    round.active = True
                    for node in event.selected:
                        self._touch("client", node, round).work.selected = True
                case RoundEnd():
                    round.active = round.ended = True
                    round.roll_called |= event.complete
                    for node in event.failed:
                        self._touch("client", node, round).work.failed = True
                case Finish() if batch.role == "peer":
                    self._own(batch, event, round).finished = True
                case Finish():
                    round.finished = True
                case _:
                    if isinstance(event, Dataset | Evaluation) and batch.role != "server":
                        # A client that is never selected is still one of the federation's.
                        self._join(self._known(batch, event, round).site, round, "new_clients")
                    order = (event.at.timestamp(), batch.stream, batch.seq, position)
                    record_evidence(self._state, batch, event, round, order)

    def _round(self, event: Event) -> RoundState:
        at = event.at.timestamp()
        round = self._state.edit(f"round/{event.round}", RoundState, lambda: RoundState(event.round, int(at)))
        round.see_time(at, is_work=not isinstance(event, Finish))
        return round

    def _own(self, batch: Batch, event: Event, round: RoundState) -> SiteRound:
        """The sender's own work in a round."""
        work = self._known(batch, event, round).work
        work.reported = round.active = True
        return work

    def _known(self, batch: Batch, event: Event, round: RoundState) -> _Touched:
        touched = self._touch(batch.role, batch.node, round)
        if batch.name is not None:
            name = (event.at.timestamp(), batch.name)
            touched.site.name = max(name, touched.site.name or name)
        return touched

    def _touch(self, role: Role, node: str, round: RoundState) -> _Touched:
        site_id = site_key(role, node)
        key = f"work/{round.round}/{site_id}"
        if key not in self._touched:
            totals = self._totals

            def new_site() -> SiteState:
                totals.sites += 1
                return SiteState(role, node, totals.sites, stamp(round.second, totals.sites))

            def new_work() -> SiteRound:
                return SiteRound(role, node, round.round, self._part_stamp(round))

            site = self._state.edit(f"site/{site_id}", SiteState, new_site)
            work = self._state.edit(key, SiteRound, new_work)
            self._touched[key] = _Touched(work, site, round, work.sums())
        return self._touched[key]

    def _part_stamp(self, round: RoundState) -> int:
        self._totals.round_parts += 1
        return stamp(round.second, self._totals.round_parts)

    def _to_region(self, round: RoundState, priced: Priced) -> None:
        region, totals = priced.region, self._totals

        def new_region() -> RegionState:
            totals.regions += 1
            return RegionState(region, None, totals.regions, stamp(round.second, totals.regions))

        whole = self._state.edit(f"region/all/{region}", RegionState, new_region)
        part = self._state.edit(
            f"region/{round.round}/{region}",
            RegionState,
            lambda: RegionState(region, round.round, whole.number, self._part_stamp(round)),
        )
        add_all(whole.sums, priced.sums)
        add_all(part.sums, priced.sums)

    def _settle(self, touched: _Touched) -> None:
        work, site = touched.work, touched.site
        change = difference(work.sums(), touched.before)
        add_all(touched.round.sums, change)
        add_all(site.sums, change)
        site.follow(work)
        if work.role != "server" and work.reported:
            self._join(site, touched.round, "new_clients")
        if "selected" in change:
            self._join(site, touched.round, "new_selected")
            record_selection(self._state, site_key(site.role, site.node), touched.round)

    def _join(self, site: SiteState, round: RoundState, key: str) -> None:
        """Count a site in its first round only, which makes the number of distinct sites a plain sum."""
        first = site.first_rounds.get(key)
        if first is None or round.round < first:
            site.first_rounds[key] = round.round
            add(round.sums, key, ONE)
            if first is not None:
                add(self._state.existing(f"round/{first}", RoundState).sums, key, -ONE)
