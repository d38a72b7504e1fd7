"""From CodeCarbon's rows, most of which are running totals, to one total for each run."""

import math
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from datetime import UTC
from itertools import groupby, pairwise

from fedgauge.collectors.importers.codecarbon_rows import Row
from fedgauge.collectors.importers.parts import SPREADSHEET_ERROR, Warn, digest
from fedgauge.text import counted

_CLOCK_SECONDS = 2


def runs_of(rows: Sequence[Row], warn: Warn) -> list[Row]:
    """Reduce rows, from any number of files, to one for each run: its totals and its id, in order of time."""
    by_run: dict[str, list[Row]] = {}
    for row in [*(each for each in rows if each.run), *_named(each for each in rows if not each.run)]:
        by_run.setdefault(row.run, []).append(row)
    if unnamed := [each for each in rows if not each.run]:
        warn(
            f"{unnamed[0].origin}: {counted(len(unnamed), 'row')} without a run id. "
            "Those that started together on one machine are taken to be one run."
        )
    runs = sorted((_total(rows, warn) for rows in by_run.values()), key=lambda run: (_end(run), run.run))
    if overlapping := list(_overlapping(runs)):
        warn(
            f"{overlapping[0].origin}: {counted(len(overlapping), 'run')} overlapped another on the same hardware. "
            "All are counted, but each measured its whole machine: if that was one machine, the total is too high."
        )
    return runs


def site_of(run: Row) -> str:
    """A node id for the machine that did a run, made of its processors and place, since the files name no host."""
    return digest(run.machine.cpu, run.machine.gpus, run.region)[:16]


def _end(row: Row) -> float:
    return row.end.replace(tzinfo=row.end.tzinfo or UTC).timestamp()


def _start(row: Row) -> float:
    return _end(row) - row.seconds


def _leeway(*rows: Row) -> float:
    """How many seconds these rows' times may be off by. Spreadsheets drop the seconds."""
    return _CLOCK_SECONDS + (60 if any(row.end.second == 0 for row in rows) else 0)


def _total(rows: Sequence[Row], warn: Warn) -> Row:
    # By energy, since a task resets `duration`, and local clocks go back in autumn.
    totals = sorted((row for row in rows if row.task is None), key=lambda row: (row.kwh, _end(row)))
    last = totals[-1] if totals else None
    for row in totals:
        if last and _end(row) > _end(last) + _leeway(row, last) and row.kwh < last.kwh * (1 - 2 * SPREADSHEET_ERROR):
            warn(f"{row.origin}: this run's energy is lower than it was before. Its highest figure is counted.")
            break
    tasks = list({row.task: row for row in rows if row.task}.values())
    if not tasks:
        if apart := next((row for before, row in pairwise(sorted(totals, key=_end)) if _follows(before, row)), None):
            warn(
                f"{apart.origin}: this row began after an earlier one of its run had ended. Only the highest is "
                "counted. If they are tasks, which add up, the file needs its task_name column."
            )
        return totals[-1]
    final = max(tasks, key=_end)
    summed = replace(
        final,
        kwh=math.fsum(task.kwh for task in tasks),
        grams=math.fsum(task.grams for task in tasks),
        seconds=math.fsum(task.seconds for task in tasks),
    )
    # The run's own row includes its tasks, unless it was written before they were over.
    if last is None or summed.kwh > last.kwh * (1 + 2 * SPREADSHEET_ERROR):
        return summed
    return replace(last, seconds=max(last.seconds, summed.seconds))


def _follows(before: Row, row: Row) -> bool:
    """Whether `row` began after `before` had ended. Running totals would share their start."""
    leeway = _leeway(before, row)
    return _start(row) > max(_start(before) + leeway, _end(before) - leeway)


def _named(unnamed: Iterable[Row]) -> Iterator[Row]:
    """Groups rows by their start, and names each group by what a spreadsheet keeps of its first row."""
    names: Counter[str] = Counter()
    # By the minute, so that a row and its copy without seconds come together.
    in_order = sorted(unnamed, key=lambda row: (site_of(row), _end(row) // 60, row.seconds))
    for site, rows in groupby(in_order, site_of):
        latest: dict[str, Row] = {}
        for row in rows:
            latest = {run: last for run, last in latest.items() if _start(last) > _start(row) - 86_400}
            run = next((run for run, last in reversed(latest.items()) if _continues(last, row)), None)
            if run is None:
                at = row.end
                name = digest(site, at.year, sorted((at.month, at.day)), at.hour, at.minute, round(row.seconds))
                names[name] += 1
                run = f"{name}/{names[name]}"
            latest[run] = row
            yield replace(row, run=run)


def _continues(last: Row, row: Row) -> bool:
    if abs(_start(row) - _start(last)) > _leeway(last, row) or row.task != last.task:
        return False
    if abs(row.seconds - last.seconds) < 0.01 and math.isclose(row.kwh, last.kwh, rel_tol=2 * SPREADSHEET_ERROR):
        return True  # the same row, in another copy of the file
    return row.task is None and row.seconds > last.seconds and row.kwh >= last.kwh * (1 - 2 * SPREADSHEET_ERROR)


def _overlapping(runs: Sequence[Row]) -> Iterator[Row]:
    busy: dict[str, Row] = {}
    for run in sorted((run for run in runs if run.whole_machine), key=_start):
        before = busy.get(site_of(run))
        if before and min(_end(before), _end(run)) - _start(run) > _leeway(before, run):
            yield run
        busy[site_of(run)] = max(before or run, run, key=_end)
