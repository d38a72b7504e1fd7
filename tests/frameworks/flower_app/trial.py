"""A Flower app whose behaviour flower_runs.py sets in variant.py. It leaves what it sees in files."""

import json
import os
import signal
import time
from pathlib import Path

import digits
import numpy as np
from flwr.app import ArrayRecord, Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp
from flwr.serverapp import ServerApp
from flwr.serverapp.strategy import FedAvg
from variant import VARIANT

SEEN = Path(VARIANT["seen"])
FAULTS = {(round, site): fault for round, site, fault in VARIANT["faults"]}
FACTORS = dict(VARIANT.get("factors", ()))  # by which some sites multiply their updates
os.environ.update(VARIANT["environment"])
if VARIANT["gauged"]:
    import fedgauge
OWN = (lambda context: VARIANT["own"][context.node_config["site"]]) if "own" in VARIANT else None
MODS = [fedgauge.FlowerMod(relay=VARIANT["relay"], sites=OWN)] if VARIANT["gauged"] else []


def note(name, value=None):
    (SEEN / f".{name}").write_text(json.dumps(value))
    (SEEN / f".{name}").rename(SEEN / name)


def wait_for(name):
    while not (SEEN / name).exists():
        time.sleep(0.1)
    return json.loads((SEEN / name).read_text())


def size(content):
    return sum(record.count_bytes() for record in content.values())


def misbehave(round, site):
    note(f"began-{round}-{site}", os.getpid())
    fault = FAULTS.get((round, site))
    if fault == "raises":
        raise RuntimeError("patient Erika Mustermann")
    if fault == "killed":
        os.kill(os.getpid(), signal.SIGKILL)
    if fault == "straggles":
        wait_for(f"over-{round}")


client = ClientApp(mods=MODS)


@client.train()
def train(message, context):
    round, site = message.content["config"]["server-round"], context.node_config["site"]
    assert list(message.content["config"]) == ["server-round"]
    note(f"down-{round}-{site}", size(message.content))
    (sent,) = message.content["arrays"].to_numpy_ndarrays()
    weights, samples = digits.train(sent, context.node_config["shard"])
    if site in FACTORS:
        weights = sent + FACTORS[site] * (weights - sent)
    misbehave(round, site)
    metrics = MetricRecord({"num-examples": samples, "site": site})
    content = RecordDict({"arrays": ArrayRecord([weights]), "metrics": metrics})
    note(f"up-{round}-{site}", size(content))
    return Message(content, reply_to=message)


class Ordered(FedAvg):
    """Rounding depends on the order of a sum, and replies come in any order."""

    def aggregate_train(self, server_round, replies):
        good = [reply for reply in replies if reply.has_content()]
        assert all(list(reply.content) == ["arrays", "metrics"] for reply in good)
        errors = [reply for reply in replies if reply.has_error()]
        good.sort(key=lambda reply: reply.content["metrics"]["site"])
        return super().aggregate_train(server_round, good + errors)


class Deadline:
    """The real grid, with a round's deadline at a condition and not at a time."""

    def __init__(self, grid):
        self.grid, self.get_node_ids = grid, grid.get_node_ids

    def send_and_receive(self, messages, timeout):
        import psutil

        if not messages:
            return []
        round = messages[0].content["config"]["server-round"]
        silent = [site for (when, site), fault in FAULTS.items() if when == round and fault != "raises"]
        waiting, replies = set(self.grid.push_messages(messages)), []
        while sum(reply.metadata.src_node_id != 1 for reply in replies) < len(messages) - len(silent):
            time.sleep(0.2)
            replies += self.grid.pull_messages(waiting)
            waiting -= {reply.metadata.reply_to_message_id for reply in replies}
        pids = [wait_for(f"began-{round}-{site}") for site in silent]
        note(f"over-{round}")
        while any(p.pid in pids and p.info["status"] != "zombie" for p in psutil.process_iter(["status"])):
            time.sleep(0.1)
        return replies


server = ServerApp()


@server.main()
def main(grid, context):
    sites = VARIANT.get("sites", 3)
    strategy = Ordered(min_available_nodes=sites, min_train_nodes=sites, fraction_evaluate=0)
    if VARIANT["gauged"]:
        strategy = fedgauge.flower_strategy(strategy, VARIANT["name"])
    result = strategy.start(Deadline(grid), ArrayRecord([digits.untrained()]), num_rounds=VARIANT["rounds"])
    note("weights", np.ravel(result.arrays.to_numpy_ndarrays()).tobytes().hex())
