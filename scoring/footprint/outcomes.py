"""What a run's emissions bought: the grams per round, per sample and up to an accuracy, and those spent after."""

import math
from typing import Any

from fedgauge.errors import InputError
from fedgauge.scoring.footprint.learning import ACCURACY_DECIMALS, ACCURACY_MARGIN, LOSS_MARGIN, Best, Learning


def check_accuracy(accuracy: float) -> None:
    """Raise InputError unless the grams up to this accuracy can be told exactly."""
    if not (0 <= accuracy <= 1 and math.isclose(accuracy, round(accuracy, ACCURACY_DECIMALS), abs_tol=1e-12)):
        form = f"a share from 0 to 1 with up to {ACCURACY_DECIMALS} decimals, such as 0.9"
        raise InputError(f"The accuracy is {form} (got {accuracy!r}).")


def per_unit(emissions_g: float, rounds: float, samples: float) -> dict[str, Any]:
    """Some grams over their rounds, and over their samples, each of which counts once in a round that trains on it."""
    return {
        "emissions_g": emissions_g,
        "samples": round(samples) or None,
        "per_round_g": emissions_g / rounds if rounds else None,
        "per_sample_g": emissions_g / samples if samples else None,
    }


def progress(learning: Learning, accuracy: float | None, network_scale: float) -> dict[str, Any]:
    """The grams up to an accuracy, by default the best, and those after the model stopped improving."""
    best = learning.best_accuracy
    if accuracy is None and best is not None:
        accuracy = math.floor(round(best * 10**ACCURACY_DECIMALS, 5)) / 10**ACCURACY_DECIMALS
    reached = None if accuracy is None else learning.reaching(accuracy)
    plateau = learning.plateau()
    return {
        "best_accuracy": best,
        "accuracy": accuracy,
        "to_accuracy": reached and {"round": reached.round, "emissions_g": reached.grams.total(network_scale)},
        "after_plateau": plateau and _after(learning, *plateau, network_scale),
    }


def _after(learning: Learning, measure: str, plateau: Best, network_scale: float) -> dict[str, Any]:
    return {
        "measure": measure,
        "margin": ACCURACY_MARGIN if measure == "accuracy" else LOSS_MARGIN,
        "round": plateau.round,
        "value": plateau.value,
        "rounds": learning.rounds - plateau.rounds,
        "emissions_g": learning.grams.total(network_scale) - plateau.grams.total(network_scale),
    }
