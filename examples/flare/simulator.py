"""FLARE's simulator, which takes the same arguments, kept to loopback.

To find a free port it listens on every interface for a moment. That one function is replaced.
"""

import runpy

from loopback import free_port
from nvflare.fuel.utils import network_utils

if __name__ == "__main__":
    network_utils.get_open_ports = lambda number: [free_port() for _ in range(number)]
    runpy.run_module("nvflare.private.fed.app.simulator.simulator", run_name="__main__")
