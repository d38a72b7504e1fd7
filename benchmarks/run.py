"""Runs the benchmarks, prints their figures and writes them as JSON. docs/performance.md has the method."""

import argparse
import json
import multiprocessing
import os
import platform
import traceback
from concurrent.futures import ProcessPoolExecutor
from datetime import UTC, datetime
from importlib import import_module
from importlib.metadata import version
from pathlib import Path

from rich.console import Console
from rich.table import Table

BENCHMARKS = (
    *("collector", "processor", "latency", "scaling", "revising", "isolation", "memory", "fleet"),
    *("rescoring", "statement", "views", "updates", "incidents", "pairs", "wrapper"),
)
_VERDICTS = {True: "[green]met", False: "[red]missed", None: ""}


def _measure(name: str) -> list[dict]:
    return import_module(name).measure()


def _table(name: str, figures: list[dict]) -> Table:
    table = Table(name, "value", "unit", "target", "", box=None)
    for one in figures:
        value = f"{one['value']:,.0f}" if one["value"] >= 1000 else f"{one['value']:.3g}"
        table.add_row(one["name"], value, one["unit"], one["target"], _VERDICTS[one["met"]])
    return table


def main() -> int:
    """Run the chosen benchmarks, and return the exit status.

    A missed target is a result. Only a benchmark that could not run is a failure.
    """
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"of {', '.join(BENCHMARKS)}; by default, all")
    parser.add_argument("--output", type=Path, default=Path("bench.json"))
    options = parser.parse_args()
    if unknown := set(options.names) - set(BENCHMARKS):
        parser.error(f"there is no benchmark named {min(unknown)!r}")

    results, failed = {}, []
    document = {
        "at": datetime.now(UTC).isoformat(timespec="seconds"),
        "fedgauge": version("fedgauge"),
        "machine": {"system": platform.platform(), "cpus": os.cpu_count(), "python": platform.python_version()},
        "benchmarks": results,
        "failed": failed,
    }
    for name in options.names or BENCHMARKS:
        print(f"Running {name}…", flush=True)
        # In a process of its own, so that none inherits another's memory, threads or settings.
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
            try:
                results[name] = process.submit(_measure, name).result()
                Console().print(_table(name, results[name]), "")
            except Exception:
                traceback.print_exc()
                failed.append(name)
        options.output.write_text(json.dumps(document, indent=1) + "\n")
    print(f"Wrote {options.output}." + f" These did not run: {', '.join(failed)}." * bool(failed))
    return bool(failed)


if __name__ == "__main__":
    raise SystemExit(main())
