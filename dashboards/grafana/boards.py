"""The Grafana dashboards, and their InfluxQL queries."""

from collections.abc import Sequence
from typing import Any

from grafana_foundation_sdk.builders import dashboard
from grafana_foundation_sdk.models import dashboard as model

from fedgauge.alert_settings import AlertSettings
from fedgauge.dashboards.grafana.panels import (
    DATASOURCE,
    NEUTRAL,
    PanelSpec,
    Steps,
    bars_panel,
    document,
    lines_panel,
    stat_panel,
    table_panel,
)
from fedgauge.model.phases import PHASES
from fedgauge.scoring.profile import Profile

# As an escaped regular expression, a name cannot end the query.
_FEDERATION = '"federation" =~ /^${federation:regex}$/'
_SCORES = f'FROM "score" WHERE {_FEDERATION} AND "profile" =~ /^${{profile:regex}}$/'
_WITH_VARIANTS = f'FROM "score" WHERE {_FEDERATION} AND ("profile" =~ /^${{profile:regex}}$/ OR "profile" =~ /^@/)'
_STATUS = f'FROM "status" WHERE {_FEDERATION}'
_OVER_TIME = "AND $timeFilter GROUP BY time($__interval)"
_GOOD_SCORE = 0.7
_ZERO_IS_GOOD: Steps = [(None, "green"), (1, "red")]


def dashboards(profile: Profile, settings: AlertSettings) -> list[dict[str, Any]]:
    """Every dashboard as Grafana's JSON, with colours that follow the alerts' thresholds."""
    return [
        _dashboard("overview", "Overview", _overview(profile, settings), profile),
        _dashboard("sustainability", "Sustainability", _sustainability(settings), profile),
        _dashboard("pipeline", "Pipeline health", _pipeline(settings), profile),
        _dashboard("variants", "Saved rescorings", _variants(settings), profile),
    ]


def _score_steps(alert_below: float) -> Steps:
    return [(None, "red"), (alert_below, "yellow"), (max(alert_below, _GOOD_SCORE), "green")]


def _latest(field: str, source: str = _SCORES) -> str:
    """A query for a field's last value. It ignores the dashboard's time range, so that a finished run still shows."""
    return f'SELECT last("{field}") {source}'


def _both_scopes(field: str) -> dict[str, str]:
    return {
        scope: f'SELECT min("{scope}_{field}") {_SCORES} AND "{scope}_{field}" >= 0 {_OVER_TIME} fill(none)'
        for scope in ("window", "cumulative")
    }


def _sustainability_lines(steps: Steps, width: int) -> Any:
    queries = _both_scopes("pillar_sustainability")
    return lines_panel(PanelSpec("Sustainability", "The lowest score in each interval.", "none", queries, steps, width))


def _overview(profile: Profile, settings: AlertSettings) -> list[Any]:
    trust, green = _score_steps(settings.alert_trust_below), _score_steps(settings.alert_sustainability_below)
    spent: Steps = [(None, "green"), (0.8, "yellow"), (1, "red")]
    over_time = _both_scopes("trust")
    if profile.missing == "unearned":
        # A low score may only lack evidence, so it has no colour, and the chart shows how high it could be.
        trust, over_time["with full evidence"] = NEUTRAL, _both_scopes("trust_ceiling")["window"]
    covered: Steps = [(None, "red"), (0.5, "yellow"), (0.9, "green")]
    stats = [
        ("Trust", "The trust score over all rounds.", "none", _latest("cumulative_trust"), trust),
        ("Trust, window", "The trust score over the last few rounds.", "none", _latest("window_trust"), trust),
        ("Coverage", "The share of the score that has evidence.", "percentunit", _latest("window_coverage"), covered),
        (
            "Emitted",
            "CO2-equivalent so far, communication included.",
            "massg",
            _latest("cumulative_g"),
            [(None, "blue")],
        ),
        (
            "Budget spent",
            "Emissions over the carbon budget, if one is set.",
            "percentunit",
            _latest("budget_spent", _STATUS),
            spent,
        ),
        (
            "Budget forecast",
            "Emissions forecast for the last round, over the budget.",
            "percentunit",
            _latest("budget_forecast", _STATUS),
            spent,
        ),
    ]
    pillars = {name: _latest(f"window_pillar_{name}") for name in profile.pillars}
    return [
        *(
            stat_panel(PanelSpec(title, text, unit, {title: query}, steps, 4))
            for title, text, unit, query, steps in stats
        ),
        bars_panel(PanelSpec("Pillars", "Each pillar's score over the last few rounds.", "none", pillars, trust, 8)),
        lines_panel(
            PanelSpec(
                "Trust",
                "The lowest score in each interval. The window shows what the mean hides.",
                "none",
                over_time,
                trust,
                8,
            )
        ),
        _sustainability_lines(green, 8),
    ]


