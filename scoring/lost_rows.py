"""Noticing that a series store lacks rows that the processor has written, or has smaller ones in their place."""

import math
import shlex
from collections.abc import Iterable, Sequence

from fedgauge.model.phases import PHASES
from fedgauge.model.rows import FederationRow, PartRow
from fedgauge.model.series import Series

_KWH = [f"{phase}_kwh" for phase in PHASES]
# Each row's sums are rounded on their own.
_ROUNDING = 1e-9


def lost_rows(series: Series, totals: FederationRow, sites: Sequence[PartRow], regions: Sequence[PartRow]) -> list[str]:
    """The warnings that rows are missing or too low, if any are.

    Read `totals`, `sites` and `regions` in that order, which is the reverse of the order of writing. Each then vouches
    only for rows that were stored before it, however many events arrive meanwhile.
    """
    return [*_recounted(series, totals.federation), *_missing(series, totals, sites, regions)]


def _recounted(series: Series, federation: str) -> list[str]:
    # Only a store that is kept apart from the processor's state has this method.
    if not getattr(series, "recount_falls_short", lambda _: False)(federation):
        return []
    return [
        "The processor has lost its state of this run, and is counting it anew. Totals may be too low, and scores "
        f"wrong. `fedgauge rebuild {shlex.quote(federation)}` counts the whole run again."
    ]


def _missing(series: Series, totals: FederationRow, sites: Sequence[PartRow], regions: Sequence[PartRow]) -> list[str]:
    # An earlier release did not count a federation's rounds, but it did count each site's.
    reported = (part.sums.get("client_rounds", 0) + part.sums.get("server_rounds", 0) for part in sites)
    expected = max(totals.round_rows, round(max(reported, default=0)))
    lost = []
    if (found := series.count_rounds(totals.federation)) < expected:
        lost.append(f"{expected - found:,} of its {expected:,} rounds")
    if len(sites) < totals.site_rows:
        lost.append(f"the totals of {totals.site_rows - len(sites):,} of its {totals.site_rows:,} sites")
    if _kwh(regions) < _kwh(sites) * (1 - _ROUNDING):
        lost.append("the totals of some regions")
    # Only a store that can refuse single rows has this method.
    refused: list[str] = getattr(series, "refusals", lambda _: [])(totals.federation)
    if not (lost or refused):
        return []
    what = f": {', and '.join(lost)}" if lost else ", or out of date"
    rebuild = f"`fedgauge rebuild {shlex.quote(totals.federation)}` writes them again."
    remedy = " ".join([*refused, "Once that is mended,", rebuild]) if refused else rebuild
    return [f"Rows are missing from this run's series{what}. Totals may be too low, and scores wrong. {remedy}"]


def _kwh(parts: Iterable[PartRow]) -> float:
    return math.fsum(part.sums.get(key, 0.0) for part in parts for key in _KWH)
