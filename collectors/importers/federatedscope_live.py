"""A FederatedScope run that is still going on: which of its batches nothing that it writes later can change.

They are the batches that one import of the finished folder makes, under the same streams and numbers. A run writes,
in this order: config.yaml; for each piece of work, all of emissions.csv again, and then a line of results; the final
tests; the server's `Final` line, and the final tests once more; the results as an archive, in place of the plain
file; the FactSheet's totals; and FederatedTrust's scores.
"""

from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import tzinfo
from itertools import takewhile
from pathlib import Path

from fedgauge.collectors.importers import federatedscope as batches
from fedgauge.collectors.importers import federatedscope_files as files
from fedgauge.collectors.importers.doubts import Doubt, Warn
from fedgauge.collectors.importers.federatedscope_drafts import (
    BY_PLACE,
    Draft,
    evaluations,
    is_test,
    named_by_content,
    work_drafts,
)
from fedgauge.collectors.importers.federatedscope_files import EnergyRow
from fedgauge.collectors.importers.federatedscope_output import Folder, Output
from fedgauge.collectors.importers.federatedscope_plan import Stated, plan, setting
from fedgauge.collectors.importers.federatedscope_results import Results, read_results
from fedgauge.collectors.importers.growth import Growth, NotYetError, OverdueError
from fedgauge.collectors.importers.log_summary import LogSummary
from fedgauge.collectors.importers.parts import Document
from fedgauge.errors import InputError
from fedgauge.text import read_text
from fedgauge.transports.transport import Record

_ARCHIVE, _PLAIN = files.RESULTS
_WORK = f"{batches.STREAMS}work"
_TOTALS = ("system/total_upload_bytes", "system/avg_time_minutes")


def follow_federatedscope(
    folder: Folder,
    federation: str | None,
    zone: tzinfo | None,
    read_factsheet: Callable[[Path], Stated],
    summary_of: Callable[[str], LogSummary],
    warn: Warn,
    growth: Growth,
) -> tuple[str, list[Record], bool]:
    """The federation's name, its new batches, and whether the run has written all that it will. Raises InputError."""
    doubts: list[Doubt] = []
    output = _read(folder, read_factsheet, doubts.append, growth)
    name = federation or batches.name_of(output.config)
    logged = summary_of(name)
    if not folder.emissions:
        _await_emissions(output, logged, growth)
    if (ended := _as_if_ended(output, growth)) and _is_over(ended, growth):
        name, records = batches.import_federatedscope(
            folder, federation, zone, read_factsheet, summary_of, warn, followed=True
        )
        return name, records, _has_last_file(ended) or (growth.is_quiet and _has_totals(ended) and _has_ended(ended))

    if ended and any(isinstance(last, EnergyRow) and last.role == "server" for last in ended.lines[-1:]):
        # A server's row needs no line end, since its last cell, the count of samples, is not read.
        output = replace(output, lines=ended.lines)
    rows = output.rows(doubts.append)
    if folder.emissions:
        batches.refuse_another_run(folder, name, logged, rows)
    drafts = _settled_drafts(output, _settled_rows(output, rows, logged, growth), doubts.append)
    if batches.differ(drafts, logged):
        doubts.append(Doubt(batches.CHANGED))
    start = batches.start_of(output, zone, logged, None)
    records = batches.new_records(name, drafts, logged, lambda _: start, doubts.append)
    for doubt in doubts:
        batches.addressed(warn, folder, name)(doubt)
    return name, records, False


def _read(folder: Folder, read_factsheet: Callable[[Path], Stated], warn: Warn, growth: Growth) -> Output:
    # While both are there, the archive is being written.
    results = read_results(path, warn, growing=True) if (path := folder.file(_PLAIN, _ARCHIVE)) else Results()
    lines = files.read_energy(folder.emissions, warn, growing=True) if folder.emissions else []
    if not lines and not results.whole:
        raise NotYetError(f"the first round in {folder.path}")
    sheet: Stated = {}
    statistics: Document = {}
    # A run writes these two again and again, in place. If one stays unreadable, the run's end says so.
    with suppress(InputError):
        sheet = read_factsheet(path) if (path := folder.file(files.FACTSHEET)) else {}
    with suppress(InputError):
        statistics = files.read_statistics(path) if (path := folder.file(files.STATISTICS)) else {}
    return Output(folder, _config(folder, growth), sheet, statistics, results, lines)


def _config(folder: Folder, growth: Growth) -> Document:
    """The configuration. A part of it is valid YAML too, but would give the run another name and another start."""
    path = folder.file(files.CONFIG)
    if growth.has_waited or growth.is_last_look:
        return files.read_config(path) if path else {}
    with suppress(InputError):
        if path and read_text(path, "replace").endswith("\n") and "outdir" in (config := files.read_config(path)):
            return config
    raise OverdueError(f"a whole {folder.path / files.CONFIG}")


def _await_emissions(output: Output, logged: LogSummary, growth: Growth) -> None:
    """Raise NotYetError unless the run has no emissions.csv for good. A row that is sent without energy stays so."""
    path, work = str(output.folder.path / files.EMISSIONS), logged.streams.get(_WORK, {}).values()
    if "sustainability/emissions_training" in output.sheet:
        raise NotYetError(path)
    if any(event.get("kwh") for batch in work for event in batch["events"]):
        raise NotYetError(path)
    # FederatedTrust's first version measured no energy, but only its finished FactSheet shows that.
    if output.folder.file(files.FACTSHEET, files.STATISTICS) and not _has_totals(output):
        raise NotYetError(path)
    if not growth.has_waited:
        raise OverdueError(path)


