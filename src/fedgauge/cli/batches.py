"""Commands that move batches: export, send and finish."""

import sys
from contextlib import AbstractContextManager, ExitStack, closing
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Annotated, BinaryIO

import typer

from fedgauge.cli.console import AsJson, say, show
from fedgauge.cli.options import Federation
from fedgauge.cli.reading import open_board
from fedgauge.collectors.delivery.leftovers import leftovers
from fedgauge.collectors.importers.batch_files import distinct_lines
from fedgauge.errors import InputError, UnavailableError
from fedgauge.files import atomic_write, check_replaceable
from fedgauge.infra.operating import send_event
from fedgauge.infra.pipeline import open_for_reading
from fedgauge.infra.services import wait_until
from fedgauge.model.events import MAX_BATCH_BYTES, Batch, parse_batch
from fedgauge.scoring.scoreboard import Scoreboard
from fedgauge.scoring.variants import not_a_federation
from fedgauge.settings import load_settings
from fedgauge.text import counted
from fedgauge.transports import open_transport


def export(
    federation: Federation,
    output: Annotated[Path | None, typer.Option("--output", "-o", help="A file, instead of standard output.")] = None,
) -> None:
    """Write a federation's batches, one per line."""
    settings = load_settings()
    if settings.destination == "http":
        raise InputError(f"export reads the event log itself. Run it where {settings.url} runs, without FEDGAUGE_URL.")
    with open_for_reading(settings) as pipeline, ExitStack() as files:
        pipeline.catch_up(scores=False)
        totals = Scoreboard(pipeline.series, pipeline.scorer).totals(federation)
        file = sys.stdout.buffer if output is None else files.enter_context(_open_export(output))
        written = 0
        for line in distinct_lines(pipeline.payloads(federation)):
            file.write(line + b"\n")
            written += 1
        file.flush()
    if output is not None:
        say(f"Wrote {counted(written, 'batch', 'batches')} to {output}.")
    if written < totals.batches:
        say(f"The log holds only {written:,} of the {totals.batches:,} batches that were counted.")


def _open_export(path: Path) -> AbstractContextManager[BinaryIO]:
    if not path.parent.is_dir() or path.is_dir():
        raise InputError(f"{path}: not a place where a file can be written.")
    check_replaceable(path, "an export", lambda file: isinstance(parse_batch(file.readline(MAX_BATCH_BYTES)), Batch))
    # An earlier export is replaced only by a complete one. A link, a pipe or a device stays what it is.
    return path.open("wb") if path.exists() and not path.is_file() else atomic_write(path.resolve())


def send(
    federation: Annotated[str, typer.Argument(help="The federation whose events are waiting.")],
    everything: Annotated[
        bool, typer.Option("--all", help="Also send the events that were recorded for other destinations.")
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Deliver what ended training jobs left in this machine's spool, to FEDGAUGE_URL."""
    settings = load_settings()
    chosen, others = leftovers(settings, federation)
    if not chosen and not others:
        raise InputError(f"{settings.data_dir} has no spool for a federation named {federation!r}.")
    if everything:
        chosen, others = chosen + others, []
    with closing(open_transport(settings)) as transport, ExitStack() as opened:
        for spool, _ in chosen + others:
            opened.enter_context(closing(spool))
        waiting, left = (sum(spool.waiting(local=local) for spool, local in some) for some in (chosen, others))
        if not wait_until(lambda: all(one.drain(transport.send, local=local) is not None for one, local in chosen), 60):
            raise UnavailableError("A running collector is sending this spool, and has not finished.")
    if left:
        say(f"Left {counted(left, 'batch', 'batches')} of other destinations. --all sends those here too.")
    show({"batches": waiting}, lambda _: f"Sent {counted(waiting, 'batch', 'batches')}.", as_json)


def finish(federation: Federation, as_json: AsJson = False) -> None:
    """Mark a federation as finished when its server did not, which ends its alerts."""
    settings = load_settings()
    with open_board(settings) as board:
        report = board.report(federation)
    if "variant" in report:
        raise not_a_federation(report)
    last_round = report["last_round"] or 1
    # It must be later than every round's start, even by a site's fast clock.
    at = datetime.now(UTC)
    if report["last_event_at"]:
        at = max(at, datetime.fromisoformat(report["last_event_at"]) + timedelta(seconds=1))
    with closing(open_transport(settings)) as transport:
        send_event(transport, federation, {"type": "finish", "at": at.isoformat(), "round": last_round})
    show({"federation": federation, "round": last_round}, lambda _: f"Finished in round {last_round}.", as_json)
