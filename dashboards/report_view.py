"""The report and the lists, for the terminal."""

from collections.abc import Iterator, Sequence
from typing import Any

from rich.console import Group, RenderableType
from rich.text import Text

from fedgauge.dashboards.cells import (
    NO_EVIDENCE,
    NOT_MEASURED,
    NOT_SHOWN,
    grams,
    is_earned,
    is_unmeasured,
    kwh,
    plain,
    raw_value,
    score,
    table,
    total,
)
from fedgauge.dashboards.explanation_view import explanation
from fedgauge.dashboards.incidents_view import incidents_view
from fedgauge.dashboards.metrics_view import in_a_cell, metrics_view, source_of, with_unit
from fedgauge.model.phases import PHASES
from fedgauge.scoring.footprint.factors import PARTS
from fedgauge.scoring.report import Report
from fedgauge.text import counted

_SITES_SHOWN = 12
_UNFOLDED_NAME_CHARS = 32
_INCIDENTS_SHOWN = 10


def report_view(report: Report, *, explain: bool = False) -> RenderableType:
    """The whole report: scores, emissions, sites, explanations, incidents, variants and warnings.

    With `explain` it gives the account of every metric, and otherwise it says how to get that.
    """
    hint = Text("With --explain, `report` and `score` give each metric's meaning, unit and scale.", "dim")
    scores = [_scores(report), metrics_view(report)] if explain else [Group(_scores(report), hint)]
    sections = [_heading(report), *scores, *_amounts(report), *_footprint(report)]
    sections += [*_sites(report), *explanation(report)]
    if report.get("incidents"):
        sections.append(Group(Text("Incidents", "bold"), incidents_view(report["incidents"], _INCIDENTS_SHOWN)))
    return spaced([*sections, *_variants(report), *warnings_view(report["warnings"])])


def warnings_view(warnings: Sequence[str]) -> Iterator[RenderableType]:
    """A section of warnings, if there are any."""
    if warnings:
        yield Group(*(plain(f"! {warning}", "yellow") for warning in warnings))


def spaced(sections: Sequence[RenderableType]) -> RenderableType:
    """Sections one below another, with a blank line between them."""
    return Group(*[part for section in sections for part in ("", section)][1:])


def _heading(report: Report) -> RenderableType:
    facts = [f"profile {report['profile']} ({report['profile_version']})"]
    if "finished" in report:
        state = "finished" if report["finished"] else f"last event {report['last_event_at']}"
        facts[:0] = [counted(report["rounds"], "round"), counted(report["clients"], "client"), state]
    low, high = report["bounds"]
    trust = Text.assemble(
        ("Trust score ", "bold"), score(report["trust_score"], bar=True, reach=high if is_earned(report) else None)
    )
    if is_earned(report):
        trust.append(f"  as shown; full evidence could bring it to {high:.2f}" if high > low else "")
    elif report["coverage"] < 1:
        trust.append(f"  {'provisional; ' if report['provisional'] else ''}coverage {report['coverage']:.0%}")
        trust.append(f", so {low:.2f} to {high:.2f}")
    lines = [Text.assemble(plain(report["federation"], "bold"), "  ", ", ".join(facts)), trust]
    if tags := report.get("tags"):
        lines.insert(1, plain("Tags: " + ", ".join(f"{name}={value}" for name, value in tags.items())))
    if "variant" in report:
        changes = " ".join(cause["change"] for cause in report["causes"]) or "no changes"
        about = f"A what-if up to round {report['last_round']:,}, saved {report['variant']['saved_at']}"
        lines.insert(1, plain(f"{about}: {changes}", "yellow"))
    for one in report.get("overrides", ()):
        was = "no evidence" if one["from"] is None else with_unit(one["from"], one["unit"])
        by = " by the profile" * (one["by"] == "profile")
        lines.append(
            plain(f"Overridden{by}: {one['field']} is {with_unit(one['to'], one['unit'])}, in place of {was}", "yellow")
        )
    return Group(*lines)


