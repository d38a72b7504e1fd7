"""Runs flower_app/ in each variant of a JSON list, on one real deployment. It runs in Flower's environment."""

import json
import shutil
import signal
import sys
from itertools import cycle, islice
from pathlib import Path

HERE = Path(__file__).parent
EXAMPLES = HERE.parents[1] / "examples"
sys.path[:0] = [str(EXAMPLES), str(EXAMPLES / "flower")]

import loopback  # noqa: E402

# A third argument is the number of sites. The deployment has one for each place.
loopback.PLACES = tuple(islice(cycle(loopback.PLACES), int(sys.argv[3]) if sys.argv[3:] else len(loopback.PLACES)))

import deployment  # noqa: E402

signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))
with loopback.Machine() as machine:
    machine.environment["FEDGAUGE_DATA_DIR"] = sys.argv[1]
    deployment.deploy(machine)
    for variant in json.loads(sys.argv[2]):
        app = shutil.copytree(HERE / "flower_app", machine.folder / variant["name"])
        (app / "variant.py").write_text(f"VARIANT = {variant!r}")
        project = (EXAMPLES / "flower/app/pyproject.toml").read_text()
        for side in ("server", "client"):
            project = project.replace(f"digits_app.{side}:app", f"{variant['module']}:{side}")
        (app / "pyproject.toml").write_text(project)
        deployment.run(machine, app)
    machine.wait("the last events", lambda: '"finished": true' in machine.report(variant["name"], "--json").stdout)
