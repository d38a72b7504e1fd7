"""CodeCarbon's rows and files, with invented values."""

import uuid
from datetime import datetime, timedelta
from pathlib import Path

ROW = {
    "timestamp": "",
    "project_name": "digits",
    "run_id": "",
    "experiment_id": "5b0fa12a-3dd7-45bb-9766-cc326314d9f1",
    "duration": 0,
    "emissions": 0,
    "emissions_rate": 0.0,
    "cpu_power": 20.0,
    "gpu_power": 0.0,
    "ram_power": 3.0,
    "cpu_energy": 0.0,
    "gpu_energy": 0.0,
    "ram_energy": 0.0,
    "energy_consumed": 0,
    "water_consumed": 0.0,
    "country_name": "Sweden",
    "country_iso_code": "SWE",
    "region": "uppsala",
    "os": "Linux-6.1-secrethost",
    "cpu_model": "AMD FX-9590",
    "gpu_model": "",
    "longitude": 17.6389,
    "latitude": 59.8586,
    "tracking_mode": "machine",
    "on_cloud": "N",
    "pue": 1.0,
}
NOON = datetime.fromisoformat("2025-03-14T12:00:07")


def run_id(number):
    return str(uuid.UUID(int=number * 0x9E3779B97F4A7C15F39CC0605CEDC835 % 2**128))


def row(number, seconds, kwh, **cells):
    """Run `number` starts that many hours after noon, on a grid of 40 g/kWh."""
    end = NOON + timedelta(hours=number, seconds=round(seconds))
    figures = {"duration": float(seconds), "energy_consumed": kwh, "emissions": kwh * 0.04}
    return ROW | {"timestamp": end.isoformat(), "run_id": run_id(number)} | figures | cells


def table(*rows):
    return "".join(",".join(map(str, cells)) + "\n" for cells in (rows[0], *(each.values() for each in rows)))


def write(name, *rows):
    Path(name).write_text(table(*rows))
    return name


def task(name, seconds, kwh):
    return {"task_name": name} | row(1, seconds, kwh)
