"""Telling which of Flower's own aggregation methods made a round's model, through wrappers and subclasses."""

import functools
import inspect
from collections.abc import Callable, Collection
from typing import Any, NamedTuple

from fedgauge.collectors.frameworks.flower_classes import extend, plain_class, restore
from fedgauge.collectors.frameworks.flower_plan import layers
from fedgauge.collectors.frameworks.flower_records import good_replies, serialised
from fedgauge.collectors.notices import contained, logged_only

PRIVACY_WRAPPERS = ("DifferentialPrivacy", "DPFedAvg")


class Step(NamedTuple):
    """One of Flower's own aggregation methods: the strategy that ran it, and the name of the class that defines it."""

    strategy: Any
    name: str


class _Call(NamedTuple):
    replies: list[int]  # their identities, in no order of arrival
    model: list[bytes] | None


class AggregationWatch:
    """Watches the aggregation of a strategy and of those that it wraps.

    An override is passed over if it hands the very replies that it got to Flower's method, and returns that method's
    model, as one does that logs or saves checkpoints. Where nothing is overridden, nothing needs watching.
    """

    def __init__(self, strategy: Any, method: str) -> None:
        self._strategy, self._method = strategy, method
        # By a layer's identity, and whether the method was Flower's.
        self._calls: dict[tuple[int, bool], _Call] = {}

    def attach(self) -> None:
        """Start watching, if any layer overrides the method."""
        if all(map(self._is_stock, found := layers(self._strategy))):
            return
        for layer in found:
            restore(layer)
            stock, is_stock, below = self._stock_class(layer), self._is_stock(layer), []
            if stock and not is_stock:
                # This class comes between the override and Flower's, so it is what `super()` finds.
                methods = {self._method: self._watched(stock, is_stock=True), "__slots__": (), "__module__": __name__}
                below.append(type(stock.__name__, (stock,), methods))
            extend(layer, {self._method: self._watched(type(layer), is_stock=is_stock)}, *below)

    def take_steps(self) -> list[Step]:
        """The methods behind the latest model: any privacy wrappers, then the rule. Empty if that cannot be told."""
        calls, self._calls = self._calls, {}
        steps, handed_on = [], None
        for layer in layers(self._strategy):
            stock, is_stock = self._stock_class(layer), self._is_stock(layer)
            call = calls.get((id(layer), is_stock))
            if self._method in vars(layer) or (handed_on and call != handed_on) or not (is_stock or call):
                return []
            if stock and (is_stock or calls.get((id(layer), True)) == call):
                steps.append(Step(layer, stock.__name__))
                if not stock.__name__.startswith(PRIVACY_WRAPPERS):
                    return steps
                handed_on = None
            else:
                handed_on = call
        return []

    def _stock_class(self, layer: Any) -> type | None:
        """The nearest of Flower's classes that has written the method."""
        for kind in plain_class(layer).__mro__:
            function = vars(kind).get(self._method)
            # Unlike `__module__`, a function's globals are not copied to one that wraps it.
            written_in = getattr(function, "__globals__", {}).get("__name__", "")
            if written_in == kind.__module__ and written_in.startswith("flwr."):
                return None if getattr(function, "__isabstractmethod__", False) else kind
        return None

    def _is_stock(self, layer: Any) -> bool:
        nearest = next((kind for kind in plain_class(layer).__mro__ if self._method in vars(kind)), None)
        return nearest is not None and nearest is self._stock_class(layer)

    def _watched(self, kind: type, *, is_stock: bool) -> Callable[..., Any]:
        @functools.wraps(getattr(kind, self._method))
        def call(layer: Any, /, *given: Any, **named: Any) -> Any:
            replies = given[1] if len(given) > 1 else named.get("replies", named.get("results"))
            identities = None
            with logged_only(), contained("watching the aggregation"):
                # An iterator that we had read would reach the method empty.
                if isinstance(replies, Collection):
                    identities = sorted(map(id, good_replies(replies)))
            outcome = inspect.getattr_static(kind, self._method).__get__(layer, kind)(*given, **named)
            with logged_only(), contained("watching the aggregation"):
                if identities is not None:
                    self._calls[id(layer), is_stock] = _Call(identities, serialised(outcome[0]))
            return outcome

        return call
