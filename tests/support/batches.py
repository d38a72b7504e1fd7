"""Batches as plain dictionaries, written from the published wire format."""

import json
from collections import Counter
from datetime import UTC, datetime, timedelta

START = datetime(2026, 3, 1, 10, tzinfo=UTC)
LAPTOP = "Intel(R) Core(TM) i7-8650U CPU @ 1.90GHz"


def event(type, round, second=0, **fields):
    return {"type": type, "at": (START + timedelta(seconds=60 * round + second)).isoformat(), "round": round, **fields}


def grid(round, g_per_kwh=32.87, region="CH", **fields):
    return event("grid", round, region=region, g_per_kwh=g_per_kwh, **{"source": "declared"} | fields)


def hardware(round, *processors):
    return event("hardware", round, processors=list(processors or [{"kind": "cpu", "name": LAPTOP}]))


def energy(round, kwh=3e-6, phase="training", **fields):
    return event("energy", round, phase=phase, kwh=kwh, **{"seconds": 2.0, "method": "rapl"} | fields)


def transfer(round, size=22_920_000, direction="uplink", **fields):
    return event("transfer", round, direction=direction, bytes=size, **fields)


class Run:
    """Numbers the batches of one federation."""

    def __init__(self, federation="mnist"):
        self.federation = federation
        self.batches = []
        self._seq = Counter()

    def add(self, node, *events, **header):
        self._seq[node] += 1
        role = "server" if node == "server" else "client"
        batch = {"v": 1, "federation": self.federation, "node": node, "role": role, "stream": f"of-{node}"}
        self.batches.append(batch | {"seq": self._seq[node], "events": list(events)} | header)
        return self.batches[-1]

    def round(self, number, clients=2, g_per_kwh=32.87, region="CH"):
        """A round of the four basic events. Returns its batches."""
        first, place = len(self.batches), grid(number, g_per_kwh, region)
        for client in range(clients):
            work = energy(number, samples=100, local_steps=1)
            self.add(f"client-{client}", hardware(number), place, work, transfer(number))
        downlink = transfer(number, 22_920_000 * clients, "downlink")
        self.add("server", hardware(number), place, energy(number, 1e-7, "aggregation"), downlink)
        return self.batches[first:]


def scenario_zero(federation):
    """The thesis's first scenario: ten clients and ten rounds in Switzerland, on laptop processors."""
    run = Run(federation)
    for number in range(1, 11):
        run.round(number, clients=10)
    return run.batches


def payload(batch):
    return batch if isinstance(batch, bytes) else json.dumps(batch).encode()


def lines(batches):
    return b"".join(payload(batch) + b"\n" for batch in batches)
