"""CLEVER through the Adversarial Robustness Toolbox, and feature importance through SHAP."""

from types import SimpleNamespace

import numpy as np

from fedgauge.collectors.probes.probed_model import Array, ProbedModel
from fedgauge.collectors.probes.run import ProbeError

# The top of the scale in the thesis's appendix A.2. CLEVER cannot exceed its radius.
_RADIUS = 4.0
_CLEVER_ROWS = 8
_RIVALS = 9
_SHAP_ROWS = 32
_BACKGROUND_ROWS = 8


def clever(model: ProbedModel, rows: Array) -> float:
    """The mean, over some rows, of the estimated L2 distance to the nearest change of prediction."""
    if model.gradient is None:
        raise ProbeError("CLEVER needs gradients, and this kind of model has none")
    from art.metrics import clever_t

    classifier = SimpleNamespace(predict=model.outputs, class_gradient=model.gradient, clip_values=None)
    distances = []
    for row in _spread(rows, _CLEVER_ROWS):
        ranked = np.argsort(-model.outputs(row[None])[0], kind="stable")
        estimates = [
            clever_t(classifier, row, int(rival), nb_batches=20, batch_size=10, radius=_RADIUS, norm=2)
            for rival in ranked[1 : 1 + _RIVALS]
        ]
        if not np.any(model.gradient(row[None], int(ranked[0]))):
            raise ProbeError("the model's output does not depend on its input")
        distances.append(np.min(estimates))
    return float(np.mean(distances))


def feature_importance(model: ProbedModel, rows: Array) -> float:
    """The standard deviation over the mean of the features' importances, which are their mean absolute SHAP values."""
    import shap

    explained = _spread(rows, _SHAP_ROWS)
    if model.torch_module is not None:
        import torch

        baseline, points = (torch.tensor(x, dtype=torch.float32) for x in (rows.mean(0, keepdims=True), explained))
        values = shap.GradientExplainer(model.torch_module, baseline).shap_values(points, nsamples=20)
    else:
        # Between the branches of a tree, the mean of the rows is no typical row.
        background = rows.mean(0, keepdims=True) if model.gradient else _spread(rows, _BACKGROUND_ROWS)
        explainer = shap.KernelExplainer(model.outputs, background)
        values = explainer.shap_values(explained, nsamples=4 * rows.shape[1] + 256, l1_reg=False, silent=True)
    importances = np.abs(np.array(values)).reshape(len(explained), rows[0].size, -1).mean(axis=(0, 2))
    if not importances.mean() > 1e-12:
        raise ProbeError("no feature has any importance on these inputs")
    return float(importances.std() / importances.mean())


def _spread(rows: Array, most: int) -> Array:
    return np.array(rows[np.linspace(0, len(rows) - 1, min(most, len(rows))).astype(int)])
