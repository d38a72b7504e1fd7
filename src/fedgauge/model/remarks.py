"""What is known of a site's round besides its sums: its test results, its update's flags, and its protections.

Incidents need these for each site. Most site-rounds have none.
"""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, get_args

from fedgauge.model.values import UpdateFlag

UPDATE_FLAGS: tuple[str, ...] = get_args(UpdateFlag)
# The results of an `evaluation` event, and the settings of a `config` event, that are kept for each site.
RESULTS = ("accuracy", "loss")
# A site's own model is compared with the shared one, and is not watched.
LOCAL_RESULT = "local_accuracy"
PROTECTIONS = ("differential_privacy", "secure_aggregation")


@dataclass(slots=True)
class Remarks:
    """One site's remarks in one round. Every update is a maximum or a union, so their order cannot matter."""

    # The latest of each result, after its Unix time. One that was NaN or out of range has only the time.
    results: dict[str, list[float]] = field(default_factory=dict)
    update_flags: list[str] | None = None  # None unless the server checked its update
    protections: dict[str, bool] = field(default_factory=dict)

    def add_result(self, name: str, at: float, value: float | None) -> None:
        """Note a test result. None is one that cannot be used."""
        result = [at] if value is None else [at, value]
        self.results[name] = max(result, self.results.get(name, result))

    def result(self, name: str) -> float | None:
        """The latest of a test result, if there is one that can be used."""
        return next(iter(self.results.get(name, ())[1:]), None)

    def add_update_flags(self, flags: Iterable[str]) -> None:
        """Note that the update was checked. Flags of a later release are left out."""
        found = {*flags, *(self.update_flags or ())}
        self.update_flags = [flag for flag in UPDATE_FLAGS if flag in found]

    def add_protection(self, name: str, is_on: bool) -> None:
        """Note what the site said of a protection. If it says both, it is off."""
        self.protections[name] = is_on and self.protections.get(name, True)

    def pack(self) -> tuple[Any, ...]:
        """Its part of a site's stored round. `Remarks(*packed)` is the reverse."""
        return dict(sorted(self.results.items())), self.update_flags, dict(sorted(self.protections.items()))
