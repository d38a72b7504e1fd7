"""One event of each type with its fields filled, and ways to change one value in a document."""

from support.batches import LAPTOP, energy, event, grid, hardware, transfer

_PLAN = {"rounds": 5, "clients": 3, "selection_rate": 0.5, "local_steps": 2, "model_parameters": 90, "classes": 2}
_PLAN |= {"tags": {"seed": "3"}}
_PRIVACY = {"differential_privacy": True, "dp_epsilon": 2.0, "dp_noise_multiplier": 1.1, "dp_clipping_norm": 1.0}
_PRIVACY |= {"dp_delta": 1e-5, "dp_sampling_rate": 0.1, "dp_steps": 3, "robust_rule": "krum", "robust_setting": 1.0}

EVERY_EVENT = [
    hardware(1, {"kind": "cpu", "name": LAPTOP, "count": 2, "used": True, "mark_per_watt": 400.0}),
    grid(1),
    energy(1, samples=100, local_steps=2, pue=1.2),
    transfer(1),
    event(
        "config", 1, algorithm="FedAvg", learning_rate=0.1, avg_entropy=0.5, class_imbalance=0.5, **_PLAN, **_PRIVACY
    ),
    event("model", 1, kind="CNN", parameters=90, trainable=90),
    event("dataset", 1, counts={"a": 1, "b": 0}, key_id="k"),
    event("evaluation", 1, accuracy=0.5, loss=1.0, local_accuracy=0.5),
    event("probe", 1, probe="clever", value=1.0, reason=None),
    event(
        "predictions",
        1,
        key_id="k",
        rows=80,
        classes={"a": [40, 30], "b": [40, 20]},
        groups={"g": [40, 20, 40, 10]},
        brier=9.0,
    ),
    event("membership", 1, train_rows=200, test_rows=200, pairs_won=20_000.5),
    event("round_start", 1, selected=["a"]),
    event("round_end", 1, failed=["b"], complete=True),
    event("updates", 1, flags={"a": ["idle"], "b": []}),
    event("finish", 1),
    event("accept", 1, incident="energy_rose-1"),
]


def leaves(document, path=()):
    """Each plain value, after the keys that lead to it."""
    if not isinstance(document, dict | list):
        return [(path, document)]
    children = document.items() if isinstance(document, dict) else enumerate(document)
    return [leaf for key, child in children for leaf in leaves(child, (*path, key))]


def replaced(document, path, value):
    if not path:
        return value
    copy = document.copy()
    copy[path[0]] = replaced(document[path[0]], path[1:], value)
    return copy
