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
from sklearn.neural_network import MLPClassifier

from fedgauge import Collector
from fedgauge.cli.demo import plan
from fedgauge.cli.demo.digits import CLASSES, Array, Split, site_splits

_LOCAL_EPOCHS = 1
_BATCH_ROWS = 64
_LEARNING_RATE = 0.5
_SELECTION_RATE = 0.75
_EPOCHS_ALONE = 12


@dataclass(frozen=True, slots=True)
class DemoClient:
    """One site of the demo, with its collector, its data, and the accuracy that it reaches without the others."""

    site: plan.PlannedSite
    collector: Collector
    train: Split
    test: Split
    accuracy_alone: float


def new_model() -> Any:
    """A small neural network with its weights initialised."""
    # Plain SGD keeps no state between rounds, so one object can stand for each client in turn.
    model = MLPClassifier((32,), solver="sgd", momentum=0, learning_rate_init=_LEARNING_RATE, random_state=0)
    return model.partial_fit(np.zeros((10, 64)), CLASSES, classes=CLASSES)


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


def accuracy_alone(collector: Collector, train: Split, test: Split) -> float:
    """The held-out accuracy of the same network, trained on one site's rows only. The work counts as evaluation."""
    with collector.evaluation(round=0):
        # Adam fits a site's rows in a few passes, so that the federation is not compared with a half-trained model.
        model = MLPClassifier((32,), learning_rate_init=0.02, batch_size=_batch_rows(train, 128), random_state=0)
        for _ in range(_EPOCHS_ALONE):
            model.partial_fit(train.x, train.y, classes=CLASSES)
        return float(np.mean(model.predict(test.x) == test.y))


def _batch_rows(train: Split, most: int) -> int:
    """The batch size. A small site takes smaller batches, and so still several steps in a pass."""
    return min(most, len(train.y) // 3)


def train_locally(client: DemoClient, model: Any, message: bytes, round: int) -> bytes:
    """Train on one client's data from the global weights, and return its update."""
    with client.collector.training(round=round, samples=len(client.train.y), local_steps=_LOCAL_EPOCHS):
        load(model, message)
        model.batch_size = _batch_rows(client.train, _BATCH_ROWS)
        for _ in range(_LOCAL_EPOCHS):
            model.partial_fit(client.train.x, client.train.y)
        update = pack(model.coefs_ + model.intercepts_)
    client.collector.sent(round=round, bytes=len(update))
    return update


def evaluate(client: DemoClient, model: Any, round: int) -> int:
    """Test the model on both of a client's splits, and return how many held-out rows it gets right."""
    collector, train, test = client.collector, client.train, client.test
    with collector.evaluation(round=round):
        on_train, on_test = model.predict_proba(train.x), model.predict_proba(test.x)
        right = on_test.argmax(axis=1) == test.y
        loss = -np.log(on_test[np.arange(len(on_test)), test.y]).mean()
    collector.evaluated(round, accuracy=right.mean(), loss=loss, local_accuracy=client.accuracy_alone)
    collector.predictions(round, train.y, on_train, split="train")
    collector.predictions(round, test.y, on_test, groups=test.ink)
    return int(right.sum())


def run_round(server: Collector, selected: list[DemoClient], model: Any, message: bytes, round: int) -> bytes:
    """Run one round of FedAvg, and return the new global weights."""
    server.start_round(round, selected=[client.site.name for client in selected])
    server.sent(round=round, bytes=len(message) * len(selected))
    updates = {client.site.name: train_locally(client, model, message, round) for client in selected}
    with server.aggregation(round=round):
        replies = {name: unpack(update) for name, update in updates.items()}
        server.updates(round, unpack(message), replies)
        sizes = [len(client.train.y) for client in selected]
        layers = zip(*replies.values(), strict=True)
        return pack([np.average(layer, axis=0, weights=sizes) for layer in layers])


def train(federation: str, rounds: int, client_count: int, pace_seconds: float, probes: bool) -> float:
    """Run the whole federation, and return the final model's accuracy on the clients' held-out data."""
    random = np.random.default_rng(0)
    model = new_model()
    message = pack(model.coefs_ + model.intercepts_)
    per_round = max(1, int(_SELECTION_RATE * client_count + 0.5))

    with ExitStack() as collectors:

        def collector(role: Any, name: str, place: str, cpu: str) -> Collector:
            made = Collector(federation, role=role, node=name, show_name=True, location=place, cpu=cpu)
            return collectors.enter_context(made)

        server = collector("server", "server", plan.SERVER_PLACE, plan.SERVER_CPU)
        site_collectors = {
            site: collector("client", site.name, site.place, site.cpu) for site in plan.sites(client_count)
        }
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
            secure_aggregation=False,
            robust_rule="mean",
        )
        server.describe(**plan.DESCRIPTION)
        server.model(model)
        server.flush(60)  # connecting is not part of any client's work
        clients = []
        for (site, own), (kept, held_out) in zip(
            site_collectors.items(), site_splits(client_count, random), strict=True
        ):
            own.dataset(kept.y)
            clients.append(DemoClient(site, own, kept, held_out, accuracy_alone(own, kept, held_out)))

        for round in range(1, rounds + 1):
            for client in clients:
                if client.site.moves_to and round == plan.moving_round(rounds):
                    client.collector.move(client.site.moves_to)
            selected = [clients[index] for index in random.choice(client_count, per_round, replace=False)]
            message = run_round(server, selected, model, message, round)
            load(model, message)
            correct = sum(evaluate(client, model, round) for client in clients)
            if probes and round == plan.probing_round(rounds):
                clients[0].collector.probe(round, model, clients[0].train.x)
            server.end_round(round)
            time.sleep(pace_seconds)
    if not server.flush(60):
        sys.exit("The demo's events could not be delivered.")
    return correct / sum(len(client.test.y) for client in clients)


if __name__ == "__main__":
    print(train(sys.argv[1], int(sys.argv[2]), int(sys.argv[3]), float(sys.argv[4]), sys.argv[5] == "True"))
