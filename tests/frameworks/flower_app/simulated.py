"""Two Flower apps for the simulation runtime: one of the Message API, and a legacy one under SecAgg+.

Their sites leave what they see in the folder that SEEN names.
"""

import json
import os
import time
from pathlib import Path

import numpy as np
from flwr.app import ArrayRecord, Message, MetricRecord, RecordDict
from flwr.client import NumPyClient
from flwr.client.mod import secaggplus_mod
from flwr.clientapp import ClientApp
from flwr.common import ndarrays_to_parameters
from flwr.server import LegacyContext, ServerConfig
from flwr.server import strategy as legacy
from flwr.server.workflow import DefaultWorkflow, SecAggPlusWorkflow
from flwr.serverapp import ServerApp
from flwr.serverapp.strategy import FedAvg

import fedgauge

CLIENTS = 6
SEEN = Path(os.environ["SEEN"])
OWN = {int(partition): own for partition, own in json.loads((SEEN / "own.json").read_text()).items()}
MODEL = [np.zeros((30, 4))]


def watching(message, context, call_next):
    """Records each message. The first waits for a second, so that two actors are sure to work at the same time."""
    started = time.monotonic()
    (SEEN / f"actor-{os.getpid()}").touch()
    while len(list(SEEN.glob("actor-*"))) < 2:
        time.sleep(0.05)
    stage = message.content.config_records.get("secaggplus_configs", {}).get("stage", message.metadata.message_type)
    reply = call_next(message, context)
    time.sleep(0.05)
    seen = {"partition": context.node_config["partition-id"], "actor": os.getpid(), "stage": stage}
    seen |= {"bytes": sum(one.count_bytes() for one in reply.content.values()), "seconds": time.monotonic() - started}
    (SEEN / f"message-{os.getpid()}-{time.monotonic_ns()}").write_text(json.dumps(seen))
    return reply


mod = fedgauge.FlowerMod(sites=lambda context: OWN[context.node_config["partition-id"]])
client = ClientApp(mods=[mod, watching])


@client.train()
def train(message, context):
    if (context.node_config["partition-id"], message.content["config"]["server-round"]) == (3, 2):
        mod.collector.move("ZA", g_per_kwh=900)
    arrays = ArrayRecord([message.content["arrays"].to_numpy_ndarrays()[0] + step(context)])
    return Message(RecordDict({"arrays": arrays, "metrics": MetricRecord({"num-examples": 10})}), reply_to=message)


@client.evaluate()
def evaluate(message, context):
    results = MetricRecord({"num-examples": 10, "accuracy": 0.75, "test_logloss": 0.5})
    return Message(RecordDict({"metrics": results}), reply_to=message)


def step(context):
    return np.random.default_rng(context.node_config["partition-id"]).normal(0, 0.1, MODEL[0].shape)


server = ServerApp()


@server.main()
def main(grid, context):
    strategy = FedAvg(min_available_nodes=CLIENTS, min_train_nodes=CLIENTS, min_evaluate_nodes=CLIENTS)
    result = fedgauge.flower_strategy(strategy, "simulated").start(grid, ArrayRecord(MODEL), num_rounds=4)
    np.save(SEEN / "weights", result.arrays.to_numpy_ndarrays()[0])


class Site(NumPyClient):
    def __init__(self, context):
        self.step = step(context)

    def fit(self, parameters, config):
        return [parameters[0] + self.step], 1000, {}

    def evaluate(self, parameters, config):
        return 0.5, 10, {"accuracy": 0.75}


direct = fedgauge.FlowerMod(relay=False, sites=lambda context: OWN[context.node_config["partition-id"]])
secure_client = ClientApp(lambda context: Site(context).to_client(), mods=[direct, watching, secaggplus_mod])
secure_server = ServerApp()


@secure_server.main()
def secure_main(grid, context):
    everyone = dict.fromkeys(("min_available_clients", "min_fit_clients", "min_evaluate_clients"), CLIENTS)
    strategy = legacy.FedAvg(initial_parameters=ndarrays_to_parameters(MODEL), **everyone)
    context = LegacyContext(context, ServerConfig(num_rounds=2), fedgauge.flower_strategy(strategy, "secure"))
    DefaultWorkflow(SecAggPlusWorkflow(3, 2))(grid, context)
    np.save(SEEN / "weights", context.state.array_records["parameters"].to_numpy_ndarrays()[0])
