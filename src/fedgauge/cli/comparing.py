"""The compare command, which sets runs side by side, or the groups of a sweep."""

import sys
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from fedgauge.cli.console import AsJson, err, show
from fedgauge.cli.options import ProfileOption, accuracy_from
from fedgauge.dashboards.cells import plain


class ComparisonFormat(StrEnum):
    """The forms in which a comparison can be printed."""

    text = "text"
    json = "json"
    csv = "csv"
    markdown = "markdown"
    latex = "latex"


def compare(
    names: Annotated[
        list[str],
        typer.Argument(metavar="A B...", help="Federations, variants as FEDERATION@NAME, or patterns: 'sweep-*'."),
    ],
    by: Annotated[
        list[str] | None, typer.Option(metavar="TAG", help="Group by a tag, with the mean, the spread and the count.")
    ] = None,
    accuracy: Annotated[
        str | None, typer.Option(help="Such as 0.9 or 90%. By default, the highest that all have reached.")
    ] = None,
    plot: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Draw accuracy and emissions into a .pdf, .svg or .png file.")
    ] = None,
    profile: ProfileOption = None,
    form: Annotated[
        ComparisonFormat, typer.Option("--format", help="csv has every figure, with all its digits.")
    ] = ComparisonFormat.text,
    as_json: AsJson = False,
) -> None:
    """Set runs side by side, or their groups over seeds, with the grams in all and to reach an accuracy."""
    # These load pandas and Matplotlib, which the other commands are spared.
    from fedgauge.dashboards.comparison.formats import FORMATS
    from fedgauge.dashboards.comparison.terminal import comparison_view
    from fedgauge.infra.results import open_results
    from fedgauge.scoring.results.comparison import comparison
    from fedgauge.scoring.results.differences import all_warnings

    target, notes = accuracy_from(accuracy), []
    with open_results(profile=profile) as results:
        compared = comparison(results, names, target, by or ())
    if plot is not None:
        from fedgauge.dashboards.comparison.figure import save_figure

        notes = [*save_figure(compared, plot.expanduser()), f"Wrote {plot}."]
    if as_json or form not in FORMATS:
        show(compared.document, comparison_view, as_json or form == ComparisonFormat.json)
    else:
        sys.stdout.buffer.write(FORMATS[form](compared.document).encode())
        sys.stdout.flush()
        # Markdown shows its warnings. CSV has no room for them, and nobody reads LaTeX's comments in time.
        notes[:0] = all_warnings(compared.document) if form != ComparisonFormat.markdown else []
    for note in notes:
        err.print(plain(note), soft_wrap=True)
