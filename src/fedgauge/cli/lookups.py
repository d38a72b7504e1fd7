"""Commands for the reference figures: `hardware` and `grid`."""

import hashlib
import time
from dataclasses import asdict
from datetime import UTC
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import typer

from fedgauge.addresses import http_url
from fedgauge.cli.console import AsJson, show
from fedgauge.collectors.site_grid import SiteGrid, site_grid
from fedgauge.errors import InputError, UnavailableError
from fedgauge.files import private_folder
from fedgauge.hardware_refs import passmark
from fedgauge.hardware_refs.names import is_masked
from fedgauge.hardware_refs.processors import Efficiency
from fedgauge.hardware_refs.stored_table import add_rows, load_catalogue, table_path
from fedgauge.hardware_refs.timestamps import possible_times
from fedgauge.settings import load_settings
from fedgauge.text import counted
from fedgauge.transports.web import download_client

hardware = typer.Typer(no_args_is_help=True, help="Processor efficiency, in PassMark marks per watt.")
grid = typer.Typer(no_args_is_help=True, help="Grid intensity, in grams of CO2-equivalent per kWh.")

_SERVICE_WAIT_SECONDS = 60


class KindChoice(StrEnum):
    """The choices of `--kind`."""

    cpu = "cpu"
    gpu = "gpu"


@hardware.command("lookup")
def hardware_lookup(
    name: Annotated[str, typer.Argument(help="The processor's name, as the machine reports it.")],
    kind: Annotated[KindChoice, typer.Option(case_sensitive=False)] = KindChoice.cpu,
    as_json: AsJson = False,
) -> None:
    """Show a processor's figure, and where it comes from."""
    found = load_catalogue(load_settings()).efficiency("gpu" if kind is KindChoice.gpu else "cpu", name)
    show(asdict(found), lambda _: efficiency_text(name, found), as_json)


def efficiency_text(name: str, found: Efficiency) -> str:
    """A processor's efficiency and its source, on one line."""
    if found.mark_per_watt is None:
        return f"{name}: unknown" + (" (the name does not say which model it is)" if is_masked(name) else "")
    row = f", row {found.match!r}" if found.match else ""
    return f"{name}: {found.mark_per_watt:.5g} marks per watt ({found.source}{row})"


@hardware.command("import")
def hardware_import(
    files: Annotated[list[Path], typer.Argument(help="PassMark's CPU or GPU tables, as CSV.")],
    as_json: AsJson = False,
) -> None:
    """Load benchmark tables into the data folder. If any file is bad, none is loaded."""
    _store([row for file in files for row in passmark.read_table(file)], as_json)


@hardware.command("fetch")
def hardware_fetch(
    url: Annotated[str, typer.Option(help="The folder that holds the two files.")] = passmark.PINNED_URL,
    as_json: AsJson = False,
) -> None:
    """Download the thesis's copies of PassMark's 2022 tables, check their hashes, and load them."""
    try:
        folder = http_url(url, "https://host/folder")
    except ValueError as error:
        raise InputError(f"--url: {error}.") from None
    rows = []
    for name, pinned in passmark.PINNED_SHA256.items():
        status, body = download_client().request(f"{folder}/{name}")
        if status != 200:
            raise UnavailableError(f"{folder}/{name} answered {status}. Nothing was loaded.")
        if (digest := hashlib.sha256(body).hexdigest()) != pinned:
            raise UnavailableError(f"{folder}/{name} has the SHA-256 {digest}, and not {pinned}. Nothing was loaded.")
        rows += passmark.parse_table(Path(name), body.decode("utf-8-sig"))
    _store(rows, as_json)


def _store(rows: list[passmark.Benchmark], as_json: bool) -> None:
    data_dir = private_folder(load_settings().data_dir)
    add_rows(data_dir, rows)
    cpus, gpus = (len({row.name for row in rows if row.kind == kind}) for kind in ("cpu", "gpu"))
    text = f"Loaded {counted(cpus, 'CPU')} and {counted(gpus, 'GPU')} into {table_path(data_dir)}."
    show({"cpus": cpus, "gpus": gpus}, lambda _: text, as_json)


@grid.command("lookup")
def grid_lookup(
    place: Annotated[
        str | None,
        typer.Argument(
            help="A country, region, cloud region or 'Austin, TX'. Without it, this machine's settings apply."
        ),
    ] = None,
    series: Annotated[Path | None, typer.Option(help="A CSV series of intensities, in place of grid_series.")] = None,
    column: Annotated[str | None, typer.Option(help="The series' intensity, in place of grid_column.")] = None,
    zone: Annotated[str | None, typer.Option(help="One of the series' zones, in place of grid_zone.")] = None,
    at: Annotated[str | None, typer.Option(help="A time such as 2025-03-01T10:00Z, in place of now.")] = None,
    as_json: AsJson = False,
) -> None:
    """Show the intensity that a collector would use, and where it comes from."""
    seconds = _seconds(at) if at else time.time()
    settings = load_settings(location=place, grid_series=series, grid_column=column, grid_zone=zone)
    show(grid_document(site_grid(settings), seconds), grid_text, as_json)


def _seconds(at: str) -> float:
    if len(times := possible_times(at)) != 1:
        raise InputError(f"--at: write a time such as 2025-03-01T10:00Z (got {at!r}).")
    (when,) = times
    return when.replace(tzinfo=when.tzinfo or UTC).timestamp()


def grid_document(site: SiteGrid, seconds: float) -> dict[str, Any]:
    """A site's intensity at a Unix time, for JSON. Waits for a grid service's first answer."""
    site.refresh()
    site.wait_for_services(_SERVICE_WAIT_SECONDS)
    figure = site.over(seconds, seconds)
    extras = {name: value for name, value in (("basis", figure.basis), ("note", figure.note)) if value}
    return {"region": figure.region, "g_per_kwh": figure.g_per_kwh, "source": figure.source} | extras


def grid_text(figure: dict[str, Any]) -> str:
    """The result of `grid_document`, on one line."""
    origin = ", ".join(filter(None, (figure["source"], figure.get("basis"))))
    return f"{figure['region']}: {figure['g_per_kwh']:.6g} g/kWh ({origin}). {figure.get('note', '')}".strip()
