"""Storing the evidence for the pillars other than sustainability, as the table of FactSheet fields describes it.

Figures over each site's *latest* value are not sums of events. They are stored as each round's change, so
that adding up the rounds still gives them, and the FactSheet needs no value per site.
"""

import math
from collections.abc import Iterable, Iterator
from functools import cache
from typing import Any

from fedgauge.model.events import Batch, Dataset, Evaluation, EvidenceEvent, Membership, Predictions, Probe
from fedgauge.model.exact import ONE, ExactSums, add_all, difference, exact
from fedgauge.model.facts import PROBES
from fedgauge.model.fields import CLASSES, QUANTITIES
from fedgauge.model.pooling import share_of_membership, share_of_predictions
from fedgauge.model.quantities import UNUSABLE, Quantity, RoundMean, SiteMean
from fedgauge.model.remarks import LOCAL_RESULT
from fedgauge.model.rows import site_key
from fedgauge.model.site_round import SiteRound
from fedgauge.stream_processor.records import ANY_TIME, Order, RoundState
from fedgauge.stream_processor.site_history import find_entry
from fedgauge.stream_processor.state import State

# Taken off the time of an initial result, so that every other of its round is later.
_AGES = 1e10
# A few counts may replace those of 10,000 classes.
_AMOUNTS_PER_WEIGHT = 50
# The flags of an update that can spoil the model. One that is idle or copied only fails to help.
_HARMFUL = frozenset({"broken", "scaled", "opposed"})


def record_evidence(state: State, batch: Batch, event: EvidenceEvent, round: RoundState, order: Order) -> None:
    """Store each quantity that an event carries, in the way of its kind."""
    is_initial = isinstance(event, Evaluation | Probe | Predictions | Membership) and event.initial
    if is_initial:
        order = (order[0] - _AGES, *order[1:])
    if isinstance(event, Probe):
        _record_probe(event, round, order)
        return
    site = site_key(batch.role, batch.node)
    if isinstance(event, Predictions | Membership):
        if batch.role != "server":
            _record_predictions(state, site, event, round, order)
        return
    unusable = event.unusable if isinstance(event, Evaluation) and not is_initial else ()
    for quantity in _carried(event.type, "server" if batch.role == "server" else "site"):
        value: Any = UNUSABLE if quantity.key in unusable else getattr(event, quantity.key)
        if value is None:
            continue
        if isinstance(quantity, SiteMean):
            _record_share(state, site, quantity, value, round, order)
            if not is_initial:
                round.record_whether_any(quantity.usable_fact, value is not UNUSABLE)
        elif isinstance(quantity, RoundMean) and value is not UNUSABLE:
            round.add_to_mean(quantity.name, value, is_initial=is_initial)
        elif quantity.name != LOCAL_RESULT:
            round.record_fact(quantity.name, value, order)
    if isinstance(event, Dataset) and batch.role != "server":
        _record_classes(state, site, event, round, order)


def record_benefit(state: State, work: SiteRound, round: RoundState) -> None:
    """Count whether the shared model is as good for a site as its own, once a round has both results."""
    remarks = work.remark()
    if {"accuracy", LOCAL_RESULT} <= remarks.results.keys():
        shared, own = remarks.result("accuracy"), remarks.result(LOCAL_RESULT)
        sums = {} if shared is None or own is None else {"benefit.n": ONE, "benefit.sum": ONE * (shared >= own)}
        for changed, change in _replace(state, f"benefit/{work.key}", round, ANY_TIME, sums):
            add_all(changed.sums, change)


def record_update(work: SiteRound, flags: Iterable[str], round: RoundState) -> None:
    """Note the flags of a site's update, and count it once in its round, however often it is checked."""
    remarks = work.remark()
    before = _update_counts(remarks.update_flags)
    remarks.add_update_flags(flags)
    add_all(round.sums, difference(_update_counts(remarks.update_flags), before))


def _update_counts(flags: list[str] | None) -> ExactSums:
    if flags is None:
        return {}
    harmful = not _HARMFUL.isdisjoint(flags)
    return {"updates.checked": ONE, "updates.flagged": ONE * bool(flags), "updates.harmful": ONE * harmful}


@cache
def _carried(event: str, sender: str) -> list[Quantity]:
    return [one for one in QUANTITIES if one.event == event and one.sender in (sender, None)]


def _record_probe(event: Probe, round: RoundState, order: Order) -> None:
    if event.probe not in PROBES:
        return
    if event.value is None:
        round.record_fact(event.probe, event.reason or "it gave no reason", order)
    else:
        round.add_to_mean(event.probe, event.value, is_initial=event.initial)


def _record_predictions(
    state: State, site: str, event: Predictions | Membership, round: RoundState, order: Order
) -> None:
    if isinstance(event, Membership):
        shares = {"membership": share_of_membership(event)}
    else:
        shares = (
            {"predictions": {}, "membership": {}} if event.unusable else {"predictions": share_of_predictions(event)}
        )
    for name, share in shares.items():
        for changed, change in _replace(state, f"{name}/{site}", round, order, share):
            changed.pool_predictions(change)


def _record_share(state: State, site: str, quantity: SiteMean, value: Any, round: RoundState, order: Order) -> None:
    if value is UNUSABLE:
        sums = {quantity.unusable_sum: ONE}
    else:
        moments = {"n": ONE, "sum": exact(value), "squares": exact(value**2), "above_zero": ONE * (value > 0)}
        sums = {f"{quantity.name}.{moment}": amount for moment, amount in moments.items()}
    for changed, change in _replace(state, f"{quantity.name}/{site}", round, order, sums):
        add_all(changed.sums, change)


def _record_classes(state: State, site: str, event: Dataset, round: RoundState, order: Order) -> None:
    round.record_fact(CLASSES.name, len(event.counts), order)
    samples = sum(event.counts.values())
    nats = -math.fsum(count / samples * math.log(count / samples) for count in event.counts.values() if count)
    entropy = {"entropy.sum": exact(nats), "entropy.n": ONE} if samples else {}
    for changed, change in _replace(state, f"entropy/{site}", round, order, entropy):
        add_all(changed.sums, change)
    for changed, change in _replace(state, f"classes/{site}", round, order, event.counts):
        changed.count_classes(change)


def _replace(
    state: State, history: str, round: RoundState, order: Order, value: ExactSums
) -> Iterator[tuple[RoundState, ExactSums]]:
    """Make `value` the site's from this round until its next, and yield what that changes in which rounds."""
    entry, previous, next_round = find_entry(state, history, round.round)
    if entry.order is not None and entry.order > order:
        return
    replaced = entry.value if entry.order else previous.value if previous else {}
    entry.order, entry.value = order, value
    yield round, difference(value, replaced)
    state.weight += (len(value) + len(replaced)) // _AMOUNTS_PER_WEIGHT
    if next_round is not None:
        yield state.existing(f"round/{next_round}", RoundState), difference(replaced, value)
