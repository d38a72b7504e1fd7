"""Commands that show what is stored: list, report, watch, rejected, and score for a FactSheet."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Annotated, Any

import typer

from fedgauge.cli.console import AsJson, err, out, say, show
from fedgauge.cli.following import Board, follow
from fedgauge.cli.options import (
    Assignments,
    Explain,
    FactSheetOption,
    Federation,
    FormatOption,
    ProfileOption,
    ReportFormat,
    overrides_from,
    show_report,
)
from fedgauge.cli.saved_report import write_page
from fedgauge.dashboards.report_view import federations_view, rejected_view, report_view
from fedgauge.errors import InputError, UnknownFederationError
from fedgauge.infra.http.remote import RemoteScoreboard
from fedgauge.infra.pipeline import Worker, open_for_reading, reads_a_copy
from fedgauge.infra.services import in_background
from fedgauge.scoring.factsheet import FactSheet, overridden, parse_assignments, read_factsheet
from fedgauge.scoring.profile_files import load_profile
from fedgauge.scoring.report import factsheet_report
from fedgauge.scoring.scoreboard import Scoreboard
from fedgauge.scoring.variants import headline, not_a_federation
from fedgauge.settings import Settings, load_settings


@contextmanager
def open_board(
    settings: Settings, *, scores: bool = False, live: bool = False, overrides: FactSheet | None = None
) -> Iterator[Board]:
    """Open the scoreboard that the settings name: a service's over HTTP, or else the series store's.

    Embedded, this process first counts the outstanding batches, and with `scores` scores them. With `live` it goes on
    doing both for the length of the block.
    """
    if settings.destination == "http":
        yield RemoteScoreboard(settings)
        return
    with open_for_reading(settings, overrides) as pipeline:
        pipeline.catch_up(scores=scores or live)
        workers = Worker.both(pipeline) if live and settings.destination == "folder" else []
        with in_background(workers):
            yield Scoreboard(pipeline.series, pipeline.scorer)


def list_federations(as_json: AsJson = False) -> None:
    """List the federations, with their latest scores."""
    with open_board(load_settings(), scores=True) as board:
        show(board.federations(), federations_view, as_json)


def report(
    federation: Federation,
    file: Annotated[
        Path | None, typer.Argument(help="With --html, the file to write. By default FEDERATION-report.html.")
    ] = None,
    html: Annotated[bool, typer.Option("--html", help="Write one self-contained page, to attach to an audit.")] = False,
    profile: ProfileOption = None,
    factsheet: FactSheetOption = None,
    assignments: Assignments = None,
    between: Annotated[
        tuple[int, int] | None, typer.Option(metavar="ROUND ROUND", help="Explain what moved the score between them.")
    ] = None,
    explain: Explain = False,
    form: FormatOption = ReportFormat.text,
    as_json: AsJson = False,
) -> None:
    """Print a federation's scores, energy and emissions, and what explains them."""
    settings = load_settings(profile=profile)
    if profile is not None and settings.destination == "http":
        raise InputError(f"{settings.url} scores with its own profile. Run this where it runs, without FEDGAUGE_URL.")
    overrides = overrides_from(factsheet, assignments)
    if file is not None and not html:
        raise InputError(f"A file name ({file}) goes with --html. Other forms of the report go to standard output.")
    with open_board(settings) as board:
        document = board.report(federation, overrides, between)
        if profile and "variant" in document and load_profile(profile).version != document["profile_version"]:
            raise not_a_federation(document)
        if not html:
            show_report(document, form, as_json, explain)
            return
        snapshot: dict[str, Any] = {"report": document, "trend": _trend(board, federation, overrides, settings)}
    if (profile or overrides) and "variant" not in document:
        # Only the names of files are kept, since their folders may tell who made the report, and where.
        files = {"--profile": profile, "--factsheet": factsheet}
        snapshot["options"] = [f"{option} {Path(path).name}" for option, path in files.items() if path]
        snapshot["options"] += [f"--set {one}" for one in assignments or ()]
        with open_board(load_settings()) as board:
            plain = board.report(federation)
        snapshot["without_options"] = headline(plain) | {"last_round": plain["last_round"]}
    written = write_page(snapshot, file)
    show({"file": str(written)}, lambda _: f"Wrote {written}.", as_json)


def _trend(board: Board, federation: str, overrides: FactSheet, settings: Settings) -> dict[str, Any]:
    if isinstance(board, Scoreboard):
        return board.rescored_trend(federation, overrides)
    if overrides:
        raise InputError(f"--html with other values needs the series. Run it where {settings.url} runs.")
    return board.trend(federation)


def watch(
    federation: Federation, factsheet: FactSheetOption = None, assignments: Assignments = None, as_json: AsJson = False
) -> None:
    """Follow a federation live. When it finishes, print its report."""
    settings, overrides = load_settings(), overrides_from(factsheet, assignments)
    if overrides and settings.destination != "folder":
        raise InputError("Here the scoring service makes the live scores: give --factsheet or --set to `serve`.")
    with open_board(settings, live=True, overrides=overrides) as board:
        if reads_a_copy(settings):
            say(f"{settings.data_dir} is read-only, so it cannot be followed. This is how it stands now.")
            show(board.report(federation), report_view, as_json)
            return
        known = [row["federation"] for row in board.federations()]
        if federation not in known:
            with suppress(UnknownFederationError):
                if "variant" in (saved := board.report(federation)):  # which has nothing to follow
                    show(saved, report_view, as_json)
                    return
            say(f"{UnknownFederationError(federation, known)} Waiting for one; Ctrl-C stops.")
        follow(board, federation, err if as_json else out, lambda last: bool(last and last["finished"]))
        show(board.report(federation), report_view, as_json)


def rejected(
    limit: Annotated[int, typer.Option(min=1, max=1000, help="How many to show, newest first.")] = 20,
    as_json: AsJson = False,
) -> None:
    """Show the records that were not counted, and why. --json includes the records themselves."""
    with open_board(load_settings()) as board:
        show(board.rejected(limit), rejected_view, as_json)


def score(
    file: Annotated[Path, typer.Argument(help="A FactSheet in FederatedTrust's JSON format.")],
    profile: ProfileOption = None,
    assignments: Assignments = None,
    explain: Explain = False,
    form: FormatOption = ReportFormat.text,
    as_json: AsJson = False,
) -> None:
    """Score a FactSheet."""
    chosen = load_profile(load_settings(profile=profile).profile)
    sheet, warnings = read_factsheet(file, "declared")
    sheet = overridden(overridden(sheet, chosen.overrides), parse_assignments(assignments or []))
    show_report(factsheet_report(file.stem, sheet, chosen, warnings), form, as_json, explain)
