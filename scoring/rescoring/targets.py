"""Which sites or regions a change is meant for."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache

from fedgauge.errors import SettingsError, suggestion
from fedgauge.hardware_refs.places import Place, find_place, listed_place
from fedgauge.model.rows import PartRow
from fedgauge.model.site_round import SiteRound

_SITE, _REGION, _COUNTRY, _ROLE, _ALL = range(5)
_ROLES = {"clients": ("client", "peer"), "server": ("server",)}
_LISTED = 12


@cache
def _place(text: str, find: Callable[[str], Place | None]) -> Place | None:
    with suppress(SettingsError):
        # A town does not name all the sites of the country that stands in for it.
        if (place := find(text)) and not place.stands_in:
            return place
    return None


class Targets:
    """Matches the names that a user gave with sites, regions and roles.

    Where several fit, the narrowest wins, so the order of changes does not matter. `pseudonym` gives the hash under
    which a site of that name would have reported.
    """

    def __init__(self, names: Sequence[str], sites: Sequence[PartRow], pseudonym: Callable[[str], str]) -> None:
        self._names = names
        self._sites = sites
        self._keys = [
            {part.key for part in sites if part.site and {part.site.name, part.site.node} & {name, hashed}}
            for name in names
            for hashed in [pseudonym(name)]
        ]
        self._named = set().union(*self._keys)
        self._choose = cache(self._narrowest)
        self._regions: set[str] = set()

    def chosen(self, work: SiteRound, region: str) -> int | None:
        """The position of the name that applies to a site's work in a region, if any does."""
        return self._choose(work.key if self._named and work.key in self._named else None, work.role, region)

    def unmatched(self, name: str) -> str:
        """The message for a name that fitted nothing."""
        regions = sorted(self._regions)
        shown = [part.site.name for part in self._sites if part.site and part.site.name]
        listed = ", ".join(regions[:_LISTED]) + (", …" if len(regions) > _LISTED else "")
        return (
            f"no site is left that {name!r} names.{suggestion(name, [*regions, *shown])} Name a site, `clients`, "
            f"`server`, `all`, or a region{f' ({listed})' if regions else ''}."
        )

    def _narrowest(self, key: str | None, role: str, region: str) -> int | None:
        self._regions.add(region)
        fits = [
            (width, index)
            for index, name in enumerate(self._names)
            if (width := _SITE if key in self._keys[index] else _width(name, role, region)) is not None
        ]
        return min(fits)[1] if fits else None


def _width(name: str, role: str, region: str) -> int | None:
    word = name.casefold()
    if word == "all":
        return _ALL
    if word in _ROLES:
        return _ROLE if role in _ROLES[word] else None
    if word == region.casefold():
        return _REGION
    # A stored region is a code, or else a site's own label.
    wanted, found = _place(name, find_place), _place(region, listed_place)
    if wanted and found and wanted.region in (found.region, found.country):
        return _REGION if wanted.region == found.region else _COUNTRY
    return None
