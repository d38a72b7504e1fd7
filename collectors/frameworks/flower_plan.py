"""What a Flower strategy says about the plan. Both of Flower's APIs name these things alike."""

from typing import Any

from fedgauge.collectors.frameworks.flower_runtime import is_called_from
from fedgauge.collectors.models import made_by

_MAX_WRAPPERS = 16


def layers(strategy: Any) -> list[Any]:
    """The strategy and those that it wraps, outermost first."""
    found = [strategy]
    while made_by(inner := getattr(found[-1], "strategy", None), "flwr") and len(found) < _MAX_WRAPPERS:
        found.append(inner)
    return found


def algorithm(strategy: Any) -> str:
    """The name of the nearest of Flower's own strategies, since most subclasses only add logging or checkpoints."""
    innermost = layers(strategy)[-1]
    stock = made_by(innermost, "flwr")
    return (stock if stock and stock.__name__ != "Strategy" else type(innermost)).__name__


def samples_at_random(strategy: Any, method: str) -> bool:
    """Whether clients are known to be selected at random: the method must be Flower's own, in every layer."""
    written_in = [getattr(layer, method).__module__ for layer in layers(strategy)]
    return all(module.startswith("flwr.") and "cyclic" not in module for module in written_in)


def aggregates_securely() -> bool:
    """Whether the strategy is being called by Flower's SecAgg or SecAgg+ workflow, of which it gets no other sign."""
    return is_called_from("flwr.server.workflow.secure_aggregation.")
