"""Options that several commands share."""

from enum import StrEnum
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from fedgauge.cli.console import say, show
from fedgauge.dashboards.report_view import report_view
from fedgauge.scoring.factsheet import FactSheet, parse_accuracy, parse_assignments, read_factsheet
from fedgauge.scoring.federatedtrust import results_document
from fedgauge.scoring.footprint.network import NETWORK_MODELS
from fedgauge.scoring.report import Report


class ReportFormat(StrEnum):
    """The forms in which a report can be printed."""

    text = "text"
    json = "json"
    factsheet = "factsheet"
    federatedtrust = "federatedtrust"


Federation = Annotated[str, typer.Argument(help="The federation's name, as `fedgauge list` shows it.")]
ProfileOption = Annotated[
    str | None, typer.Option("--profile", help="default, default-v1, thesis, thesis-v0.1, or the path of your own.")
]
Assignments = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="PATH=VALUE", help="Replace a FactSheet value, such as participants/client_num=100."),
]
FactSheetOption = Annotated[
    Path | None, typer.Option("--factsheet", help="A partly filled FactSheet, whose values replace the observed ones.")
]
Explain = Annotated[
    bool, typer.Option("--explain", help="Give each metric's meaning, value, source, scale and weight.")
]
FormatOption = Annotated[
    ReportFormat,
    typer.Option("--format", help="factsheet and federatedtrust are FederatedTrust's FactSheet and results."),
]
GridColumns = Annotated[
    list[str] | None, typer.Option(metavar="[FOR=]NAME", help="The column of a series that holds the intensity.")
]
NetworkModelOption = Annotated[
    str | None,
    typer.Option(metavar="NAME", help=f"A named energy per byte: {', '.join(one.name for one in NETWORK_MODELS)}."),
]


def accuracy_from(text: str | None) -> float | None:
    """The share that --accuracy gives."""
    return None if text is None else parse_accuracy("--accuracy", text)


def series_files(given: list[str] | None) -> list[tuple[str | None, Path]]:
    """The files of --grid-series, each with the name before its =, if it has one."""
    parts = ((text, *text.partition("=")) for text in given or [])
    return [
        (name.strip(), Path(file).expanduser()) if equals and not Path(text).exists() else (None, Path(text))
        for text, name, equals, file in parts
    ]


def series_columns(given: list[str] | None) -> dict[str | None, str]:
    """The columns of --grid-column, by the name before the =, or under None."""
    return {name.strip() or None: column for name, _, column in (text.rpartition("=") for text in given or [])}


def overrides_from(factsheet: Path | None, assignments: list[str] | None) -> FactSheet:
    """The values of --factsheet, with those of --set over them. The file's warnings are printed."""
    sheet, warnings = read_factsheet(factsheet, "override") if factsheet else ({}, [])
    for warning in warnings:
        say(warning)
    return sheet | parse_assignments(assignments or [])


def show_report(report: Report, form: ReportFormat, as_json: bool, explain: bool = False) -> None:
    """Print a report in the chosen format."""
    if form in (ReportFormat.text, ReportFormat.json):
        show(report, partial(report_view, explain=explain), as_json or form == ReportFormat.json)
        return
    # These formats have no room for warnings.
    for warning in report["warnings"]:
        say(warning)
    show(report["factsheet"] if form == ReportFormat.factsheet else results_document(report), str, as_json=True)
