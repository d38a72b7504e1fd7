"""Finding the one site that a statement is asked for."""

from collections.abc import Callable, Sequence

from fedgauge.errors import InputError, suggestion
from fedgauge.model.rows import PartRow
from fedgauge.text import brief

_LISTED = 12


class UnknownSiteError(InputError):
    """A name fits no site, or several. The message names other sites."""


def shown_name(part: PartRow) -> str:
    """A site's name if it shows one, or else its hash."""
    return (part.site.name or part.site.node) if part.site else part.key


def find_site(name: str, sites: Sequence[PartRow], pseudonym: Callable[[str], str] | None = None) -> PartRow:
    """The site that a name stands for: its key, its hash, the name behind that hash, its shown name, or `server`.

    They are tried in that order, so no site can take another's place by the name that it shows.
    """
    hashed = pseudonym(name) if pseudonym else None
    known = [(part, part.site) for part in sites if part.site]
    candidates = (
        (part for part, _ in known if part.key == name),
        (part for part, site in known if site.node == name),
        (part for part, site in known if site.node == hashed),
        (part for part, site in known if site.name == name),
        (part for part, site in known if site.role == name == "server"),
    )
    for fitting in map(list, candidates):
        # Without a shared key, a server's selection makes a second site of the same name, which never reports.
        found = [part for part in fitting if has_reported(part)]
        if len(found) > 1:
            raise UnknownSiteError(f"{brief(name)} fits several sites. Choose one: {_listed([p.key for p in found])}.")
        if found:
            return found[0]
    names = sorted(shown_name(part) for part in sites if has_reported(part))
    raise UnknownSiteError(
        f"No site named {brief(name)} has reported.{suggestion(name, names)} The sites are {_listed(names)}. "
        "One that does not show its name goes by its hash, or by its name where FEDGAUGE_KEY is the key that it used."
    )


def has_reported(part: PartRow) -> bool:
    """Whether a site has sent anything of its own work, and was not only selected."""
    return "client_rounds" in part.sums or "server_rounds" in part.sums


def _listed(names: Sequence[str]) -> str:
    more = f" and {len(names) - _LISTED:,} more" if len(names) > _LISTED else ""
    return (", ".join(names[:_LISTED]) or "none") + more
