"""From CodeCarbon's rows, most of which are running totals, to one total for each run."""

import math
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import UTC
from itertools import groupby, pairwise

from fedgauge.collectors.importers.codecarbon_rows import Row
from fedgauge.collectors.importers.doubts import Warn
from fedgauge.collectors.importers.parts import SPREADSHEET_ERROR, digest

_CLOCK_SECONDS = 2

_UNNAMED = "Rows without a run id: those that started together on one machine are taken to be one run."
_FELL = "A run's energy is lower than it was before. Its highest figure is counted, so the total may be too low."
_APART = (
    "A row began after an earlier one of its run had ended. Only the highest is counted. "
    "If they are tasks, which add up, the file needs its task_name column."
)


@dataclass(frozen=True, slots=True)
class Run:
    """One tracker's work. `steps` are its running totals at each row that added energy."""

    total: Row
    steps: list[Row]
    restarted: bool = False


def runs_of(rows: Sequence[Row], warn: Warn) -> list[Run]:
    """Group rows, from any number of files, into runs, in order of time."""
    unnamed = [each for each in rows if not each.run]
    for row in unnamed:
        warn(row.doubt(_UNNAMED))
    by_run: dict[str, list[Row]] = {}
    for row in [*(each for each in rows if each.run), *_named(unnamed)]:
        by_run.setdefault(row.run, []).append(row)
    return sorted((_run(rows, warn) for rows in by_run.values()), key=lambda run: (end_of(run.total), run.total.run))


def has_grown(row: Row, seconds: float, kwh: float) -> bool:
    """Whether a row has more energy than an earlier reading. A figure that a spreadsheet rounded up does not count."""
    later = abs(row.seconds - seconds) > 0.5 or row.kwh > kwh * (1 + 2 * SPREADSHEET_ERROR)
    return later and row.kwh > kwh


def site_of(run: Row) -> str:
    """A node id for the machine that did a run, made of its processors and place, since the files name no host."""
    return digest(run.machine.cpu, run.machine.gpus, run.region)[:16]


def end_of(row: Row) -> float:
    """When a row was written, in Unix seconds. A time without a zone counts as UTC."""
    return row.end.replace(tzinfo=row.end.tzinfo or UTC).timestamp()


def start_of(row: Row) -> float:
    """When a row's tracker began, in Unix seconds."""
    return end_of(row) - row.seconds


def leeway(*rows: Row) -> float:
    """How many seconds these rows' times may be off by. Spreadsheets drop the seconds."""
    return _CLOCK_SECONDS + (60 if any(row.end.second == 0 for row in rows) else 0)


def _run(rows: Sequence[Row], warn: Warn) -> Run:
    # By energy, since a task resets `duration`, and local clocks go back in autumn.
    totals = sorted((row for row in rows if row.task is None), key=lambda row: (row.kwh, end_of(row)))
    last = totals[-1] if totals else None
    for row in totals:
        if last and end_of(row) > end_of(last) + leeway(row, last) and row.kwh < last.kwh * (1 - 2 * SPREADSHEET_ERROR):
            warn(row.doubt(_FELL))
            break
    tasks = list({row.task: row for row in rows if row.task}.values())
    if not tasks:
        if apart := next((row for before, row in pairwise(sorted(totals, key=end_of)) if _follows(before, row)), None):
            warn(apart.doubt(_APART))
        steps = _steps(totals)
        return Run(totals[-1], steps, restarted=apart is not None and len(steps) > 1)
    final = max(tasks, key=end_of)
    summed = replace(
        final,
        kwh=math.fsum(task.kwh for task in tasks),
        grams=math.fsum(task.grams for task in tasks),
        seconds=math.fsum(task.seconds for task in tasks),
    )
    # The run's own row includes its tasks, unless it was written before they were over.
    if last is None or summed.kwh > last.kwh * (1 + 2 * SPREADSHEET_ERROR):
        return Run(summed, [summed])
    total = replace(last, seconds=max(last.seconds, summed.seconds))
    return Run(total, [total])


def _steps(totals: Sequence[Row]) -> list[Row]:
    """The rows that added energy, with their seconds as running totals too: a restart resets only those."""
    steps, earlier_seconds = [totals[0]], 0.0
    for before, row in pairwise(totals):
        if _follows(before, row) or (row.seconds < before.seconds - 0.5 and end_of(row) > end_of(before)):
            earlier_seconds += before.seconds
        step = replace(row, seconds=earlier_seconds + row.seconds)
        if has_grown(step, steps[-1].seconds, steps[-1].kwh):
            steps.append(step)
    return steps


def _follows(before: Row, row: Row) -> bool:
    """Whether `row` began after `before` had ended. Running totals would share their start."""
    margin = leeway(before, row)
    return start_of(row) > max(start_of(before) + margin, end_of(before) - margin)


def _named(unnamed: Iterable[Row]) -> Iterator[Row]:
    """Groups rows by their start, and names each group by what a spreadsheet keeps of its first row."""
    names: Counter[str] = Counter()
    # By the minute, so that a row and its copy without seconds come together.
    in_order = sorted(unnamed, key=lambda row: (site_of(row), end_of(row) // 60, row.seconds))
    for site, rows in groupby(in_order, site_of):
        latest: dict[str, Row] = {}
        for row in rows:
            latest = {run: last for run, last in latest.items() if start_of(last) > start_of(row) - 86_400}
            run = next((run for run, last in reversed(latest.items()) if _continues(last, row)), None)
            if run is None:
                at = row.end
                name = digest(site, at.year, sorted((at.month, at.day)), at.hour, at.minute, round(row.seconds))
                names[name] += 1
                run = f"{name}/{names[name]}"
            latest[run] = row
            yield replace(row, run=run)


def _continues(last: Row, row: Row) -> bool:
    if abs(start_of(row) - start_of(last)) > leeway(last, row) or row.task != last.task:
        return False
    if abs(row.seconds - last.seconds) < 0.01 and math.isclose(row.kwh, last.kwh, rel_tol=2 * SPREADSHEET_ERROR):
        return True  # the same row, in another copy of the file
    return row.task is None and row.seconds > last.seconds and row.kwh >= last.kwh * (1 - 2 * SPREADSHEET_ERROR)
