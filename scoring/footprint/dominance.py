"""Noticing that one assumption, and no measurement, makes most of a total."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

from fedgauge.amounts import GRAMS, scaled
from fedgauge.model.phases import COMPUTE_PHASES, DIRECTIONS
from fedgauge.scoring.footprint.electricity import PER_BYTE
from fedgauge.scoring.footprint.factors import Term

_MOST = 0.5


def dominant_in_report(emissions_g: Mapping[str, float], grid_sources: Mapping[str, float]) -> dict[str, Any] | None:
    """The assumption behind most of a report's total, from its phases' grams. None if there is none."""
    computing_g, communication_g = (sum(emissions_g[one] for one in phases) for phases in (COMPUTE_PHASES, DIRECTIONS))
    return dominant_in_use(computing_g, communication_g, grid_sources)


def dominant_in_use(
    computing_g: float, communication_g: float, grid_sources: Mapping[str, float]
) -> dict[str, Any] | None:
    """The assumption behind most of computing and communication together. None if there is none."""
    if communication_g > computing_g:
        share = communication_g / (computing_g + communication_g)
        return _finding(PER_BYTE, share, "the emissions of computing and communication", computing_g)
    if (share := grid_sources.get("fallback", 0.0)) > _MOST:
        return _finding("a fallback for an unknown grid", share, "the energy", computing_g, verb="prices")
    return None


def dominant_in_footprint(terms: Sequence[Term]) -> dict[str, Any] | None:
    """The assumption behind most of the total of all four parts. None if there is none."""
    grams: dict[str | None, float] = defaultdict(float)
    for term in terms:
        grams[term.assumption] += term.grams.value
    total = sum(grams.values())
    computing_g = sum(term.grams.value for term in terms if term.part == "computing")
    most = ((name, own / total) for name, own in grams.items() if name and own > _MOST * total)
    return next((_finding(name, share, "the total", computing_g) for name, share in most), None)


def _finding(name: str, share: float, whole: str, computing_g: float, verb: str = "makes") -> dict[str, Any]:
    apart = f"Computing alone is {scaled(computing_g, GRAMS)}." if computing_g else "Computing adds nothing to it."
    # A share that falls short of all is never rounded up to it.
    percent = "all" if share >= 1 else f"{min(share, 0.999):.1%}"
    summary = f"One assumption, {name}, {verb} {percent} of {whole}. {apart}"
    return {"name": name, "share": share, "summary": summary, "computing_g": computing_g}
