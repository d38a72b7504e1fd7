"""Live carbon emissions and trust scores for federated learning.

The names in ``__all__`` are the whole Python API. Every submodule is internal and may change.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from fedgauge.collectors.collector import Collector
    from fedgauge.errors import FedgaugeError, SettingsError

__all__ = ["Collector", "FedgaugeError", "SettingsError"]

# Loaded on first use, so that a training process pays only for what it names.
_HOMES = {
    "Collector": "fedgauge.collectors.collector",
    "FedgaugeError": "fedgauge.errors",
    "SettingsError": "fedgauge.errors",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'fedgauge' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)
