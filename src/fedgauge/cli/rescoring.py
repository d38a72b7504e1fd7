"""The rescore command, which scores stored runs again."""

import json
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TaskID, TextColumn, TimeRemainingColumn

from fedgauge.cli.console import AsJson, err, out, say
from fedgauge.cli.options import (
    Assignments,
    FactSheetOption,
    GridColumns,
    NetworkModelOption,
    ProfileOption,
    overrides_from,
    series_columns,
    series_files,
)
from fedgauge.dashboards.cells import plain
from fedgauge.dashboards.report_view import spaced
from fedgauge.dashboards.rescoring_view import rescoring_view
from fedgauge.errors import InputError
from fedgauge.model.values import MAX_ROUND
from fedgauge.scoring.profile_files import load_profile
from fedgauge.settings import load_settings

# pandas takes a second to load, which the other commands are spared.
if TYPE_CHECKING:
    from fedgauge.infra import rescoring


class RescoringFormat(StrEnum):
    """The forms in which a rescoring can be printed."""

    text = "text"
    json = "json"
    csv = "csv"


def rescore(
    federation: Annotated[str | None, typer.Argument(help="The federation's name, unless --all is given.")] = None,
    everything: Annotated[bool, typer.Option("--all", help="Rescore every federation.")] = False,
    rounds: Annotated[str | None, typer.Option(metavar="A-B", help="Only these rounds: 5-20, 5-, -20 or 7.")] = None,
    profile: ProfileOption = None,
    factsheet: FactSheetOption = None,
    assignments: Assignments = None,
    move: Annotated[
        list[str] | None,
        typer.Option(metavar="FROM=TO", help="A region, a site, clients, server or all; to a place or to g/kWh."),
    ] = None,
    grid_series: Annotated[
        list[str] | None, typer.Option(metavar="[FOR=]FILE", help="Price by a CSV series. FOR is as --move's FROM.")
    ] = None,
    grid_column: GridColumns = None,
    kwh_per_byte: Annotated[float | None, typer.Option(help="Another energy for each byte sent.")] = None,
    network_model: NetworkModelOption = None,
    hardware: Annotated[
        list[str] | None, typer.Option(metavar="FROM=TO", help="A model, cpu or gpu; to a model or to marks per watt.")
    ] = None,
    hardware_table: Annotated[
        list[Path] | None, typer.Option(metavar="FILE", help="Rate the processors by this PassMark table.")
    ] = None,
    scale_energy: Annotated[
        bool, typer.Option("--scale-energy", help="With --hardware, estimate the energy from the two ratings.")
    ] = False,
    save: Annotated[str | None, typer.Option(metavar="NAME", help="Keep the result as FEDERATION@NAME.")] = None,
    form: Annotated[
        RescoringFormat, typer.Option("--format", help="csv has a row for each round.")
    ] = RescoringFormat.text,
    as_json: AsJson = False,
) -> None:
    """Score stored rounds again, with another profile, other values, places or hardware. The original stays."""
    from fedgauge.infra.rescoring import rescored
    from fedgauge.scoring.rescoring.output import csv_text, document
    from fedgauge.scoring.rescoring.rescore import check_rounds
    from fedgauge.scoring.rescoring.what_if import WhatIf

    if everything == (federation is not None):
        raise InputError("Name one federation, or give --all. `fedgauge list` shows the stored ones.")
    settings = load_settings()
    values = overrides_from(factsheet, assignments)
    what_if = WhatIf(load_profile(profile or settings.profile), values, kwh_per_byte, network_model)
    what_if.move(_pairs("--move", move, "ZA=CH"))
    what_if.price_by(series_files(grid_series), series_columns(grid_column))
    swaps = _pairs("--hardware", hardware, "cpu=i7-1250U")
    what_if.rate(hardware_table or [], swaps, settings, scale_energy=scale_energy)
    with _progress() as progress:
        results = rescored(settings, federation, what_if, check_rounds(*_range(rounds)), save, progress)

    if as_json or form == RescoringFormat.json:
        documents = [document(result) for result in results]
        print(json.dumps(documents if everything else documents[0]))
    elif form == RescoringFormat.csv:
        for result in results:
            for warning in result.report["warnings"]:
                err.print(plain(f"{result.report['federation']}: {warning}"), soft_wrap=True)
        sys.stdout.buffer.write(csv_text(results).encode())
    else:
        out.print(spaced([rescoring_view(result.report) for result in results]))
    for result in results if save else ():
        say(f"Saved as {result.report['federation']}@{save}.")


def _pairs(option: str, given: list[str] | None, example: str) -> list[tuple[str, str]]:
    """Parse FROM=TO options. They are split at the last =, since only a site's or a processor's name can hold one."""
    pairs = []
    for text in given or []:
        old, _, new = (side.strip() for side in text.rpartition("="))
        if not old or not new:
            raise InputError(f"{option} needs FROM=TO, such as {example} (got {text!r}).")
        pairs.append((old, new))
    return pairs


def _range(text: str | None) -> tuple[int, int]:
    found = re.fullmatch(r"(\d{0,18})(?:(-|:|\.\.)(\d{0,18}))?", (text or "-").replace(" ", ""), re.ASCII)
    if not found or not found[0]:
        raise InputError(f"--rounds takes a range such as 5-20, 5- or -20, or one round (got {text!r}).")
    return int(found[1] or 1), int((found[3] if found[2] else found[1]) or MAX_ROUND)


@contextmanager
def _progress() -> Iterator["rescoring.Progress"]:
    columns = TextColumn("{task.description}", markup=False), BarColumn(), MofNCompleteColumn(), TimeRemainingColumn()
    tasks: dict[str, TaskID] = {}
    with Progress(*columns, console=err, transient=True, disable=not err.is_terminal) as bar:

        def advance(what: str, done: int, total: int) -> None:
            if what not in tasks:
                for finished in tasks.values():
                    bar.remove_task(finished)
                tasks.clear()
                tasks[what] = bar.add_task(plain(what).plain, total=total)
            bar.update(tasks[what], completed=done)

        yield advance
