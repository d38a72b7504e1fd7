"""What Flower's wrappers for differential privacy declare, and how much of it a round really gave each site."""

from typing import Any, NamedTuple

from fedgauge.collectors.frameworks.coordinator import Coordinator
from fedgauge.collectors.frameworks.flower_plan import layers
from fedgauge.collectors.frameworks.flower_watch import PRIVACY_WRAPPERS
from fedgauge.collectors.models import made_by

# This many releases leave no privacy at any noise under which a model still learns.
_UNPROTECTED_RELEASES = 10**6
# Shards that differ by a row need no warning. It is 1% of the noise.
_NEGLIGIBLE_RELEASES = 0.02
# The norm of a large model's update is an estimate.
_SURELY_UNCLIPPED = 1.5

_WEAKER = (
    "Flower's noise protects a site less than its multiplier says, because of unequal weights, missing replies, "
    "adaptive clipping or a rule other than the mean. The privacy spent allows for that."
)
_UNBOUNDED = (
    "Flower's noise is scaled for a plain average of the replies, and this strategy's model is not known to be one. "
    "The privacy spent counts it as no protection. Put the privacy wrapper around FedAvg or FedProx."
)
_UNCLIPPED = (
    "an update was longer than the clipping norm, so the privacy spent counts Flower's noise as no protection. "
    "Give each ClientApp the clipping mod that goes with the strategy."
)


class Release(NamedTuple):
    """What is known of the model that a round released."""

    replies: int
    influence: float | None  # as in `flower_rule.Rule`
    is_hidden: bool  # by secure aggregation
    longest_update: float
    clipped_at: float | None  # the clipping norm before the aggregation


def clipping_norm(strategy: Any) -> float | None:
    """The present norm of the innermost privacy wrapper, if there is one."""
    return next(map(_norm, reversed(_wrappers(strategy))), None)


def state_privacy(coordinator: Coordinator, round: int, strategy: Any) -> None:
    """Declare what Flower's privacy wrappers do. Without one nothing is declared, since clients may add noise."""
    for layer in _wrappers(strategy):
        coordinator.state(round, differential_privacy=bool(layer.noise_multiplier > 0))
        coordinator.state_noise(round, layer.noise_multiplier, _norm(layer))
        if hasattr(layer, "privacy_spent") and (spent := layer.privacy_spent()) and spent.num_releases:
            coordinator.state(round, dp_epsilon=spent.epsilon, dp_delta=spent.delta)


def state_shortfall(coordinator: Coordinator, round: int, strategy: Any, release: Release) -> None:
    """Declare a release that protected a site less than the multiplier says, as several that protect it as much.

    That is sound because k Gaussian releases at a multiplier z spend exactly what one does at z / sqrt(k).
    """
    if not (wrappers := _wrappers(strategy)) or not wrappers[-1].noise_multiplier > 0:
        return
    wrapper, releases = wrappers[-1], float(_UNPROTECTED_RELEASES)
    if "ServerSide" not in _name(wrapper) and release.longest_update > _SURELY_UNCLIPPED * (release.clipped_at or 0):
        coordinator.caveat(round, _UNCLIPPED)
    elif release.influence is None:
        coordinator.caveat(round, _UNBOUNDED)
    else:
        worth = _worth_in_releases(wrapper, release, release.influence)
        if worth <= 1 + _NEGLIGIBLE_RELEASES:
            return
        releases = float(f"{min(worth, releases):.4g}")
        coordinator.caveat(round, _WEAKER)
    coordinator.state_highest(round, "dp_steps", releases)


def _worth_in_releases(wrapper: Any, release: Release, influence: float) -> float:
    name, expected = _name(wrapper), wrapper.num_sampled_clients
    if name.startswith("DPFedAvg"):
        # These add noise to each reply, so less of it is left in the mean of more replies.
        worth = influence**2 * expected * release.replies
    else:
        if release.is_hidden and "ServerSide" in name:
            influence = 2.0  # only the average can be clipped
        # An adaptive wrapper scales its noise by the next round's norm.
        worth = (influence * expected * (release.clipped_at or 0) / wrapper.clipping_norm) ** 2
    count_noise = getattr(wrapper, "clipped_count_stddev", getattr(wrapper, "clip_count_stddev", None))
    # An adaptive wrapper also releases how many updates were clipped, and its `noise_multiplier` leaves that out.
    return float(worth + (0 if count_noise is None else (wrapper.noise_multiplier / (2 * count_noise)) ** 2))


def _wrappers(strategy: Any) -> list[Any]:
    return [layer for layer in layers(strategy) if _name(layer).startswith(PRIVACY_WRAPPERS)]


def _name(layer: Any) -> str:
    return getattr(made_by(layer, "flwr"), "__name__", "")


def _norm(wrapper: Any) -> float | None:
    return getattr(wrapper, "clipping_norm", getattr(wrapper, "clip_norm", None))
