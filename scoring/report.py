"""The report: one JSON shape for a live federation, a stored one and a FactSheet. Numbers are not rounded."""

from collections.abc import Callable, Sequence
from typing import Any

from fedgauge.amounts import iso_time
from fedgauge.model.fields import EMISSION_FIELDS, FIELDS
from fedgauge.model.phases import DIRECTIONS, PHASES
from fedgauge.model.quantities import Details
from fedgauge.model.rows import FederationRow, PartRow, Site
from fedgauge.model.run_state import observed_clients
from fedgauge.model.sums import Sums, by_phase, source_shares, unmeasured
from fedgauge.scoring.caveats import caveats, score_caveats
from fedgauge.scoring.engine import Scores, group_weights, score, weights
from fedgauge.scoring.evidence import factsheet, observed, reasons
from fedgauge.scoring.explain import improvements, missing, replacements
from fedgauge.scoring.factsheet import FactSheet, overridden, unqualified
from fedgauge.scoring.federatedtrust import factsheet_document
from fedgauge.scoring.footprint.dominance import dominant_in_report
from fedgauge.scoring.profile import Profile
from fedgauge.scoring.profile_wording import method, scale
from fedgauge.scoring.timeline import BEFORE_ANY_ROUND, Snapshot

Report = dict[str, Any]

SITES_LISTED = 1000


def factsheet_report(name: str, sheet: FactSheet, profile: Profile, warnings: Sequence[str] = ()) -> Report:
    """The report of a FactSheet, which holds no energy, and emissions only where it states them."""
    sheet = sheet if profile.evidence == "observed" else unqualified(sheet)
    scores = score(sheet, profile)
    grams = {
        phase: sheet[path].value * grams_per_unit if path in sheet and sheet[path].value is not None else None
        for phase, (path, grams_per_unit) in EMISSION_FIELDS.items()
    }
    stated = [value for value in grams.values() if value is not None]
    rounds = sheet.get("configuration/total_round_num")
    return {
        **_heading(name, profile),
        "rounds": round(rounds.value) if rounds else None,
        **_scores(scores, profile),
        "energy_kwh": dict.fromkeys((*PHASES, "total")),
        "emissions_g": grams | {"total": sum(stated) if stated else None},
        "unmeasured": [phase for phase, value in grams.items() if value is None],
        "factsheet": factsheet_document(sheet),
        "missing": missing(sheet, scores, profile, {}),
        "improvements": improvements(sheet, scores, profile),
        "warnings": [*warnings, *score_caveats(scores, profile)],
    }


def federation_report(
    totals: FederationRow,
    snapshot: Snapshot | None,
    sites: Sequence[PartRow],
    regions: Sequence[PartRow],
    profile: Profile,
    overrides: FactSheet,
) -> Report:
    """The report of a federation. `snapshot` is None if nothing valid has arrived from it."""
    last_at = snapshot and iso_time(snapshot.last_at)
    snapshot = snapshot or BEFORE_ANY_ROUND
    whole = snapshot.cumulative
    sheet = overridden(factsheet(snapshot, whole, profile), overrides)
    scores = score(sheet, profile)
    window = score(overridden(factsheet(snapshot, snapshot.window, profile), overrides), profile)
    replaced = profile.overrides | overrides
    heaviest = sorted(sites, key=lambda part: (-by_phase(part.sums, "g")["total"], part.key))
    return {
        **_heading(totals.federation, profile),
        "rounds": round(whole.get("rounds", 0)),
        "last_round": snapshot.last_round,
        "round_open": snapshot.is_open,
        "finished": snapshot.progress.finished,
        "imported": totals.is_imported,
        "tags": totals.tags,
        "first_event_at": last_at and iso_time(snapshot.first_at),
        "last_event_at": last_at,
        **_scores(scores, profile, lambda read: read(snapshot, whole)),
        **_amounts(whole),
        "unmeasured": unmeasured(whole),
        "bytes": {way: round(whole.get(f"{way}_bytes", 0)) for way in DIRECTIONS},
        "energy_sources": source_shares(whole, "compute_kwh"),
        "intensity_sources": source_shares(whole, "priced_kwh"),
        "dominant_assumption": dominant_in_report(by_phase(whole, "g"), source_shares(whole, "priced_kwh")),
        "clients": observed_clients(whole),
        "dropouts": round(whole.get("dropouts", 0)),
        "wasted": _wasted(whole),
        "dp_settings": {name: snapshot.facts.get(f"dp_{name}") for name in ("noise_multiplier", "clipping_norm")},
        "window": {
            "rounds": round(snapshot.window.get("rounds", 0)),
            **_scores(window, profile, lambda read: read(snapshot, snapshot.window)),
            **_amounts(snapshot.window),
            "unmeasured": unmeasured(snapshot.window),
        },
        "regions": {part.key: _amounts(part.sums) for part in regions},
        "site_count": len(sites),
        "sites": [site_document(part.site, part.sums) for part in heaviest[:SITES_LISTED] if part.site],
        "telemetry": {
            "batches": totals.batches,
            "missing_batches": totals.missing_batches,
            "rejected_batches": totals.rejected_batches,
            "ignored_events": totals.ignored_events,
        },
        "factsheet": factsheet_document(sheet),
        "overrides": replacements(observed(snapshot, whole, profile, replaced), profile, overrides),
        "missing": missing(sheet, scores, profile, reasons(snapshot, profile), is_imported=totals.is_imported),
        "improvements": improvements(sheet, scores, profile, whole, sites),
        "warnings": [*caveats(totals, snapshot, sites, profile), *score_caveats(scores, profile)],
    }