def _as_if_ended(output: Output, growth: Growth) -> Output | None:
    """The output as one import would read it, or None while that would find the results cut off.

    Quiet files may have a last line that lacks only its line end, or both forms of the results.
    """
    folder = output.folder
    if not growth.is_quiet:
        return None if output.results.is_cut or (folder.file(_ARCHIVE) and folder.file(_PLAIN)) else output
    with suppress(InputError):
        results = read_results(path, lambda _: None) if (path := folder.file(*files.RESULTS)) else Results()
        lines = files.read_energy(folder.emissions, lambda _: None) if folder.emissions else []
        if results.is_damaged == output.results.is_damaged and len(results.whole) >= len(output.results.whole):
            return replace(output, results=results, lines=lines)
    return None


def _has_ended(output: Output) -> bool:
    return output.results.has_final or bool(output.folder.file(_ARCHIVE))


def _has_totals(output: Output) -> bool:
    return any(name in output.sheet for name in _TOTALS)


def _has_last_file(output: Output) -> bool:
    """Whether the folder has the last thing that a run of its kind writes."""
    folder = output.folder
    if folder.emissions or folder.file(files.FACTSHEET, files.STATISTICS):
        return bool(folder.file(files.SCORES) and folder.file(files.STATISTICS) and _has_totals(output))
    return bool(folder.file(_ARCHIVE))


def _is_over(output: Output, growth: Growth) -> bool:
    """Whether the files are those of a run that has ended. A copy may bring them in any order, so all must agree."""
    folder, results = output.folder, output.results
    if not _has_all_work(output, growth):
        return False
    if folder.file(_ARCHIVE) and _has_last_file(output):
        return True
    awaits_totals = bool(folder.file(files.FACTSHEET)) and not _has_totals(output)
    if growth.is_last_look and not awaits_totals:
        return True
    # After any of these a run is over within moments, so one that stays quiet has no more to write.
    return growth.is_quiet and (_has_ended(output) or _has_totals(output) or not results.whole)


def _has_all_work(output: Output, growth: Growth) -> bool:
    """Whether the rows and the results both reach the last round: the planned one, or else that of an early stop."""
    rows, trainings, has_ended = output.rows(lambda _: None), output.trainings, _has_ended(output)
    if not rows or not (output.results.whole or growth.has_waited):
        return False
    last, planned = rows[-1], plan(output.config, output.sheet)[0].get("rounds")
    is_tested = any(is_test(result) and result.state == last.round for result in output.results.whole)
    if not output.folder.emissions:
        return has_ended or (is_tested and last.round == planned)
    if last.round == planned:
        return last.role == "server" and (has_ended or not trainings or _with_results(output, rows) == rows)
    # A run that stops early has clients train once more, for a round that is never aggregated or tested.
    lines = sum(not isinstance(line, EnergyRow) or line.role == "client" for line in output.lines)
    return has_ended and lines >= len(trainings) and (last.role == "server" or not is_tested)


def _with_results(output: Output, rows: Sequence[EnergyRow]) -> list[EnergyRow]:
    """The rows up to the first whose result may still come. A result says which client a row is of."""
    trained = Counter(result.state + 1 for result in output.trainings)
    newest = max((result.state for result in output.results.whole), default=0)
    if output.has_gaps or output.results.is_damaged:
        # A row may then take any result of its round, and a gap may hide the round's end.
        closed = max((row.round for row in rows if row.role == "server"), default=0)
        return [row for row in rows if row.round <= min(newest, closed)]
    return list(takewhile(lambda row: row.round <= newest or row.place <= trained[row.round], rows))


def _settled_rows(output: Output, rows: list[EnergyRow], logged: LogSummary, growth: Growth) -> list[EnergyRow]:
    folder = output.folder
    if output.trainings:
        rows = _with_results(output, rows)
    elif rows:
        awaited = f"{folder.path / _PLAIN}, which says which client did which row"
        if _WORK in logged.streams and BY_PLACE not in logged.caveats:
            raise NotYetError(awaited)
        if not growth.has_waited:
            raise OverdueError(awaited)
    if not rows:
        raise NotYetError(f"the first round in {folder.path}")
    return rows


def _settled_drafts(output: Output, rows: Sequence[EnergyRow], warn: Warn) -> list[Draft]:
    """The plan so far, the rows, and what is known of each round once it has closed."""
    # Until the next round's training has begun, a client may write its test of a round again.
    tested = max((result.state for result in output.trainings), default=0)
    closed = max(row.round - (row.role != "server") for row in rows)
    tests = [result for result in output.results.whole if max(result.state, 1) <= min(tested, closed)]
    work = work_drafts(output, rows, warn)[1]
    selections = [draft for draft in work.selections if draft.round <= closed]
    return [_early_plan(output), *work.energy, *selections, *evaluations(tests, closed, warn)]


def _early_plan(output: Output) -> Draft:
    """The plan as far as it is written. The final one replaces it, except that privacy once given up stays so."""
    fields = plan(output.config, output.sheet)[0]
    switches = [setting(output.config, f"{name}.use") for name in ("nbafl", "sgdmf")]
    if True not in switches and None in switches:
        fields = {name: value for name, value in fields.items() if name not in ("differential_privacy", "dp_epsilon")}
    origin = output.folder.file(files.CONFIG) or output.folder.path
    draft = named_by_content(str(origin), 0, {"type": "config"} | fields | output.statistics)
    return replace(draft, stream=batches.EARLY_PLAN + draft.stream)
