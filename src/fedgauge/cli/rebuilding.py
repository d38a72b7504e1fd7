"""The `rebuild` command, which makes the series again from the log."""

from contextlib import closing
from typing import Annotated

import typer

from fedgauge.cli.console import AsJson, say, show
from fedgauge.errors import FedgaugeError, InputError, UnknownFederationError
from fedgauge.infra.pipeline import open_pipeline, reads_a_copy
from fedgauge.model.series import Series
from fedgauge.scoring.lost_rows import lost_rows
from fedgauge.settings import load_settings
from fedgauge.text import counted

_REPRICE = "Count by the present kwh_per_byte and hardware table, even where the run was counted by others."


def rebuild(
    federation: Annotated[str | None, typer.Argument(help="The federation's name. By default, every one.")] = None,
    reprice: Annotated[bool, typer.Option("--reprice", help=_REPRICE)] = False,
    as_json: AsJson = False,
) -> None:
    """Make a federation's series and scores again from the log. Where that is too short, it destroys nothing."""
    settings = load_settings()
    if settings.destination == "http":
        raise InputError(f"rebuild writes to the stores. Run it where {settings.url} runs, without FEDGAUGE_URL.")
    if reads_a_copy(settings):
        raise InputError(f"{settings.data_dir} is read-only, so nothing can be rebuilt in it.")
    with closing(open_pipeline(settings)) as pipeline:
        done, series = pipeline.rebuild(federation, say, reprice=reprice), pipeline.series
        if federation is not None and not done:
            raise UnknownFederationError(federation, (row.federation for row in series.federations()))
        warnings = {one: _lost(series, one.federation) for one in done if one.source}
    failed = [one for one in done if one.source is None or (one.source == "state" and warnings[one])]
    for one in done:
        if one.obstacle and one not in failed:
            say(f"{one.obstacle} Its rows were written again from the processor's state, with the figures that it had.")
    if failed:
        obstacles = "".join(f"{one.obstacle} " for one in failed if one.obstacle)
        names = ", ".join(repr(one.federation) for one in failed)
        raise FedgaugeError(
            f"{obstacles}The processor has lost its own state of {names}, so not every row could be written again. "
            "Nothing was deleted. docs/recovery.md says what can still be done."
        )
    if refused := [f"{one.federation!r}: {warning}" for one, found in warnings.items() for warning in found]:
        raise FedgaugeError("The store has not taken every row. " + " ".join(refused))
    lost = "Saved variants" if all(one.source == "log" for one in done) else "Saved variants and dead letters"
    summary = f"Rebuilt {counted(len(done), 'federation')}. {lost} that were lost stay lost."
    show({"federations": [one.federation for one in done]}, lambda _: summary, as_json)


def _lost(series: Series, name: str) -> list[str]:
    """The warning that a federation's series still lack rows, if they do."""
    if (totals := series.federation(name)) is None:
        return ["It has no row of its own."]
    return lost_rows(series, totals, series.parts(name, "site"), series.parts(name, "region"))
