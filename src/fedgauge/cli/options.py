"""Options that several commands share."""

from enum import StrEnum
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from fedgauge.cli.console import say, show
from fedgauge.dashboards.report_view import report_view
from fedgauge.scoring.factsheet import FactSheet, parse_assignments, read_factsheet
from fedgauge.scoring.federatedtrust import results_document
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
