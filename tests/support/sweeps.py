"""A sweep whose every figure can be worked out by hand."""

from support.batches import Run, energy, event, grid, hardware, transfer

# By strategy and seed: each round's accuracy. A client uses `seed` kWh a round under FedAvg, and twice that otherwise.
ACCURACIES = {
    ("FedAvg", 1): [0.5, 0.7, 0.8],
    ("FedAvg", 2): [0.5, 0.8, 0.9],
    ("FedAvg", 3): [0.5, 0.6, 0.7],
    ("FedProx", 1): [0.7, 0.9, 0.9],
    ("FedProx", 2): [0.7, 0.9, 0.94],
}


def tagged(name, tags, accuracies=(0.5,), kwh=1.0, *, tester="server", finish=True, source="declared", **of_energy):
    """The batches of a run with one client at 100 g/kWh, which sends a megabyte a round. None is no test."""
    made = Run(name)
    made.add("server", event("config", 1, **({"tags": tags} if tags else {})))
    for number, accuracy in enumerate(accuracies, 1):
        work = energy(number, kwh, samples=10, **of_energy)
        made.add("client", hardware(number), grid(number, 100, source=source), work, transfer(number, 10**6))
        made.add("server", grid(number, 100, source=source), transfer(number, 2 * 10**6, "downlink"))
        if accuracy is not None:
            made.add(tester, event("evaluation", number, 30, accuracy=accuracy, loss=1 - accuracy))
    if finish:
        made.add("server", event("finish", len(accuracies), 50))
    return made.batches


def sweep():
    return [
        batch
        for (strategy, seed), accuracies in ACCURACIES.items()
        for batch in tagged(
            f"s-{strategy}-{seed}",
            {"strategy": strategy, "seed": str(seed)},
            accuracies,
            seed * (1 if strategy == "FedAvg" else 2),
        )
    ]
