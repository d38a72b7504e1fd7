"""Filling a FactSheet from a run, by the table of FactSheet fields."""

from fedgauge.model.fields import FIELDS, Field
from fedgauge.model.quantities import Evidence, Finding, Unusable
from fedgauge.model.run_state import RunState
from fedgauge.model.sums import Sums
from fedgauge.scoring.factsheet import FactSheet, overridden
from fedgauge.scoring.metrics import NOT_APPLICABLE, UNMEASURED
from fedgauge.scoring.profile import Profile

_WITHOUT_A_SERVER = {path: Evidence(None, NOT_APPLICABLE) for path, field in FIELDS.items() if field.needs_server}
_WITHOUT_TRAINING = dict.fromkeys(
    ("sustainability/avg_carbon_intensity_clients", "sustainability/avg_power_performance_clients"),
    Evidence(None, UNMEASURED),
)


def factsheet(run: RunState, scope: Sums, profile: Profile) -> FactSheet:
    """The FactSheet of a run. `scope` is its cumulative or its window sums, which decides the means alone."""
    sheet = {path: found for path, field in FIELDS.items() if type(found := finding(field, run, scope)) is Evidence}
    if run.cumulative.get("peer_rounds") and not run.cumulative.get("server_rounds"):
        sheet = _WITHOUT_A_SERVER | sheet
    if not scope.get("training_kwh", 0) and scope.get("client_rounds", 0):
        sheet = _WITHOUT_TRAINING | sheet
    return overridden(sheet, profile.overrides) if profile.values else sheet


def reasons(run: RunState) -> dict[str, str]:
    """For each field that has no value although its evidence was sent, why that is so."""
    findings = {path: finding(field, run, run.cumulative) for path, field in FIELDS.items()}
    return {path: found.reason for path, found in findings.items() if isinstance(found, Unusable)}


def finding(field: Field, run: RunState, scope: Sums) -> Finding:
    """What the first of a field's readers that finds anything has found."""
    for read in field.readers:
        if (found := read(run, scope)) is not None:
            return found
    return None
