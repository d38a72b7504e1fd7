"""Putting methods on a Flower strategy, by giving it a subclass that no copy or checkpoint keeps."""

import copyreg
from collections.abc import Callable, Mapping
from typing import Any


def plain_class(strategy: Any) -> Any:
    """The class that the strategy was made with."""
    return vars(type(strategy)).get("_fedgauge_plain", type(strategy))


def restore(strategy: Any) -> None:
    """Take away all that `extend` has added."""
    object.__setattr__(strategy, "__class__", plain_class(strategy))


def extend(strategy: Any, methods: Mapping[str, Callable[..., Any]], *later_bases: type) -> None:
    """Override methods of this one object. A proxy would miss the calls that it makes on itself, as `start` does."""
    plain = plain_class(strategy)

    def reduce(self: Any, protocol: Any) -> Any:
        """A checkpoint or a copy holds the plain strategy."""
        make, given, *state = plain.__reduce_ex__(self, max(2, protocol))
        if make is copyreg.__newobj__:  # type: ignore[attr-defined]
            make = plain.__new__
        return (make, tuple(plain if value is type(self) else value for value in given), *state)

    extras = {"__slots__": (), "__module__": __name__, "__reduce_ex__": reduce, "_fedgauge_plain": plain}
    extended = type(plain.__name__, (type(strategy), *later_bases), {**methods, **extras})
    object.__setattr__(strategy, "__class__", extended)
