"""The server's half of the Flower adapter: putting hooks on a strategy."""

import functools
import inspect
import threading
from collections.abc import Callable
from typing import Any, TypeVar

from fedgauge.collectors.collector import Collector
from fedgauge.collectors.frameworks.coordinator import Coordinator
from fedgauge.collectors.frameworks.flower_classes import extend, restore
from fedgauge.collectors.frameworks.flower_hooks import Hooks, LegacyHooks, MessageHooks
from fedgauge.collectors.frameworks.flower_plan import algorithm
from fedgauge.collectors.frameworks.versions import require
from fedgauge.collectors.notices import contained
from fedgauge.errors import SettingsError

_Strategy = TypeVar("_Strategy")


def flower_strategy(strategy: _Strategy, federation: str | Collector) -> _Strategy:
    """Measure a strategy of Flower's Message API or of its legacy API, and publish what the clients relay.

    Returns the same object, which behaves as before. Wrap last, outside any wrapper for differential privacy.
    Wrong settings raise SettingsError here, as does an unsupported Flower. After that nothing of ours raises.

    Args:
        strategy: Any strategy.
        federation: The name of this training run, or a Collector with ``role="server"``.
    """
    require("flwr")
    if isinstance(strategy, type) or not any(hasattr(strategy, name) for name in ("aggregate_train", "aggregate_fit")):
        raise SettingsError(f"strategy: give a Flower strategy, such as FedAvg() (got {strategy!r:.80}).")
    coordinator = Coordinator(federation)
    restore(strategy)
    hooks = (MessageHooks if hasattr(strategy, "aggregate_train") else LegacyHooks)(strategy, coordinator)
    with contained("Flower strategy"):
        hooks.watch.attach()
    extend(strategy, _hooked(type(strategy), hooks))
    with contained("Flower strategy"):
        coordinator.state(1, algorithm=algorithm(strategy))
    return strategy


def _hooked(plain: Any, hooks: Hooks) -> dict[str, Callable[..., Any]]:
    inside = threading.local()

    def method(name: str) -> Callable[..., Any]:
        original, hook = getattr(plain, name), getattr(hooks, name)
        signature = inspect.signature(hook)

        @functools.wraps(original)
        def call(self: Any, *given: Any, **named: Any) -> Any:
            proceed = inspect.getattr_static(plain, name).__get__(self)
            # A strategy may build its evaluation messages with its own `configure_train`.
            if getattr(inside, "step", False) or not _accepts(signature, proceed, *given, **named):
                return proceed(*given, **named)
            inside.step = name != "start"
            try:
                return hook(proceed, *given, **named)
            except BaseException:
                hooks.broken = True
                raise
            finally:
                inside.step = False

        return call

    return {name: method(name) for name in hooks.METHODS if hasattr(plain, name)}


def _accepts(signature: inspect.Signature, /, *given: Any, **named: Any) -> bool:
    try:
        signature.bind(*given, **named)
    except TypeError:
        return False
    return True
