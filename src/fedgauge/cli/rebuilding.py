"""The `rebuild` command, which has lost rows written again."""

from contextlib import closing
from typing import Annotated

import typer

from fedgauge.cli.console import AsJson, say, show
from fedgauge.errors import FedgaugeError, InputError, UnknownFederationError
from fedgauge.infra.pipeline import open_pipeline
from fedgauge.scoring.lost_rows import lost_rows
from fedgauge.settings import load_settings
from fedgauge.text import counted


def rebuild(
    federation: Annotated[str | None, typer.Argument(help="The federation's name. By default, every one.")] = None,
    as_json: AsJson = False,
) -> None:
    """Write a federation's series and scores again, after rows were lost. It deletes nothing."""
    settings = load_settings()
    if settings.destination == "http":
        raise InputError(f"rebuild writes to the stores. Run it where {settings.url} runs, without FEDGAUGE_URL.")
    with closing(open_pipeline(settings)) as pipeline:
        rebuilt, series = pipeline.rebuild(federation, say), pipeline.series
        stored = {row.federation: row for row in series.federations()}
        if federation is not None and not rebuilt and federation not in stored:
            raise UnknownFederationError(federation, stored)
        beyond_repair = [
            name
            for name, totals in stored.items()
            if federation in (None, name)
            and (
                name not in rebuilt
                or lost_rows(series, totals, series.parts(name, "site"), series.parts(name, "region"))
            )
        ]
    if beyond_repair:
        raise FedgaugeError(
            f"The processor has lost its own state of {', '.join(map(repr, beyond_repair))}, so not every row could be "
            "written again. Nothing was deleted. docs/storage.md says how to start again from the log or an export."
        )
    summary = (
        f"Rebuilt {counted(len(rebuilt), 'federation')}. Saved variants and dead letters that were lost stay lost."
    )
    show({"federations": rebuilt}, lambda _: summary, as_json)
