"""Telling whether a controller of NVIDIA FLARE averages the updates with FLARE's own code."""

from typing import Any

from fedgauge.collectors.models import made_by

_AVERAGERS = (
    "InTimeAccumulateWeightedAggregator",
    "AccumulateWeightedAggregator",
    "HEInTimeAccumulateWeightedAggregator",
)


def averages(controller: Any) -> bool:
    """Whether the round that is being aggregated is known to be averaged. FLARE brings no robust rule."""
    if (aggregator := getattr(controller, "aggregator", None)) is not None:
        is_averager = getattr(made_by(aggregator, "nvflare"), "__name__", None) in _AVERAGERS
        return is_averager and _are_stock(aggregator, "accept", "aggregate")
    # FedAvg's own `run` makes this helper, and adds each update to it.
    if getattr(controller, "_aggr_helper", None) is not None:
        return _are_stock(controller, "_aggregate_one_result", "_get_aggregated_result")
    # Any other `run` could hand `aggregate` a function of its own.
    is_averager = getattr(made_by(controller, "nvflare"), "__name__", None) in ("Scaffold", "FedOpt")
    return is_averager and _are_stock(controller, "run", "aggregate", "aggregate_fn")


def _are_stock(component: Any, *methods: str) -> bool:
    written_in = (getattr(getattr(component, name, None), "__globals__", {}).get("__name__", "") for name in methods)
    return all(module.startswith("nvflare.") for module in written_in)
