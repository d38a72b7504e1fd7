"""The command that prints a carbon statement."""

import sys
from typing import Annotated

import typer

from fedgauge.cli.console import AsJson, say
from fedgauge.cli.options import (
    Federation,
    GridColumns,
    NetworkModelOption,
    accuracy_from,
    series_columns,
    series_files,
)
from fedgauge.cli.reading import open_board
from fedgauge.dashboards.statement.formats import FORMATS, format_named
from fedgauge.errors import InputError
from fedgauge.hardware_refs.intensity_files import read_named_series
from fedgauge.infra.http.node_hashes import node_hasher
from fedgauge.scoring.scoreboard import Scoreboard
from fedgauge.settings import load_settings


def statement(
    federation: Federation,
    site: Annotated[str | None, typer.Option(help="Only this site's share: its name or its hash.")] = None,
    form: Annotated[str, typer.Option("--format", metavar=f"[{'|'.join(FORMATS)}]")] = "markdown",
    network_model: NetworkModelOption = None,
    accuracy: Annotated[
        str | None, typer.Option(help="Give the grams up to it, such as 0.9 or 90%. By default, the best.")
    ] = None,
    grid_series: Annotated[
        list[str] | None, typer.Option(metavar="[REGION=]FILE", help="A CSV series, for the cleanest hours' what-if.")
    ] = None,
    grid_column: GridColumns = None,
    as_json: AsJson = False,
) -> None:
    """Print a carbon statement: computing, communication, idle and embodied emissions, with every factor."""
    settings, chosen, goal = load_settings(), format_named("json" if as_json else form), accuracy_from(accuracy)
    files = read_named_series(series_files(grid_series), series_columns(grid_column), say)
    with open_board(settings) as board:
        if isinstance(board, Scoreboard):
            document = board.statement(
                federation,
                site=site,
                network_model=network_model,
                accuracy=goal,
                pseudonym=node_hasher(federation, settings),
                grid_series={name: series for name, _, series in files},
            )
        elif files:
            raise InputError(f"--grid-series needs the stored series. Run it where {settings.url} runs.")
        else:
            document = board.statement(federation, site=site, network_model=network_model, accuracy=goal)
    # It is a file's content, and the HTML says that it is UTF-8, whatever the terminal's encoding is.
    sys.stdout.buffer.write(chosen.render(document).encode())
