"""The carbon statement as JSON: a footprint, with what it bought and all that a reader must know to quote it."""

import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from importlib.metadata import version
from typing import Any, NamedTuple

from fedgauge.amounts import iso_time
from fedgauge.errors import InputError
from fedgauge.hardware_refs.intensity import IntensitySeries
from fedgauge.model.phases import DIRECTIONS, PHASES
from fedgauge.model.rows import FederationRow, PartRow
from fedgauge.model.sums import Sums, added, by_phase, source_shares, unmeasured
from fedgauge.scoring.caveats import caveats, site_caveats
from fedgauge.scoring.footprint import wording
from fedgauge.scoring.footprint.cleanest_hours import cleanest_hours
from fedgauge.scoring.footprint.document import footprint, footprint_terms
from fedgauge.scoring.footprint.dominance import dominant_in_footprint, dominant_in_use
from fedgauge.scoring.footprint.factors import PARTS, Term
from fedgauge.scoring.footprint.history import History
from fedgauge.scoring.footprint.network import NETWORK_MODELS, NetworkModel, Split
from fedgauge.scoring.footprint.outcomes import check_accuracy, per_unit, progress
from fedgauge.scoring.footprint.sites import has_reported, shown_name
from fedgauge.scoring.footprint.timesheet import Timesheet
from fedgauge.scoring.profile import Profile
from fedgauge.scoring.timeline import BEFORE_ANY_ROUND, Snapshot
from fedgauge.text import brief

Statement = dict[str, Any]

STATEMENT_VERSION = 1
_STRAGGLERS_LISTED = 10
_NOT_THE_WORK_OF = {"client": ("aggregation", "downlink"), "server": ("training", "uplink"), "peer": ("downlink",)}


class StoredRun(NamedTuple):
    """All that is read of a run for its statement. `lost` has the warning that rows are missing, if any are."""

    totals: FederationRow
    snapshot: Snapshot
    sites: Sequence[PartRow]
    regions: Sequence[PartRow]
    history: History
    lost: Sequence[str]
    profile: Profile


class Request(NamedTuple):
    """What is asked for. `grid_series` has the series for the what-if of the cleanest hours, by region."""

    site: PartRow | None
    network: NetworkModel | None
    accuracy: float | None
    grid_series: Mapping[str, IntensitySeries]


def statement(run: StoredRun, request: Request) -> Statement:
    """The statement of a run, or of one of its sites. Raises InputError."""
    snapshot, timesheet, own = run.snapshot, run.history.timesheet, request.site
    sites = [own] if own else [site for site in run.sites if has_reported(site)]
    # Not the rounds' sums, which in a live run may be a moment behind those of the sites.
    sums = added(site.sums for site in sites)
    _check(run, request, sums)
    rounds = (
        sums.get("client_rounds", 0) + sums.get("server_rounds", 0) if own else snapshot.cumulative.get("rounds", 0)
    )
    terms = footprint_terms(sites, timesheet, request.network)
    parts = footprint(sites, timesheet, terms)
    foreign = _NOT_THE_WORK_OF[own.site.role] if own and own.site else ()
    lacking = [phase for phase in unmeasured(sums) if phase not in foreign]
    document = {
        "v": STATEMENT_VERSION,
        "made_by": _made_by(),
        "federation": run.totals.federation,
        "site": own and own.site and {key: getattr(own.site, key) for key in ("node", "name", "role", "region")},
        "rounds": round(rounds),
        "site_count": len(sites),
        "finished": snapshot.progress.finished,
        "first_event_at": iso_time(snapshot.first_at),
        "last_event_at": iso_time(snapshot.last_at),
        **parts,
        "energy_kwh": by_phase(sums, "kwh"),
        "energy_sources": source_shares(sums, "compute_kwh"),
        "bytes": _bytes(sums),
        "regions": sorted({site.site.region for site in sites if site.site and site.site.region}),
        "processors": _processors(sites),
        "dominant_assumptions": list(_dominant(terms, sums)),
        "network_model": request.network and request.network.name,
        "network_models": _network_models(terms),
        **_stragglers(run, own),
        **_bought(run, request, sums, rounds),
        "unmeasured": lacking,
        "is_complete": not (run.lost or run.totals.missing_batches or run.totals.rejected_batches),
        "boundary": wording.boundary(is_one_site=bool(own)),
        "not_measured": list(wording.not_measured(parts["reasons"], lacking, sites, timesheet)),
        "caveats": [*run.lost, *wording.unfinished(snapshot), *_caveats(run, own)],
    }
    return document | {"methods": wording.methods(document, terms)}


