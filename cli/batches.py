"""Commands that move batches: import, export, send and finish."""

import json
import secrets
import sys
import tempfile
from contextlib import ExitStack, closing
from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated

import typer

from fedgauge.cli.console import AsJson, say, show
from fedgauge.cli.options import Federation
from fedgauge.cli.reading import open_board
from fedgauge.collectors.batch_files import distinct_lines, read_batches
from fedgauge.collectors.spool import Spool
from fedgauge.collectors.transports import open_transport
from fedgauge.collectors.transports.transport import Record
from fedgauge.errors import InputError, UnavailableError
from fedgauge.events import NAME_RULE, WIRE_VERSION, is_name
from fedgauge.infra.pipeline import open_pipeline
from fedgauge.infra.services import wait_until
from fedgauge.pieces import in_pieces
from fedgauge.scoring.scoreboard import Scoreboard
from fedgauge.settings import load_settings
from fedgauge.text import counted

_BYTES_PER_SEND = 2_000_000


def import_batches(
    paths: Annotated[list[Path], typer.Argument(help="Files with one batch per line, or folders of .jsonl files.")],
    federation: Annotated[str | None, typer.Option(help="Store them under this name instead.")] = None,
    keep_going: Annotated[
        bool,
        typer.Option("--keep-going", help="Send invalid lines to the dead-letter store, and import the rest."),
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Import batches. Importing the same ones again changes nothing."""
    if federation is not None and not is_name(federation):
        raise InputError(f"--federation: a name is {NAME_RULE} (got {federation!r}).")
    settings = load_settings()
    files = [file for path in paths for file in (sorted(path.glob("*.jsonl")) if path.is_dir() else [path])]

    # Every line is checked before any is sent, so that a bad file leaves nothing half imported.
    names, valid, invalid = set(), 0, 0
    for record, is_valid in read_batches(files, federation, keep_invalid=keep_going):
        names |= {record.federation} if is_valid else set()
        valid, invalid = valid + is_valid, invalid + (not is_valid)
    if not valid + invalid:
        raise InputError(f"There are no batches in {', '.join(map(str, paths))}.")
    with closing(open_transport(settings)) as transport:
        records = (record for record, _ in read_batches(files, federation, keep_invalid=keep_going))
        for piece in in_pieces(records, lambda record: len(record.payload), _BYTES_PER_SEND):
            transport.send(piece)
    if settings.destination == "folder":
        with closing(open_pipeline(settings)) as pipeline:
            pipeline.catch_up(scores=True)

    federations = sorted(filter(None, names))
    summary = f"Imported {counted(valid, 'batch', 'batches')} of {', '.join(federations) or 'no federation'}."
    if invalid:
        summary += f" {counted(invalid, 'line')} rejected; `fedgauge rejected` says why."
    show({"federations": federations, "batches": valid, "rejected": invalid}, lambda _: summary, as_json)


def export(
    federation: Federation,
    output: Annotated[Path | None, typer.Option("--output", "-o", help="A file, instead of standard output.")] = None,
) -> None:
    """Write a federation's batches, one per line."""
    settings = load_settings()
    if settings.destination == "http":
        raise InputError(f"export reads the event log itself. Run it where {settings.url} runs, without FEDGAUGE_URL.")
    with closing(open_pipeline(settings)) as pipeline, ExitStack() as files:
        pipeline.catch_up(scores=False)
        totals = Scoreboard(pipeline.series, pipeline.scorer).totals(federation)
        file = sys.stdout.buffer
        if output is not None:
            if not output.parent.is_dir() or output.is_dir():
                raise InputError(f"{output}: not a place where a file can be written.")
            # An earlier export is replaced only by a complete one.
            draft = Path(files.enter_context(tempfile.TemporaryDirectory(dir=output.parent))) / "export"
            file = files.enter_context(draft.open("wb"))
        written = 0
        for line in distinct_lines(pipeline.payloads(federation)):
            file.write(line + b"\n")
            written += 1
        file.flush()
        if output is not None:
            file.close()
            draft.replace(output)
            say(f"Wrote {counted(written, 'batch', 'batches')} to {output}.")
    if written < totals.batches:
        say(f"The log holds only {written:,} of the {totals.batches:,} batches that were counted.")


def send(
    federation: Annotated[str, typer.Argument(help="The federation whose events are waiting.")],
    as_json: AsJson = False,
) -> None:
    """Deliver what ended training jobs left in this machine's spool, to FEDGAUGE_URL."""
    settings = load_settings()
    if not (spools := Spool.all_of(settings.data_dir, federation)):
        raise InputError(f"{settings.data_dir} has no spool for a federation named {federation!r}.")
    with closing(open_transport(settings)) as transport, ExitStack() as opened:
        waiting = sum(opened.enter_context(closing(spool)).waiting() for spool in spools)
        if not wait_until(lambda: all(spool.drain(transport.send) is not None for spool in spools), 60):
            raise UnavailableError("A running collector is sending this spool, and has not finished.")
    show({"batches": waiting}, lambda _: f"Sent {counted(waiting, 'batch', 'batches')}.", as_json)


def finish(federation: Federation, as_json: AsJson = False) -> None:
    """Mark a federation as finished when its server did not, which ends its alerts."""
    settings = load_settings()
    with open_board(settings) as board:
        last_round = board.report(federation)["last_round"] or 1
    event = {"type": "finish", "at": datetime.now(UTC).isoformat(), "round": last_round}
    batch = {"v": WIRE_VERSION, "federation": federation, "node": "operator", "role": "server"}
    batch |= {"stream": secrets.token_hex(8), "seq": 1, "events": [event]}
    with closing(open_transport(settings)) as transport:
        transport.send([Record(federation, json.dumps(batch).encode())])
    show({"federation": federation, "round": last_round}, lambda _: f"Finished in round {last_round}.", as_json)
