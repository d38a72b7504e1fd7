"""Readers for the FactSheet fields that follow from a run's sums: its size, traffic, classes, grids and hardware.

These also run on columns of many rounds at once. `float` or `math` on a figure stays right there, but is slow.
"""

import math
from typing import Any

from fedgauge.model.phases import PHASE_KEYS
from fedgauge.model.quantities import Evidence, Finding, Reader, Unusable, variation
from fedgauge.model.run_state import ClassTotals, RunState, observed_clients
from fedgauge.model.sums import Sums, mean, source_shares

# A model whose size is not declared is taken to send one 32-bit number per parameter.
_BYTES_PER_PARAMETER = 4


def has_only_peers(run: RunState) -> bool:
    """Whether it is a federation of peers, with no server."""
    return bool(run.cumulative.get("peer_rounds") and not run.cumulative.get("server_rounds"))


def clients(run: RunState, scope: Sums) -> Finding:
    """The distinct clients so far."""
    return _measured(observed_clients(run.cumulative) or None)


def rounds(run: RunState, scope: Sums) -> Finding:
    """The highest round so far."""
    return _measured(run.last_round or None)


def minutes(run: RunState, scope: Sums) -> Finding:
    """The time from the first event to the last."""
    return _measured((run.last_at - run.first_at) / 60 if run.last_round else None)


def selection_rate(run: RunState, scope: Sums) -> Finding:
    """The mean share of the clients that take part in a round."""
    engaged, registered = mean(scope, "engaged"), _registered(run)
    return _measured(min(1.0, engaged / registered) if engaged and registered else None)


def selection_spread(run: RunState, scope: Sums) -> Finding:
    """How unevenly clients are selected. Those that never were count as zeros."""
    sums = run.cumulative
    # Series that have lost their first rounds can have one of these without the others.
    if not (sums.get("selection_squares") and sums.get("selected") and sums.get("new_selected")):
        return None
    return _measured(
        variation(max(_registered(run), sums["new_selected"]), sums["selected"], sums["selection_squares"])
    )


def model_size(run: RunState, scope: Sums) -> Finding:
    """The model's parameters, estimated from the size of an update."""
    size = mean(scope, "update_bytes")
    return Evidence(size / _BYTES_PER_PARAMETER, "estimated") if size else None


def label_entropy(run: RunState, scope: Sums) -> Finding:
    """The clients' mean entropy of labels, as a share of the highest possible."""
    if not isinstance(totals := _classes(run), ClassTotals):
        return totals
    nats = run.cumulative.get("entropy.sum", 0.0) / run.cumulative["entropy.n"]
    return _measured(min(1.0, max(0.0, nats / math.log(totals.classes))))


def class_imbalance(run: RunState, scope: Sums) -> Finding:
    """How unevenly all the samples fall into classes."""
    if not isinstance(totals := _classes(run), ClassTotals):
        return totals
    return _measured(variation(totals.classes, totals.samples, totals.squares))


def traffic(direction: str, *, per_client: bool = False) -> Reader:
    """A reader of the bytes that were sent in one direction during the whole run."""

    def read(run: RunState, scope: Sums) -> Finding:
        sent = run.cumulative.get(PHASE_KEYS[direction].bytes)
        if not sent or not per_client:
            return _measured(sent or None)
        registered = _registered(run)
        return _measured(sent / registered if registered else None)

    return read


def emissions(phase: str, grams_per_unit: int) -> Reader:
    """A reader of what one phase emitted, in the unit of its field."""
    kwh, grams, _ = PHASE_KEYS[phase]
    return lambda run, scope: Evidence(scope.get(grams, 0.0) / grams_per_unit, "derived") if kwh in scope else None


def gpu_share(side: str) -> Reader:
    """A reader of the share of GPUs among the rated processors of one side: `client` or `server`."""

    def read(run: RunState, scope: Sums) -> Finding:
        gpus = scope.get(f"{side}_gpu.n")
        return Evidence(gpus / (gpus + scope.get(f"{side}_cpu.n", 0.0)), "derived") if gpus else None

    return read


class SiteRoundMean:
    """Reads the pooled mean of figures that each site has in each round.

    `source` is for a figure that has only one. Otherwise the sums say which sources it came from.
    """

    def __init__(self, *names: str, source: str | None = None) -> None:
        self.names, self._source = names, source

    def __call__(self, run: RunState, scope: Sums) -> Finding:
        if (value := mean(scope, *self.names)) is None:
            return None
        shares = {self._source: 1.0} if self._source else source_shares(scope, *self.names)
        return Evidence(value, "mixed", shares) if len(shares) > 1 else Evidence(value, next(iter(shares)))


def _measured(value: float | None) -> Finding:
    return None if value is None else Evidence(value, "measured")


def _registered(run: RunState) -> Any:
    """The number of clients: as declared, or else as observed."""
    return run.facts["clients"] if "clients" in run.facts else observed_clients(run.cumulative)


def _classes(run: RunState) -> ClassTotals | Unusable | None:
    """The samples per class, counting classes that were declared or listed but have no sample."""
    facts, totals = run.facts, run.classes
    if not run.cumulative.get("entropy.n"):
        return None
    if facts.get("lowest_key_id") != facts.get("highest_key_id"):
        return Unusable("the clients hash their classes under different keys; give them all the same FEDGAUGE_KEY")
    if totals is None:
        return Unusable("there are too many classes")
    if (classes := max(int(facts["classes"]), totals.classes)) < 2 or totals.samples <= 0:
        return Unusable("there is only one class")
    return ClassTotals(classes, totals.samples, totals.squares)
