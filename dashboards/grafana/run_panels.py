"""The panels on one run: its scores, emissions, incidents, sites and saved rescorings.

A score has no colour. A low one may only lack evidence, and a high one may be provisional, so its upper end stands
beside it.
"""

from typing import Any

from fedgauge.alert_settings import AlertSettings
from fedgauge.dashboards.grafana import queries
from fedgauge.dashboards.grafana.panels import (
    COUNT,
    GRAMS,
    NEUTRAL,
    SEVERITY_COLOURS,
    TEXT,
    UPPER_END,
    PanelSpec,
    bars_panel,
    coloured_words,
    number,
    rounds_panel,
    score,
    stat_panel,
    table_panel,
    worded,
)
from fedgauge.dashboards.grafana.queries import RUN, SCORES, WITH_VARIANTS, fields, optional
from fedgauge.dashboards.grafana.service_panels import age_panel
from fedgauge.model.phases import PHASES
from fedgauge.scoring.profile import Profile

_AT_MOST = "The upper end is the most that full evidence could make of it."
_SAMPLE = f"Of more than {queries.ROUNDS_DRAWN} rounds an even sample is drawn"
_SAMPLE_AND_WORST = f"{_SAMPLE}, and the worst of each thousand. Narrow the rounds at the top to see them all."
_ROUNDS = f'"round" WHERE {RUN}'


def overview(profile: Profile, settings: AlertSettings) -> list[Any]:
    """How a run stands, what went wrong in it, and who emitted most."""
    coverage = number("percentunit", (0, "red"), (0.5, "yellow"), (0.9, "green"))
    trust = _score_lines("trust", "trust_high")
    return [
        _trust("Trust", "cumulative", "all rounds", profile),
        _trust("Trust, window", "window", "the last few rounds", profile),
        _figure("Coverage", "The share of the window's score that has evidence.", "window_coverage", coverage),
        _figure("Emitted", "CO2-equivalent so far, communication included.", "cumulative_g", GRAMS),
        _budget("Budget spent", "Emissions over the carbon budget.", "budget_spent", "no budget"),
        _budget(
            "Budget forecast", "Emissions forecast for the last round, over the budget.", "budget_forecast", "none"
        ),
        age_panel(4),
        _pillars(profile),
        _score_chart("Trust", trust, settings.alert_trust_below, 8),
        _sustainability_chart(settings, 8),
        _incidents(),
        _heaviest_sites(),
    ]


def sustainability(settings: AlertSettings) -> list[Any]:
    """Where a run's emissions come from."""
    phases = fields({phase: f"{phase}_g" for phase in PHASES})
    emissions = [queries.by_round(phases, _ROUNDS), queries.extremes("max", "total_g", phases, _ROUNDS)]
    regions, ratio = f'"region" WHERE {RUN} AND "total_kwh" > 0', {"intensity": '"total_g" / "total_kwh"'}
    untagged = f"""{regions} AND "region" = '' AND "number" <= {queries.REGIONS_DRAWN}"""
    intensity = [
        queries.by_round(ratio, f"""{regions} AND "region" != ''""", '"region"'),
        queries.by_round({**ratio, **fields({"region": "key"})}, untagged),
    ]
    hardware = queries.by_round(fields({side: f"{side}_mark_per_watt" for side in ("client", "server")}), _ROUNDS)
    by_phase = f"CO2-equivalent by phase. A transfer is priced at its sender's grid. {_SAMPLE_AND_WORST}"
    by_region = f"Emissions over energy, in each region. {_SAMPLE}."
    efficiency = f"PassMark mark per watt of the processors in use. Higher is better. {_SAMPLE}."
    return [
        rounds_panel(PanelSpec("Emissions per round", by_phase, emissions, GRAMS), stacked=True),
        _sustainability_chart(settings, 12),
        rounds_panel(
            PanelSpec("Grid intensity by region", by_region, intensity, number("suffix: g/kWh"), 8),
            split=("region", "intensity"),
        ),
        rounds_panel(PanelSpec("Hardware efficiency", efficiency, [hardware], number("suffix: mark/W"), 8)),
        _heaviest_sites(),
    ]


