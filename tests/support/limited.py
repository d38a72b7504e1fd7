"""A service with three federations and a token of each kind, and the words that a limited token must never see."""

import json
from contextlib import contextmanager

from support.batches import Run, energy, event, grid, hardware, lines, transfer
from support.environment import eventually, http, run, service

# The third is a federation, though it is named like a variant of the first. A slip of the first is near the second.
OURS, NEAR, LOOKALIKE = "wards", "wardens", "wards@private"
VARIANT = f"{OURS}@green"
OWN_NAME = """</script><b>"St. Anna's"</b>"""
# Each site's hash, shown name and region.
OWN = ("a1a1a1a1a1a1a1a1", OWN_NAME, "CH")
NEIGHBOURS = [("b2b2b2b2b2b2b2b2", "Bergklinik", "Neighbourland"), ("c3c3c3c3c3c3c3c3", None, "Thirdland")]
STRANGERS = {NEAR: ("d4d4d4d4d4d4d4d4", "Dockside", "Farland"), LOOKALIKE: ("e5e5e5e5e5e5e5e5", "Eastgate", "Offland")}

ALL, WRITE, FEDERATION, LOOKALIKES, SITE, ABSENT_SITE = (
    f"canary token for {use}" for use in ("everything", "writing", "wards", "the lookalike", "a site", "nobody")
)
LIMITED = [
    {"token": FEDERATION, "federation": OURS},
    {"token": LOOKALIKES, "federation": LOOKALIKE},
    {"token": SITE, "federation": OURS, "site": OWN_NAME},
    {"token": ABSENT_SITE, "federation": OURS, "site": "Bergklinic"},
]
OF_OTHER_FEDERATIONS = [word for name, site in STRANGERS.items() for word in (name, *site)]
OF_OTHER_SITES = [*OF_OTHER_FEDERATIONS, *(word for site in NEIGHBOURS for word in site if word)]


def federation(name, sites):
    """Three rounds, in which the last site is slow. Each site has a caveat, and there is a dead letter."""
    made = Run(name)
    for number in (1, 2, 3):
        made.add("server", event("round_start", number, selected=[node for node, _, _ in sites]))
        for place, (node, shown, region) in enumerate(sites, 1):
            work = energy(number, 1e-4 * place, seconds=10.0 * place, second=10 * place, samples=100)
            events = hardware(number), grid(number, 100 * place, region), work, transfer(number)
            made.add(node, *events, **({"name": shown} if shown else {}))
        made.add("server", event("evaluation", number, 50, accuracy=number / 4), event("round_end", number, 55))
    for node, shown, region in sites:
        made.add(node, event("caveat", 3, text=f"A meter in {region} is old."), **({"name": shown} if shown else {}))
    made.add(sites[-1][0], energy(3, "lots"))
    return made.batches


@contextmanager
def limited_service(folder, servers=None):
    """Its address. Every federation is over its budget, and so has an alert."""
    stored = {"FEDGAUGE_DATA_DIR": str(folder / "data"), "FEDGAUGE_BUDGET_G": "0.001"} | (servers or {})
    tokens = {"FEDGAUGE_READ_TOKEN": ALL, "FEDGAUGE_READ_TOKENS": json.dumps(LIMITED)}
    tokens["FEDGAUGE_WRITE_TOKENS"] = json.dumps({"*": WRITE})
    with service("up", "--port", 0, env=stored | tokens, log=folder / "log") as up:
        for name, sites in {OURS: [OWN, *NEIGHBOURS], **{name: [site] for name, site in STRANGERS.items()}}.items():
            assert http(f"{up.url}/v1/batches", lines(federation(name, sites)), WRITE)[0] == 200

        def listed():
            return http(f"{up.url}/v1/overview", token=ALL)[1]["federations"]

        eventually(lambda: [(row["last_round"], bool(row["alerts"])) for row in listed()] == [(3, True)] * 3)
        run("rescore", OURS, "--move", "all=10", "--save", "green", env=stored)
        yield up.url


def found_in(said, words):
    """Those of the words that occur in something that was said."""
    return [word for word in words if word in str(said)]
