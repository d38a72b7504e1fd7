"""The ways in which CodeCarbon's whole, well-formed rows are known to mislead."""

from bisect import bisect_left
from collections.abc import Iterator, Sequence
from dataclasses import replace

from fedgauge.collectors.importers.codecarbon_rows import Row
from fedgauge.collectors.importers.codecarbon_runs import Run, end_of, leeway, site_of, start_of
from fedgauge.collectors.importers.doubts import Doubt
from fedgauge.model.units import UNNAMED_REGION

QUEBEC_AS_WRITTEN = (
    "Runs in Quebec are counted as written, but CodeCarbon also writes Quebec when it fails to find the place. "
    "If they were elsewhere, their emissions are too low and the score is too high."
)
QUEBEC_FALLBACK = (
    "Runs that say Quebec are taken for CodeCarbon's fallback when it fails to find the place, by their coordinates "
    "or because the same hardware ran elsewhere. Their energy counts, their emissions are probably far too low, and "
    "their grid is left out of the score. If a site is in Quebec, import its files by themselves, under a new name."
)
LOOP = (
    "Runs with several rows of running totals are counted as one round each. If one tracker was reused in a loop, "
    "import under a new name with --round-per-row. The totals stay the same."
)
_UNMEASURED_GPU = (
    "Runs with a GPU but no GPU energy: CodeCarbon has not measured the GPU. If it worked, the totals are too low."
)
_SHARED_MACHINE = (
    "Runs overlapped others on the same hardware. All are counted, but some measured their whole machine: "
    "if that was one machine, the total is too high."
)
_SHARED_GPU = (
    "Runs overlapped others on the same model of GPU. All are counted, but even in process mode CodeCarbon measures "
    "the whole GPU: if they shared one, it counts twice and the total is too high."
)


def relocated(runs: Sequence[Run]) -> list[Run]:
    """The runs, with those that CodeCarbon failed to place moved to where the same hardware ran nearest in time."""
    placed: dict[tuple[str, str], list[Row]] = {}
    for row in (run.total for run in runs if run.total.quebec is None):
        placed.setdefault((row.machine.cpu, row.machine.gpus), []).append(row)

    def moved(run: Run) -> Run:
        row = run.total
        others = placed.get((row.machine.cpu, row.machine.gpus), [])
        if row.quebec is None or (row.quebec == "unsure" and not others):
            return run
        after = bisect_left(others, end_of(row), key=end_of)
        near = sorted(others[max(after - 1, 0) : after + 1], key=lambda other: abs(end_of(other) - end_of(row)))
        return replace(run, total=replace(row, quebec="fallback", region=near[0].region if near else UNNAMED_REGION))

    return [moved(run) for run in runs]


def looped(runs: Sequence[Run]) -> list[Run]:
    """The runs that look like one tracker in a loop. A few flushed runs among many others do not."""
    long = [run for run in runs if len(run.steps) > 2]
    mostly = 2 * sum(len(run.steps) for run in long) >= sum(len(run.steps) for run in runs)
    return [run for run in runs if run.restarted or (mostly and len(run.steps) > 2)]


def measurement_doubts(runs: Sequence[Run]) -> Iterator[Doubt]:
    """The doubts about energy that was not measured, or was measured twice."""
    rows = [run.total for run in runs]
    yield from (row.doubt(_UNMEASURED_GPU) for row in rows if row.gpu_unmeasured)
    # Of each site, and each way of measuring, the run so far that ends last.
    busy: dict[str, dict[tuple[bool, bool], Row]] = {}
    for row in sorted(rows, key=start_of):
        earlier, way = busy.setdefault(site_of(row), {}), (row.whole_machine, bool(row.gpu_kwh))
        for other in earlier.values():
            text = _shared(row, other)
            if text and min(end_of(other), end_of(row)) - start_of(row) > leeway(other, row):
                yield row.doubt(text)
                yield replace(row.doubt(text), project=other.project)
        earlier[way] = max(earlier.get(way, row), row, key=end_of)


def _shared(one: Row, other: Row) -> str | None:
    if one.whole_machine or other.whole_machine:
        return _SHARED_MACHINE
    return _SHARED_GPU if one.gpu_kwh and other.gpu_kwh else None
