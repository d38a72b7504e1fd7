"""What a federation's collectors send, batch for batch, without the training."""

import json
from collections import Counter
from datetime import UTC, datetime
from hashlib import sha256
from random import Random

from fedgauge.model.values import MAX_NODES_PER_EVENT

_START = 1_780_000_000
_PLACES = [("CH", 32.87), ("DE", 380.95), ("FR", 56.04), ("US", 369.47), ("ZA", 707.69), ("IN", 713.44)]
_CPUS = ["Intel(R) Core(TM) i7-8650U CPU @ 1.90GHz", "Intel(R) Xeon(R) CPU E5-2650 v2 @ 2.60GHz", "AMD FX-9590"]


class Federation:
    """A generator of one federation's batches.

    In each round the server selects every client. They train and send in a new order, and it closes the round.

    `events`, `batches` and `kwh` count what has been made so far, for checking what the pipeline made of it.
    """

    def __init__(self, name: str, clients: int) -> None:
        self.name, self.rounds, self.events, self.batches, self.kwh = name, 0, 0, 0, 0.0
        self.clients, self._random = clients, Random(name)
        self._nodes = [sha256(f"{name}/{number}".encode()).hexdigest()[:16] for number in range(clients)]
        self._sites = {node: self._site() for node in (*self._nodes, "server")}
        self._seq: Counter[str] = Counter()

    def next_rounds(self, count: int) -> list[bytes]:
        return [payload for _ in range(count) for payload in self.next_round()]

    def next_round(self) -> list[bytes]:
        self.rounds += 1
        nodes = self._random.sample(self._nodes, len(self._nodes))
        payloads = [
            self._batch("server", {"type": "round_start", "selected": nodes[start : start + MAX_NODES_PER_EVENT]})
            for start in range(0, len(nodes), MAX_NODES_PER_EVENT)
        ]
        self._random.shuffle(nodes)
        for node in nodes:
            payloads += self._work(node, "training", "uplink", 22_920_000, samples=600, local_steps=5)
        payloads += self._work("server", "aggregation", "downlink", 22_920_000 * len(nodes))
        return [*payloads, self._batch("server", {"type": "round_end", "failed": []})]

    def late(self, round: int) -> list[bytes]:
        """More of a client's work in an earlier round."""
        reached, self.rounds = self.rounds, round
        payloads = self._work(self._nodes[0], "training", "uplink", 22_920_000)
        self.rounds = reached
        return payloads

    def _site(self) -> tuple[dict, dict]:
        region, g_per_kwh = self._random.choice(_PLACES)
        processor = {"kind": "cpu", "name": self._random.choice(_CPUS), "count": 1, "used": True}
        return (
            {"type": "hardware", "processors": [processor], "source": "detected"},
            {"type": "grid", "region": region, "g_per_kwh": g_per_kwh, "source": "table", "place_source": "declared"},
        )

    def _work(self, node: str, phase: str, direction: str, size: int, **counts: int) -> list[bytes]:
        (hardware, grid), kwh = self._sites[node], self._random.uniform(1e-5, 1e-3)
        self.kwh += kwh
        energy = {"type": "energy", "phase": phase, "kwh": kwh, "method": "rapl", "source": "measured"}
        return [
            self._batch(node, hardware, grid, energy | {"seconds": self._random.uniform(1, 9)} | counts),
            self._batch(node, grid, {"type": "transfer", "direction": direction, "bytes": size}),
        ]

    def _batch(self, node: str, *events: dict) -> bytes:
        self._seq[node] += 1
        self.events += len(events)
        self.batches += 1
        at = datetime.fromtimestamp(_START + 15 * self.rounds + self._random.uniform(0, 10), UTC)
        shared = {"at": at.isoformat(), "round": self.rounds}
        role = "server" if node == "server" else "client"
        header = {"v": 1, "federation": self.name, "node": node, "role": role, "stream": node, "seq": self._seq[node]}
        return json.dumps(header | {"events": [event | shared for event in events]}, separators=(",", ":")).encode()
