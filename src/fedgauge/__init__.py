"""Live carbon emissions and trust scores for federated learning.

The names in ``__all__`` are the whole Python API, along with the component paths fedgauge.FlareServer and
fedgauge.FlareClient, which exist only where NVIDIA FLARE is installed. Every submodule is internal and may change.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from fedgauge.collectors.collector import Collector
    from fedgauge.collectors.frameworks.flare_job import flare_job
    from fedgauge.collectors.frameworks.flower_mod import FlowerMod
    from fedgauge.collectors.frameworks.flower_strategy import flower_strategy
    from fedgauge.errors import FedgaugeError, SettingsError
    from fedgauge.infra.rescoring import rescore
    from fedgauge.infra.results import compare, federations, report, rounds, sites

__all__ = [
    "Collector",
    "FedgaugeError",
    "FlowerMod",
    "SettingsError",
    "compare",
    "federations",
    "flare_job",
    "flower_strategy",
    "report",
    "rescore",
    "rounds",
    "sites",
]

# Loaded on first use, so that a training process pays only for what it names.
_HOMES = {
    "Collector": "fedgauge.collectors.collector",
    "FedgaugeError": "fedgauge.errors",
    "FlareClient": "fedgauge.collectors.frameworks.flare_components",
    "FlareServer": "fedgauge.collectors.frameworks.flare_components",
    "FlowerMod": "fedgauge.collectors.frameworks.flower_mod",
    "SettingsError": "fedgauge.errors",
    "flare_job": "fedgauge.collectors.frameworks.flare_job",
    "flower_strategy": "fedgauge.collectors.frameworks.flower_strategy",
    "rescore": "fedgauge.infra.rescoring",
    **dict.fromkeys(("compare", "federations", "report", "rounds", "sites"), "fedgauge.infra.results"),
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'fedgauge' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)


def __dir__() -> list[str]:
    """The names that a notebook offers after `fedgauge.`, loaded or not."""
    return sorted({*globals(), *__all__})
