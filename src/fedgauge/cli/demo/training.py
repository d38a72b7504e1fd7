"""FedAvg on scikit-learn's digits, instrumented as any training loop would be.

It runs as a process of its own, so that the clients are not charged for the pipeline and the live view.
"""

import io
import sys
import time
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.datasets import load_digits
from sklearn.neural_network import MLPClassifier

from fedgauge import Collector
from fedgauge.cli.demo import plan

Array = NDArray[Any]

_CLASSES = np.arange(10)
_LOCAL_EPOCHS = 3
_LEARNING_RATE = 0.1
_SELECTION_RATE = 0.75
_FEWEST_SAMPLES = 5


@dataclass(frozen=True, slots=True)
class DemoClient:
    """One site of the demo, with its collector and its training and held-out data."""

    site: plan.PlannedSite
    collector: Collector
    x: Array
    y: Array
    x_test: Array
    y_test: Array


def uneven_split(labels: Array, parts: int, random: np.random.Generator) -> list[Array]:
    """Split the samples' indices into parts that differ both in size and in their mix of classes."""
    owners = np.empty(len(labels), dtype=int)
    sizes = random.uniform(0.3, 1.7, parts)
    for label in _CLASSES:
        members = np.flatnonzero(labels == label)
        owners[members] = random.choice(parts, len(members), p=random.dirichlet(sizes))
    guaranteed = random.permutation(len(labels))[: parts * _FEWEST_SAMPLES]
    owners[guaranteed] = np.arange(len(guaranteed)) % parts
    return [random.permutation(np.flatnonzero(owners == part)) for part in range(parts)]


def new_model() -> Any:
    """A small neural network with its weights initialised."""
    # Plain SGD keeps no state between rounds, so one object can stand for each client in turn.
    model = MLPClassifier((32,), solver="sgd", momentum=0, learning_rate_init=_LEARNING_RATE, random_state=0)
    return model.partial_fit(np.zeros((10, 64)), _CLASSES, classes=_CLASSES)


def pack(weights: list[Array]) -> bytes:
    """Serialise weights as the message that a node sends."""
    message = io.BytesIO()
    np.savez(message, *(layer.astype(np.float32) for layer in weights))
    return message.getvalue()


def unpack(message: bytes) -> list[Array]:
    """The weights in a message."""
    return [layer.astype(float) for layer in np.load(io.BytesIO(message)).values()]


def load(model: Any, message: bytes) -> None:
    """Set the model's weights to those in a message."""
    weights = unpack(message)
    model.coefs_, model.intercepts_ = weights[:2], weights[2:]


def train_locally(client: DemoClient, model: Any, message: bytes, round: int) -> bytes:
    """Train on one client's data from the global weights, and return its update."""
    with client.collector.training(round=round, samples=len(client.y), local_steps=_LOCAL_EPOCHS):
        load(model, message)
        model.batch_size = min(16, len(client.y))
        for _ in range(_LOCAL_EPOCHS):
            model.partial_fit(client.x, client.y)
        update = pack(model.coefs_ + model.intercepts_)
    client.collector.sent(round=round, bytes=len(update))
    return update


def evaluate(client: DemoClient, model: Any, round: int) -> int:
    """Test the model on one client's held-out samples, and return how many it gets right."""
    with client.collector.evaluation(round=round):
        chances = model.predict_proba(client.x_test)
        right = chances.argmax(axis=1) == client.y_test
        loss = -np.log(chances[np.arange(len(chances)), client.y_test]).mean()
    client.collector.evaluated(round, accuracy=right.mean(), loss=loss)
    return int(right.sum())


def run_round(server: Collector, selected: list[DemoClient], model: Any, message: bytes, round: int) -> bytes:
    """Run one round of FedAvg, and return the new global weights."""
    server.start_round(round, selected=[client.site.name for client in selected])
    server.sent(round=round, bytes=len(message) * len(selected))
    updates = [train_locally(client, model, message, round) for client in selected]
    with server.aggregation(round=round):
        sizes = [len(client.y) for client in selected]
        layers = zip(*map(unpack, updates), strict=True)
        return pack([np.average(layer, axis=0, weights=sizes) for layer in layers])


def train(federation: str, rounds: int, client_count: int, pace_seconds: float, probes: bool) -> float:
    """Run the whole federation, and return the final model's accuracy on the clients' held-out data."""
    random = np.random.default_rng(0)
    images, labels = load_digits(return_X_y=True)
    images = images / 16
    model = new_model()
    message = pack(model.coefs_ + model.intercepts_)
    per_round = max(1, int(_SELECTION_RATE * client_count + 0.5))

    with ExitStack() as collectors:

        def collector(role: Any, name: str, place: str, cpu: str) -> Collector:
            made = Collector(federation, role=role, node=name, show_name=True, location=place, cpu=cpu)
            return collectors.enter_context(made)

        server = collector("server", "server", plan.SERVER_PLACE, plan.SERVER_CPU)
        clients = []
        for site, own in zip(plan.sites(client_count), uneven_split(labels, client_count, random), strict=True):
            held_out, kept = np.split(own, [len(own) // 5])
            data = (images[kept], labels[kept], images[held_out], labels[held_out])
            clients.append(DemoClient(site, collector("client", site.name, site.place, site.cpu), *data))
        server.configure(
            rounds=rounds,
            clients=client_count,
            selection_rate=per_round / client_count,
            local_steps=_LOCAL_EPOCHS,
            selector="uniform",
            algorithm="FedAvg",
            learning_rate=_LEARNING_RATE,
            personalization=False,
            differential_privacy=False,
        )
        server.describe(**plan.DESCRIPTION)
        server.model(model)
        for client in clients:
            client.collector.dataset(client.y)
        server.flush(60)  # connecting is not part of any client's work

        for round in range(1, rounds + 1):
            for client in clients:
                if client.site.moves_to and round == plan.moving_round(rounds):
                    client.collector.move(client.site.moves_to)
            selected = [clients[index] for index in random.choice(client_count, per_round, replace=False)]
            message = run_round(server, selected, model, message, round)
            load(model, message)
            correct = sum(evaluate(client, model, round) for client in clients)
            if probes and round == plan.probing_round(rounds):
                clients[0].collector.probe(round, model, clients[0].x)
            server.end_round(round)
            time.sleep(pace_seconds)
    if not server.flush(60):
        sys.exit("The demo's events could not be delivered.")
    return correct / sum(len(client.y_test) for client in clients)


if __name__ == "__main__":
    print(train(sys.argv[1], int(sys.argv[2]), int(sys.argv[3]), float(sys.argv[4]), sys.argv[5] == "True"))
