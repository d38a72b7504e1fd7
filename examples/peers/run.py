"""Trains three peers with no server, each a process on this machine, and prints the report."""

import sys
from pathlib import Path

HERE = Path(__file__).resolve().parent
sys.path.insert(0, str(HERE.parent))

import digits  # noqa: E402
import loopback  # noqa: E402


def train(machine: loopback.Machine, federation: str) -> None:
    shards = digits.write_shards(machine.folder, len(loopback.PLACES))
    ports = [loopback.free_port() for _ in shards]
    peers = []
    for site, shard in enumerate(shards):
        ring = [ports[site], ports[site - 1], ports[(site + 1) % len(ports)]]
        command = [sys.executable, HERE / "peer.py", federation, shard, loopback.ROUNDS, *ring]
        variables = loopback.site_variables(site) | {"PYTHONPATH": str(HERE.parent)}
        peers.append(machine.start(f"peer-{site}", command, variables))
    machine.wait("the peers", lambda: all(peer.poll() == 0 for peer in peers))


if __name__ == "__main__":
    loopback.main("peers", train)
