"""The `doctor` command: what this machine can measure and reach, and how to improve each."""

import tempfile
import time
from dataclasses import asdict
from typing import Any

from fedgauge.cli.console import AsJson, show
from fedgauge.cli.lookups import efficiency_text, grid_document, grid_text
from fedgauge.collectors.meters.choice import choose_meters
from fedgauge.collectors.meters.meter import Device
from fedgauge.collectors.site_grid import site_grid
from fedgauge.errors import UnavailableError
from fedgauge.hardware_refs.names import is_masked
from fedgauge.hardware_refs.processors import Efficiency
from fedgauge.hardware_refs.stored_table import load_catalogue, table_path
from fedgauge.settings import Settings, load_settings
from fedgauge.transports.http import Service

Diagnosis = dict[str, Any]

_KAFKA_TIMEOUT_SECONDS = 5


def doctor(as_json: AsJson = False) -> None:
    """Show the meter, hardware figure, intensity and destination that a collector here would use."""
    settings = load_settings()
    metering = choose_meters(settings)
    devices = [device for meter in metering.ledger.meters for device in meter.devices]
    findings = {
        "meter": {
            "devices": [*map(asdict, devices)],
            "pue": settings.pue,
            "idle": _idle(settings, devices),
            "improve": metering.advice,
        },
        "hardware": _hardware(settings, devices),
        "grid": _grid(settings),
        "destination": _destination(settings),
    }
    show(findings, _view, as_json)


def _idle(settings: Settings, devices: list[Device]) -> str:
    """How idle power will be obtained, if every device is used."""
    if settings.idle_watts is not None:
        return f"declared, {settings.idle_watts:g} W"
    gpus = {device.method for device in devices if device.kind == "gpu"}
    if gpus <= {"nvml"} and any(device.method == "rapl" for device in devices):
        return "measured in the quiet gaps between spans, and estimated until there is one"
    if gpus == {"nvml"}:
        return "the GPUs' is measured between spans, and the CPU's is left out. FEDGAUGE_IDLE_WATTS declares the whole"
    return "estimated from the working power. If you know it, set FEDGAUGE_IDLE_WATTS"


def _hardware(settings: Settings, devices: list[Device]) -> Diagnosis:
    catalogue, has_table = load_catalogue(settings), table_path(settings.data_dir).exists()
    processors, improve = [], []
    for kind, name in dict.fromkeys((d.kind, (d.kind == "cpu" and settings.cpu) or d.name) for d in devices):
        found = catalogue.efficiency(kind, name)
        processors.append({"kind": kind, "name": name} | asdict(found))
        if found.source in ("override", "table"):
            continue
        if kind == "cpu" and is_masked(name):
            improve.append("Name the real part, from your provider's documentation: FEDGAUGE_CPU='AMD EPYC 9654'.")
        elif has_table:
            improve.append(f"""If you know its figure: FEDGAUGE_MARK_PER_WATT='{{"{name}": 300}}'.""")
        else:
            improve.append("`fedgauge hardware fetch` loads PassMark's figures for parts up to 2022.")
    return {"processors": processors, "improve": list(dict.fromkeys(improve))}


def _grid(settings: Settings) -> Diagnosis:
    site = site_grid(settings)
    figure = grid_document(site, time.time())
    improve = list(site.troubles)
    if site.yearly.source in ("fallback", "inferred"):
        improve.append("Declare the place: FEDGAUGE_LOCATION=CH. `fedgauge grid lookup PLACE` tries a spelling.")
    if settings.grid_series and figure["source"] != "series":
        improve.append(f"{settings.grid_series} has no value for now. Set FEDGAUGE_GRID_SERIES to one that has.")
    if not site.varies and figure["source"] != "declared":
        service = "gb" if figure["region"].startswith("GB") else "electricitymaps with FEDGAUGE_GRID_TOKEN"
        improve.append(f"For hourly figures: FEDGAUGE_GRID_SERVICE={service}, or FEDGAUGE_GRID_SERIES=FILE.")
    return figure | {"improve": improve}


def _destination(settings: Settings) -> Diagnosis:
    check = {"folder": _check_folder, "http": _check_service, "kafka": _check_kafka}[settings.destination]
    problem = check(settings)
    address = settings.url or str(settings.data_dir)
    return {"address": address, "answers": problem is None, "improve": [problem] if problem else []}


def _check_folder(settings: Settings) -> str | None:
    nearest = next(folder for folder in (settings.data_dir, *settings.data_dir.parents) if folder.exists())
    try:
        tempfile.TemporaryFile(dir=nearest).close()
    except OSError as error:
        return f"Cannot write in {nearest}: {error.strerror}. Set FEDGAUGE_DATA_DIR to another folder."
    return None


def _check_service(settings: Settings) -> str | None:
    service = Service(settings)
    try:
        # An empty delivery is refused, but only after the token has been accepted.
        status, receipt = service.request("/v1/batches", b"")
    except UnavailableError as error:
        return f"{error} Run `fedgauge up` there, or correct FEDGAUGE_URL."
    if status == 400 and "body is empty" in str(receipt):
        return None
    return f"{service.refusal(status, receipt)} Check FEDGAUGE_{'TOKEN' if status in (401, 403) else 'URL'}."


def _check_kafka(settings: Settings) -> str | None:
    from kafka import KafkaAdminClient
    from kafka.errors import KafkaError

    from fedgauge.transports.kafka_login import client_options, diagnosis

    try:
        admin = KafkaAdminClient(**client_options(settings, _KAFKA_TIMEOUT_SECONDS))
        try:
            topics = admin.list_topics()
        finally:
            admin.close()
    except (KafkaError, OSError) as error:
        return f"Cannot reach Kafka at {settings.brokers}: {error}. {diagnosis(settings)}"
    topic = settings.topic("events")
    if topic in topics:
        return None
    return (
        f"Kafka has no topic {topic} for this user. A collector creates it if it may, and so does `fedgauge process`."
    )


def _view(findings: dict[str, Diagnosis]) -> str:
    meter, destination = findings["meter"], findings["destination"]
    facts = {
        "meter": [f"{d['name']}: {d['method']} ({d['source']})" for d in meter["devices"]]
        + [f"PUE {meter['pue']:g}", f"Idle power: {meter['idle']}"],
        "hardware": [
            efficiency_text(p["name"], Efficiency(p["match"], p["mark_per_watt"], p["source"]))
            for p in findings["hardware"]["processors"]
        ],
        "grid": [grid_text(findings["grid"])],
        "destination": [f"{destination['address']}: {'ready' if destination['answers'] else 'NOT READY'}"],
    }
    lines = []
    for topic, known in facts.items():
        lines += [topic.capitalize(), *(f"  {fact}" for fact in known)]
        lines += [f"  -> {step}" for step in findings[topic]["improve"]]
    return "\n".join(lines)
