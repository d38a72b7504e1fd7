"""Fits the efficiency estimates to PassMark's tables, and prints their error on rows that the fit did not see.

    python scripts/fit_estimates.py CPU_benchmark_v4.csv GPU_benchmarks_v7.csv [--write]

--write replaces hardware_refs/coefficients.json, which holds nothing of the tables but these few numbers.
"""

import argparse
import csv
import json
import math
import zlib
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from fedgauge.hardware_refs.estimates import COEFFICIENTS_FILE, predict, terms
from fedgauge.hardware_refs.names import part_key
from fedgauge.hardware_refs.passmark import read_table
from fedgauge.hardware_refs.specs import CpuSpec, cpu_spec, gpu_spec
from fedgauge.text import read_text

FOLDS = 5
# Most estimates are for parts beyond the tables. To test that, the fit is also made without these, and predicts them.
NEWER_THAN_YEAR = 2019
FASTER_THAN_GFLOPS = 15_000
# Slower cards are display adapters, which nobody trains on, and they would bend the fit.
MIN_GFLOPS = 1500


@dataclass(frozen=True)
class Sample:
    """One processor as input to one model. `beyond` marks the newest or fastest parts."""

    model: str
    inputs: dict[str, float]
    mark_per_watt: float
    fold: int
    beyond: bool


def samples(cpu_table: Path, gpu_table: Path) -> Iterator[Sample]:
    """The samples in the two tables. A CPU serves every model that it can, with the inputs of a look-up by name."""
    cores = {row["cpuName"]: int(row["cores"]) for row in csv.DictReader(read_text(cpu_table).splitlines())}
    for row in read_table(cpu_table) + read_table(gpu_table):
        fold = zlib.crc32(part_key(row.name).encode()) % FOLDS
        if row.kind == "gpu":
            if (gpu := gpu_spec(row.name)) and row.tdp_watts and gpu.fp32_gflops >= MIN_GFLOPS:
                yield Sample(*terms(gpu), row.mark / row.tdp_watts, fold, gpu.fp32_gflops > FASTER_THAN_GFLOPS)
        elif cpu := cpu_spec(row.name):
            # Only two of Apple's rows have a TDP.
            watts = row.tdp_watts or (cpu.tdp_watts if cpu.family == "apple" else None)
            if watts:
                views = dict(map(terms, _views(replace(cpu, cores=cpu.cores or cores.get(row.name)))))
                yield from (Sample(*view, row.mark / watts, fold, cpu.year > NEWER_THAN_YEAR) for view in views.items())


def _views(cpu: CpuSpec) -> Iterator[CpuSpec]:
    yield cpu
    if cpu.family in ("xeon", "epyc"):
        yield from (replace(cpu, cores=None), replace(cpu, tdp_watts=None), replace(cpu, cores=None, tdp_watts=None))


def fit(rows: list[Sample]) -> dict[str, float]:
    """The least-squares coefficients for the logarithm of mark per watt."""
    names = sorted({name for row in rows for name in row.inputs})
    design = np.array([[row.inputs.get(name, 0.0) for name in names] for row in rows])
    solution = np.linalg.lstsq(design, np.array([math.log(row.mark_per_watt) for row in rows]), rcond=None)[0]
    return {name: round(float(value), 4) for name, value in zip(names, solution, strict=True)}


def errors(seen: list[Sample], unseen: list[Sample]) -> list[float]:
    """The relative errors on `unseen` of a model that is fitted to `seen`."""
    coefficients = fit(seen)
    guesses = ((predict(coefficients, row.inputs), row.mark_per_watt) for row in unseen)
    return [abs(guess / truth - 1) for guess, truth in guesses if guess]


def judge(rows: list[Sample]) -> dict[str, float]:
    """A model's errors in cross-validation, and on the parts beyond the fit."""
    held_out = [
        error
        for fold in range(FOLDS)
        for error in errors([row for row in rows if row.fold != fold], [row for row in rows if row.fold == fold])
    ]
    beyond = errors([row for row in rows if not row.beyond], [row for row in rows if row.beyond])
    return {
        "rows": len(held_out),
        "median_error": round(float(np.median(held_out)), 3),
        "p90_error": round(float(np.quantile(held_out, 0.9)), 3),
        "beyond_rows": len(beyond),
        "beyond_median_error": round(float(np.median(beyond)), 3),
    }


def main() -> None:
    """Fit each model that has enough samples, and print its coefficients and errors."""
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("cpu_table", type=Path)
    parser.add_argument("gpu_table", type=Path)
    parser.add_argument("--write", action="store_true")
    arguments = parser.parse_args()

    by_model: dict[str, list[Sample]] = {}
    for sample in samples(arguments.cpu_table, arguments.gpu_table):
        by_model.setdefault(sample.model, []).append(sample)
    models = {name: rows for name, rows in sorted(by_model.items()) if len(rows) >= 100}
    coefficients = {name: fit(rows) for name, rows in models.items()}
    if arguments.write:
        COEFFICIENTS_FILE.write_text(json.dumps(coefficients, indent=2) + "\n")
    judged = {name: judge(rows) for name, rows in models.items()}
    print(json.dumps({"coefficients": coefficients, "errors": judged}, indent=2))


if __name__ == "__main__":
    main()
