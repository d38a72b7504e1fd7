"""The footprint as JSON: the four parts and their total, with the factors and terms that they are made of."""

from collections.abc import Sequence
from typing import Any

from fedgauge.model.rows import PartRow
from fedgauge.scoring.footprint.electricity import electricity_terms
from fedgauge.scoring.footprint.embodied import embodied_terms
from fedgauge.scoring.footprint.factors import PARTS, Range, Term
from fedgauge.scoring.footprint.network import NetworkModel
from fedgauge.scoring.footprint.timesheet import Timesheet

_NO_TIME = "No working time was reported."


def footprint_terms(sites: Sequence[PartRow], timesheet: Timesheet, network: NetworkModel | None = None) -> list[Term]:
    """All that some sites' footprint adds up."""
    keys = {site.key for site in sites}
    held = ((equipment, seconds) for key, equipment, seconds in timesheet.held() if key in keys)
    return [*electricity_terms(sites, timesheet, network), *embodied_terms(held)]


def footprint(sites: Sequence[PartRow], timesheet: Timesheet, terms: Sequence[Term]) -> dict[str, Any]:
    """The footprint of some sites, from their terms. A part without evidence is None, and `reasons` says why."""
    is_timed = any(site.key in timesheet.times for site in sites)
    unknown = {
        "computing": "No energy of training, evaluation or aggregation was reported.",
        "communication": "No bytes were reported as sent.",
        "idle": None if is_timed else _NO_TIME,  # where nobody waited, it is known to be 0
        "embodied": "No hardware was reported." if is_timed else _NO_TIME,
    }
    grams = [term.grams for term in terms]
    of_part = {part: [own for term, own in zip(terms, grams, strict=True) if term.part == part] for part in PARTS}
    reasons = {part: unknown[part] for part in PARTS if not of_part[part] and unknown[part]}
    factors = {one.name: one for term in terms for one in (*term.factors, term.divisor) if one}
    return {
        **{f"{part}_g": None if part in reasons else Range.total(of_part[part])._asdict() for part in PARTS},
        "total_g": Range.total(grams)._asdict() if terms else None,
        "reasons": reasons,
        "factors": [factor._asdict() for factor in factors.values()],
        "terms": [
            {
                "part": term.part,
                "name": term.name,
                "multiply": [factor.name for factor in term.factors],
                "divide": [term.divisor.name] if term.divisor else [],
                "emissions_g": own._asdict(),
            }
            for term, own in zip(terms, grams, strict=True)
        ],
    }
