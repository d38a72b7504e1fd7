"""The panels on the whole fleet, and on the pipeline that carries its telemetry."""

from typing import Any

from fedgauge.alert_settings import AlertSettings
from fedgauge.dashboards.grafana import queries
from fedgauge.dashboards.grafana.panels import (
    COUNT,
    GRAMS,
    SEVERITY_COLOURS,
    TEXT,
    UPPER_END,
    PanelSpec,
    coloured_words,
    number,
    score,
    stat_panel,
    table_panel,
    time_panel,
)
from fedgauge.dashboards.grafana.queries import ANY_TIME, PROFILE, RUN, fields, optional
from fedgauge.scoring.alerts.rules import HEARTBEAT, HEARTBEAT_LOST_SECONDS

_RECENT = f"time > now() - {HEARTBEAT_LOST_SECONDS}s"


def age_panel(width: int) -> Any:
    """How far behind the scoring service is, or that it has stopped."""
    query = queries.select({"age": 'last("age_seconds")'}, f'"pipeline" WHERE {_RECENT}')
    form = number("s", (0, "green"), (HEARTBEAT.threshold, "red"), base="red", absent="scoring has stopped")
    text = "Everything that arrived longer ago than this has been counted and scored."
    return stat_panel(PanelSpec("Age of the figures", text, [query], {**form, "decimals": 0}, width))


def fleet(run_dashboard_uid: str) -> list[Any]:
    """Every run in a row, with a link to its own dashboard."""
    variables = "var-federation=${__value.raw:percentencode}&var-profile=${profile:percentencode}"
    link = {"title": "Open this run", "url": f"/d/{run_dashboard_uid}?{variables}"}
    figures = {
        "Standing incidents": ("standing_incidents", COUNT),
        "Round": ("reached", COUNT),
        "Trust": ("trust", score()),
        "Trust, at most": ("trust_high", UPPER_END),
        "Sustainability": ("sustainability", score()),
        "Sustainability, at most": ("sustainability_ceiling", UPPER_END),
        "Emitted": ("emitted_g", GRAMS),
        "Budget spent": ("budget_spent", number("percentunit", absent="no budget")),
        "Last batch": ("last_received_ms", number("dateTimeFromNow", absent="none")),
    }
    columns = {
        **fields({"_urgency": "urgency", "State": "state", "Because of": "troubles"}),
        **optional({name: field for name, (field, _) in figures.items()}),
    }
    query = queries.last_written(columns, f'"run" WHERE {PROFILE} AND {ANY_TIME}', '"federation"')
    forms = {name: form for name, (_, form) in figures.items()} | {
        "federation": {"displayName": "Run", "links": [link], "custom.filterable": True},
        "State": {**coloured_words(SEVERITY_COLOURS | {"silent": "yellow"}), "custom.filterable": True},
    }
    text = "Those that need attention come first, and among equals the latest. The scores are over all rounds."
    order = ["_urgency", "-Standing incidents", "-Last batch"]
    return [age_panel(24), table_panel(PanelSpec("Runs", text, [query], TEXT, 24, forms), order, 22)]


def pipeline(settings: AlertSettings) -> list[Any]:
    """Whether a run's telemetry arrives, and whether the services keep up."""
    faults = number("locale", (0, "green"), (1, "red"), absent="unknown")
    counters = {
        "missing": ("Batches that a stream skipped. They may still arrive; until then the totals are too low.", faults),
        "rejected": ("Records in the dead-letter store. `fedgauge rejected` says why.", faults),
        "repeated": ("Batches that arrived again. Each counted once, so this is harmless.", COUNT),
    }
    silence = queries.select({"silent": 'last("silent_seconds")'}, f'"status" WHERE {RUN} AND {_RECENT}')
    quiet = number("s", (0, "green"), (settings.alert_silent_seconds, "red"), absent="not watched")
    watched = "Time since the last batch. A run is watched until it ends, and only while the scoring service runs."
    panels = [age_panel(6), stat_panel(PanelSpec("Silent for", watched, [silence], quiet, 6))]
    for kind, (text, form) in counters.items():
        query = queries.last_written(fields({kind: f"{kind}_batches"}), f'"federation" WHERE {RUN}')
        panels.append(stat_panel(PanelSpec(kind.title(), text, [query], form, 4)))
    lag = queries.over_time("backlog", "records", '"pipeline" WHERE')
    waiting = "Records in the log that the processor has yet to count, of all federations."
    counts = [queries.over_time(f"{kind}_batches", kind, f'"status" WHERE {RUN} AND') for kind in counters]
    return [
        *panels,
        time_panel(PanelSpec("Lag", waiting, [lag], number("short", (10_000, "red")))),
        time_panel(PanelSpec("Telemetry faults", "The three counts above, over time.", counts, number("short"))),
    ]