def _heading(name: str, profile: Profile) -> Report:
    return {"federation": name, "profile": profile.name, "profile_version": profile.version, "method": method(profile)}


def _amounts(sums: Sums) -> Report:
    return {"energy_kwh": by_phase(sums, "kwh"), "emissions_g": by_phase(sums, "g")}


def _wasted(sums: Sums) -> Report:
    """The part of training whose update never arrived."""
    return {"energy_kwh": sums.get("wasted_kwh", 0.0), "emissions_g": sums.get("wasted_g", 0.0)}


def _scores(scores: Scores, profile: Profile, details: Callable[[Details], Report] = lambda _: {}) -> Report:
    """`details` runs a field's reader of details on the scope that was scored."""
    pillars: Report = {
        name: {"score": pillar.value, "coverage": pillar.coverage, "bounds": [pillar.low, pillar.high], "notions": {}}
        for name, pillar in scores.pillars.items()
    }
    of_pillars, of_notions = group_weights(scores, profile)
    for name, weight in of_pillars.items():
        pillars[name] |= {"description": profile.pillars[name].description, "weight": round(weight, 12)}
    for (pillar, name), notion in scores.notions.items():
        pillars[pillar]["notions"][name] = {"score": notion.value, "bounds": [notion.low, notion.high], "metrics": {}}
        pillars[pillar]["notions"][name]["weight"] = round(of_notions[pillar, name], 12)
    for key, weight in weights(scores, profile).items():
        metric, result = profile.metrics[key], scores.results[key]
        entry = {"value": result.value, "score": scores.metrics[key].value, "source": result.source}
        entry |= {"description": metric.description, "unit": metric.unit, "weight": round(weight, 12)}
        entry["scale"] = scale(metric, profile)
        read = FIELDS[metric.main_input].details if result.source not in (None, "override") else None
        optional = {
            "sources": dict(result.sources) or None,
            "bounds": None if result.best is None or result.best == result.score else [result.score, result.best],
            "shown": result.shown if result.shown < 1 else None,
            "counts_as": result.counts_as and list(result.counts_as),
            "details": (read and metric.type != "property_check" and details(read)) or None,
        }
        entry |= {name: value for name, value in optional.items() if value is not None}
        pillars[key[0]]["notions"][key[1]]["metrics"][key[2]] = entry
    return {
        "trust_score": scores.trust.value,
        "without_sustainability": scores.without_sustainability,
        "coverage": scores.trust.coverage,
        "bounds": [scores.trust.low, scores.trust.high],
        "provisional": scores.provisional,
        "missing_evidence": profile.missing,
        "pillars": pillars,
    }


def site_document(site: Site, sums: Sums) -> Report:
    """A site and its totals, as the report lists it."""
    return {
        "node": site.node,
        "name": site.name,
        "role": site.role,
        "region": site.region,
        "place_source": site.place_source,
        "hardware_source": site.hardware_source,
        "processors": [
            {"kind": p.kind, "name": p.name, "mark_per_watt": p.mark_per_watt or None, "source": p.source}
            for p in site.processors
        ],
        "rounds": round(sums.get("client_rounds", 0) + sums.get("server_rounds", 0)),
        "selected": round(sums.get("selected", 0)),
        "completed": round(sums.get("participants", 0)),
        "failed": round(sums.get("failed", 0)),
        "wasted": _wasted(sums),
        **_amounts(sums),
    }
