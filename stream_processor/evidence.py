"""Evidence for the pillars other than sustainability.

Figures over each site's *latest* value are not sums of events. They are stored as each round's change, so
that adding up the rounds still gives them, and no reader needs to hold a value per site.
"""

import math
from collections.abc import Iterator

from fedgauge.model.events import Batch, Config, Dataset, Evaluation, Model, Probe
from fedgauge.model.exact import ONE, ExactSums, add, add_all, difference, exact
from fedgauge.model.facts import PROBES
from fedgauge.stream_processor.history import place_in
from fedgauge.stream_processor.records import Order, RoundState
from fedgauge.stream_processor.sites import SiteState, site_key
from fedgauge.stream_processor.state import State


def record_evidence(
    state: State, batch: Batch, event: Config | Model | Dataset | Evaluation | Probe, round: RoundState, order: Order
) -> None:
    site = site_key(batch.role, batch.node)
    match event:
        case Config():
            for name, value in event.model_dump(exclude={"type", "at", "round"}).items():
                round.state(name, value, order)
        case Model():
            round.state("counted_kind", event.kind, order)
            round.state("counted_parameters", event.parameters, order)
            round.state("counted_trainable", event.trainable, order)
        case Probe() if event.probe in PROBES:
            _observe(round, event.probe, event.value)
            if event.value is None:
                round.state(event.probe, event.reason or "it gave no reason", order)
        case Evaluation() if batch.role == "server":
            round.state("server_accuracy", event.accuracy, order)
            round.state("server_loss", event.loss, order)
        case Evaluation():
            _observe(round, "client_loss", event.loss)
            if event.accuracy is not None:
                for changed, change in _latest(state, f"accuracy/{site}", round, order, _moments(event.accuracy)):
                    add_all(changed.sums, change)
        case Dataset() if batch.role != "server":
            _dataset(state, site, event, round, order)


def record_selection(state: State, site: SiteState, round: RoundState) -> None:
    """Keeps the sum of each site's selections squared: its k-th adds 2k - 1, and moves each later one up a rank."""
    rank, later_rounds = site.select(state, round.round)
    add(round.sums, "selection_squares", (2 * rank - 1) * ONE)
    for later in later_rounds:
        add(state.existing(f"round/{later}", RoundState).sums, "selection_squares", 2 * ONE)


def _observe(round: RoundState, name: str, value: float | None) -> None:
    if value is not None:
        add_all(round.sums, {f"{name}.sum": exact(value), f"{name}.n": ONE})


def _moments(accuracy: float) -> ExactSums:
    return {
        "accuracy.n": ONE,
        "accuracy.sum": exact(accuracy),
        "accuracy.squares": exact(accuracy**2),
        "accuracy.above_zero": ONE * (accuracy > 0),
    }


def _dataset(state: State, site: str, event: Dataset, round: RoundState, order: Order) -> None:
    round.state("classes", len(event.counts), order)
    round.state("lowest_key_id", event.key_id, order)
    round.state("highest_key_id", event.key_id, order)
    samples = sum(event.counts.values())
    nats = -math.fsum(count / samples * math.log(count / samples) for count in event.counts.values() if count)
    entropy = {"entropy.sum": exact(nats), "entropy.n": ONE} if samples else {}
    for changed, change in _latest(state, f"entropy/{site}", round, order, entropy):
        add_all(changed.sums, change)
    for changed, change in _latest(state, f"classes/{site}", round, order, event.counts):
        changed.count_classes(change)


def _latest(
    state: State, history: str, round: RoundState, order: Order, value: ExactSums
) -> Iterator[tuple[RoundState, ExactSums]]:
    """Make `value` the site's from this round until its next, and yield what that changes in which rounds."""
    place = place_in(state, history, round.round)
    entry = place.entry
    if entry.order is not None and entry.order > order:
        return
    replaced = entry.value if entry.order else place.previous.value if place.previous else {}
    entry.order, entry.value = order, value
    yield round, difference(value, replaced)
    if place.later_rounds:
        yield state.existing(f"round/{place.later_rounds[0]}", RoundState), difference(replaced, value)
