"""fedgauge incidents."""

from contextlib import closing
from typing import Annotated, Any

import typer

from fedgauge.cli.console import AsJson, show
from fedgauge.cli.options import Federation
from fedgauge.cli.reading import open_board
from fedgauge.dashboards.cells import plain
from fedgauge.dashboards.incidents_view import incidents_view
from fedgauge.infra import operating
from fedgauge.scoring.scoreboard import Scoreboard
from fedgauge.settings import load_settings
from fedgauge.transports import open_transport


def incidents(
    federation: Federation,
    accept: Annotated[
        str | None, typer.Option(metavar="ID", help="End this incident, and take its change as the new normal.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """List what has gone wrong in a federation: where, since when, and at what cost."""
    settings = load_settings()
    with open_board(settings) as board:
        if accept is None:
            show(board.incidents(federation), incidents_view, as_json)
        elif isinstance(board, Scoreboard):
            with closing(open_transport(settings)) as log:
                show(operating.accept(log, board, federation, accept), _receipt_view, as_json)
        else:
            show(board.accept(federation, accept), _receipt_view, as_json)


def _receipt_view(receipt: dict[str, Any]) -> Any:
    return plain(f"Accepted {receipt['incident']} as the new normal, after round {receipt['round']:,}.")