def _scores(report: Report) -> RenderableType:
    window = report.get("window")
    grid = table(
        "Pillar, notion, metric",
        "Value>",
        "Source",
        "Weight>",
        "Score>",
        *([f"Last {window['rounds']}>"] if window else []),
    )
    grid.columns[0].no_wrap = True  # on a narrow terminal, a long value gives way to the names
    scopes = [report, window] if window else [report]
    for name, pillar in report["pillars"].items():
        pillars = [scope["pillars"][name] for scope in scopes]
        metrics = [metric for notion in pillar["notions"].values() for metric in notion["metrics"].values()]
        note = Text(_pillar_note(pillar, report), "dim")
        grid.add_row(Text(name, "bold"), "", note, _weight(pillar), *(_score(node, report) for node in pillars))
        has_values = any(metric["value"] is not None for metric in metrics)
        for notion_name, notion in pillar["notions"].items() if pillar["coverage"] or has_values else ():
            notions = [node["notions"][notion_name] for node in pillars]
            grid.add_row(f" {notion_name}", "", "", "", *(_score(node, report) for node in notions))
            for metric_name, metric in notion["metrics"].items():
                grid.add_row(
                    Text(f"  {metric_name}", "dim"),
                    in_a_cell(metric["value"], metric.get("unit")),
                    plain(_source(metric), "dim"),
                    _weight(metric),
                    *(_score(node["metrics"][metric_name], report) for node in notions),
                )
    return grid


def _score(node: Report, report: Report) -> Text:
    return score(node["score"], reach=node["bounds"][1] if is_earned(report) and "bounds" in node else None)


def _pillar_note(pillar: Report, report: Report) -> str:
    if not pillar["coverage"]:
        return NOT_SHOWN if is_earned(report) else "no evidence"
    low, high = pillar["bounds"] if is_earned(report) else (0, 0)
    return f"up to {high:.2f}" if pillar["score"] is not None and high - low >= 0.005 else ""


def _source(metric: Report) -> str:
    """Where a metric's value is from, or how much of its evidence there is, if that is not all."""
    shown = metric.get("shown")
    return source_of(metric) if shown is None else f"{shown:.0%} shown" if shown else "unproven"


def _weight(node: Report) -> Text:
    """Its share of the trust score. A variant that an earlier release saved does not give it."""
    share = node.get("weight")
    return Text(f"{share:.1%}" if share else "", "dim")


def _amounts(report: Report) -> Iterator[RenderableType]:
    if report["emissions_g"]["total"] is None:
        return
    grid = table("Phase", "Energy>", "CO2e>")
    for phase, emitted in report["emissions_g"].items():
        cells = (kwh(report["energy_kwh"][phase]), grams(emitted))
        if is_unmeasured(report, phase):
            cells = ("", NOT_MEASURED)
        grid.add_row(phase, *cells, style="bold" if phase == "total" else "")
    notes = [
        plain(f"{what}: " + ", ".join(f"{share:.0%} {source}" for source, share in report[key].items()), "dim")
        for what, key in (("Energy of computing", "energy_sources"), ("Grid figures", "intensity_sources"))
        if report.get(key)
    ]
    if report.get("dropouts"):
        wasted = f"{kwh(report['wasted']['energy_kwh'])} and {grams(report['wasted']['emissions_g'])}"
        waste = f"; of the training reported, {wasted} went to waste" if report["wasted"]["energy_kwh"] else ""
        sites = report.get("dropouts_by_site", ())
        named = [f"{site['name'] or site['node']} ({site['dropouts']:,})" for site in sites[:_SITES_SHOWN]]
        where = f" at {', '.join(named)}{' and others' * (len(sites) > len(named))}" if named else ""
        notes.append(plain(counted(report["dropouts"], "dropout") + where + waste))
    if dominant := report.get("dominant_assumption"):
        notes.append(plain(dominant["summary"], "yellow"))
    yield Group(grid, *notes)


