"""Saying which optional install a feature needs, before its import fails."""

from importlib.util import find_spec
from typing import Literal

from fedgauge.errors import SettingsError

_MODULES = {"cluster": ("quixstreams", "influxdb_client"), "grafana": ("grafana_foundation_sdk", "grafana_api")}


def require_extra(name: Literal["cluster", "grafana"]) -> None:
    """Check that an optional install is there, or raise SettingsError with the command that adds it."""
    if not all(map(find_spec, _MODULES[name])):
        raise SettingsError(f"This needs the {name} extra: run `pip install '.[{name}]'` in the fedgauge checkout.")
