"""Readers for the FactSheet fields that come from the sites' predictions.

One more site could change any of these without limit. So each earns its score only once every client has sent its part.
"""

from typing import Any

from fedgauge.model.pointwise import pointwise
from fedgauge.model.quantities import Details, Evidence, Finding, Reader, Unusable
from fedgauge.model.run_state import RunState, of_clients
from fedgauge.model.sums import Sums


def pooled(name: str, senders: str) -> Reader:
    """A reader of one of the pool's figures. `senders` names the count of the sites that have sent its evidence."""

    def read(run: RunState, scope: Sums) -> Finding:
        value = run.facts.get(f"pooled.{name}", "")
        if isinstance(value, str):
            return Unusable(value) if value else None
        return Evidence(value, "measured", shown=float(of_clients(run, _fact(run, senders)) == 1))

    return read


def balanced_accuracy(run: RunState, scope: Sums) -> Finding:
    """The mean recall over the classes. It counts from what chance gives."""
    if not isinstance(found := pooled("balanced_accuracy", "sites")(run, scope), Evidence):
        return found
    chance = 1 / _fact(run, "classes")
    skill = pointwise(max, 0.0, (found.value - chance) / (1 - chance))
    return found._replace(counts_as=(skill, skill))


def calibration_error(run: RunState, scope: Sums) -> Finding:
    """The expected calibration error. It counts less what chance gives.

    A constant answer is calibrated too, so a model that does no better than the classes' shares counts as the worst.
    """
    if not isinstance(found := pooled("calibration_error", "sites")(run, scope), Evidence):
        return found
    if isinstance(base := _fact(run, "base_brier"), str):
        return found._replace(shown=0.0)
    has_skill = _fact(run, "brier") < base * (1 - 1e-9)
    error = pointwise(max, 0.0, found.value - _fact(run, "chance_error")) if has_skill else 1.0
    return found._replace(counts_as=(error, error))


def details(**names: str) -> Details:
    """A reader of some of the pool's other figures, each under the name that a report gives it."""

    def read(run: RunState, scope: Sums) -> dict[str, Any]:
        found = {label: run.facts.get(f"pooled.{name}", "") for label, name in names.items()}
        return {label: value for label, value in found.items() if value != ""}

    return read


def _fact(run: RunState, name: str) -> Any:
    return run.facts[f"pooled.{name}"]
