"""The one module that reaches into CodeCarbon's internals. Nothing here uses the network.

Its tables are read as files, because importing the package would cost a training process a third of a second.
"""

import csv
import json
import sys
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from fedgauge.errors import FedgaugeError

# What CodeCarbon assumes for a processor that its table lacks.
DEFAULT_WATTS_PER_THREAD = 4.0
_KG_PER_POUND = 0.45359237


def _read(pattern: str) -> str:
    """Read one of CodeCarbon's tables: the latest, if there is a folder for each year."""
    spec = find_spec("codecarbon")
    try:
        return max((Path((spec and spec.origin) or "").parent / "data").glob(pattern)).read_text(encoding="utf-8-sig")
    except (OSError, ValueError) as error:
        raise FedgaugeError(f"CodeCarbon's table {pattern} is missing: install codecarbon 3.3.") from error


@cache
def country_g_per_kwh() -> dict[str, float]:
    """Yearly average intensity by three-letter country code."""
    table = json.loads(_read("private_infra/global_energy_mix.json"))
    return {code: float(row["carbon_intensity"]) for code, row in table.items() if row["carbon_intensity"]}


@cache
def subdivision_g_per_kwh() -> dict[str, float]:
    """States and provinces by ISO 3166-2 code, and the Nordic bidding zones by codes such as SE-SE3."""
    figures = {}
    for country, file in (("US", "usa"), ("CA", "canada")):
        table = json.loads(_read(f"private_infra/*/{file}_emissions.json"))
        to_grams = {"lbs/MWh": _KG_PER_POUND, "g/kWh": 1.0}[table["_unit"]["emissions"]]
        for name, row in table.items():
            if not name.startswith("_") and name != "usa":
                figures[f"{country}-{row['regionCode']}"] = round(row["emissions"] * to_grams, 2)
    for code, row in json.loads(_read("private_infra/*/china_provincial_emissions.json"))["data"].items():
        figures[code] = float(row["emission_factor"])
    for zone, row in json.loads(_read("private_infra/nordic_emissions.json"))["data"].items():
        if zone[-1].isdigit():
            figures[f"{zone[:2]}-{zone}"] = float(row["emission_factor"])
    return figures


@cache
def google_cloud_regions() -> dict[str, tuple[str, float]]:
    """Each region's three-letter country code, and the intensity that Google publishes for its grid."""
    return {
        row["region"].replace("cenrtal", "central"): (row["countryIsoCode"], float(row["impact"]))
        for row in csv.DictReader(_read("cloud/impact.csv").splitlines())
        if row["provider"] == "gcp"
    }


@cache
def cpu_tdp_watts() -> dict[str, float]:
    """Thermal design power by processor name."""
    rows = csv.DictReader(_read("hardware/cpu_power.csv").splitlines())
    return {row["Name"]: float(row["TDP"]) for row in rows if row["TDP"].replace(".", "", 1).isdigit()}


def detect_cpu() -> tuple[str, int]:
    """This host's processor name and number of sockets. Takes over a second."""
    from codecarbon.core.util import count_physical_cpus, detect_cpu_model

    return detect_cpu_model() or "unknown", max(1, int(count_physical_cpus()))


def has_cpu_sensor() -> bool:
    """Whether CodeCarbon can read a sensor that we cannot: Windows' energy meter, or a Raspberry Pi 5's."""
    if sys.platform == "win32":
        from codecarbon.core.windows_emi import is_emi_available

        return bool(is_emi_available())
    if Path("/usr/bin/vcgencmd").exists():
        from codecarbon.core.cpu import is_raspberry

        return bool(is_raspberry())
    return False


def reads_cpu_sensor(tracker: Any) -> bool:
    """Whether a started tracker's CPU energy is a sensor's, for the whole host, and not a guess from load."""
    return any(
        getattr(part, "chip_part", None) == "CPU" or getattr(part, "_mode", "constant") not in ("constant", "cpu_load")
        for part in tracker._hardware
    )


def stop_sampling(tracker: Any, *, keep_readings: bool) -> None:
    """Stop a tracker's load sampler, whose history grows without limit, and optionally its periodic readings."""
    tracker._scheduler_monitor_power.stop()
    if not keep_readings:
        tracker._scheduler.stop()
