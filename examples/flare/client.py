"""A site's training script, written for FLARE's Client API. It needs nothing of fedgauge."""

import sys
from pathlib import Path

import digits
import nvflare.client as flare

flare.init()
shard = Path(sys.argv[1]) / f"shard-{flare.get_site_name().removeprefix('site-')}.npz"
while flare.is_running():
    ((name, weights),) = flare.receive().params.items()
    metrics, _ = digits.evaluate(weights, shard)
    weights, samples = digits.train(weights, shard)
    meta = {"NUM_STEPS_CURRENT_ROUND": samples, "num_examples": samples, "local_epochs": digits.EPOCHS}
    flare.send(flare.FLModel(params={name: weights}, metrics=metrics, meta=meta))