def variants() -> list[Any]:
    """A run beside its saved rescorings."""
    sides = "The original has its profile's name, and each result of `fedgauge rescore --save NAME` is @NAME."
    totals = {
        "Trust": ("cumulative_trust", score()),
        "Trust, at most": ("cumulative_trust_high", UPPER_END),
        "Sustainability": ("cumulative_pillar_sustainability", score()),
        "Sustainability, at most": ("cumulative_ceiling_sustainability", UPPER_END),
        "Emitted": ("cumulative_g", GRAMS),
    }
    latest = queries.latest(optional({name: field for name, (field, _) in totals.items()}), WITH_VARIANTS, '"profile"')
    forms = {name: form for name, (_, form) in totals.items()}
    panels = [table_panel(PanelSpec("Over all rounds", f"{sides} {_AT_MOST}", [latest], TEXT, 24, forms), ["profile"])]
    for title, what, field, form in (
        ("Trust", "The window's trust score", "window_trust", score()),
        ("Sustainability", "The window's sustainability score", "window_pillar_sustainability", score()),
        ("Emitted", "CO2-equivalent so far", "cumulative_g", GRAMS),
    ):
        column = optional({"value": field})
        lines = [queries.by_round(column, WITH_VARIANTS, '"profile"')]
        if form is not GRAMS:
            lines.append(queries.extremes("min", field, column, WITH_VARIANTS, '"profile"'))
        spec = PanelSpec(title, f"{what}. {sides} {_SAMPLE}.", lines, form, 8)
        panels.append(rounds_panel(spec, split=("profile", "value")))
    return panels


def _trust(title: str, scope: str, period: str, profile: Profile) -> Any:
    # A score that is only what has been shown is its own lower end.
    ends = {"at most": "high"} if profile.missing == "unearned" else {"at least": "low", "at most": "high"}
    columns = optional({"score": f"{scope}_trust"} | {name: f"{scope}_trust_{end}" for name, end in ends.items()})
    text = f"The trust score over {period}. {_AT_MOST}"
    return stat_panel(PanelSpec(title, text, [queries.latest(columns)], score(), 4, dict.fromkeys(ends, UPPER_END)))


def _figure(title: str, text: str, field: str, form: Any) -> Any:
    return stat_panel(PanelSpec(title, text, [queries.latest(fields({title: field}))], form, 3))


def _budget(title: str, text: str, field: str, without: str) -> Any:
    spent = number("percentunit", (0, "green"), (0.8, "yellow"), (1, "red"), absent="unknown")
    query = queries.last_written(fields({title: field}), f'"run" WHERE {RUN}')
    return stat_panel(PanelSpec(title, text, [query], worded(spent, {"-1": (without, NEUTRAL)}), 3))


def _pillars(profile: Profile) -> Any:
    columns, ends = {}, {}
    for name in profile.pillars:
        columns[name] = f"window_pillar_{name}"
        if profile.missing == "unearned" and any(key[0] == name for key in profile.counted):
            columns[f"{name}, at most"], ends[f"{name}, at most"] = f"window_ceiling_{name}", UPPER_END
    text = f"Each pillar's score over the last few rounds. {_AT_MOST if ends else ''}".strip()
    return bars_panel(PanelSpec("Pillars", text, [queries.latest(optional(columns))], score(base="blue"), 8, ends))


def _score_lines(field: str, upper_end: str) -> dict[str, str]:
    return {"window": f"window_{field}", "window, at most": f"window_{upper_end}", "cumulative": f"cumulative_{field}"}


def _score_chart(title: str, lines: dict[str, str], alert_below: float, width: int) -> Any:
    columns = optional(lines)
    rounds = [queries.by_round(columns, SCORES), queries.extremes("min", lines["window"], columns, SCORES)]
    text = f"The window shows what the mean hides. {_AT_MOST} The dashed line is the alert's. {_SAMPLE_AND_WORST}"
    return rounds_panel(PanelSpec(title, text, rounds, score((alert_below, "orange")), width))


def _sustainability_chart(settings: AlertSettings, width: int) -> Any:
    lines = _score_lines("pillar_sustainability", "ceiling_sustainability")
    return _score_chart("Sustainability", lines, settings.alert_sustainability_below, width)


def _incidents() -> Any:
    names = {"Incident": "id", "Severity": "severity", "Name": "name", "From round": "first_round"}
    columns = fields(names | {"To round": "last_round", "Excess": "excess_g", "What happened": "summary"})
    query = queries.select({"_place": '"place"', **columns}, f'"incident" WHERE {RUN} AND "listed" = true')
    forms = {
        "Severity": coloured_words(SEVERITY_COLOURS),
        "From round": COUNT,
        "To round": worded(COUNT, {"-1": ("stands", NEUTRAL)}),
        "Excess": GRAMS,
        "What happened": {"custom.minWidth": 400, "custom.inspect": True},
    }
    text = "Those that stand come first, and then the latest. `fedgauge incidents` lists them all, and accepts one."
    return table_panel(PanelSpec("Incidents", text, [query], {**TEXT, "noValue": "none listed"}, 16, forms), ["_place"])


def _heaviest_sites() -> Any:
    # Not the top one of each tag: many sites have none.
    columns = {"CO2e": f'top("total_g", {queries.SITES_LISTED})', **fields({"Name": "name", "Site": "site"})}
    query = queries.select(columns, f'"site_total" WHERE {RUN}')
    text = f"The {queries.SITES_LISTED} sites that emitted most in the whole run. One is named only if it chose to be."
    return table_panel(PanelSpec("Heaviest sites", text, [query], TEXT, 8, {"CO2e": GRAMS}), ["-CO2e"])
