"""Trains the app in app/ on Flower's deployment runtime, with three sites on this machine, and prints the report."""

import sys
from pathlib import Path

HERE = Path(__file__).resolve().parent
sys.path[:0] = [str(HERE), str(HERE.parent)]

import deployment  # noqa: E402
import loopback  # noqa: E402


def train(machine: loopback.Machine, federation: str) -> None:
    deployment.deploy(machine)
    deployment.run(machine, HERE / "app", federation=federation, rounds=loopback.ROUNDS, sites=len(loopback.PLACES))


if __name__ == "__main__":
    loopback.main("flower", train, needs="flwr")
