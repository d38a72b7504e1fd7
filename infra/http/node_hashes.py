"""Hashing a node's own name, in order to find its site."""

from collections.abc import Callable

from fedgauge.collectors.identity import Pseudonyms
from fedgauge.settings import Settings


def node_hasher(federation: str, settings: Settings) -> Callable[[str], str] | None:
    """The hash that this machine's collectors give a node, or None if it has no key. Reading must not create one."""
    try:
        has_key = settings.key is not None or (settings.data_dir / "key").stat().st_size > 0
    except OSError:
        return None
    return Pseudonyms(federation, settings).node if has_key else None
