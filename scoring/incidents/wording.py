"""An incident in words, and as the JSON that the report, the route and the command give."""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from fedgauge.amounts import BYTES, GRAMS, KWH, iso_time, number, scaled
from fedgauge.model.rows import PartRow
from fedgauge.scoring.incidents.incident import Finding, Incident
from fedgauge.scoring.incidents.measures import TOGETHER, Measure

_SITES_NAMED = 3
_FINDINGS_TOLD = 3
_UNITS = {"g": GRAMS, "kWh": KWH, "bytes": BYTES}


def shown_names(sites: Iterable[PartRow]) -> dict[str, str]:
    """The names of the sites that chose to show theirs, by key."""
    return {part.key: part.site.name for part in sites if part.site and part.site.name}


def incident_document(incident: Incident, names: Mapping[str, str]) -> dict[str, Any]:
    """An incident as JSON."""
    return {
        "id": incident.id,
        "name": incident.kind.name,
        "severity": incident.severity,
        "first_round": incident.first_round,
        "first_at": iso_time(incident.first_at),
        "last_round": incident.last_round,
        "accepted": incident.is_accepted,
        "sites": [_name(key, names) for key in incident.sites],
        "summary": _summary(incident, names),
        "excess_g": incident.excess_g,
    }


def _summary(incident: Incident, names: Mapping[str, str]) -> str:
    # What the median site did says nothing new once single sites have their own figures.
    implied = {TOGETHER.get(one.measure) for one in incident.findings}
    told = [one for one in incident.findings if one.measure.unit != "ratio" or one.measure not in implied]
    clauses = [_clause(finding, names) for finding in told[:_FINDINGS_TOLD]]
    if incident.sites and not any(finding.sites for finding in told):
        clauses[0] += f", mostly at {_listed(incident.sites, len(incident.sites), names)}"
    began = f"round {incident.first_round:,} ({iso_time(incident.first_at)})"
    sentences = [f"In {began}, {'; '.join(clauses)}."]
    if incident.excess_g and incident.findings[0].measure is not Measure.BUDGET:
        sentences.append(f"That has emitted {scaled(incident.excess_g, GRAMS)} beyond the earlier level.")
    return " ".join(sentences)


def _clause(finding: Finding, names: Mapping[str, str]) -> str:
    measure, before, after, sites, count, detail = finding
    listed = _listed(sites, count, names)
    where = f" at {listed}" if sites else ""
    if measure is Measure.BUDGET:
        return f"{measure.noun} of {scaled(before, GRAMS)} was spent, and {scaled(after, GRAMS)} have been emitted"
    if measure is Measure.SITE_UPDATES:
        return f"the updates of {listed} began to be unusual ({', '.join(detail.split())})"
    if measure is Measure.SITE_DROPOUTS:
        return f"{listed} began to miss every round"
    if measure.unit == "switch":
        return f"{measure.noun} was switched off{where}"
    if measure.unit == "ratio":
        return f"{measure.noun} rose to {number(after / before, 3)} times its earlier level"
    start = _figure(before, measure.unit)
    if math.isnan(after):
        return f"{measure.noun}{where} went from {start} to a value that is not a number, or out of range"
    moved = f"{'rose' if after > before else 'fell'} from {start} to {_figure(after, measure.unit)}"
    return f"{measure.noun}{where} {moved}{' on average' if count > 1 else ''}{f' ({detail})' if detail else ''}"


def _figure(value: float, unit: str) -> str:
    if unit == "share":
        return f"{value:.0%}" if value >= 0.1 else f"{number(100 * value, 2)}%"
    return scaled(value, _UNITS[unit]) if unit in _UNITS else f"{number(value)} {unit}".strip()


def _listed(keys: Sequence[str], count: int, names: Mapping[str, str]) -> str:
    *first, last = [_name(key, names) for key in keys[:_SITES_NAMED]] or [""]
    if count > _SITES_NAMED:
        first, last = [*first, last], f"{count - _SITES_NAMED:,} more"
    return f"{', '.join(first)} and {last}" if first else last


def _name(key: str, names: Mapping[str, str]) -> str:
    return names.get(key) or key.partition("/")[2]
