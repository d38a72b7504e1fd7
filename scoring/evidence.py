"""Filling a FactSheet from a run, by the table of FactSheet fields."""

from collections.abc import Iterable

from fedgauge.model.conduct import NOT_APPLICABLE
from fedgauge.model.fields import EMISSION_FIELDS, FIELDS
from fedgauge.model.observed import SiteRoundMean, has_only_peers
from fedgauge.model.quantities import Evidence, Finding, Reader, Unusable
from fedgauge.model.run_state import RunState
from fedgauge.model.sums import Sums
from fedgauge.scoring.factsheet import FactSheet, overridden, unqualified
from fedgauge.scoring.metrics import UNMEASURED
from fedgauge.scoring.profile import Profile

_WITHOUT_A_SERVER = {path: Evidence(None, NOT_APPLICABLE) for path, field in FIELDS.items() if field.needs_server}
_WITHOUT_TRAINING = dict.fromkeys(
    (
        "sustainability/avg_carbon_intensity_clients",
        "sustainability/avg_power_performance_clients",
        "sustainability/training_kwh",
    ),
    Evidence(None, UNMEASURED),
)
_TOTALS = {path: f"{phase}_g" for phase, (path, _) in EMISSION_FIELDS.items()} | {
    "sustainability/training_kwh": "training_kwh"
}


def factsheet(run: RunState, scope: Sums, profile: Profile, paths: Iterable[str] = FIELDS) -> FactSheet:
    """The FactSheet of a run. `scope` is its cumulative or its window sums, which decides the means alone.

    A caller that wants only scores saves time by naming the `paths` that the profile reads.
    """
    sheet = observed(run, scope, profile, paths)
    return overridden(sheet, profile.overrides) if profile.values else sheet


def observed(run: RunState, scope: Sums, profile: Profile, paths: Iterable[str] = FIELDS) -> FactSheet:
    """The FactSheet of a run, before the profile's own values replace any of it."""
    findings = _findings(run, scope, profile, paths)
    sheet = {path: found for path, found in findings.items() if type(found) is Evidence}
    if profile.evidence != "observed":
        sheet = unqualified(sheet)
    if has_only_peers(run):
        sheet = _WITHOUT_A_SERVER | sheet
    if not scope.get("training_kwh", 0) and scope.get("client_rounds", 0):
        sheet = _WITHOUT_TRAINING | sheet
    return sheet


def reasons(run: RunState, profile: Profile) -> dict[str, str]:
    """For each field that has no value although its evidence was sent, why that is so."""
    findings = _findings(run, run.cumulative, profile, FIELDS)
    return {path: found.reason for path, found in findings.items() if isinstance(found, Unusable)}


def site_sums(path: str, profile: Profile) -> tuple[list[str], list[str]]:
    """The keys of the sites' sums that a field is the total of, and for a mean, the keys of its weights.

    Both are empty for a field that cannot be traced to sites.
    """
    if path == "sustainability/avg_carbon_intensity_clients" and profile.evidence == "observed":
        return ["training_g"], ["training_kwh"]
    if path in _TOTALS:
        return [_TOTALS[path]], []
    names = [name for read in FIELDS[path].readers if isinstance(read, SiteRoundMean) for name in read.names]
    return [f"{name}.sum" for name in names], [f"{name}.n" for name in names]


def _findings(run: RunState, scope: Sums, profile: Profile, paths: Iterable[str]) -> dict[str, Finding]:
    strict = profile.evidence == "observed"
    return {path: finding(FIELDS[path].strict if strict else FIELDS[path].readers, run, scope) for path in paths}


def finding(readers: Iterable[Reader], run: RunState, scope: Sums) -> Finding:
    """What the first of a field's readers that finds anything has found."""
    for read in readers:
        if (found := read(run, scope)) is not None:
            return found
    return None