def _check(run: StoredRun, request: Request, sums: Sums) -> None:
    if request.accuracy is not None:
        check_accuracy(request.accuracy)
    if request.site and (request.accuracy is not None or request.grid_series):
        raise InputError("An accuracy and a grid series are about the whole run. Leave them out, or the site.")
    if len(unmeasured(sums)) == len(PHASES) or run.snapshot is BEFORE_ANY_ROUND:
        if run.lost:
            raise InputError(run.lost[0])
        whose = f"The site {brief(shown_name(request.site))} of " if request.site else ""
        raise InputError(
            f"{whose}{run.totals.federation!r} has reported no energy and no traffic, so there is nothing to state. "
            "Measure its work with `client.training(round)`, import a tracker's files with `fedgauge import`, or "
            "choose another run: `fedgauge list` shows what each has emitted."
        )


@cache
def _made_by() -> str:
    return f"fedgauge {version('fedgauge')}"


def _processors(sites: Sequence[PartRow]) -> list[dict[str, Any]]:
    """Each model, with the number of sites that used it last, the commonest first."""
    counts = Counter((one.kind, one.name) for site in sites if site.site for one in site.site.processors)
    ordered = sorted(counts.items(), key=lambda item: (-item[1], item[0]))
    return [{"kind": kind, "name": name, "sites": count} for (kind, name), count in ordered]


def _dominant(terms: Sequence[Term], sums: Sums) -> Iterator[dict[str, Any]]:
    of_all = dominant_in_footprint(terms)
    computing_g, communication_g = (sum(t.grams.value for t in terms if t.part == part) for part in PARTS[:2])
    of_two = dominant_in_use(computing_g, communication_g, source_shares(sums, "priced_kwh"))
    if of_all:
        yield of_all
    if of_two and not (of_all and of_all["name"] == of_two["name"]):
        yield of_two


def _network_models(terms: Sequence[Term]) -> list[dict[str, Any]]:
    """The grams of communication by each named model. Its terms are bytes, energy per byte, and intensity."""
    traffic = [term.factors for term in terms if term.part == "communication"]
    weighted = math.fsum(size.value * grid.value for size, _, grid in traffic)
    return [one._asdict() | {"communication_g": weighted * one.kwh_per_byte} for one in NETWORK_MODELS if traffic]


def _bought(run: StoredRun, request: Request, sums: Sums, rounds: float) -> dict[str, Any]:
    """What the emissions bought, by the chosen network model. A run counted at 0 kWh per byte stays as counted."""
    counted_kwh, model, scale = Split.of(sums, "kwh").communication, None, 1.0
    if request.network and counted_kwh:
        model, scale = request.network.name, request.network.kwh_per_byte * _bytes(sums) / counted_kwh
    outcomes = per_unit(Split.of(sums, "g").total(scale), rounds, sums.get("samples.sum", 0))
    history, is_whole = run.history, request.site is None
    return {
        "outcomes": outcomes | {"network_model": model},
        "learning": progress(history.learning, request.accuracy, scale) if is_whole else None,
        "cleanest_hours": cleanest_hours(history.hours, run.regions, request.grid_series, scale) if is_whole else None,
    }


def _bytes(sums: Sums) -> int:
    return round(sum(sums.get(f"{way}_bytes", 0) for way in DIRECTIONS))


def _stragglers(run: StoredRun, own: PartRow | None) -> dict[str, Any]:
    timesheet = run.history.timesheet
    delays = {key: delay for key, delay in timesheet.delays.items() if own is None or key == own.key}
    scale = _to_final_idle_power(timesheet) if delays else 0.0
    worst = sorted(delays, key=lambda key: (-delays[key].grams, -delays[key].seconds, key))[:_STRAGGLERS_LISTED]
    names = {site.key: shown_name(site) for site in run.sites if site.key in worst}
    listed = [
        {"site": names.get(key, key), "rounds": rounds, "delay_seconds": seconds, "idle_g": grams * scale}
        for key in worst
        for rounds, seconds, grams in [delays[key]]
    ]
    total_g = math.fsum(delay.grams for delay in delays.values()) * scale
    return {"stragglers": listed, "straggler_count": len(delays), "stragglers_idle_g": total_g}


def _to_final_idle_power(timesheet: Timesheet) -> float:
    """What turns grams at the idle powers of their day into shares of the idle part, which uses the latest ones."""
    final_g = math.fsum(time.waited_g_per_kw * time.idle_kw for time in timesheet.times.values())
    return final_g / timesheet.idle_g if timesheet.idle_g else 0.0


def _caveats(run: StoredRun, own: PartRow | None) -> Iterator[str]:
    if own is None:
        return caveats(run.totals, run.snapshot, run.sites, run.profile, ratings=False)
    others = (name for part in run.sites if part.site for name in (part.site.name, part.site.node) if name)
    return site_caveats(run.totals, own, others, run.profile)
