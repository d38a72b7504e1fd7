"""What every example's run.py needs: processes on this machine that are sure to end, and the report."""

import argparse
import json
import os
import secrets
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path
from typing import Self

import psutil

ROUNDS = 3
PLACES = ("CH", "DE", "PL")
# It only keeps a broken run from hanging.
_PATIENCE_SECONDS = 1200


def free_port() -> int:
    """A loopback port that nothing listens on."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


class Machine:
    """A scratch folder and the processes that work in it. Leaving the block ends them and removes it."""

    def __init__(self) -> None:
        self._scratch = tempfile.TemporaryDirectory(prefix="fedgauge-example-")
        self.folder = Path(self._scratch.name)
        self._logs: dict[subprocess.Popen, Path] = {}
        # Every descendant inherits this, so it also marks those that leave their parent or its session.
        self._mark = secrets.token_hex(8)
        self.environment = os.environ | {
            "PATH": os.pathsep.join([str(Path(sys.executable).parent), os.environ.get("PATH", "")]),
            "EXAMPLE_RUN": self._mark,
            "OMP_NUM_THREADS": "1",
            "OPENBLAS_NUM_THREADS": "1",
            "TMPDIR": str(self.folder),
        }
        # The processes work in the scratch folder, where a relative path would mean another place.
        data_dir = Path(os.environ.get("FEDGAUGE_DATA_DIR") or self.folder / "data").expanduser().absolute()
        self.environment["FEDGAUGE_DATA_DIR"] = str(data_dir)
        for name in ("no_proxy", "NO_PROXY"):
            self.environment[name] = ",".join(filter(None, [os.environ.get(name), "127.0.0.1,localhost"]))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        while ours := [process for process in psutil.process_iter() if self._is_ours(process)]:
            for process in ours:
                with suppress(psutil.Error):
                    process.kill()
            time.sleep(0.05)
        for started in self._logs:
            started.kill()
            started.wait()
        self._scratch.cleanup()

    def start(self, name: str, command: Sequence[object], variables: Mapping[str, str] = {}) -> subprocess.Popen:
        log = self.folder / f"{name}.log"
        with log.open("w") as file:
            process = subprocess.Popen(
                list(map(str, command)),
                cwd=self.folder,
                env=self.environment | dict(variables),
                stdin=subprocess.DEVNULL,
                stdout=file,
                stderr=file,
            )
        self._logs[process] = log
        return process

    def wait(self, what: str, condition: Callable[[], object]) -> None:
        """Exits with the logs if a process fails first."""
        deadline = time.monotonic() + _PATIENCE_SECONDS
        while not condition():
            if any(process.poll() for process in self._logs) or time.monotonic() > deadline:
                self.fail(f"Gave up waiting for {what}.")
            time.sleep(0.1)

    def fail(self, message: str) -> None:
        tails = (f"--- {log.name}\n{log.read_text(errors='replace')[-3000:]}" for log in self._logs.values())
        raise SystemExit("\n".join([*tails, message]))

    def report(self, federation: str, *options: str) -> subprocess.CompletedProcess[str]:
        command = [sys.executable, "-m", "fedgauge.cli", "report", federation, *options]
        return subprocess.run(command, cwd=self.folder, env=self.environment, capture_output=True, text=True)

    def _is_ours(self, process: psutil.Process) -> bool:
        with suppress(psutil.Error):
            return process.environ().get("EXAMPLE_RUN") == self._mark
        return False


def site_variables(site: int) -> dict[str, str]:
    """What a site's administrator would set."""
    return {"FEDGAUGE_NODE": f"site-{site}", "FEDGAUGE_SHOW_NAME": "true", "FEDGAUGE_LOCATION": PLACES[site]}


def main(name: str, train: Callable[[Machine, str], None], *, needs: str | None = None) -> None:
    """Run `train(machine, federation)`, and print the report. `needs` is the framework's module."""
    parser = argparse.ArgumentParser(description=sys.modules["__main__"].__doc__)
    parser.add_argument("--json", action="store_true", help="print the report as JSON")
    as_json = parser.parse_args().json
    if needs and not find_spec(needs):
        parser.error(f"{needs} is not installed. Run `pip install '.[{name}]'` in the fedgauge checkout.")
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(128 + signal.SIGTERM))
    federation = f"{name}-digits-{secrets.token_hex(3)}"
    print(f"Training {federation} for {ROUNDS} rounds.", file=sys.stderr)
    with Machine() as machine:
        train(machine, federation)
        # A service at FEDGAUGE_URL takes a moment to count the last events.
        machine.wait(
            "the report", lambda: json.loads(machine.report(federation, "--json").stdout or "{}").get("finished")
        )
        print(machine.report(federation, *(["--json"] if as_json else [])).stdout, end="")
