"""Embodied carbon: the part of making a machine that falls on the time for which a run held it.

It is the Software Carbon Intensity formula (ISO/IEC 21031): all embodied grams, times the share of the lifespan that
was reserved, times the share of the machine that was.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator

from fedgauge.hardware_refs.devices import device_kind
from fedgauge.scoring.footprint.assumptions import DECLARED, ESTIMATED
from fedgauge.scoring.footprint.factors import Factor, Term
from fedgauge.scoring.footprint.timesheet import Equipment

_HOURS_PER_YEAR = 365 * 24
_UNIT = "g CO2e"
_ASSUMPTION = "a typical machine's manufacture and lifespan"
_ADEME = "ADEME's Base Empreinte, as Boavizta quotes it"
_FRAMEWORK = "the Green Software Foundation's Impact Framework"
# One figure stands for a whole class of devices, so the scenarios are as wide as any estimate's.
_TYPICAL = ESTIMATED.spread

_DEVICES = {
    "server": Factor.spread("making a server", 1e6, _UNIT, f"the base server of {_FRAMEWORK}", _TYPICAL),
    "desktop": Factor.spread("making a desktop", 277e3, _UNIT, _ADEME, _TYPICAL),
    "laptop": Factor.spread("making a laptop", 181e3, _UNIT, _ADEME, _TYPICAL),
    "phone or board": Factor.spread("making a phone or board", 84e3, _UNIT, f"a smartphone in {_ADEME}", _TYPICAL),
    "machine of unknown kind": Factor(
        "making a machine of unknown kind",
        84e3,
        1e6,
        2e6,
        _UNIT,
        "a fallback: a server, and a phone in the low scenario",
    ),
}
_GPU = Factor("making a GPU", 75e3, 150e3, 575e3, _UNIT, f"{_FRAMEWORK}; high is Boavizta's figure for an 80 GB GPU")
_LIFESPAN = Factor(
    "lifespan", 6 * _HOURS_PER_YEAR, 4 * _HOURS_PER_YEAR, 3 * _HOURS_PER_YEAR, "h",
    f"4 years, as in {_FRAMEWORK}; the scenarios of 6 and 3 are fedgauge's",
)  # fmt: skip


def embodied_terms(held: Iterable[tuple[Equipment, float]]) -> Iterator[Term]:
    """The terms of some equipment, each piece with the seconds for which it was held."""
    by_equipment: dict[Equipment, float] = defaultdict(float)
    for equipment, seconds in held:
        by_equipment[equipment] += seconds
    hours: dict[tuple[str, Factor, float], float] = defaultdict(float)
    for (cpu, gpus, share, kg, years), seconds in by_equipment.items():
        kind, making = _machine(cpu, kg)
        hours[kind, making, years or 0] += seconds / 3600 * share
        if gpus and kg is None:
            hours["GPU", _GPU, years or 0] += seconds / 3600 * gpus
    for (kind, making, years), reserved in sorted(hours.items()):
        name, lifespan = kind, _LIFESPAN
        if years:
            name = f"{kind}, kept for {years!r} years"
            lifespan = Factor.spread(f"lifespan of {years!r} years", years * _HOURS_PER_YEAR, "h", DECLARED.source)
        time = Factor.spread(f"time reserved: {name}", reserved, "h", "reported work and waiting, times the share held")
        yield Term(
            "embodied", name, (time, making), lifespan, None if making.source == DECLARED.source else _ASSUMPTION
        )


def _machine(cpu: str, kg: float | None) -> tuple[str, Factor]:
    if kg is None:
        kind = device_kind(cpu) or "machine of unknown kind"
        return kind, _DEVICES[kind]
    kind = f"machine of {kg!r} kg"
    return kind, Factor.spread(f"making a {kind}", kg * 1000, _UNIT, DECLARED.source, DECLARED.spread)
