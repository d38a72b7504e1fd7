"""Runs a FedJob with faults in FLARE's simulator, with fedgauge and without. It runs in FLARE's environment."""

import shutil
import signal
import sys
from pathlib import Path

HERE = Path(__file__).parent
EXAMPLES = HERE.parents[1] / "examples"
sys.path[:0] = [str(EXAMPLES), str(EXAMPLES / "flare")]

from flare_parts import Faulty, Impatient  # noqa: E402
from loopback import Machine  # noqa: E402
from nvflare.job_config.api import FedJob  # noqa: E402
from run import SITES, simulate  # noqa: E402

import fedgauge  # noqa: E402

signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))
with Machine() as machine:
    for name in ("plain", "gauged"):
        seen = Path(sys.argv[1]) / name
        seen.mkdir()
        job = FedJob(name, min_clients=len(SITES))
        job.to_server(Impatient(str(seen)))
        for site in SITES:
            job.to(Faulty(str(seen)), site)
        if name == "gauged":
            fedgauge.flare_job(job, "faults-{job_id}")
        job.export_job(str(machine.folder))
        shutil.copytree(machine.folder / name, seen / "job")
        simulate(machine, machine.folder / name)
