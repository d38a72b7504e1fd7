"""Privacy accounting for Gaussian noise: the epsilon that was spent, and what an attacker gains by it.

An attacker's *advantage* is the most by which a test of membership finds more members than it falsely accuses.
"""

import math
from functools import lru_cache
from importlib.util import find_spec
from typing import Any, NamedTuple

# The delta of an epsilon that states none.
USUAL_DELTA = 1e-5

# Beyond these, a sampled account takes minutes and gigabytes, or protects nothing in any case.
_MOST_SAMPLED_STEPS, _LEAST_SAMPLED_NOISE, _WIDEST_SAMPLED_SHIFT = 1e6, 0.3, 15.0
_LOSS_RESOLUTION = 1e-3
# A normal distribution has no mass that a float can hold beyond this many standard deviations.
_TAIL = 40.0


class Spent(NamedTuple):
    """The privacy that a run has given up."""

    epsilon: float
    advantage: float


@lru_cache(maxsize=4096)
def unsampled(shift: float, delta: float) -> Spent:
    """What releases without sampling have spent. `shift` is the root of the sum of 1 / noise² over them.

    They compose into one Gaussian mechanism, whose exact epsilon is that of Balle and Wang (2018), theorem 8.
    """
    from scipy.optimize import brentq

    advantage = _advantage(shift)
    if advantage <= delta:
        return Spent(0.0, advantage)
    tail = brentq(lambda tail: _delta(shift, tail) - delta, max(-shift / 2, -_TAIL / 2), _TAIL)
    return Spent(shift * (tail + shift / 2), advantage)


@lru_cache(maxsize=4096)
def advantage_at(epsilon: float) -> float:
    """The advantage against Gaussian noise that is just strong enough for this epsilon, at the usual delta."""
    from scipy.optimize import brentq

    if epsilon >= unsampled(_TAIL, USUAL_DELTA).epsilon:
        return 1.0
    return _advantage(brentq(lambda shift: _delta(shift, epsilon / shift - shift / 2) - USUAL_DELTA, 1e-9, _TAIL))


@lru_cache(maxsize=4096)
def epsilon_at(advantage: float) -> float:
    """The reverse of `advantage_at`."""
    from scipy.special import erfinv

    return unsampled(min(_TAIL, math.sqrt(8) * float(erfinv(advantage))), USUAL_DELTA).epsilon


def sampled(noise: float, rate: float, steps: float, delta: float) -> Spent:
    """What releases with Poisson sampling have spent, by dp-accounting. Ask `can_amplify` first.

    Steps are rounded up to three digits, so that a long run needs few accounts.
    """
    unit = 10 ** max(0, len(str(math.ceil(steps))) - 3)
    return _sampled(noise, rate, unit * math.ceil(steps / unit), delta)


def can_amplify(noise: float, rate: float, steps: float) -> bool:
    """Whether `sampled` can be used: the `accounting` extra is installed, and the account is of a bearable size."""
    if steps > _MOST_SAMPLED_STEPS or noise < _LEAST_SAMPLED_NOISE or not _has_accountant():
        return False
    return 0 < rate * math.sqrt(steps * math.expm1(noise**-2)) <= _WIDEST_SAMPLED_SHIFT


@lru_cache(maxsize=1)
def _has_accountant() -> bool:
    return find_spec("dp_accounting") is not None


@lru_cache(maxsize=4096)
def _sampled(noise: float, rate: float, steps: int, delta: float) -> Spent:
    losses = _one_step(noise, rate).self_compose(steps)
    # Its figures are upper bounds, and so are those without sampling. For a tiny delta only the latter are finite.
    plain = unsampled(math.sqrt(steps) / noise, delta)
    epsilon, advantage = float(losses.get_epsilon_for_delta(delta)), float(losses.get_delta_for_epsilon(0))
    return Spent(min(epsilon, plain.epsilon), min(advantage, plain.advantage))


@lru_cache(maxsize=16)
def _one_step(noise: float, rate: float) -> Any:
    from dp_accounting.pld.privacy_loss_distribution import from_gaussian_mechanism

    return from_gaussian_mechanism(noise, sampling_prob=rate, value_discretization_interval=_LOSS_RESOLUTION)


def _advantage(shift: float) -> float:
    return math.erf(shift / math.sqrt(8))


def _delta(shift: float, tail: float) -> float:
    """The delta at the epsilon `shift * (tail + shift / 2)`, in a form that no noise is too small for."""
    from scipy.special import erfcx

    beyond = math.exp(-(tail**2) / 2) * float(erfcx((tail + shift) / math.sqrt(2)))
    return (math.erfc(tail / math.sqrt(2)) - beyond) / 2