def _sustainability(settings: AlertSettings) -> list[Any]:
    def per_round(field: str) -> str:
        return f'SELECT mean("{field}") FROM "round" WHERE {_FEDERATION} {_OVER_TIME} fill(none)'

    by_region = (
        f'SELECT sum("total_g") / sum("total_kwh") FROM "region" WHERE {_FEDERATION} {_OVER_TIME}, "region" fill(none)'
    )
    heaviest = f'SELECT top("total_g", "site", 20) AS "CO2e", "name" FROM "site_total" WHERE {_FEDERATION}'
    green = _score_steps(settings.alert_sustainability_below)
    return [
        lines_panel(
            PanelSpec(
                "Emissions per round",
                "CO2-equivalent by phase. A transfer is priced at its sender's grid.",
                "massg",
                {phase: per_round(f"{phase}_g") for phase in PHASES},
            ),
            stacked=True,
        ),
        _sustainability_lines(green, 12),
        lines_panel(
            PanelSpec(
                "Grid intensity by region",
                "Emissions over energy, in each region.",
                "suffix: g/kWh",
                {"$tag_region": by_region},
                width=8,
            )
        ),
        lines_panel(
            PanelSpec(
                "Hardware efficiency",
                "PassMark mark per watt of the processors in use. Higher is better.",
                "suffix: mark/W",
                {side: per_round(f"{side}_mark_per_watt") for side in ("client", "server")},
                width=8,
            )
        ),
        table_panel(
            PanelSpec(
                "Heaviest sites",
                "Emissions over the whole run. A site is named only if it chose to be.",
                "massg",
                {"CO2e": heaviest},
                width=8,
            )
        ),
    ]


def _pipeline(settings: AlertSettings) -> list[Any]:
    counters = {
        "missing": (
            "Batches that a stream skipped. They may still arrive; until then the totals are too low.",
            _ZERO_IS_GOOD,
        ),
        "rejected": ("Records in the dead-letter store. `fedgauge rejected` says why.", _ZERO_IS_GOOD),
        "repeated": ("Batches that arrived again. Each counted once, so this is harmless.", [(None, "blue")]),
    }
    quiet: Steps = [(None, "green"), (settings.alert_silent_seconds, "red")]
    lag = 'SELECT max("backlog") FROM "pipeline" WHERE $timeFilter GROUP BY time($__interval) fill(none)'
    over_time = {kind: f'SELECT max("{kind}_batches") {_STATUS} {_OVER_TIME} fill(none)' for kind in counters}
    return [
        stat_panel(
            PanelSpec(
                "Silent for",
                "Time since the last batch; 0 once training has ended.",
                "s",
                {"silent": _latest("silent_seconds", _STATUS)},
                quiet,
                6,
            )
        ),
        *(
            stat_panel(
                PanelSpec(
                    kind.title(),
                    text,
                    "short",
                    {kind: _latest(f"{kind}_batches", f'FROM "federation" WHERE {_FEDERATION}')},
                    steps,
                    6,
                )
            )
            for kind, (text, steps) in counters.items()
        ),
        lines_panel(
            PanelSpec(
                "Lag",
                "Records in the log that the processor has yet to count, of all federations.",
                "short",
                {"records": lag},
                [(None, "green"), (10_000, "red")],
            )
        ),
        lines_panel(PanelSpec("Telemetry faults", "The three counts above, over time.", "short", over_time)),
    ]


def _variants(settings: AlertSettings) -> list[Any]:
    trust, green = _score_steps(settings.alert_trust_below), _score_steps(settings.alert_sustainability_below)
    figures = [
        ("Trust", "The trust score", "none", "trust", trust),
        ("Sustainability", "The sustainability score", "none", "pillar_sustainability", green),
        ("Emitted", "CO2-equivalent", "massg", "g", NEUTRAL),
    ]
    sides = "The original has its profile's name, and each result of `fedgauge rescore --save NAME` is @NAME."
    totals, lines = [], []
    for title, what, unit, field, steps in figures:
        latest = {"$tag_profile": f'{_latest(f"cumulative_{field}", _WITH_VARIANTS)} GROUP BY "profile"'}
        totals.append(stat_panel(PanelSpec(title, f"{what} over all rounds. {sides}", unit, latest, steps, 8)))
        pick, name, period = (
            ("max", "cumulative_g", "so far") if field == "g" else ("min", f"window_{field}", "of late")
        )
        query = f'SELECT {pick}("{name}") {_WITH_VARIANTS} AND "{name}" >= 0 {_OVER_TIME}, "profile" fill(none)'
        lines.append(
            lines_panel(PanelSpec(title, f"{what} {period}. {sides}", unit, {"$tag_profile": query}, steps, 8))
        )
    return [*totals, *lines]


def _dashboard(key: str, title: str, panels: Sequence[Any], profile: Profile) -> dict[str, Any]:
    def picker(name: str, measurement: str, condition: str = "") -> dashboard.QueryVariable:
        return (
            dashboard.QueryVariable(name)
            .label(name.title())
            .datasource(DATASOURCE)
            .query(f'SHOW TAG VALUES FROM "{measurement}" WITH KEY = "{name}"{condition}')
            .refresh(model.VariableRefresh.ON_TIME_RANGE_CHANGED)
        )

    # A variant has scores alone, so the other panels would go on showing the original under its name.
    profiles = picker("profile", "score", ' WHERE "profile" !~ /^@/')
    others = dashboard.DashboardLink("fedgauge").type(model.DashboardLinkType.DASHBOARDS).tags(["fedgauge"])
    board = (
        dashboard.Dashboard(f"fedgauge: {title}")
        .uid(f"fedgauge-{key}")
        .tags(["fedgauge"])
        .refresh("10s")
        .time("now-24h", "now")
        .link(others.include_vars(True).keep_time(True))
        .with_variable(picker("federation", "federation"))
        .with_variable(profiles.current(model.VariableOption(text=profile.name, value=profile.name)))
    )
    for number, panel in enumerate(panels, 1):
        board.with_panel(panel.id(number))
    return document(board)
