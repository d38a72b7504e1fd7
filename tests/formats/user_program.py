"""A program written against the first release. It prints, as JSON, every figure in the data folder and the public API.

It imports nothing from the tests, so any release can run it. test_figures.py compares what they print.
"""

import inspect
import json
import re
import subprocess
import sys
import warnings
from contextlib import contextmanager
from pathlib import Path
from urllib.request import urlopen

import typer
from typer.testing import CliRunner

import fedgauge
from fedgauge.cli.main import app

RESCORINGS = [
    ["--profile", "thesis"],
    ["--profile", "thesis-v0.1", "--rounds", "2-9"],
    ["--set", "participants/client_num=100"],
    ["--move", "all=PL"],
    ["--move", "server=55"],
    ["--kwh-per-byte", "1e-9"],
    ["--hardware", "cpu=900", "--scale-energy"],
    ["--grid-series", "hourly.csv"],
]


def command(*arguments):
    result = CliRunner().invoke(app, [*arguments, "--json"], catch_exceptions=False)
    return json.loads(result.stdout)


@contextmanager
def served():
    arguments = [sys.executable, "-P", "-m", "fedgauge.cli", "up", "--port", "0"]
    with subprocess.Popen(arguments, stderr=subprocess.PIPE, text=True) as process:
        try:
            yield next(found[1] for line in process.stderr if (found := re.search(r"Listening on (\S+)", line)))
        finally:
            process.terminate()


def get(url):
    with urlopen(url, timeout=60) as reply:
        return reply.read().decode()


def figures():
    Path("hourly.csv").write_text(
        "time,g_per_kwh\n2026-03-01T10:00Z,120\n2026-03-01T10:05Z,480\n2026-03-01T11:00Z,75\n"
    )
    shown = {"list": command("list")}
    names = [entry["federation"] for entry in shown["list"]]
    for name in names:
        shown[f"report {name}"] = command("report", name)
        shown[f"fedgauge.rescore({name})"] = json.loads(json.dumps(fedgauge.rescore(name).to_dict("list"), default=str))
        for options in RESCORINGS:
            shown[" ".join(["rescore", name, *options])] = command("rescore", name, *options)
    shown["compare"] = command("compare", *names)
    with served() as url:
        for route in [f"/v1/federations/{name}/{what}" for name in names for what in ("rounds", "trend")]:
            shown[route] = json.loads(get(url + route))
        samples = re.findall(r"^(fedgauge_\S+{.*}) (\S+)$", get(url + "/metrics"), re.MULTILINE)
        shown["/metrics"] = {name: value for name, value in samples if "silent" not in name}  # those follow the clock
    return shown


def parameters(function):
    """How each parameter may be passed, with its place if that matters, and its default."""
    return {
        one.name: [one.kind.name, None if one.kind is one.KEYWORD_ONLY else place, repr(one.default)]
        for place, one in enumerate(inspect.signature(function).parameters.values())
    }


def api():
    methods = {name: one for name, one in vars(fedgauge.Collector).items() if not name.startswith("_")}
    callables = {"Collector": fedgauge.Collector, "rescore": fedgauge.rescore} | methods
    return {
        "names": dict.fromkeys(fedgauge.__all__, True),
        "parameters": {name: parameters(one) for name, one in callables.items()},
        "commands": flags(typer.main.get_command(app)),
    }


def flags(command):
    own = {flag: one.required for one in command.params for flag in (*one.opts, *one.secondary_opts) if "-" in flag}
    return own | {name: flags(inner) for name, inner in getattr(command, "commands", {}).items()}


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    json.dump({"api": api(), "figures": figures()}, sys.stdout)
