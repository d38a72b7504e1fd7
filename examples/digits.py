"""The task of every example: softmax regression on the handwritten digits that come with scikit-learn."""

from pathlib import Path

import numpy as np

EPOCHS = 20
_STEP = 0.5


def write_shards(folder: Path, count: int) -> list[Path]:
    """One file for each site, with a fifth of its samples held out."""
    from sklearn.datasets import load_digits

    pixels, labels = load_digits(return_X_y=True)
    inputs = np.column_stack([pixels / 16, np.ones(len(pixels))])
    paths = [folder / f"shard-{site}.npz" for site in range(count)]
    for path, rows in zip(paths, np.array_split(np.random.default_rng(0).permutation(len(labels)), count), strict=True):
        test, train = np.split(rows, [len(rows) // 5])
        np.savez(path, x=inputs[train], y=labels[train], test_x=inputs[test], test_y=labels[test])
    return paths


def untrained() -> np.ndarray:
    """The weights of a linear classifier before any training."""
    return np.zeros((65, 10), np.float32)


def train(weights: np.ndarray, shard: str | Path) -> tuple[np.ndarray, int]:
    """The new weights, and the number of samples behind them."""
    with np.load(shard) as data:
        x, y = data["x"], data["y"]
    for _ in range(EPOCHS):
        weights = weights - _STEP * x.T @ (_probabilities(weights, x) - np.eye(10)[y]) / len(y)
    return weights.astype(np.float32), len(y)


def evaluate(weights: np.ndarray, shard: str | Path) -> tuple[dict[str, float], int]:
    """Accuracy and loss, and the number of samples behind them."""
    with np.load(shard) as data:
        x, y = data["test_x"], data["test_y"]
    guesses = _probabilities(weights, x)
    loss = -np.log(guesses[np.arange(len(y)), y]).mean()
    return {"accuracy": float((guesses.argmax(axis=1) == y).mean()), "loss": float(loss)}, len(y)


def _probabilities(weights: np.ndarray, x: np.ndarray) -> np.ndarray:
    odds = np.exp((logits := x @ weights) - logits.max(axis=1, keepdims=True))
    return odds / odds.sum(axis=1, keepdims=True)
