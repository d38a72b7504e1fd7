"""The rule by which each of Flower's own strategies combines updates, and one update's influence under it."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from fedgauge.collectors.frameworks.flower_records import weight_of
from fedgauge.collectors.frameworks.flower_watch import Step
from fedgauge.model.values import RobustRule

_PLAIN_MEANS = ("FedAvg", "FaultTolerantFedAvg", "FedAvgAndroid")
# These go on from the mean with a state of their own, or weigh it by the clients' losses.
_OTHER_MEANS = ("FedAvgM", "FedAdam", "FedYogi", "FedAdagrad", "QFedAvg")
_ROBUST = ("FedMedian", "FedTrimmedAvg", "Krum", "MultiKrum", "Bulyan")


class Rule(NamedTuple):
    """A rule and its setting, as `Collector.configure` takes them.

    `influence` is how far one update of norm 1 can move the model, where no update is longer. None if that is unknown.
    """

    name: RobustRule
    setting: float | None = None
    influence: float | None = None


def rule_of(step: Step, replies: Sequence[Any], *, is_hidden: bool) -> Rule | None:
    """The rule that a step applied to a round's good replies, of which there are some. None if it is none we know."""
    strategy, name, count = step.strategy, step.name, len(replies)
    # Under secure aggregation each reply holds the average, so a robust rule has nothing to choose among.
    if name in _PLAIN_MEANS or (name == "FedAvgM" and not strategy.server_opt) or (is_hidden and name in _ROBUST):
        weights = [weight_of(reply, getattr(strategy, "weighted_by_key", "")) for reply in replies]
        is_mean = min(weights) >= 0 and sum(weights) > 0
        return Rule("mean", influence=max(weights) / sum(weights) if is_mean else None)
    if name in _OTHER_MEANS:
        return Rule("mean")
    if name == "FedMedian":
        return Rule("median", influence=1.0)
    if name == "FedTrimmedAvg":
        return Rule("trimmed_mean", strategy.beta, 1 / (count - 2 * int(strategy.beta * count)))
    if name in ("Krum", "MultiKrum"):
        # One update can change which of the others are kept.
        return Rule("krum", _krum_setting(strategy, count), 2.0)
    if name == "Bulyan" and _selects_by_krum(strategy):
        return Rule("bulyan", _expected_bad(strategy))
    return None


def _expected_bad(strategy: Any) -> int:
    is_legacy = not hasattr(strategy, "num_malicious_nodes")
    return max(0, int(strategy.num_malicious_clients if is_legacy else strategy.num_malicious_nodes))


def _krum_setting(strategy: Any, count: int) -> int:
    """Krum keeps out no more updates than it leaves out. With too few replies for its setting, it promises nothing."""
    if hasattr(strategy, "num_nodes_to_select"):
        kept = len(range(count)[: strategy.num_nodes_to_select])
    else:
        kept = max(1, strategy.num_clients_to_keep)
    bad = _expected_bad(strategy)
    return max(0, min(bad, count - kept)) if count >= 2 * bad + 3 else 0


def _selects_by_krum(strategy: Any) -> bool:
    select = getattr(strategy, "selection_rule", None) or strategy.first_aggregation_rule
    return str(getattr(select, "__globals__", {}).get("__name__")).startswith("flwr.")
