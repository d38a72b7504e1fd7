"""Sharing equal immutable values between sites, of which there may be 100,000."""

from collections.abc import Hashable
from functools import lru_cache
from typing import Any, TypeVar

T = TypeVar("T", bound=Hashable)


@lru_cache(maxsize=4096, typed=True)
def _first_equal(value: Any) -> Any:
    return value


def shared(value: T) -> T:
    """An equal value that may be in use already."""
    found: T = _first_equal(value)
    return found
