"""Runs that supply every kind of evidence, good and bad, and ways to withhold a part of it."""

from support.batches import Run, energy, event, grid, hardware, transfer
from support.memory import DEFAULT, Memory

_GRIDS = [0.0, 15.0, 32.87, 380.0, 709.0, 1400.0]
_FLAGS = [[], [], [], [], ["idle"], ["scaled"], ["opposed", "scaled"]]
_TRUTHS = {
    "selector": ["random", "by loss"],
    "algorithm": ["FedAvg", "pFedMe", "Krum"],
    "personalization": [True, False],
    "learning_rate": [0.1],
    "overview": ["Digits."],
    "robust_rule": ["mean", "median", "krum"],
    "robust_setting": [1],
}
_PRIVACY = [
    {},
    {"differential_privacy": False},
    {"differential_privacy": True, "dp_epsilon": 2.0},
    {"differential_privacy": True, "dp_epsilon": 1e5},
    {"differential_privacy": True, "dp_noise_multiplier": 4.0, "dp_delta": 1e-3},
]
# Each of these may well be false of a run.
CLAIMS = {
    "clients": [1, 4, 5000],
    "selection_rate": [0.01, 0.5, 1.0],
    "model_parameters": [1, 5000, 10**12],
    "model_type": ["DecisionTree", "CNN"],
    "local_steps": [1, 90],
    "rounds": [1, 10**6],
    "classes": [2, 50],
    "avg_entropy": [1.0],
    "class_imbalance": [0.0],
}
# What may be withheld: a kind of event, or a field of one.
OF_THE_RUN = [
    *(name for name in CLAIMS | _TRUTHS if name != "classes"),
    *("differential_privacy", "dp_epsilon", "dp_noise_multiplier", "dp_delta", "secure_aggregation"),
    *("round_start", "round_end", "updates", "model", "probe", "downlink", "aggregation"),
]
OF_SITES = [
    *("training", "uplink", "grid", "hardware", "evaluation", "accuracy", "local_accuracy"),
    *("dataset", "predictions", "groups", "membership"),
]


def predictions(round, classes=None, groups=None, **sums):
    classes = classes or {"no": (500, 450), "yes": (500, 400)}
    rows = sum(rows for rows, _ in classes.values())
    return event("predictions", round, key_id="shared", rows=rows, classes=classes, groups=groups, **sums)


def membership(round, auc, rows=200):
    return event("membership", round, train_rows=rows, test_rows=rows, pairs_won=auc * rows * rows)


def evidenced_run(random, claims=True):
    """Every event is in a batch of its own, but for the grid and the hardware that go with energy and traffic."""
    run, clients = Run(), [f"client-{number}" for number in range(random.randint(2, 7))]
    stated = _TRUTHS | (CLAIMS if claims else {})
    plan = {name: random.choice(values) for name, values in stated.items()} | random.choice(_PRIVACY)
    hidden = random.random() < 0.2
    run.add("server", event("config", 1, secure_aggregation=hidden, **plan))
    size = 10 ** random.randint(1, 7)
    run.add("server", event("model", 1, kind=random.choice(["MLP", "SVC"]), parameters=size, trainable=size))
    run.add("server", event("probe", 1, probe="clever", value=random.uniform(0, 5)))
    places = {node: random.choice(_GRIDS) for node in [*clients, "server"]}
    marks = {node: {"kind": "cpu", "name": "X", "mark_per_watt": random.uniform(20, 1400)} for node in places}
    kwh, failing = 10 ** random.uniform(-8, 2), random.choice([0, 0, 0.3])

    def use(node, used):
        number = used["round"]
        run.add(node, grid(number, places[node], node), hardware(number, marks[node]), used)

    for number in range(1, random.randint(2, 5)):
        selected = clients if number == 1 else random.sample(clients, random.randint(1, len(clients)))
        failed = [node for node in selected[1:] if random.random() < failing]
        delivered = [node for node in selected if node not in failed]
        run.add("server", event("round_start", number, selected=selected))
        use("server", transfer(number, 4 * size * len(selected), "downlink"))
        for node in selected:
            use(node, energy(number, kwh * random.uniform(1, 3), samples=100, local_steps=2))
        for node in delivered:
            use(node, transfer(number, 4 * size))
        if not hidden:
            run.add("server", event("updates", number, flags={node: random.choice(_FLAGS) for node in delivered}))
        use("server", energy(number, kwh / 50, "aggregation"))
        use("server", energy(number, kwh / 20, "evaluation"))
        run.add("server", event("round_end", number, 50, failed=failed))
        run.add("server", event("evaluation", number, accuracy=random.random(), loss=1.0))
        for node in clients:
            _tested(random, run, node, number)
    return run.batches


def _tested(random, run, node, number):
    def cell():
        rows = random.randint(30, 400)
        return rows, random.randint(0, rows)

    classes = {name: cell() for name in "ab"}
    rows = sum(rows for rows, _ in classes.values())
    quarters = [(rows // 4, random.randint(0, rows // 4)) for _ in range(4)]
    groups = {"f": (*quarters[0], *quarters[1]), "m": (*quarters[2], *quarters[3])}
    sums = {name: rows * random.uniform(0, 0.4) for name in ("calibration_gap", "chance_gap", "brier")}
    run.add(node, predictions(number, classes, groups, **sums))
    run.add(node, membership(number, random.uniform(0.4, 1)))
    run.add(node, event("evaluation", number, accuracy=random.random(), local_accuracy=random.random(), loss=0.5))
    counts = {name: random.randint(1, 500) for name in random.sample("abcdef", random.randint(2, 6))}
    run.add(node, event("dataset", number, counts=counts, key_id="shared"))


def kind_of(one):
    return one.get("phase") or one.get("direction") or one["type"]


def changed(batches, change, nodes=None):
    """The batches with `change` applied to each event of these nodes, or of all. It gives None to take one out."""
    return [
        batch | {"events": [new for one in batch["events"] if (new := change(one))]}
        if nodes is None or batch["node"] in nodes
        else batch
        for batch in batches
    ]


def without(batches, name, nodes=None):
    """The batches without one kind of event, or without one field of any."""
    return changed(
        batches, lambda one: kind_of(one) != name and {key: one[key] for key in one if key != name}, nodes=nodes
    )


def report_of(batches, profile=DEFAULT):
    return Memory(profile).feed(batches).report()


def earned(report):
    """The trust score and the pillars' of both scopes, with 0 for one that has no evidence."""
    scopes = {"cumulative": report, "window": report["window"]}
    pillars = {(name, key): one["score"] or 0 for name in scopes for key, one in scopes[name]["pillars"].items()}
    return pillars | {(name, "trust"): scope["trust_score"] for name, scope in scopes.items()}


def raised(before, after):
    """Those scores of the second report that are higher than the first's."""
    then, now = earned(before), earned(after)
    return {key: (then[key], now[key]) for key in then if now[key] > then[key] + 1e-12}
