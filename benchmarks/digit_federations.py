"""Real federated training on scikit-learn's handwritten digits, in one process, for checking the flags on updates."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache

import numpy as np
from sklearn.datasets import load_digits

from fedgauge.collectors.updates.flags import UpdateHistory
from fedgauge.collectors.updates.sketches import SentModel

Model = list[np.ndarray]
# Gives what site 0 returns, from the model that it was sent and the one that it trained.
Fault = Callable[[Model, Model], Model]

SPLITS = ("even", "unequal", "skewed", "very skewed", "by class")
BATCHES = ("one full", "ten full", "an epoch", "three small")
_BATCH = 32


@dataclass(frozen=True)
class Federation:
    """How the digits are split, and how each site trains. The model is softmax regression, or has a hidden layer."""

    split: str
    sites: int
    batches: str
    learning_rate: float
    hidden_layer: bool = False
    selected: int | None = None
    noise: float = 0.0  # that each site adds to each weight, as local differential privacy does
    seed: int = 0

    def flags(self, rounds: int, fault: Fault | None = None) -> dict[int, list[list[str]]]:
        """Train with FedAvg, and give each site's flags in each of its checks."""
        random, history = np.random.default_rng(self.seed), UpdateHistory()
        shards, model = self._shards(random), [np.zeros((65, 10), np.float32)]
        if self.hidden_layer:
            model = [random.normal(0, 0.15, shape).astype(np.float32) for shape in ((65, 40), (40, 10))]
        found: dict[int, list[list[str]]] = {site: [] for site in range(self.sites)}
        for round in range(1, rounds + 1):
            sent, replies, updates = SentModel(model), {}, {}
            for site in sorted(random.choice(self.sites, self.selected or self.sites, replace=False).tolist()):
                batches = list(self._batches(shards[site], random))
                trained = self._train(model, batches, random)
                replies[site] = fault(model, trained) if fault and site == 0 else trained
                updates[str(site)] = sent.update(replies[site], len(batches))
            for site, flags in history.flag(round, updates).items():
                found[int(site)].append(list(flags))
            sizes = [len(shards[site]) for site in replies]
            model = [np.average(layer, 0, sizes).astype(np.float32) for layer in zip(*replies.values(), strict=True)]
        return found

    def _shards(self, random: np.random.Generator) -> list[np.ndarray]:
        labels = _digits()[1]
        rows = random.permutation(len(labels))
        if self.split == "even":
            return np.array_split(rows, self.sites)
        if self.split == "unequal":
            return _cut(rows, np.geomspace(1, 30, self.sites))
        if self.split == "by class":
            return np.array_split(np.argsort(labels, kind="stable"), self.sites)
        concentration = [{"skewed": 0.5, "very skewed": 0.1}[self.split]] * self.sites
        while True:
            classes = [_cut(rows[labels[rows] == label], random.dirichlet(concentration)) for label in range(10)]
            shards = [np.concatenate(parts) for parts in zip(*classes, strict=True)]
            if min(map(len, shards)) >= 5:
                return shards

    def _batches(self, rows: np.ndarray, random: np.random.Generator) -> Iterator[np.ndarray]:
        if self.batches == "an epoch":
            yield from np.array_split(random.permutation(rows), -(-len(rows) // _BATCH))
        elif self.batches == "three small":
            yield from (random.permutation(rows)[:_BATCH] for _ in range(3))
        else:
            yield from [rows] * {"one full": 1, "ten full": 10}[self.batches]

    def _train(self, model: Model, batches: list[np.ndarray], random: np.random.Generator) -> Model:
        for rows in batches:
            model = [
                layer - self.learning_rate * slope for layer, slope in zip(model, _slopes(model, rows), strict=True)
            ]
        if self.noise:
            model = [layer + self.noise * random.standard_normal(layer.shape, np.float32) for layer in model]
        return model


def persistent(found: dict[int, list[list[str]]]) -> set[int]:
    """The sites that are flagged in 3 of some 4 checks in a row, which is what makes an incident."""
    return {
        site
        for site, checks in found.items()
        if any(sum(map(bool, checks[at : at + 4])) >= 3 for at in range(len(checks)))
    }


def scaling(factor: float) -> Fault:
    """A site that multiplies its update. With 0 it is a free rider."""
    return lambda sent, trained: [old + factor * (new - old) for old, new in zip(sent, trained, strict=True)]


def replaying() -> Fault:
    """A site that sends its first update again and again."""
    first: Model = []

    def replay(sent: Model, trained: Model) -> Model:
        first[:] = first or [new - old for old, new in zip(sent, trained, strict=True)]
        return [old + update for old, update in zip(sent, first, strict=True)]

    return replay


@cache
def _digits() -> tuple[np.ndarray, np.ndarray]:
    pixels, labels = load_digits(return_X_y=True)
    return np.column_stack([pixels / 16, np.ones(len(pixels))]).astype(np.float32), labels


def _cut(rows: np.ndarray, shares: np.ndarray) -> list[np.ndarray]:
    return np.split(rows, (np.cumsum(shares / shares.sum())[:-1] * len(rows)).astype(int))


def _slopes(model: Model, rows: np.ndarray) -> Model:
    """The gradient of the cross-entropy."""
    inputs, labels = (column[rows] for column in _digits())
    features = np.maximum(inputs @ model[0], 0) if len(model) == 2 else inputs
    odds = np.exp((logits := features @ model[-1]) - logits.max(axis=1, keepdims=True))
    errors = (odds / odds.sum(axis=1, keepdims=True) - np.eye(10, dtype=np.float32)[labels]) / len(rows)
    first = [inputs.T @ (errors @ model[1].T * (features > 0))] if len(model) == 2 else []
    return [*first, features.T @ errors]
