"""Untidy federations: sites that move, change hardware, fail, skip rounds and report in slices."""

from support.batches import LAPTOP, Run, energy, event, grid, hardware, transfer

_PLACES = [("CH", 32.87), ("ZA", 709.0), ("XK", 769.0), ("NA", 45.5)]
_PROCESSORS = [
    {"kind": "cpu", "name": LAPTOP},
    {"kind": "cpu", "name": "AMD FX-9590"},
    {"kind": "cpu", "name": "Unheard-of 9000"},
    {"kind": "gpu", "name": "Some GPU", "mark_per_watt": 70.5},
    {"kind": "gpu", "name": "Idle GPU", "mark_per_watt": 10.0, "used": False},
]


def random_run(random, federation="mnist", most_rounds=14):
    run = Run(federation)
    clients = [f"client-{number}" for number in range(random.randint(1, 5))]
    for number in sorted(random.sample(range(1, most_rounds + 4), random.randint(1, most_rounds))):
        random_round(random, run, clients, number)
    if not run.batches:
        run.round(1)
    return run.batches


def random_round(random, run, clients, number):
    selected = random.sample(clients, random.randint(1, len(clients)))
    if random.random() < 0.3:
        run.add("server", event("config", number, random.randint(0, 1), rounds=random.choice([50, 500])))
    if announced := random.random() < 0.7:
        run.add("server", event("round_start", number, selected=selected))
    for node in [*selected, "server"]:
        for piece in range(random.randint(0, 3)):
            _work(run, random, node, number, piece)
    for node in clients:
        _evidence(run, random, node, number)
    if announced and random.random() < 0.8:
        run.add("server", event("round_end", number, 50, failed=[n for n in selected if random.random() < 0.15]))


def _evidence(run, random, node, number):
    for second in range(random.choice([0, 0, 1, 2])):
        accuracy = random.choice([0.0, 1.0, random.random()])
        run.add(node, event("evaluation", number, second, accuracy=accuracy, loss=10 ** random.uniform(-2, 12)))
    if random.random() < 0.2:
        counts = {name: random.randint(1, 500) for name in random.sample("abcdef", random.randint(2, 6))}
        run.add(node, event("dataset", number, counts=counts, key_id="shared"))


def _work(run, random, node, number, piece):
    events = []
    if random.random() < 0.85:
        region, g_per_kwh = random.choice(_PLACES)
        events.append(grid(number, g_per_kwh, region, second=piece, source=random.choice(["declared", "table"])))
    if random.random() < 0.8:
        events.append(hardware(number, *random.sample(_PROCESSORS, random.randint(1, 3))))
    phase = random.choice(["aggregation" if node == "server" else "training"] * 3 + ["evaluation"])
    counts = {"samples": random.randint(0, 5000), "local_steps": random.randint(1, 9)} if piece != 1 else {}
    kwh = 10 ** random.uniform(-9, 2)
    events.append(energy(number, kwh, phase, second=piece, failed=random.random() < 0.1, **counts))
    if random.random() < 0.6:
        direction = "downlink" if node == "server" else "uplink"
        events.append(transfer(number, random.randint(1, 10**9), direction, second=piece))
    random.shuffle(events)
    run.add(node, *events)


def disordered(random, batches):
    """The same batches in any order, some of them several times."""
    delivery = batches + random.choices(batches, k=random.randint(0, len(batches)))
    random.shuffle(delivery)
    return delivery
