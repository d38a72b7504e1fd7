"""Which releases of each framework the adapters work with."""

from importlib import import_module

from packaging.version import InvalidVersion, Version

from fedgauge.errors import SettingsError

# By module: the framework's name, our extra, the oldest release that works, and the first that may not.
_SUPPORTED = {
    "flwr": ("Flower", "flower", (1, 22), (2, 0)),
    "nvflare": ("NVIDIA FLARE", "flare", (2, 9), (3, 0)),
}


def require(module: str) -> None:
    """Check that a supported release of a framework is installed, or raise SettingsError before a run can fail."""
    name, extra, oldest, limit = _SUPPORTED[module]
    fix = f"Run `pip install '.[{extra}]'` in the fedgauge checkout."
    try:
        version = str(getattr(import_module(module), "__version__", "of an unknown version"))
    except ModuleNotFoundError as error:
        if error.name != module:
            raise
        raise SettingsError(f"{name} is not installed. {fix}") from None
    try:
        # Only the release's numbers count, so that a candidate for 2.0 is 2.0.
        release = Version(version).release[:2]
    except InvalidVersion:
        release = ()
    if not oldest <= release < limit:
        supported = f"from {oldest[0]}.{oldest[1]} and below {limit[0]}.{limit[1]}"
        raise SettingsError(f"{name} {version} is installed, and fedgauge works with releases {supported}. {fix}")
