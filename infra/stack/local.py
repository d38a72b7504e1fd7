"""Starting and stopping the servers of one data folder. They outlive the command that starts them."""

import json
import os
import shutil
import socket
import subprocess
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path

import psutil
from filelock import FileLock

from fedgauge.errors import UnavailableError
from fedgauge.files import private_folder
from fedgauge.infra.services import DEFAULT_PORT, wait_until
from fedgauge.infra.stack.observers import OBSERVERS
from fedgauge.infra.stack.servers import KAFKA, STORES, Announce, Launch, Server, kafka_cluster_ids
from fedgauge.settings import Settings

SERVERS = (*STORES, *OBSERVERS)

_LOOPBACK = "127.0.0.1"
_START_SECONDS = 120
_STOP_SECONDS = 60


@dataclass(frozen=True, slots=True)
class Status:
    """Whether one local server is running, and if so its address and process id."""

    running: bool
    url: str | None
    pid: int | None


class LocalStack:
    """The local servers of one data folder, which keep their files in its `stack` folder."""

    def __init__(self, data_dir: Path) -> None:
        self.folder = data_dir / "stack"
        self._lock = FileLock(data_dir / "stack.lock", mode=0o600)
        self._children: dict[str, psutil.Popen] = {}

    def status(self) -> dict[str, Status]:
        """Each server's status, by its name."""
        statuses = {}
        for server in SERVERS:
            process, port = self._process(server), self._record(server).get("port")
            url = f"{server.scheme}://{_LOOPBACK}:{port}" if process else None
            statuses[server.name] = Status(process is not None, url, process.pid if process else None)
        return statuses

    def up(
        self,
        settings: Settings,
        progress: Announce,
        servers: Sequence[Server] = STORES,
        service_port: int = DEFAULT_PORT,
    ) -> list[Server]:
        """Start what is not running, and return those. If one fails, the others started here are stopped."""
        private_folder(self.folder)
        with self._lock, ExitStack() as undo:
            stopped = [server for server in servers if self._process(server) is None]
            for server in stopped:
                server.check()
            for server in stopped:
                undo.callback(self._stop, server)
                self._start(server, settings, service_port, progress)
            for server in stopped:
                if not (listening := self._await(server)) and _accepts(self._record(server)["port"]):
                    # Another program took the port in the seconds before the server could.
                    self._stop(server)
                    self._start(server, settings, service_port, progress)
                    listening = self._await(server)
                if not listening:
                    raise self._failure(server)
            undo.pop_all()
            return stopped

    def down(self, servers: Sequence[Server] = SERVERS, *, purge: bool = False) -> None:
        """Stop the servers and remove their scratch files. Their data stay, unless `purge` is set."""
        if not self.folder.exists():
            return
        with self._lock:
            for server in servers:
                self._stop(server)
            if purge:
                for cluster_id in kafka_cluster_ids(self.folder / KAFKA.name):
                    shutil.rmtree(self.folder.with_name("state") / cluster_id, ignore_errors=True)
                shutil.rmtree(self.folder)

    def _start(self, server: Server, settings: Settings, service_port: int, progress: Announce) -> None:
        folder = private_folder(self.folder / server.name)
        before = self._record(server)
        port, second_port = _free_ports(before.get("port", server.default_port), before.get("second_port", 0))
        command = server.command(Launch(folder, port, second_port, settings, service_port, progress))
        progress(f"Starting {server.name} on {_LOOPBACK}:{port}.")
        # InfluxDB and Grafana let such variables overrule their files, and with it the loopback address.
        environment = {name: value for name, value in os.environ.items() if not name.startswith(("INFLUXDB_", "GF_"))}
        with (folder / "server.log").open("wb") as log:
            process = self._children[server.name] = psutil.Popen(
                command,
                cwd=folder,
                env=environment,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
                umask=0o077,
            )
        record = {"v": 1, "port": port, "second_port": second_port, "pid": process.pid}
        (folder / "server.json").write_text(json.dumps(record))

    def _await(self, server: Server) -> bool:
        """Wait until the server listens or ends, and return whether it listens.

        Seeing its socket once is enough: the system's list of sockets can skip an entry while others open and close.
        """
        settled = wait_until(lambda: self._process(server) is None or self._listens(server), _START_SECONDS, step=0.1)
        return settled and self._process(server) is not None

    def _listens(self, server: Server) -> bool:
        """Whether this process has the port open. Whatever answers on the port may be another folder's server."""
        process, port = self._process(server), self._record(server)["port"]
        with suppress(psutil.Error):
            sockets = process.net_connections("tcp") if process else []
            return any(each.status == psutil.CONN_LISTEN and each.laddr[1:] == (port,) for each in sockets)
        return False

    def _failure(self, server: Server) -> UnavailableError:
        status, log = self._children[server.name].poll(), self.folder / server.name / "server.log"
        cause = f"it was not listening after {_START_SECONDS} s" if status is None else f"it ended with status {status}"
        ending = log.read_text(errors="replace")[-1500:].strip()
        return UnavailableError(f"{server.name} did not start: {cause}. {log} ends:\n{ending or '(nothing)'}")

    def _stop(self, server: Server) -> None:
        if process := self._process(server):
            with suppress(psutil.NoSuchProcess):
                process.terminate()
                if not wait_until(lambda: self._process(server) is None, _STOP_SECONDS, step=0.1):
                    process.kill()
                    wait_until(lambda: self._process(server) is None, _STOP_SECONDS, step=0.1)
        shutil.rmtree(self.folder / server.name / "tmp", ignore_errors=True)

    def _record(self, server: Server) -> dict[str, int]:
        try:
            return dict(json.loads((self.folder / server.name / "server.json").read_bytes()))
        except (OSError, ValueError):
            return {}

    def _process(self, server: Server) -> psutil.Process | None:
        """The server's process, if it is running.

        Ids are reused after a reboot, so the process must also be running our file in our folder.
        """
        # Our own child needs no such proof, and could not give it at first: a new process has no command line yet.
        if (child := self._children.get(server.name)) is not None and child.poll() is None:
            return child
        with suppress(KeyError, OSError, psutil.Error):
            process = psutil.Process(self._record(server)["pid"])
            if server.config in process.cmdline() and (self.folder / server.name).samefile(process.cwd()):
                return process
        return None


def _free_ports(*preferred: int) -> list[int]:
    with ExitStack() as held:
        ports = []
        for port in preferred:
            try:
                probe = socket.create_server((_LOOPBACK, port))
            except OSError:
                probe = socket.create_server((_LOOPBACK, 0))
            ports.append(held.enter_context(probe).getsockname()[1])
        return ports


def _accepts(port: int) -> bool:
    with suppress(OSError), socket.create_connection((_LOOPBACK, port), timeout=1):
        return True
    return False
