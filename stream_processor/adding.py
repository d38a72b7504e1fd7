"""The third stage: adding a priced batch to the state of its rounds, sites and regions."""

from typing import Any

from fedgauge.model.events import (
    Accept,
    Batch,
    Caveat,
    Config,
    Dataset,
    Energy,
    Evaluation,
    EvidenceEvent,
    Finish,
    Grid,
    Hardware,
    Membership,
    Predictions,
    RoundEnd,
    RoundStart,
    Transfer,
    UnknownEvent,
    Updates,
)
from fedgauge.model.exact import ONE
from fedgauge.model.exact import add as add_amount
from fedgauge.model.layouts import FAILED, FINISHED, REPORTED, SELECTED
from fedgauge.model.pricing import Charge
from fedgauge.model.remarks import LOCAL_RESULT, PROTECTIONS, RESULTS
from fedgauge.model.rows import Acceptance
from fedgauge.model.site_round import SiteRound
from fedgauge.stream_processor.beginnings import recall_beginning, record_beginnings
from fedgauge.stream_processor.evidence import record_benefit, record_evidence, record_update
from fedgauge.stream_processor.open_federation import OpenFederation
from fedgauge.stream_processor.open_site import OpenSite
from fedgauge.stream_processor.records import FederationState, Order, RoundState
from fedgauge.stream_processor.selections import rank_late_selections, record_selection
from fedgauge.stream_processor.sites import SiteState

# The events that describe the sender's own work. The others are about the round, or are evidence.
OWN_WORK = frozenset({Grid, Hardware, Energy, Transfer})
# The events by which a server shows that a round is under way.
_ROUND_WORK = frozenset({RoundStart, RoundEnd, Energy, Transfer})
_ABOUT_THE_RUN = frozenset({UnknownEvent, Caveat, Accept, Config})
_ONLY_TAGS = frozenset({"type", "at", "round", "tags"})
# About so many events cost as much as a site's usual round.
_EVENTS_PER_WEIGHT = 8

_Other = EvidenceEvent | RoundStart | RoundEnd | Updates | Finish


def add(federation: OpenFederation, batch: Batch, charges: list[Charge]) -> None:
    """Add a batch's events, and then the energy and emissions that pricing found in them."""
    if batch.role == "server":
        recall_beginning(federation)
    _add_events(federation, batch)
    if federation.evidence:
        # By round, or each of many small statements could take the place of the same large one.
        for event, round, order in sorted(federation.evidence, key=lambda one: one[0].round):
            record_evidence(federation.state, batch, event, round, order)
        federation.evidence.clear()
    if charges:
        _add_charges(federation, federation.sites[batch.role][batch.node].changing, charges)
    record_beginnings(federation, batch)
    if federation.late_selections:
        rank_late_selections(federation)
    if len(batch.events) >= _EVENTS_PER_WEIGHT:
        federation.state.weight += len(batch.events) // _EVENTS_PER_WEIGHT


def _add_events(federation: OpenFederation, batch: Batch) -> None:
    """Add a batch's events. It tests their types directly, since `match` takes five times as long."""
    number, work, is_named, is_server = 0, None, batch.name is not None, batch.role == "server"
    event: Any  # mypy cannot rule a type out by `is`
    for position, event in enumerate(batch.events):
        if (kind := type(event)) in _ABOUT_THE_RUN and not _add_to_run(federation.totals, batch, event):
            continue
        at = event.at.timestamp()
        if event.round != number:
            number, work = event.round, None
            round = federation.rounds.get(number) or federation.round(number, at)
            round.arrivals += 1
        if is_server and kind in _ROUND_WORK:
            round.server_at = max(at, round.server_at or at)
        if kind not in OWN_WORK:
            _add_other(federation, batch, event, round, (at, batch.stream, batch.seq, position))
            continue
        if (times := round.times) is None or not (times[0] and times[1] <= at <= times[2]):
            round.see_time(at, True)
        if work is None or is_named:
            work = _reported_work(federation, batch, round, at)
        if kind is Grid:
            work.add_grid(event, at)
        elif kind is Hardware:
            work.add_hardware(event, at, federation.ratings.used(event))


def _add_to_run(totals: FederationState, batch: Batch, event: UnknownEvent | Caveat | Accept | Config) -> bool:
    """Add what an event says of the whole run, and return whether it says something of its round too."""
    if isinstance(event, UnknownEvent):
        totals.ignored_events += 1
    elif isinstance(event, Caveat):
        totals.add_caveat(event.text, None if event.whole_run else batch.name or batch.node, event.round)
    elif isinstance(event, Accept):
        totals.accept(Acceptance(event.round, event.incident))
    elif event.tags:
        totals.add_tags(event.tags, event.at.timestamp())
        return not event.model_fields_set <= _ONLY_TAGS  # which may come days later, and must not lengthen a round
    return isinstance(event, Config)


