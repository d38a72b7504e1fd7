"""The probes' process: reads a job from its parent, and prints a value, a reason and details for each probe."""

import json
import math
import os
import pickle
import sys
from collections.abc import Callable

import numpy as np

from fedgauge.collectors.probes.measures import clever, feature_importance
from fedgauge.collectors.probes.probed_model import Array, ProbedModel, load_model
from fedgauge.collectors.probes.run import ProbeError, reason_for


def _outcome(measure: Callable[[ProbedModel, Array], float], library: str, model: bytes, rows: Array) -> object:
    np.random.seed(0)
    try:
        value = measure(load_model(library, model), rows)
        if not math.isfinite(value) or value < 0:
            raise ProbeError("the result is not a usable number")
    except Exception as error:
        return None, reason_for(error), str(error)
    return value, None, None


if __name__ == "__main__":
    # A model or a library may print, and that must not land among the results.
    with os.fdopen(os.dup(1), "w") as results:
        os.dup2(2, 1)
        job = pickle.load(sys.stdin.buffer)
        json.dump({measure.__name__: _outcome(measure, *job) for measure in (clever, feature_importance)}, results)
