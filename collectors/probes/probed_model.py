"""A classifier, in the one form that both probes need."""

import io
import pickle
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fedgauge.collectors.models import made_by
from fedgauge.collectors.probes.run import ProbeError

Array = NDArray[Any]

_STEP = 1e-4


@dataclass(frozen=True, slots=True)
class ProbedModel:
    """A classifier as the probes see it.

    `outputs` gives a column per class, and `gradient` that of one class at each row.
    """

    outputs: Callable[[Array], Array]
    gradient: Callable[[Array, int], Array] | None
    torch_module: Any = None


def load_model(library: str, packed: bytes) -> ProbedModel:
    """Unpickle a classifier. The bytes come from the training process that started this one."""
    return _from_torch(packed) if library == "torch" else _from_sklearn(pickle.loads(packed))


def _from_sklearn(model: Any) -> ProbedModel:
    final = model.steps[-1][1] if hasattr(model, "steps") else model
    if not hasattr(final, "classes_"):
        raise ProbeError("the model is not a fitted classifier")
    family = (made_by(final, "sklearn") or type(final)).__module__.split(".")[1]
    # With more than two classes a kernel SVM's scores are votes, which jump as a tree's do.
    votes = hasattr(final, "support_vectors_") and len(final.classes_) > 2
    if family in ("tree", "ensemble", "neighbors", "dummy") or votes:
        return ProbedModel(model.predict_proba if hasattr(model, "predict_proba") else model.decision_function, None)

    def outputs(x: Array) -> Array:
        if not hasattr(model, "decision_function"):
            # Centred log-probabilities are the logits, but for a shift that all classes share.
            logs = np.log(np.maximum(model.predict_proba(x), 1e-300))
            return np.array(logs - logs.mean(axis=1, keepdims=True))
        margins = model.decision_function(x).reshape(len(x), -1)
        return np.hstack([-margins / 2, margins / 2]) if margins.shape[1] == 1 else np.array(margins)

    def gradient(x: Array, label: int) -> Array:
        steps = _STEP * np.eye(x.shape[1])
        around = [outputs(np.vstack([row + steps, row - steps]))[:, label].reshape(2, -1) for row in x]
        return np.array([(ahead - behind) / (2 * _STEP) for ahead, behind in around])

    return ProbedModel(outputs, gradient)


def _from_torch(packed: bytes) -> ProbedModel:
    import torch

    model = torch.load(io.BytesIO(packed), map_location="cpu", weights_only=False).float().eval()

    def columns(x: Any) -> Any:
        margins = model(x).reshape(len(x), -1)
        return torch.cat([-margins / 2, margins / 2], dim=1) if margins.shape[1] == 1 else margins

    def outputs(x: Array) -> Array:
        return np.array(columns(torch.tensor(x, dtype=torch.float32)).tolist())

    def gradient(x: Array, label: int) -> Array:
        points = torch.tensor(x, dtype=torch.float32, requires_grad=True)
        return np.array(torch.autograd.grad(columns(points)[:, label].sum(), points)[0].numpy())

    module = torch.nn.Module()
    module.forward = columns
    return ProbedModel(outputs, gradient, module)