def _footprint(report: Report) -> Iterator[RenderableType]:
    if not (footprint := report.get("footprint")) or footprint["total_g"] is None:
        return
    grid = table("Footprint", "Low>", "CO2e>", "High>")
    for part in (*PARTS, "total"):
        found = footprint[f"{part}_g"]
        cells = [grams(found[scenario]) for scenario in ("low", "value", "high")] if found else ["", "unknown", ""]
        grid.add_row(part, *cells, style="bold" if part == "total" else "")
    yield Group(grid, Text("Low and high are scenarios. `fedgauge statement` gives every factor.", "dim"))


def _sites(report: Report) -> Iterator[RenderableType]:
    if not report.get("sites"):
        return
    grid = table("Site", "Place", "Hardware", "Rounds>", "CO2e>")
    for site in report["sites"][:_SITES_SHOWN]:
        hardware = ", ".join(processor["name"] for processor in site["processors"])
        grid.add_row(
            plain(site["name"] or site["node"]),
            _with_source(site["region"], site["place_source"]),
            _with_source(hardware, site["hardware_source"]),
            str(site["rounds"]),
            total(grams, site["emissions_g"]["total"], site["energy_kwh"]["total"]),
        )
    if (lighter := report["site_count"] - _SITES_SHOWN) > 0:
        listed = sum(site["emissions_g"]["total"] for site in report["sites"][:_SITES_SHOWN])
        rest = total(grams, max(0.0, report["emissions_g"]["total"] - listed), report["energy_kwh"]["total"])
        grid.add_row(counted(lighter, "lighter site"), "", "", "", rest, style="dim")
    yield grid


def _variants(report: Report) -> Iterator[RenderableType]:
    if report.get("variants"):
        grid = table("Variant", "Changes", "To round>", "Trust>", "CO2e>")
        for one in report["variants"]:
            sides = [one["before"], one] if "before" in one else [one]  # an earlier release's service gives none
            grid.add_row(
                plain(one["federation"]),
                plain(" ".join(one["changes"])),
                f"{one['last_round']:,}",
                Text(" → ").join(score(side["trust_score"]) for side in sides),
                " → ".join(total(grams, side["emissions_g"], side.get("energy_kwh", 1)) for side in sides),
            )
        yield grid


def _with_source(value: str | None, source: str | None) -> Text:
    return Text.assemble(plain(value), plain(f" ({source})", "dim")) if value else Text(NO_EVIDENCE, "dim")


def federations_view(federations: Sequence[dict[str, Any]]) -> RenderableType:
    """The table of `fedgauge list`."""
    if not federations:
        return "No federations yet. `fedgauge demo` runs one."
    grid = table("Federation", "Rounds>", "Trust>", "Up to>", "Sustain-\nability>", "CO2e>", "Last event (UTC)", "")
    # A name that is folded cannot be copied, and a sweep's names differ only at their ends.
    grid.columns[0].no_wrap = max(len(row["federation"]) for row in federations) <= _UNFOLDED_NAME_CHARS
    for row in federations:
        grid.add_row(
            plain(row["federation"]),
            raw_value(row["rounds"]),
            score(row["trust_score"], reach=row.get("trust_ceiling")),
            Text(f"{ceiling:.2f}" if (ceiling := row.get("trust_ceiling")) else "", "dim"),
            score(row["sustainability"]),
            NOT_MEASURED if len(row.get("unmeasured") or ()) == len(PHASES) else grams(row["emissions_g"]),
            (row["last_event_at"] or NO_EVIDENCE)[:16].replace("T", " "),
            "finished" if row["finished"] else "",
        )
    return grid


def rejected_view(letters: Sequence[dict[str, Any]]) -> RenderableType:
    """The table of dead letters that `fedgauge rejected` prints."""
    if not letters:
        return "No records have been rejected."
    grid = table("Received", "Federation", "Reason")
    for letter in letters:
        grid.add_row(letter["at"], plain(letter["federation"] or NO_EVIDENCE), plain(letter["reason"]))
    return grid
