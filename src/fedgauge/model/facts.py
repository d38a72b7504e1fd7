"""Facts are stated rather than summed: the plan, the model, a probe's result. Each holds until another replaces it."""

from functools import partial
from itertools import accumulate
from typing import Any

Scalar = bool | int | float | str

PROBES = ("clever", "feature_importance")

# Reported by several nodes in one round, and averaged over that round.
ROUND_MEANS = ("client_loss", *PROBES)

# Where each field of a `config` event stands in a FactSheet.
CONFIG_PATHS = {
    "overview": "project/overview",
    "purpose": "project/purpose",
    "background": "project/background",
    "provenance": "data/provenance",
    "preprocessing": "data/preprocessing",
    "clients": "participants/client_num",
    "selection_rate": "participants/sample_client_rate",
    "selector": "participants/client_selector",
    "algorithm": "configuration/optimization_algorithm",
    "model_type": "configuration/training_model",
    "personalization": "configuration/personalization",
    "differential_privacy": "configuration/differential_privacy",
    "dp_epsilon": "configuration/dp_epsilon",
    "rounds": "configuration/total_round_num",
    "learning_rate": "configuration/learning_rate",
    "local_steps": "configuration/local_update_steps",
    # Not trainable_param_num, which counts tensors.
    "model_parameters": "system/avg_model_size",
}

# Privacy that one site gave up, or that was given up once, does not come back with a later statement.
# The lowest and highest key ids differ exactly when the sites hash classes under different keys.
_LOWEST = frozenset({"differential_privacy", "lowest_key_id"})
_HIGHEST = frozenset({"dp_epsilon", "classes", "highest_key_id"})


def standing(name: str, older: Any, newer: Any) -> Scalar:
    """Which of two statements of a fact holds."""
    chosen: Scalar = min(older, newer) if name in _LOWEST else max(older, newer) if name in _HIGHEST else newer
    return chosen


def standing_after_each(name: str, statements: list[Scalar]) -> list[Scalar]:
    return list(accumulate(statements, partial(standing, name))) if name in _LOWEST | _HIGHEST else statements
