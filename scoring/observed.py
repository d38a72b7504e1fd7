"""The figures for fairness, privacy and performance that follow from a federation's sums so far."""

import math
from collections.abc import Iterator

from fedgauge.scoring.timeline import Snapshot

# Rounding in sums of changes leaves a variance of about 1e-16 where there is none.
_NO_VARIANCE = 1e-13

# A field's path, and its value or the reason why it cannot have one.
Finding = tuple[str, float | str]


def variation(count: float, total: float, squares: float) -> float:
    """Population standard deviation over mean, capped at 1."""
    excess = count * squares / total**2 - 1
    spread: float = min(1.0, excess**0.5) if excess > _NO_VARIANCE else 0.0
    return spread


def findings(moment: Snapshot, clients: float) -> Iterator[Finding]:
    """The same for the cumulative and the window score: each describes the federation as it now stands."""
    sums, facts = moment.cumulative, moment.facts
    if sums.get("selection_squares"):
        # Clients that were never selected count as zeros.
        registered = max(clients, sums["new_selected"])
        yield "fairness/selection_cv", variation(registered, sums["selected"], sums["selection_squares"])
    yield from accuracy_findings(moment)
    yield from _classes(moment)
    if (loss := facts.get("client_loss", facts.get("server_loss"))) is not None:
        yield "performance/test_loss_avg", loss
    for probe, path in (("clever", "test_clever"), ("feature_importance", "test_feature_importance_cv")):
        if (result := facts.get(probe)) is not None:
            yield f"performance/{path}", f"the last probe failed: {result}" if isinstance(result, str) else result


def accuracy_findings(moment: Snapshot) -> Iterator[Finding]:
    sums = moment.cumulative
    count, total = sums.get("accuracy.n", 0), sums.get("accuracy.sum", 0.0)
    if not count:
        if "server_accuracy" in moment.facts:
            yield "performance/test_acc_avg", moment.facts["server_accuracy"]
    elif not sums.get("accuracy.above_zero") or total < 1e-9:
        yield "performance/test_acc_avg", 0.0
        yield "fairness/test_acc_cv", "every client's accuracy is 0"
    else:
        yield "performance/test_acc_avg", min(1.0, total / count)
        spread = variation(count, total, sums.get("accuracy.squares", 0.0))
        yield "fairness/test_acc_cv", spread if count > 1 else "only one client has reported its accuracy"


def _classes(moment: Snapshot) -> Iterator[Finding]:
    sums, facts, tally = moment.cumulative, moment.facts, moment.classes
    if not sums.get("entropy.n"):
        return
    if facts.get("lowest_key_id") != facts.get("highest_key_id"):
        reason = "the clients hash their classes under different keys; give them all the same FEDGAUGE_KEY"
    elif tally is None:
        reason = "there are too many classes"
    elif (classes := max(int(facts["classes"]), tally.size)) < 2 or tally.total <= 0:
        reason = "there is only one class"
    else:
        nats = sums.get("entropy.sum", 0.0) / sums["entropy.n"]
        yield "data/avg_entropy", min(1.0, max(0.0, nats / math.log(classes)))
        yield "fairness/class_imbalance", variation(classes, tally.total, tally.squares)
        return
    yield "data/avg_entropy", reason
    yield "fairness/class_imbalance", reason
