"""Runs FLARE's own FedAvg in its simulator, with two unusual sites among five. It runs in FLARE's environment."""

import signal
import sys
from pathlib import Path

EXAMPLES = Path(__file__).parents[2] / "examples"
sys.path[:0] = [str(EXAMPLES), str(EXAMPLES / "flare")]

import run  # noqa: E402
from flare_parts import FromOnes, Unusual  # noqa: E402
from loopback import Machine  # noqa: E402
from nvflare.job_config.api import FedJob  # noqa: E402

import fedgauge  # noqa: E402

run.SITES[:] = [f"site-{site}" for site in range(5)]
signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))
with Machine() as machine:
    job = FedJob("unusual", min_clients=len(run.SITES))
    job.to_server(FromOnes(num_clients=len(run.SITES), num_rounds=5, persistor_id=""))
    for site in run.SITES:
        job.to(Unusual(marks_encrypted_from=4), site)
    fedgauge.flare_job(job, "unusual")
    job.export_job(str(machine.folder))
    run.simulate(machine, machine.folder / "unusual")