def _add_charges(federation: OpenFederation, work_by_round: dict[int, SiteRound], charges: list[Charge]) -> None:
    event: Any  # mypy cannot rule a type out by `is`
    for event, grid, hardware, price, kwh, grams in charges:
        number = event.round
        work = work_by_round[number]
        # A grid or hardware event of another round stands in where this round has none.
        if grid is not None and grid.round != number:
            work.add_grid(grid, grid.at.timestamp())
        if type(event) is Energy:
            if hardware is not None and hardware.round != number:
                work.add_hardware(hardware, hardware.at.timestamp(), federation.ratings.used(hardware))
            work.add_energy(event, price, kwh, grams)
            if work.machine and hardware and hardware.machine and hardware.machine.id:
                work.machine.add_span(event)
            phase, size = event.phase, 0
        else:
            work.add_transfer(event, price, kwh, grams)
            phase, size = event.direction, event.bytes
        key = (number, price.region, phase)
        amounts = federation.regional.get(key) or federation.open_region(*key)
        amounts[0] += kwh
        amounts[1] += grams
        amounts[2] += size


def _add_other(federation: OpenFederation, batch: Batch, event: _Other, round: RoundState, order: Order) -> None:
    round.see_time(order[0], not isinstance(event, Finish))
    if batch.role == "server" and not isinstance(event, Finish):  # which an operator sends too
        federation.totals.add_server(batch.node, batch.name, order[0])
    match event:
        case RoundStart():
            round.active = True
            if batch.role == "server":
                round.started_at = max(order[0], round.started_at or 0.0)
            clients = federation.sites["client"]
            for node in event.selected:
                site = clients.get(node) or federation.site("client", node, round)
                work = federation.work(site, round)
                if not work.flags & SELECTED:
                    work.flags |= SELECTED
                    _count_once(federation, site.state, round, "new_selected")
                    record_selection(federation, site, round)
        case RoundEnd():
            round.active = round.ended = True
            if batch.role == "server":
                round.ended_at = max(order[0], round.ended_at or 0.0)
            round.dropouts_listed |= event.complete
            for node in event.failed:
                federation.work(federation.site("client", node, round), round).flags |= FAILED
        case Updates():
            for node, flags in event.flags.items():
                record_update(federation.work(federation.site("client", node, round), round), flags, round)
        case Finish() if batch.role == "peer":
            _reported_work(federation, batch, round, order[0]).flags |= FINISHED
        case Finish():
            round.finished = True
            round.finished_at = max(order[0], round.finished_at or 0.0)
            round.finished_or_later |= event.or_later
        case _:
            if batch.role != "server":
                _add_to_sender(federation, batch, event, round, order[0])
            federation.evidence.append((event, round, order))


def _add_to_sender(
    federation: OpenFederation, batch: Batch, event: EvidenceEvent, round: RoundState, at: float
) -> None:
    """Keep with a site's own round the evidence that is about that site."""
    if isinstance(event, Dataset | Evaluation | Predictions | Membership):
        # A client that is never selected is still one of the federation's.
        sender = _sender(federation, batch, round, at)
        work = federation.work(sender, round)
        _count_once(federation, sender.state, round, "new_clients")
        if isinstance(event, Evaluation) and not event.initial:
            for name in (*RESULTS, LOCAL_RESULT):
                if name in event.unusable:
                    work.remark().add_result(name, at, None)
                elif (value := getattr(event, name)) is not None:
                    work.remark().add_result(name, at, value)
            if work.remarks:
                record_benefit(federation.state, work, round)
    elif isinstance(event, Config):
        for name in PROTECTIONS:
            if (is_on := getattr(event, name)) is not None:
                federation.work(_sender(federation, batch, round, at), round).remark().add_protection(name, is_on)


def _reported_work(federation: OpenFederation, batch: Batch, round: RoundState, at: float) -> SiteRound:
    """The sender's work in a round, marked as one in which it has reported."""
    if batch.name is not None or (sender := federation.sites[batch.role].get(batch.node)) is None:
        sender = _sender(federation, batch, round, at)
    work = sender.changing.get(round.round) or federation.work(sender, round)
    if not work.flags & REPORTED:
        work.flags |= REPORTED
        round.active = True
        if work.role != "server":
            _count_once(federation, sender.state, round, "new_clients")
    return work


def _sender(federation: OpenFederation, batch: Batch, round: RoundState, at: float) -> OpenSite:
    """The sender's site, under the latest name that it has shown."""
    site = federation.site(batch.role, batch.node, round)
    if batch.name is not None:
        name = (at, batch.name)
        site.state.name = max(name, site.state.name or name)
    return site


def _count_once(federation: OpenFederation, site: SiteState, round: RoundState, key: str) -> None:
    """Count a site in its first round only, which makes the number of distinct sites a plain sum."""
    first = site.first_rounds.get(key)
    if first is None or round.round < first:
        site.first_rounds[key] = round.round
        add_amount(round.sums, key, ONE)
        if first is not None:
            add_amount(federation.state.existing(f"round/{first}", RoundState).sums, key, -ONE)
