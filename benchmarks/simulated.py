"""Seeded federations that are noisy in the ways real ones are, each with one known fault or none."""

import csv
import json
import math
from collections import Counter
from collections.abc import Iterator
from datetime import UTC, datetime
from functools import cache
from pathlib import Path
from random import Random

GRID_FILES = Path(__file__).parents[2] / "shared" / "reference" / "grid"
_START = 1_780_000_000
_KNOWN_AFTER = 3
_KWH_PER_BYTE = 2.24e-10
_PLACES = [("CH", 33.0), ("SE", 41.0), ("FR", 56.0), ("ES", 174.0), ("GB", 238.0), ("DE", 381.0)]
# Clients, and how many of them a round selects.
_SIZES = [(1, 1), (2, 2), (4, 4), (8, 8), (8, 6), (20, 20), (20, 10), (20, 5), (50, 50)]
_SIZES += [(100, 10), (100, 30), (1000, 50)]

# Each fault, with the family of the incident that it should raise.
AT_ONE_SITE = {"site energy": "cost", "site traffic": "cost", "site grid": "cost", "site accuracy": "model"}
EVERYWHERE = {"energy": "cost", "traffic": "cost", "grid": "cost", "selection": "cost", "dropouts": "dropouts"}
EVERYWHERE |= {"accuracy": "model", "loss": "model", "privacy": "protection"}
FAULTS = AT_ONE_SITE | EVERYWHERE


@cache
def real_grids() -> list[tuple[str, list[float]]]:
    """Each zone's hourly intensity over a year."""
    grids = []
    for path in sorted(GRID_FILES.glob("*_hourly.csv")):
        with path.open(encoding="utf-8") as file:
            grids.append((path.name.partition("_")[0], [float(row[4]) for row in list(csv.reader(file))[1:] if row[4]]))
    if not grids:
        raise FileNotFoundError(f"{GRID_FILES} has no hourly files of Electricity Maps.")
    return grids


