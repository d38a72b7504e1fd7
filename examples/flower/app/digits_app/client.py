import digits
from flwr.app import ArrayRecord, Context, Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp

import fedgauge

app = ClientApp(mods=[fedgauge.FlowerMod()])  # fedgauge


@app.train()
def train(message: Message, context: Context) -> Message:
    (weights,) = message.content["arrays"].to_numpy_ndarrays()
    weights, samples = digits.train(weights, context.node_config["shard"])
    metrics = MetricRecord({"num-examples": samples})
    return Message(RecordDict({"arrays": ArrayRecord([weights]), "metrics": metrics}), reply_to=message)


@app.evaluate()
def evaluate(message: Message, context: Context) -> Message:
    (weights,) = message.content["arrays"].to_numpy_ndarrays()
    results, samples = digits.evaluate(weights, context.node_config["shard"])
    return Message(RecordDict({"metrics": MetricRecord(results | {"num-examples": samples})}), reply_to=message)
