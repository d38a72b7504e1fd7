"""What a token may read, and which tokens each route is open to."""

from collections.abc import Callable
from dataclasses import dataclass
from enum import IntEnum
from typing import Any, TypeVar

_Route = TypeVar("_Route", bound=Callable[..., Any])


class Reach(IntEnum):
    """How much a request may read. Each includes those before it."""

    NOTHING = 0
    SITE = 1
    FEDERATION = 2
    EVERYTHING = 3


@dataclass(frozen=True, slots=True)
class Scope:
    """What a token may read: everything, one federation, or one site's statement in it."""

    federation: str | None = None
    site: str | None = None

    @property
    def reach(self) -> Reach:
        """The kind of scope that this is."""
        if self.federation is None:
            return Reach.EVERYTHING
        return Reach.FEDERATION if self.site is None else Reach.SITE

    def covers(self, federation: str) -> bool:
        """Whether all of this federation may be read."""
        return self.site is None and self.federation in (None, federation)

    @property
    def refusal(self) -> str:
        """What a limited token is told when it asks for more. It is the same whatever was asked for."""
        if self.site is None:
            return f"This token reads only the federation {self.federation!r}."
        return f"This token reads only the statement of the site {self.site!r} in the federation {self.federation!r}."


def open_to(reach: Reach) -> Callable[[_Route], _Route]:
    """Open a route to requests of this reach or more. It must then show each only what its scope holds."""

    def mark(route: _Route) -> _Route:
        vars(route)["reach"] = reach
        return route

    return mark


def reach_needed(route: object) -> Reach:
    """The least reach that may call a route. One that nobody has opened is closed to every limited token."""
    return getattr(route, "reach", Reach.EVERYTHING)
