"""The import command in this process, and files as spreadsheets save them."""

import csv
import io
import json
import re
from contextlib import closing, redirect_stdout
from datetime import datetime
from pathlib import Path

import pytest

from fedgauge.cli.main import app
from fedgauge.infra.pipeline import open_pipeline
from fedgauge.scoring.scoreboard import Scoreboard
from fedgauge.settings import load_settings


def imported(*arguments, federation="old"):
    """The command's JSON. Its errors are raised."""
    named = ["--federation", federation] if federation else []
    with redirect_stdout(io.StringIO()) as output:
        app(["import", *map(str, arguments), *named, "--json"], standalone_mode=False)
    return json.loads(output.getvalue())


def warnings_of(*arguments):
    return "\n".join(imported(*arguments)["warnings"])


def report(federation="old", profile=None):
    with closing(open_pipeline(load_settings(profile=profile))) as pipeline:
        return Scoreboard(pipeline.series, pipeline.scorer).report(federation)


def totals(federation="old"):
    """kWh, kg and rounds."""
    found = report(federation)
    return found["energy_kwh"]["total"], found["emissions_g"]["total"] / 1000, found["rounds"]


def logged(federation="old"):
    with closing(open_pipeline(load_settings())) as pipeline:
        return [json.loads(payload) for payload in pipeline.payloads(federation)]


def caveats(federation="old"):
    """The report's warnings that an import sent."""
    sent = {event.get("text") for batch in logged(federation) for event in batch["events"]}
    return [warning for warning in report(federation)["warnings"] if warning in sent]


def work(federation="old"):
    """The round, node and kWh of each energy event."""
    events = ((batch["node"], event) for batch in logged(federation) for event in batch["events"])
    return [(event["round"], node, event["kwh"]) for node, event in events if event["type"] == "energy"]


def resaved(path, name, *, delimiter=";", dates="%d.%m.%Y %H:%M", digits=17, encoding="utf-8-sig"):
    """With a title, blank rows, and a decimal comma unless commas separate the cells."""

    def cell(text):
        if re.fullmatch(r"\d{4}-\d\d-\d\dT[\d:]{8}", text):
            return datetime.fromisoformat(text).strftime(dates)
        if re.fullmatch(r"\d+\.\d+(e-\d+)?", text):
            return f"{float(text):.{digits}G}".replace(".", "." if delimiter == "," else ",")
        return text.upper() if text in ("True", "False") else text

    header, *rows = csv.reader(Path(path).read_text(errors="replace").splitlines())
    padded = [[*map(cell, row), *[""] * (len(header) - len(row))] for row in rows]
    blank = [""] * len(header)
    with Path(name).open("w", newline="", encoding=encoding) as file:
        csv.writer(file, delimiter=delimiter).writerows(
            [["Our emissions", *blank[1:]], blank, header, *padded[:1], blank, *padded[1:], blank]
        )
    return name


def figures(federation="old"):
    """A report's figures by their paths, without its name, its dates, its warnings and its count of batches."""

    def flat(value, path):
        if isinstance(value, dict | list):
            for key, inner in value.items() if isinstance(value, dict) else enumerate(value):
                if key not in ("federation", "warnings", "batches") and not str(key).endswith("_at"):
                    yield from flat(inner, f"{path}/{key}")
        else:
            yield path, re.sub(r"[-\d]{10}T[:\d]{8}Z", "", value) if isinstance(value, str) else value

    return dict(flat(report(federation), ""))


def differences(one, other, rel=1e-9):
    """The figures in which two federations' reports differ."""
    ours, theirs = figures(one), figures(other)
    pairs = {path: (ours.get(path), theirs.get(path)) for path in ours | theirs}
    return {at: (a, b) for at, (a, b) in pairs.items() if a != (pytest.approx(b, rel) if isinstance(b, float) else b)}
