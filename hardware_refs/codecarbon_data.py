"""The one module that reaches into CodeCarbon's internals. Nothing here uses the network.

Its tables are read as files, because importing the package would cost a training process a third of a second.
"""

import csv
import json
from functools import cache
from importlib.util import find_spec
from pathlib import Path

from fedgauge.errors import FedgaugeError

# What CodeCarbon assumes for a processor that its table lacks.
DEFAULT_WATTS_PER_THREAD = 4.0


def _read(relative: str) -> str:
    spec = find_spec("codecarbon")
    try:
        return (Path((spec and spec.origin) or "").parent / "data" / relative).read_text(encoding="utf-8-sig")
    except OSError as error:
        raise FedgaugeError(f"CodeCarbon's table {relative} is missing: install codecarbon 3.3.") from error


@cache
def country_g_per_kwh() -> dict[str, float]:
    """Yearly average intensity by three-letter country code."""
    table = json.loads(_read("private_infra/global_energy_mix.json"))
    return {code: float(row["carbon_intensity"]) for code, row in table.items() if row["carbon_intensity"]}


def cpu_tdp_watts() -> dict[str, float]:
    """Thermal design power by processor name."""
    rows = csv.DictReader(_read("hardware/cpu_power.csv").splitlines())
    return {row["Name"]: float(row["TDP"]) for row in rows if row["TDP"].replace(".", "", 1).isdigit()}


def detect_cpu() -> tuple[str, int]:
    """This host's processor name and number of sockets. Takes over a second."""
    from codecarbon.core.util import count_physical_cpus, detect_cpu_model

    return detect_cpu_model() or "unknown", max(1, int(count_physical_cpus()))
