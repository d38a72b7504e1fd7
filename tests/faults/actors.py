"""The processes and servers that faults happen to."""

import json
import os
import signal
import socket
import subprocess
from contextlib import suppress
from random import SystemRandom

from fedgauge.infra.stack.local import LocalStack
from fedgauge.infra.stack.servers import STORES
from fedgauge.settings import load_settings


def lasting_port():
    """Below the range that the kernel hands out, so that nothing takes it while its owner is down."""
    while True:
        with suppress(OSError), socket.create_server(("127.0.0.1", SystemRandom().randrange(20_000, 32_000))) as probe:
            return probe.getsockname()[1]


class Program:
    """Only a fault ever restarts it: a service that ends by itself fails the run."""

    def __init__(self, name, command, env, folder):
        self.name, self._command, self.env, self.log = name, list(map(str, command)), env, folder / f"{name}.log"
        self._process = None

    def start(self):
        if self._process is None:
            with self.log.open("a") as log:
                env = os.environ | self.env | {"PYTHONFAULTHANDLER": "1"}
                self._process = subprocess.Popen(self._command, env=env, stdout=log, stderr=log)

    def signal(self, number):
        self._process.send_signal(number)

    def kill(self):
        self.end(signal.SIGKILL)

    def stop(self):
        self.end(signal.SIGTERM)

    def end(self, number=None):
        """Without a signal, waits for it to end by itself. Returns its exit status."""
        if self._process is None:
            return None
        if number is not None:
            self.signal(number)
        status = self._process.wait(300)
        self._process = None
        return status

    def check(self):
        status = self._process and self._process.poll()
        assert status is None, f"{self.name} ended by itself, with status {status}:\n{self.log.read_text()[-3000:]}"


class Store:
    """Kafka or InfluxDB."""

    def __init__(self, stack, server):
        self.name, self._stack, self._server = server.name, stack, server

    @classmethod
    def both(cls, folder):
        stack = LocalStack(folder)
        for server in STORES:
            # The stack keeps a server's recorded ports. Its default ones could go to another stack during an outage.
            (stack.folder / server.name).mkdir(parents=True)
            ports = {"port": lasting_port(), "second_port": lasting_port()}
            (stack.folder / server.name / "server.json").write_text(json.dumps(ports))
        return [cls(stack, server) for server in STORES]

    @property
    def status(self):
        return self._stack.status()[self.name]

    def start(self):
        self._stack.up(load_settings(), lambda _: None, [self._server])

    def signal(self, number):
        os.kill(self.status.pid, number)

    def stop(self):
        self._stack.down([self._server])

    def kill(self):
        if pid := self.status.pid:
            os.kill(pid, signal.SIGKILL)
            with suppress(ChildProcessError):
                os.waitpid(pid, 0)
