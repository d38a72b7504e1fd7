"""The entry point. Bad input exits with 2, and a server or store that fails with 1."""

import logging
import sys
from importlib.metadata import version
from typing import Annotated

import typer

from fedgauge.cli import backups, batches, grafana, importing, lookups, reading, rescoring, serving, stack
from fedgauge.cli.comparing import compare
from fedgauge.cli.console import say, tolerate_any_encoding
from fedgauge.cli.deleting import delete
from fedgauge.cli.demo.command import demo
from fedgauge.cli.doctor import doctor
from fedgauge.cli.incidents import incidents
from fedgauge.cli.rebuilding import rebuild
from fedgauge.cli.running import run
from fedgauge.cli.statement import statement
from fedgauge.errors import FedgaugeError, FormatError, InputError
from fedgauge.infra.logs import BoundedHandler

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)

app.command()(demo)
app.command()(serving.up)
app.command()(serving.process)
app.command()(serving.serve)
app.command("list")(reading.list_federations)
app.command()(reading.watch)
app.command()(reading.report)
app.command()(incidents)
app.command()(statement)
app.command()(reading.score)
app.command()(rescoring.rescore)
app.command()(compare)
app.command()(reading.rejected)
app.command()(run)
app.command("import")(importing.import_batches)
app.command()(batches.export)
app.command()(batches.send)
app.command()(batches.finish)
app.command()(delete)
app.command()(rebuild)
app.command()(backups.backup)
app.command()(backups.restore)
app.add_typer(grafana.app, name="grafana")
app.command()(doctor)
app.add_typer(lookups.hardware, name="hardware")
app.add_typer(lookups.grid, name="grid")
app.add_typer(stack.app, name="stack")


def _print_version(asked: bool) -> None:
    if asked:
        print(f"fedgauge {version('fedgauge')}")
        raise typer.Exit


@app.callback()
def _options(
    show_version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """Live carbon emissions and trust scores for federated learning."""


def main() -> None:
    """Run the command line, and turn an expected error into a message and an exit status."""
    tolerate_any_encoding()
    logging.basicConfig(format="%(asctime)s %(message)s", datefmt="%Y-%m-%d %H:%M:%S", handlers=[BoundedHandler()])
    # Its retries say nothing that our own message about the broker does not.
    logging.getLogger("kafka").setLevel(logging.CRITICAL)
    try:
        app(prog_name="fedgauge")
    except (FedgaugeError, OSError) as error:
        say(f"Error: {error}")
        sys.exit(2 if isinstance(error, InputError | FormatError) else 1)
