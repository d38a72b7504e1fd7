"""The same app in Flower's legacy API."""

import digits
from flwr.client import NumPyClient
from flwr.clientapp import ClientApp
from flwr.common import ndarrays_to_parameters
from flwr.server import ServerAppComponents, ServerConfig
from flwr.server.strategy import FedProx
from flwr.serverapp import ServerApp
from trial import MODS, VARIANT, misbehave, note, size

import fedgauge


class Site(NumPyClient):
    def __init__(self, config):
        self.site, self.shard = config["site"], config["shard"]

    def fit(self, parameters, config):
        assert set(config) == {"round", "proximal_mu"}
        weights, samples = digits.train(*parameters, self.shard)
        misbehave(config["round"], self.site)
        return [weights], samples, {}

    def evaluate(self, parameters, config):
        results, samples = digits.evaluate(*parameters, self.shard)
        note(f"accuracy-{self.site}", results["accuracy"])
        return results["loss"], samples, {"accuracy": results["accuracy"]}


def counting(message, context, call_next):
    which = f"{message.metadata.group_id}-{context.node_config['site']}-{message.metadata.message_type}"
    note(f"down-{which}", size(message.content))
    reply = call_next(message, context)
    note(f"up-{which}", size(reply.content))
    return reply


def no_metrics(results):
    assert all(metrics == {} for _, metrics in results)
    return {}


def components(context):
    strategy = FedProx(
        proximal_mu=0.1,
        min_available_clients=3,
        min_fit_clients=3,
        initial_parameters=ndarrays_to_parameters([digits.untrained()]),
        on_fit_config_fn=lambda round: {"round": round},
        fit_metrics_aggregation_fn=no_metrics,
    )
    strategy = fedgauge.flower_strategy(strategy, VARIANT["name"])
    return ServerAppComponents(strategy=strategy, config=ServerConfig(num_rounds=VARIANT["rounds"]))


client = ClientApp(lambda context: Site(context.node_config).to_client(), mods=[*MODS, counting])
server = ServerApp(server_fn=components)
