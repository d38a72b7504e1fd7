"""Runs the `fedgauge` command in a fork of a process that has already imported the libraries.

The command has its own process, environment, streams, signals and exit status, as it has for a user. It only saves
the second or so that a new interpreter spends on imports.
"""

import atexit
import multiprocessing
import os
import runpy
import subprocess
import sys
import time

_CONTEXT = multiprocessing.get_context("forkserver")
# Of our own modules, only those that every command imports. multiprocessing imports pytest's script in each fork.
_CONTEXT.set_forkserver_preload(
    ["fedgauge.cli.main", "fastapi", "pandas", "prometheus_client", "pytest", "uvicorn"],
)


class Forked:
    """A running command, with the methods of subprocess.Popen that tests use. Its output is appended to files."""

    def __init__(self, arguments, env, stdout, stderr):
        self.args = arguments
        umask = os.umask(0o077)
        os.umask(umask)
        self._process = _CONTEXT.Process(target=_command, args=(arguments, env, umask, stdout, stderr))
        self._process.start()  # in our working folder
        self.pid = self._process.pid

    @property
    def returncode(self):
        return self._process.exitcode

    def poll(self):
        return self.returncode

    def wait(self, timeout=None):
        self._process.join(timeout)
        if self.returncode is None:
            raise subprocess.TimeoutExpired(self.args, timeout)
        return self.returncode

    def send_signal(self, number):
        if self.returncode is None:
            os.kill(self.pid, number)

    def terminate(self):
        self._process.terminate()

    def kill(self):
        self._process.kill()


def _command(arguments, env, umask, stdout, stderr):
    os.environ.clear()
    os.environ.update(env)
    time.tzset()
    os.umask(umask)
    for descriptor, path in ((1, stdout), (2, stderr)):
        os.dup2(os.open(path, os.O_WRONLY | os.O_APPEND), descriptor)
    # The consoles look at their streams and at the environment when they are imported.
    for name in [name for name in sys.modules if name.startswith("fedgauge.cli")]:
        del sys.modules[name]
    sys.argv = ["fedgauge", *arguments]
    try:
        runpy.run_module("fedgauge.cli", run_name="__main__")
    finally:
        atexit._run_exitfuncs()  # which multiprocessing leaves out
