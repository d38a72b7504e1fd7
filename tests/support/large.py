"""What a busy service holds: 2,000 federations, of which one has 1,500 sites and one 20,000 rounds."""

from support.batches import Run, energy, event, grid, hardware, transfer
from support.troubled import Troubled

FEDERATIONS, SITES, ROUNDS = 2000, 1500, 20_000
MARKUP = """<img src=x onerror="alert(1)"> it's a/b?c=#"""
FORMULA = '=HYPERLINK("x"), <b>Zürich</b>'
PLACES = {"CH": 30, "DE": 380, "PL": 660}
# These miss round 3, and the first of them round 4 as well.
DROPPING = [f"site-{number}" for number in (7, 70, 700, 1007, 1070, 1400)]
HOT_ROUNDS = range(12_001, 12_101)


def site_kwh(number):
    return (number + 1) * 1e-6


def long_run():
    """One site at 100 g/kWh. A round uses 1 to 1.06 Wh, and twenty times that in the hot rounds. The last is open."""
    run = Run("long")
    for start in range(1, ROUNDS + 1, 100):
        rounds = range(start, start + 100)
        events = (one for n in rounds for one in (grid(n, 100), energy(n, round_kwh(n))))
        run.add("only", *events, name="Lab")
    return run.batches


def round_kwh(number):
    return (1 + number % 7 / 100) * (0.02 if number in HOT_ROUNDS else 0.001)


def wide_run():
    run, names = Run("wide"), [f"site-{number}" for number in range(SITES)]
    for round in range(1, 5):
        for start in range(0, SITES, 500):
            run.add("server", event("round_start", round, selected=names[start : start + 500]))
        missing = {3: DROPPING, 4: DROPPING[:1]}.get(round, ())
        for number, node in enumerate(names):
            if node not in missing:
                region = list(PLACES)[number % 3]
                events = hardware(round), grid(round, PLACES[region], region), energy(round, site_kwh(number))
                run.add(node, *events, transfer(round, 1000), name=FORMULA if number == 42 else node)
        run.add("server", event("round_end", round))
    run.add("server", event("finish", 4))
    return run.batches


def troubled_run(name=MARKUP):
    """From round 31 on, site c uses five times the energy."""
    return Troubled(federation=name).rounds(30).rounds(10, c={"kwh": 5}).run.batches


def busy_service():
    batches = [*long_run(), *wide_run(), *troubled_run()]
    for name in ["..", *(f"sweep-{number}" for number in range(FEDERATIONS - 4))]:
        kwh = 1e-3 * (1 + int(name.partition("-")[2] or 0))
        batches.append(Run(name).add("server", grid(1, 100), energy(1, kwh, "aggregation"), event("finish", 1)))
    return batches
