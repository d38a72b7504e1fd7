"""A model's kind and size, read from its attributes, without importing the library that made it."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

# In a state dict, batch normalisation's statistics lie among the parameters.
BUFFERS = ("running_mean", "running_var", "num_batches_tracked")
_KIND_OF_LOSS = {"log_loss": "LogisticRegression", "hinge": "SVM", "squared_error": "LinearRegression"}
# The first group that an estimator has is what it has learned.
_LEARNED = (
    ("coefs_", "intercepts_"),
    ("coef_", "intercept_"),
    ("support_vectors_", "dual_coef_", "intercept_"),
    ("theta_", "var_", "class_prior_"),
    ("feature_log_prob_", "class_log_prior_"),
    ("means_", "rotations_", "scalings_", "priors_"),
    ("cluster_centers_",),
)


@dataclass(frozen=True, slots=True)
class ModelFacts:
    """A model's kind, and its size in scalars. None is what cannot be told."""

    kind: str | None
    parameters: int | None
    trainable: int | None


def made_by(value: object, library: str) -> type | None:
    """The value's nearest class from a library. A user's own subclass may have a telling name."""
    return next((kind for kind in type(value).__mro__ if kind.__module__.partition(".")[0] == library), None)


def describe_model(model: Any) -> ModelFacts:
    """Read a model's kind and size. Raises TypeError if it is of no known library and holds no arrays."""
    if estimator := made_by(model, "sklearn"):
        if hasattr(model, "steps"):
            return describe_model(model.steps[-1][1])
        size = _learned(model)
        sgd = _KIND_OF_LOSS.get(getattr(model, "loss", "")) if estimator.__name__.startswith("SGD") else None
        return ModelFacts(sgd or estimator.__name__, size, size)
    if made_by(model, "torch") and hasattr(model, "parameters"):
        tensors = list(model.parameters())
        return ModelFacts(_network(tensors), _size(tensors), _size([one for one in tensors if one.requires_grad]))

    arrays = list(_arrays(model))
    if not arrays:
        raise TypeError("pass a scikit-learn model, a PyTorch module or state dict, or numpy arrays")
    if not all(made_by(array, "torch") for array in arrays):
        return ModelFacts(None, _size(arrays), _size(arrays))
    # Tied weights appear under each of their names.
    distinct = list({(tensor.data_ptr() or id(tensor), tensor.shape): tensor for tensor in arrays}.values())
    return ModelFacts(_network(distinct), _size(distinct), _size(distinct))


def learned_arrays(estimator: Any) -> list[Any] | None:
    """What a scikit-learn estimator has learned, or None if it does not keep that in arrays."""
    for names in _LEARNED:
        if all(hasattr(estimator, name) for name in names):
            if not getattr(estimator, "fit_intercept", True):
                names = names[:1]
            return [getattr(estimator, name) for name in names]
    return None


def _arrays(value: Any) -> Iterator[Any]:
    if hasattr(value, "shape"):
        yield value
    elif isinstance(value, Mapping):
        yield from _arrays([inner for name, inner in value.items() if not str(name).endswith(BUFFERS)])
    elif isinstance(value, list | tuple):
        for inner in value:
            yield from _arrays(inner)


def _size(arrays: list[Any]) -> int:
    return sum(int(math.prod(array.shape)) for array in arrays)


def _network(tensors: list[Any]) -> str | None:
    """A single layer may be any of several linear models."""
    ranks = [len(tensor.shape) for tensor in tensors]
    return "CNN" if max(ranks, default=0) >= 4 else "NeuralNetwork" if sum(rank >= 2 for rank in ranks) > 1 else None


def _learned(estimator: Any) -> int | None:
    """A tree counts its nodes, and a neighbours model the values that it stores."""
    if hasattr(estimator, "tree_"):
        return int(estimator.tree_.node_count)
    if hasattr(estimator, "estimators_"):
        members = estimator.estimators_
        sizes = [_learned(member) for member in getattr(members, "flat", members)]
        return None if None in sizes else sum(size or 0 for size in sizes)
    if hasattr(estimator, "n_samples_fit_"):
        return int(estimator.n_samples_fit_ * estimator.n_features_in_)
    learned = learned_arrays(estimator)
    return None if learned is None else _size(list(_arrays(learned)))
