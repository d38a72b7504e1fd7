"""The processes and servers that faults happen to."""

import os
import signal
import subprocess
from contextlib import suppress

from fedgauge.infra.stack.servers import STORES
from fedgauge.settings import load_settings
from support.local_stack import stack_on_own_ports

_END_SECONDS = 180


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
        try:
            status = self._process.wait(_END_SECONDS)
        except subprocess.TimeoutExpired:
            self.signal(signal.SIGABRT)  # which has each thread's stack written to the log
            self._process.wait()
            raise AssertionError(f"{self.name} did not end:\n{self.log.read_text()[-8000:]}") from None
        self._process = None
        return status

    def check(self):
        status = self._process and self._process.poll()
        assert status is None, f"{self.name} ended by itself, with status {status}:\n{self.log.read_text()[-3000:]}"


class Store:
    """Kafka or InfluxDB."""

    def __init__(self, stack, server, name=None):
        self.name, self._stack, self._server = name or server.name, stack, server

    @classmethod
    def both(cls, folder):
        stack = stack_on_own_ports(folder)
        return [cls(stack, server) for server in STORES]

    @property
    def status(self):
        return self._stack.status()[self._server.name]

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
