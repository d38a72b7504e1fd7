"""Commands that move batches: import, export, send and finish."""

import json
import secrets
import sys
from contextlib import ExitStack, closing
from datetime import UTC, datetime
from enum import StrEnum
from itertools import chain
from pathlib import Path
from typing import Annotated, cast

import typer

from fedgauge.cli.console import AsJson, say, show
from fedgauge.cli.importing import convert, run_options
from fedgauge.cli.options import Federation
from fedgauge.cli.reading import open_board
from fedgauge.collectors.delivery.spool import Spool
from fedgauge.collectors.importers.batch_files import distinct_lines, read_batches
from fedgauge.collectors.importers.recognition import recognise
from fedgauge.errors import InputError, UnavailableError
from fedgauge.files import atomic_write
from fedgauge.infra.pipeline import open_pipeline
from fedgauge.infra.services import wait_until
from fedgauge.model.phases import COMPUTE_PHASES, Phase
from fedgauge.model.values import MAX_ROUND, NAME_RULE, WIRE_VERSION, is_name
from fedgauge.pieces import in_pieces
from fedgauge.scoring.scoreboard import Scoreboard
from fedgauge.scoring.variants import not_a_federation
from fedgauge.settings import load_settings
from fedgauge.text import counted
from fedgauge.transports import open_transport
from fedgauge.transports.transport import Record

_BYTES_PER_SEND = 2_000_000
# Typer takes an option's choices from an enumeration.
PhaseChoice = StrEnum("PhaseChoice", COMPUTE_PHASES)  # type: ignore[misc]


def import_batches(
    paths: Annotated[
        list[Path], typer.Argument(help="Batches as .jsonl, CodeCarbon's files, FederatedScope runs, or folders.")
    ],
    federation: Annotated[str | None, typer.Option(help="Store them under this name instead.")] = None,
    node: Annotated[
        str | None, typer.Option(help="CodeCarbon: the site that did the runs. Each site's rounds count from 1.")
    ] = None,
    phase: Annotated[
        PhaseChoice | None, typer.Option(help="CodeCarbon: what the runs were. By default, training.")
    ] = None,
    round: Annotated[
        int | None, typer.Option(min=1, max=MAX_ROUND, help="CodeCarbon: put every run in this round.")
    ] = None,
    time_zone: Annotated[
        str | None, typer.Option(help="The zone of times that have none, such as Europe/Zurich. By default, UTC.")
    ] = None,
    keep_going: Annotated[
        bool,
        typer.Option("--keep-going", help="Send invalid batches to the dead-letter store, and import the rest."),
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Import batches, CodeCarbon's files or FederatedScope's. Importing the same data again changes nothing."""
    for option, name in (("--federation", federation), ("--node", node)):
        if name is not None and not is_name(name):
            raise InputError(f"{option}: a name is {NAME_RULE} (got {name!r}).")
    settings = load_settings()
    warnings: list[str] = []
    sources = recognise(paths, warnings.append)
    if (node or phase or round) and not sources.codecarbon:
        raise InputError("--node, --phase and --round are for CodeCarbon's files, and none was given.")
    options = run_options(settings, node, cast(Phase, phase.value if phase else "training"), round, time_zone)

    # Everything is checked before anything is sent, so that a bad file leaves nothing half imported.
    converted = convert(sources, federation, options, settings, warnings.append)
    names, valid, invalid = set(converted), sum(map(len, converted.values())), 0
    for record, is_valid in read_batches(sources.batches, federation, keep_invalid=keep_going):
        names |= {record.federation} if is_valid and record.federation else set()
        valid, invalid = valid + is_valid, invalid + (not is_valid)
    for warning in dict.fromkeys(warnings):
        say(f"Warning: {warning}")
    if not names and not invalid:
        raise InputError(f"There is nothing to import in {', '.join(map(str, paths))}.")

    with closing(open_transport(settings)) as transport:
        own = (record for record, _ in read_batches(sources.batches, federation, keep_invalid=keep_going))
        for piece in in_pieces(chain(own, *converted.values()), lambda record: len(record.payload), _BYTES_PER_SEND):
            transport.send(piece)
    if settings.destination == "folder":
        with closing(open_pipeline(settings)) as pipeline:
            pipeline.catch_up(scores=True)

    listed = ", ".join(sorted(names)) or "no federation"
    summary = f"Imported {counted(valid, 'batch', 'batches')} of {listed}."
    if invalid:
        summary += f" {counted(invalid, 'line')} rejected; `fedgauge rejected` says why."
    elif not valid:
        summary = f"Nothing is new: {listed} already had all of it."
    document = {"federations": sorted(names), "batches": valid, "rejected": invalid}
    show(document | ({"warnings": [*dict.fromkeys(warnings)]} if converted else {}), lambda _: summary, as_json)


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
            file = files.enter_context(atomic_write(output))
        written = 0
        for line in distinct_lines(pipeline.payloads(federation)):
            file.write(line + b"\n")
            written += 1
        file.flush()
    if output is not None:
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
        report = board.report(federation)
    if "variant" in report:
        raise not_a_federation(report)
    last_round = report["last_round"] or 1
    event = {"type": "finish", "at": datetime.now(UTC).isoformat(), "round": last_round}
    batch = {"v": WIRE_VERSION, "federation": federation, "node": "operator", "role": "server"}
    batch |= {"stream": secrets.token_hex(8), "seq": 1, "events": [event]}
    with closing(open_transport(settings)) as transport:
        transport.send([Record(federation, json.dumps(batch).encode())])
    show({"federation": federation, "round": last_round}, lambda _: f"Finished in round {last_round}.", as_json)
