"""All federations at a glance, with those that need attention first."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import asdict
from operator import itemgetter

from fedgauge.amounts import iso_time
from fedgauge.model.phases import PHASES
from fedgauge.model.rows import FederationRow, ScoreRow
from fedgauge.scoring.alerts.health import Health
from fedgauge.scoring.alerts.signals import is_over
from fedgauge.scoring.listing import Listing, Row

# Runs that were stopped without a word fall silent, and would otherwise bury those that are going wrong.
STATES = ("critical", "warning", "silent", "running", "finished")
EVALUATION_FAILED = "evaluation_failed"
_COLUMNS = {name: itemgetter(name) for name in ("federation", "last_round", "last_event_at", "emissions_g")}
_COLUMNS |= {name: itemgetter(name) for name in ("trust_score", "sustainability")}


def headline(totals: FederationRow, last: ScoreRow | None) -> Row:
    """A federation's main figures, from the score of the round that it is in."""
    return {
        "federation": totals.federation,
        "tags": totals.tags,
        "rounds": last and last.cumulative.rounds,
        "last_round": last and last.round,
        "planned_rounds": last and last.planned_rounds,
        "batches": totals.batches,
        "finished": last and last.finished,
        "last_event_at": last and iso_time(last.at),
        "trust_score": last and last.cumulative.trust_score,
        "coverage": last and last.cumulative.coverage,
        "trust_ceiling": last and last.cumulative.trust_ceiling,
        "sustainability": last and last.cumulative.pillars.get("sustainability"),
        "emissions_g": last and last.cumulative.emissions_g["total"],
        "unmeasured": last and [phase for phase in PHASES if not last.cumulative.energy_kwh[phase]],
    }


def headline_of(health: Health) -> Row:
    """The same from a federation's health."""
    row = headline(health.totals, health.last)
    return row if health.has_totals else row | {"batches": None}


def overview(federations: Sequence[Health], alerts: Sequence[Row], listing: Listing) -> Row:
    """A page of the federations, and the number in each state. Unless sorted, they go by urgency, newest first."""
    own = defaultdict(list)
    for alert in alerts:
        own[alert["federation"]].append(alert)
    rows = [overview_row(health, own[health.totals.federation]) for health in federations]
    rows.sort(key=lambda row: row["last_event_at"] or "", reverse=True)
    rows.sort(key=_urgency)
    listed, matching = listing.select(rows, itemgetter("federation"), {"state": _urgency, **_COLUMNS})
    counts = Counter(row["state"] for row in rows)
    return {"states": {state: counts[state] for state in STATES}, "matching": matching, "federations": listed}


def overview_row(health: Health, alerts: list[Row]) -> Row:
    """A federation's main figures, its state and what is wrong with it. `alerts` are its own."""
    last = health.last
    firing = [alert for alert in alerts if alert["state"] == "firing"]
    # An incident counts even if its alert is switched off.
    troubles = [*health.incidents, *(alert for alert in firing if alert["name"] != "federation_silent")]
    if health.has_failed:
        troubles.append({"name": EVALUATION_FAILED, "severity": "warning"})
    quiet = "silent" if firing else "finished" if last and is_over(last) else "running"
    return headline_of(health) | {
        "state": min((one["severity"] for one in troubles), key=STATES.index, default=quiet),
        "troubles": list(dict.fromkeys(one["name"] for one in troubles)),
        "incidents": len(health.incidents),
        "alerts": alerts,
        "has_caveats": bool(health.totals.caveats),
        "sustainability_ceiling": last and last.cumulative.ceilings.get("sustainability"),
        "forecast": health.forecast and asdict(health.forecast),
    }


def _urgency(row: Row) -> tuple[bool, int]:
    return not row["incidents"], STATES.index(row["state"])
