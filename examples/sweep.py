"""Three strategies over three seeds, on scikit-learn's handwritten digits. It ends with a table and a plot.

Run `python examples/sweep.py`. It writes sweep.tex and sweep.pdf, and skips the runs that have finished before.
"""

import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import numpy as np
from sklearn.datasets import load_digits
from threadpoolctl import threadpool_limits

import fedgauge

STRATEGIES, SEEDS = ("FedAvg", "FedProx", "FedAvg-8bit"), (1, 2, 3)
PLACES = ("CH", "DE", "PL", "ES", "SE")  # of the clients
ROUNDS, LOCAL_STEPS, STEP = 15, 50, 0.2
PROXIMAL_MU = 0.1


def split(seed):
    """A fifth of the images for the server's test. The clients get the rest, each with mostly a few digits."""
    random = np.random.default_rng(seed)
    pixels, labels = load_digits(return_X_y=True)
    inputs = np.column_stack([pixels / 16, np.ones(len(pixels))])
    test, rest = np.split(random.permutation(len(labels)), [len(labels) // 5])
    shares = random.dirichlet([0.2] * len(PLACES), size=10)
    owners = np.array([random.choice(len(PLACES), p=shares[label]) for label in labels[rest]])
    shards = [rest[owners == client] for client in range(len(PLACES))]
    return [(inputs[rows], labels[rows]) for rows in shards], (inputs[test], labels[test])


def predict(weights, x):
    odds = np.exp((logits := x @ weights) - logits.max(axis=1, keepdims=True))
    return odds / odds.sum(axis=1, keepdims=True)


def train(start, x, y, mu):
    """Softmax regression. FedProx's `mu` pulls the weights back towards those that the server sent."""
    weights, targets = start, np.eye(10)[y]
    for _ in range(LOCAL_STEPS):
        weights = weights - STEP * (x.T @ (predict(weights, x) - targets) / len(y) + mu * (weights - start))
    return weights.astype(np.float32)


def encode(update, strategy):
    """What a client sends: its update, and a factor to multiply that by. One strategy rounds the update to 8 bits."""
    if strategy != "FedAvg-8bit":
        return update, np.float32(1)
    factor = np.abs(update).max() / np.float32(127)
    return np.rint(update / factor).astype(np.int8), factor


def run(name, strategy, seed):
    shards, (test_x, test_y) = split(seed)
    mu = PROXIMAL_MU if strategy == "FedProx" else 0.0
    with ExitStack() as nodes:
        server = nodes.enter_context(fedgauge.Collector(name, role="server", location="CH"))
        clients = [nodes.enter_context(fedgauge.Collector(name, node=place, location=place)) for place in PLACES]
        server.configure(rounds=ROUNDS, clients=len(PLACES), tags={"strategy": strategy, "seed": seed})
        weights = np.zeros((65, 10), np.float32)
        for round in range(1, ROUNDS + 1):
            server.start_round(round, selected=PLACES)
            server.sent(round, weights.nbytes * len(clients))
            replies = []
            for client, (x, y) in zip(clients, shards, strict=True):
                with client.training(round, samples=len(y), local_steps=LOCAL_STEPS):
                    replies.append(encode(train(weights, x, y, mu) - weights, strategy))
                client.sent(round, sum(part.nbytes for part in replies[-1]))
            with server.aggregation(round):
                updates, sizes = [update * factor for update, factor in replies], [len(y) for _, y in shards]
                weights = (weights + np.average(updates, axis=0, weights=sizes)).astype(np.float32)
            with server.evaluation(round):
                guesses = predict(weights, test_x)
            loss = -np.log(guesses[np.arange(len(test_y)), test_y]).mean()
            server.evaluated(round, accuracy=(guesses.argmax(axis=1) == test_y).mean(), loss=loss)
            server.end_round(round)


def main():
    threadpool_limits(1)  # on matrices this small, more threads only wait, and their waiting would be counted
    finished = fedgauge.federations().set_index("federation")["finished"]
    for seed in SEEDS:  # the outer loop, so that a machine's drift falls on all strategies alike
        for strategy in STRATEGIES:
            name = f"digits-{strategy}-{seed}"
            if name not in finished:
                print(f"Training {name}…", file=sys.stderr)
                run(name, strategy, seed)
            elif not finished[name]:
                sys.exit(f"{name} was cut short. Remove it with `fedgauge delete {name} --yes`, and run this again.")

    compare = [sys.executable, "-m", "fedgauge.cli", "compare", "digits-Fed*", "--by", "strategy"]
    subprocess.run([*compare, "--plot", "sweep.pdf"], check=True)
    Path("sweep.tex").write_bytes(
        subprocess.run([*compare, "--format", "latex"], capture_output=True, check=True).stdout
    )


if __name__ == "__main__":
    main()
