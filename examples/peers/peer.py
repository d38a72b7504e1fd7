"""One peer of a ring: it trains, swaps weights with its two neighbours, and takes the mean."""

import argparse
import socket
import time
from concurrent.futures import ThreadPoolExecutor

import digits
import numpy as np

from fedgauge import Collector


def send(port: int, round: int, payload: bytes) -> None:
    """Send a round's weights to a neighbour, and try again until it listens."""
    while True:
        try:
            with socket.create_connection(("127.0.0.1", port)) as connection:
                return connection.sendall(bytes([round]) + payload)
        except ConnectionRefusedError:  # the neighbour is still starting
            time.sleep(0.05)


def receive(listener: socket.socket, inbox: dict[int, list[bytes]], round: int, count: int) -> list[bytes]:
    """Wait for `count` neighbours' weights of a round.

    A fast neighbour may already be a round ahead, and its weights then wait in the inbox.
    """
    while len(inbox.setdefault(round, [])) < count:
        with listener.accept()[0] as connection, connection.makefile("rb") as stream:
            message = stream.read()
        inbox.setdefault(message[0], []).append(message[1:])
    return sorted(inbox.pop(round))


def main(federation: str, shard: str, rounds: int, port: int, neighbours: list[int]) -> None:
    """Train as one peer, averaging with the neighbours in every round."""
    weights, inbox = digits.untrained(), {}
    with (
        socket.create_server(("127.0.0.1", port)) as listener,
        ThreadPoolExecutor() as senders,
        Collector(federation, role="peer") as peer,
    ):
        peer.configure(rounds=rounds, algorithm="FedAvg", model_type="LogisticRegression", differential_privacy=False)
        peer.model(weights)
        labels = np.load(shard)["y"]
        peer.dataset(labels)
        for round in range(1, rounds + 1):
            with peer.training(round, samples=len(labels), local_steps=digits.EPOCHS):
                weights, _ = digits.train(weights, shard)
            sending = [senders.submit(send, neighbour, round, weights.tobytes()) for neighbour in neighbours]
            theirs = receive(listener, inbox, round, len(neighbours))
            for transfer in sending:
                transfer.result()
                peer.sent(round, weights.nbytes)
            with peer.aggregation(round):
                others = [np.frombuffer(payload, weights.dtype).reshape(weights.shape) for payload in theirs]
                weights = np.mean([weights, *others], axis=0)
            with peer.evaluation(round):
                results, _ = digits.evaluate(weights, shard)
            peer.evaluated(round, **results)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    for name, kind in (("federation", str), ("shard", str), ("rounds", int), ("port", int)):
        parser.add_argument(name, type=kind)
    parser.add_argument("neighbours", type=int, nargs="+")
    main(**vars(parser.parse_args()))
