"""Runs the probes in a process of their own.

Importing the Adversarial Robustness Toolbox closes the process's log files, and both libraries draw from
numpy's global generator. Inside a training job, either would change it.
"""

import io
import json
import os
import pickle
import subprocess
import sys
from dataclasses import dataclass
from importlib.util import find_spec
from typing import Any

from fedgauge.collectors.models import made_by
from fedgauge.collectors.notices import warn_once
from fedgauge.model.facts import PROBES

_ROWS = 64
_LIMIT_SECONDS = 900


class ProbeError(Exception):
    """The reason why a probe has no result. Its message holds nothing of the user's, so it may be sent."""


@dataclass(frozen=True, slots=True)
class ProbeResult:
    """One probe's value, or the reason why there is none."""

    probe: str
    value: float | None
    reason: str | None


def reason_for(error: Exception) -> str:
    """The reason to send for a failure. Another library's message may quote data, so only its type is sent."""
    return str(error) if isinstance(error, ProbeError) else f"it raised {type(error).__name__}"


def run_probes(model: Any, inputs: Any) -> list[ProbeResult]:
    """Run every probe on a copy of the model, and return a result for each. It never raises."""
    try:
        results = _in_child(model, inputs)
    except Exception as error:
        results = {probe: (None, reason_for(error), str(error)) for probe in PROBES}
    for probe, (value, _, details) in results.items():
        if value is None:
            warn_once(f"probe {probe}", f"the probe {probe} gives no evidence: {details}")
    return [ProbeResult(probe, value, reason) for probe, (value, reason, _) in results.items()]


def _in_child(model: Any, inputs: Any) -> dict[str, Any]:
    if not all(map(find_spec, ("art", "shap"))):
        raise ProbeError("the probes extra is not installed")
    job = pickle.dumps((*_packed(model), _rows(inputs)))
    # The model's class may live in the job's own modules. The job's GPUs stay the job's.
    environment = os.environ | {
        "PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path)),
        "CUDA_VISIBLE_DEVICES": "",
    }
    command = [sys.executable, "-P", "-m", "fedgauge.collectors.probes.child"]
    child = subprocess.run(
        command, input=job, env=environment, capture_output=True, timeout=_LIMIT_SECONDS, check=False
    )
    if child.returncode:
        raise ChildProcessError(child.stderr.decode(errors="replace")[-500:])
    return dict(json.loads(child.stdout))


def _packed(model: Any) -> tuple[str, bytes]:
    import cloudpickle  # unlike pickle, it carries classes that the job's main script defines

    if made_by(model, "sklearn"):
        return "sklearn", cloudpickle.dumps(model)
    if made_by(model, "torch") and hasattr(model, "parameters"):
        packed = io.BytesIO()
        sys.modules["torch"].save(model, packed, pickle_module=cloudpickle)
        return "torch", packed.getvalue()
    raise ProbeError("the model is neither a scikit-learn model nor a PyTorch module")


def _rows(inputs: Any) -> Any:
    """Evenly spaced rows, so that the same inputs give the same result."""
    import numpy as np

    if not hasattr(inputs, "shape") and not isinstance(inputs, list | tuple):
        # Reading a data loader would move its sampler on.
        raise ProbeError("the inputs must be an array, a tensor or a data frame")
    chosen = np.linspace(0, len(inputs) - 1, min(_ROWS, len(inputs))).astype(int).tolist()
    if made_by(inputs, "torch"):
        rows = np.array(inputs.detach()[chosen].cpu().double().tolist())
    else:
        rows = np.array(inputs.iloc[chosen] if hasattr(inputs, "iloc") else [inputs[i] for i in chosen], dtype=float)
    if rows.ndim < 2 or not rows.size or not np.isfinite(rows).all():
        raise ProbeError("the inputs must be rows of finite numbers")
    return rows
