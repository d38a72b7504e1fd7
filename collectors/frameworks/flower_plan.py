"""What a Flower strategy says about the plan. Both of Flower's APIs name these things alike."""

import inspect
from typing import Any

from fedgauge.collectors.frameworks.coordinator import Coordinator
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
    frame = inspect.currentframe()
    while frame and not str(frame.f_globals.get("__name__")).startswith("flwr.server.workflow.secure_aggregation."):
        frame = frame.f_back
    return frame is not None


def state_privacy(coordinator: Coordinator, round: int, strategy: Any) -> None:
    """Declare what Flower's privacy wrappers do. Without one nothing is declared, since clients may add noise."""
    for layer in layers(strategy):
        if getattr(made_by(layer, "flwr"), "__name__", "").startswith(("DifferentialPrivacy", "DPFedAvg")):
            coordinator.state(round, differential_privacy=bool(layer.noise_multiplier > 0))
            norm = getattr(layer, "clipping_norm", getattr(layer, "clip_norm", None))
            coordinator.state_noise(round, layer.noise_multiplier, norm)
            if hasattr(layer, "privacy_spent") and (spent := layer.privacy_spent()) and spent.num_releases:
                coordinator.state(round, dp_epsilon=spent.epsilon)
