"""Flower's deployment runtime on loopback: a SuperLink, and a SuperNode for each site."""

import json
import socket
import subprocess
from importlib.metadata import version
from pathlib import Path

import digits
from loopback import PLACES, Machine, free_port, site_variables
from packaging.version import Version

_LISTEN = ["--insecure", "--host", "127.0.0.1", "--port"]


def start_superlink(machine: Machine, *options: str) -> int:
    """Returns its port, once it listens."""
    if Version(version("flwr")).release < (1, 42):
        raise SystemExit(f"This example needs a later Flower than {version('flwr')}. Run `pip install 'flwr>=1.42'`.")
    port, home = free_port(), machine.folder / "flower"
    home.mkdir()
    (home / "config.toml").write_text(f'[superlink.loop]\naddress = "127.0.0.1:{port}"\ninsecure = true\n')
    machine.environment |= {
        "FLWR_HOME": str(home),
        "FLWR_TELEMETRY_ENABLED": "0",
        "FLWR_DISABLE_UPDATE_CHECK": "1",
        "FLWR_SUPEREXEC_TASK_POLL_INTERVAL": "0.3",
        "PYTHONPATH": str(Path(digits.__file__).parent),
    }
    link = ["flower-superlink", *_LISTEN, port, "--disable-runtime-dependency-installation", *options]
    machine.start("superlink", link, {"FEDGAUGE_LOCATION": "SE", "FEDGAUGE_NODE": "server", "FEDGAUGE_SHOW_NAME": "1"})
    machine.wait("the SuperLink", lambda: _listens(port))
    return port


def deploy(machine: Machine) -> None:
    port = start_superlink(machine)
    for site, shard in enumerate(digits.write_shards(machine.folder, len(PLACES))):
        # Like a hospital, a site has a data folder and a key of its own, and no address to send events to.
        own = {
            "FEDGAUGE_DATA_DIR": str(machine.folder / f"site-{site}"),
            "FEDGAUGE_URL": "",
            "FEDGAUGE_KEY": "",
            "FLWR_HOME": str(machine.folder / f"flower-{site}"),
        }
        config = f"site={site} shard={json.dumps(str(shard))}"
        node = ["flower-supernode", *_LISTEN, free_port(), "--superlink", f"127.0.0.1:{port}", "--node-config", config]
        machine.start(f"supernode-{site}", node, site_variables(site) | own)


def run(machine: Machine, app: Path, *options: str, **config: str | int) -> None:
    """Returns when the run has ended well."""
    values = " ".join(f"{name}={json.dumps(value)}" for name, value in config.items())
    options += ("--run-config", values) if values else ()
    process = machine.start("run", ["flwr", "run", app, "loop", "--stream", *options])
    machine.wait("the run", lambda: process.poll() == 0)
    # `flwr run` succeeds even when the app that it started fails.
    command = ["flwr", "list", "loop", "--format", "json"]
    listed = subprocess.run(command, env=machine.environment, capture_output=True, check=True).stdout
    if any(run["status"] != "finished:completed" for run in json.loads(listed)["runs"]):
        machine.fail("The run failed.")


def _listens(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0