class Simulation:
    """One federation, whose size, noise and grids follow from its seed.

    From the round `onset` on, `fault` makes its measure `factor` times as large. For accuracy that is the error rate,
    and at least half of the clients drop out. `culprit` is the site of a fault that has one, `turns` the rounds since
    the onset in which it could be seen, and `excess_g` what the fault has emitted.
    """

    def __init__(self, seed: str, fault: str | None = None, factor: float = 3.0, noise: float | None = None) -> None:
        self._random = random = Random(seed)
        self.fault, self.factor, self.onset = fault, factor, random.randint(15, 120) if fault else math.inf
        sizes = [size for size in _SIZES if fault != "selection" or size[0] >= factor * size[1]]
        self.clients, self.selected = random.choice([size for size in sizes if fault != "dropouts" or size[1] >= 4])
        self.noise = random.choice([0.02, 0.05, 0.1, 0.2, 0.3]) if noise is None else noise
        self._stragglers, self._warming = random.choice([0, 0, 0.01]), random.choice([1, 1, 4])
        self._evaluation_every = random.choice([None, None, 5, 10])
        self._traffic_noise = random.choice([0, 0, self.noise])
        self._dropout_rate = random.choice([0, 0, 0.02, 0.05, 0.1])
        self._seconds, self._first_hour = random.choice([20, 300, 1800, 3600, 3 * 3600]), random.randrange(8000)
        self._error, self._learning_rounds = random.uniform(0.08, 0.25), random.choice([3, 10, 40])
        self._model_noise, self._bytes = random.choice([0, 0.02, 0.05]), int(10 ** random.uniform(4, 7.5))

        spread, self.has_real_grids = random.choice([0, 0.5, 1]), random.random() < 0.4
        self._nodes = [f"site-{number}" for number in range(self.clients)]
        self._sizes = {node: random.lognormvariate(0, spread) for node in self._nodes}
        self._hardness = {node: random.uniform(0.8, 1.2) for node in self._nodes}
        places = real_grids() if self.has_real_grids else [(region, [figure]) for region, figure in _PLACES]
        self._places = {node: random.choice(places) for node in (*self._nodes, "server")}
        self._moved: dict[str, tuple[str, list[float]]] = {}
        heaviest = max(self._nodes, key=self._sizes.__getitem__)
        self.culprit = random.choice([heaviest, random.choice(self._nodes)]) if fault in AT_ONE_SITE else None
        self.turns: list[int] = []
        self.excess_g = 0.0
        self._seq: Counter[str] = Counter()

    def rounds(self, most: int, turns_after_onset: int = 10) -> Iterator[list[bytes]]:
        """Each round's batches, until the fault has had its turns."""
        for round in range(1, most + 1):
            yield self._round(round)
            if len(self.turns) >= turns_after_onset:
                return

    def _round(self, round: int) -> list[bytes]:
        # A site that has not been seen a few times has no earlier level, so nothing about it can be said to change.
        if round == self.onset and self.culprit and self._seq[self.culprit] < _KNOWN_AFTER:
            self.onset += 1
        random, fault = self._random, self.fault if round >= self.onset else None
        selected = random.sample(self._nodes, math.ceil(self.selected * (self.factor if fault == "selection" else 1)))
        rate = min(0.9, max(0.5, self.factor * self._dropout_rate)) if fault == "dropouts" else self._dropout_rate
        answering = [node for node in selected if random.random() >= rate]
        if fault and (self.culprit is None or self.culprit in answering):
            self.turns.append(round)
        error = self._error + (0.9 - self._error) * math.exp(-round / self._learning_rounds)
        error *= random.lognormvariate(0, self._model_noise)
        batches = [self._client(node, round, fault, error) for node in answering]
        server = [
            {"type": "config", "differential_privacy": fault != "privacy"},
            {"type": "round_start", "selected": selected},
            self._grid("server", round)[0],
            _energy("aggregation", 1e-6 * (1 + len(answering)) * random.lognormvariate(0, self.noise)),
            {"type": "transfer", "direction": "downlink", "bytes": self._bytes * len(selected)},
            {"type": "round_end", "failed": []},
        ]
        return [*batches, self._batch("server", round, server)]

    def _client(self, node: str, round: int, fault: str | None, error: float) -> bytes:
        random = self._random

        def factor(measure: str) -> float:
            return self.factor if fault == measure or (fault == f"site {measure}" and node == self.culprit) else 1.0

        kwh = 1e-3 * self._sizes[node] * random.lognormvariate(0, self.noise)
        kwh *= random.uniform(3, 10) if random.random() < self._stragglers else 1
        kwh *= 1 if self._seq[node] else self._warming
        size = self._bytes * random.lognormvariate(0, self._traffic_noise)
        grid, usual = self._grid(node, round, factor("grid"))
        more_kwh, more_size = kwh * factor("energy"), int(size * factor("traffic"))
        self.excess_g += (more_kwh + more_size * _KWH_PER_BYTE) * grid["g_per_kwh"]
        self.excess_g -= (kwh + int(size) * _KWH_PER_BYTE) * usual

        # A model that has yet to learn has little to lose, so a fault takes at least two thirds of its accuracy.
        error, tests = min(0.9, error * self._hardness[node]), max(50, int(300 * self._sizes[node]))
        wrong = min(error * factor("accuracy"), max(error, 1 - (1 - error) / factor("accuracy")))
        accuracy = min(1.0, max(0.0, random.gauss(1 - wrong, math.sqrt(wrong * (1 - wrong) / tests))))
        loss = -math.log(1 - wrong) * factor("loss") * random.lognormvariate(0, 1 / math.sqrt(wrong * tests))
        events = [
            grid,
            _energy("training", more_kwh),
            {"type": "transfer", "direction": "uplink", "bytes": more_size},
            {"type": "evaluation", "accuracy": accuracy, "loss": loss},
        ]
        if self._evaluation_every and round % self._evaluation_every == 0:
            events.append(_energy("evaluation", evaluation_kwh := 2e-3 * self._sizes[node]))
            self.excess_g += evaluation_kwh * (grid["g_per_kwh"] - usual)
        return self._batch(node, round, events)

    def _grid(self, node: str, round: int, factor: float = 1.0) -> tuple[dict, float]:
        """A site's grid event, and its intensity if it had not moved."""
        region, hourly = self._places[node]
        usual = hourly[(self._first_hour + round * self._seconds // 3600) % len(hourly)]
        if factor == 1:
            source = "series" if self.has_real_grids else "table"
            return {"type": "grid", "region": region, "g_per_kwh": usual, "source": source}, usual
        # Its new grid is dirtier than its old one was when it left.
        region, (figure,) = self._moved.setdefault(node, ("elsewhere", [min(factor * usual, 2000.0)]))
        return {"type": "grid", "region": region, "g_per_kwh": figure, "source": "table"}, usual

    def _batch(self, node: str, round: int, events: list[dict]) -> bytes:
        self._seq[node] += 1
        shared = {"at": datetime.fromtimestamp(_START + round * self._seconds, UTC).isoformat(), "round": round}
        role = "server" if node == "server" else "client"
        header = {"v": 1, "federation": "simulated", "node": node, "role": role, "stream": node, "seq": self._seq[node]}
        return json.dumps(header | {"events": [event | shared for event in events]}).encode()


def _energy(phase: str, kwh: float) -> dict:
    return {"type": "energy", "phase": phase, "kwh": kwh, "seconds": 5.0, "method": "rapl"}
