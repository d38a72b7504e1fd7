"""The tables of what is watched, and of the kinds of incident that a change in it makes."""

from enum import Enum
from typing import Literal, NamedTuple

Severity = Literal["critical", "warning", "info"]


class Kind(NamedTuple):
    """A kind of incident. Changes of one `family` that begin together have one cause. `text` goes into alert rules."""

    name: str
    family: str
    severity: Severity
    text: str


GRID_DIRTIER = Kind("grid_dirtier", "cost", "warning", "a dirtier grid")
ENERGY_ROSE = Kind("energy_rose", "cost", "warning", "more energy per round")
TRAFFIC_ROSE = Kind("traffic_rose", "cost", "warning", "more traffic per round")
EMISSIONS_ROSE = Kind("emissions_rose", "cost", "warning", "more emissions per round")
ENERGY_FELL = Kind("energy_fell", "saving", "info", "less energy per round")
TRAFFIC_FELL = Kind("traffic_fell", "saving", "info", "less traffic per round")
DROPOUTS_ROSE = Kind("dropouts_rose", "dropouts", "warning", "more dropouts")
UNUSUAL_UPDATES = Kind("unusual_updates", "model", "warning", "unusual updates")
ACCURACY_FELL = Kind("accuracy_fell", "model", "warning", "lower accuracy")
LOSS_ROSE = Kind("loss_rose", "model", "warning", "higher loss")
PROTECTION_OFF = Kind("protection_off", "protection", "critical", "a protection that was switched off")
PROTECTION_WEAKENED = Kind("protection_weakened", "protection", "warning", "weaker differential privacy")
BUDGET_SPENT = Kind("budget_spent", "budget", "critical", "a spent carbon budget")


class Measure(Enum):
    """Something that is watched, with its kind of incident, its name in a sentence, and its unit.

    Causes come before their effects, and an incident is named for the first measure that it has.
    """

    SITES = (EMISSIONS_ROSE, "the number of sites in a round", "")
    SITE_GRID = (GRID_DIRTIER, "grid intensity", "g/kWh")
    SITE_ENERGY = (ENERGY_ROSE, "energy of computing per round", "kWh")
    SITE_EVALUATION = (ENERGY_ROSE, "energy of an evaluation", "kWh")
    SITE_TRAFFIC = (TRAFFIC_ROSE, "traffic per round", "bytes")
    COMMON_ENERGY = (ENERGY_ROSE, "the median site's energy of computing", "ratio")
    COMMON_EVALUATION = (ENERGY_ROSE, "the median site's energy of an evaluation", "ratio")
    COMMON_TRAFFIC = (TRAFFIC_ROSE, "the median site's traffic", "ratio")
    SITE_EMISSIONS = (EMISSIONS_ROSE, "emissions per round", "g")
    SITE_DROPOUTS = (DROPOUTS_ROSE, "the share of rounds missed", "share")
    DROPOUTS = (DROPOUTS_ROSE, "the share of sites that drop out", "share")
    ENERGY = (ENERGY_ROSE, "the federation's energy of computing per round", "kWh")
    TRAFFIC = (TRAFFIC_ROSE, "the federation's traffic per round", "bytes")
    INTENSITY = (GRID_DIRTIER, "the federation's grid intensity, weighted by energy,", "g/kWh")
    EMISSIONS = (EMISSIONS_ROSE, "the federation's emissions per round", "g")
    SITE_ENERGY_FALL = (ENERGY_FELL, "energy of computing per round", "kWh")
    SITE_TRAFFIC_FALL = (TRAFFIC_FELL, "traffic per round", "bytes")
    SITE_UPDATES = (UNUSUAL_UPDATES, "updates", "flags")
    SITE_ACCURACY = (ACCURACY_FELL, "accuracy", "share")
    ACCURACY = (ACCURACY_FELL, "the sites' mean accuracy", "share")
    SERVER_ACCURACY = (ACCURACY_FELL, "the server's accuracy", "share")
    SITE_LOSS = (LOSS_ROSE, "loss", "")
    LOSS = (LOSS_ROSE, "the sites' mean loss", "")
    SERVER_LOSS = (LOSS_ROSE, "the server's loss", "")
    DIFFERENTIAL_PRIVACY = (PROTECTION_OFF, "differential privacy", "switch")
    SECURE_AGGREGATION = (PROTECTION_OFF, "secure aggregation", "switch")
    EPSILON = (PROTECTION_WEAKENED, "differential privacy's epsilon", "")
    NOISE_MULTIPLIER = (PROTECTION_WEAKENED, "differential privacy's noise multiplier", "")
    BUDGET = (BUDGET_SPENT, "the carbon budget", "budget")

    def __init__(self, kind: Kind, noun: str, unit: str) -> None:
        self.kind, self.noun, self.unit = kind, noun, unit

    def __reduce_ex__(self, protocol: object) -> tuple[type, tuple[object]]:
        # Some versions of Python pickle a member as a call of `getattr`, which the cache of watches refuses.
        return Measure, (self.value,)


RANK = {measure: rank for rank, measure in enumerate(Measure)}
KINDS = tuple(dict.fromkeys(measure.kind for measure in Measure))

# What is left of the federation's cost once each site's own changes are taken out: who takes part, and where.
TOTALS = frozenset({Measure.SITES, Measure.ENERGY, Measure.TRAFFIC, Measure.INTENSITY, Measure.EMISSIONS})
# For a measure of single sites, the one that says whether most sites have changed together.
TOGETHER = {
    Measure.SITE_ENERGY: Measure.COMMON_ENERGY,
    Measure.SITE_EVALUATION: Measure.COMMON_EVALUATION,
    Measure.SITE_TRAFFIC: Measure.COMMON_TRAFFIC,
    Measure.SITE_DROPOUTS: Measure.DROPOUTS,
    Measure.SITE_ACCURACY: Measure.ACCURACY,
    Measure.SITE_LOSS: Measure.LOSS,
}
