"""Runs one of flower_app/simulated.py's federations on Ray: `flower_simulations.py api|command FOLDER`.

It runs in Flower's environment, and only in a network namespace that has nothing but loopback.
"""

import fcntl
import os
import shutil
import signal
import socket
import struct
import sys
from pathlib import Path

HERE = Path(__file__).parent
EXAMPLES = HERE.parents[1] / "examples"
sys.path[:0] = [str(EXAMPLES), str(EXAMPLES / "flower"), str(HERE / "flower_app")]

import deployment  # noqa: E402
import loopback  # noqa: E402

GET_FLAGS, SET_FLAGS, UP = 0x8913, 0x8914, 1
RAY = {"num_cpus": 2, "object_store_memory": 100_000_000}


def bring_up_loopback_alone():
    with socket.socket() as control:

        def flags(name, request=GET_FLAGS, value=0):
            return struct.unpack("16sh22x", fcntl.ioctl(control, request, struct.pack("16sh22x", name, value)))[1]

        # In a new namespace even loopback is down.
        if any(flags(name.encode()) & UP for _, name in socket.if_nameindex()):
            sys.exit("Ray may ask clouds' metadata addresses. Run this under `unshare --map-root-user --net`.")
        flags(b"lo", SET_FLAGS, flags(b"lo") | UP)


def through_the_api(machine):
    """`run_simulation` pickles the app anew for each message."""
    os.environ.update(machine.environment)
    import simulated
    from flwr.simulation import run_simulation

    resources = {"init_args": RAY, "client_resources": {"num_cpus": 1, "num_gpus": 0}}
    run_simulation(simulated.server, simulated.client, simulated.CLIENTS, backend_config=resources)


def through_the_command(machine):
    """`flwr run` has each actor import the app."""
    deployment.start_superlink(machine, "--simulation")
    app = shutil.copytree(HERE / "flower_app", machine.folder / "app")
    project = (EXAMPLES / "flower/app/pyproject.toml").read_text()
    for side in ("server", "client"):
        project = project.replace(f"digits_app.{side}:app", f"simulated:secure_{side}")
    (app / "pyproject.toml").write_text(project)
    resources = "num-supernodes=6 client-resources-num-cpus=1 init-args-num-cpus=2"
    deployment.run(machine, app, "--federation-config", resources)
    print((machine.folder / "run.log").read_text(), (machine.folder / "superlink.log").read_text())
    # The legacy API's run ends with its process, which outlives the command.
    machine.wait("the report", lambda: '"finished": true' in machine.report("secure", "--json").stdout)


bring_up_loopback_alone()
os.environ |= {"RAY_USAGE_STATS_ENABLED": "0", "FLWR_TELEMETRY_ENABLED": "0", "FLWR_DISABLE_UPDATE_CHECK": "1"}
os.environ |= {"SEEN": sys.argv[2], "FEDGAUGE_DATA_DIR": f"{sys.argv[2]}/data", "FEDGAUGE_LOCATION": "SE"}
signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))
with loopback.Machine() as machine:
    machine.environment |= {"RAY_TMPDIR": str(machine.folder), "FLWR_HOME": str(machine.folder / "flower")}
    {"api": through_the_api, "command": through_the_command}[sys.argv[1]](machine)
