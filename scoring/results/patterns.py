"""Finding the runs that some names and shell-style patterns stand for."""

from collections.abc import Iterable, Sequence
from fnmatch import fnmatchcase

from fedgauge.errors import InputError, suggestion
from fedgauge.scoring.listing import natural
from fedgauge.scoring.results.tables import Results


def expand(results: Results, wanted: Sequence[str]) -> list[str]:
    """The names in the order given, with each pattern's matches in its place. Raises InputError if one has none.

    A stored name is never taken for a pattern, and a pattern adds no run that is there already.
    """
    if not wanted:
        raise InputError("Name the runs to compare. `fedgauge list` shows the stored ones.")
    known = [row["federation"] for row in results.federations()] if any(map(_has_wildcard, wanted)) else []
    plain = {name for name in wanted if name in known or not _has_wildcard(name)}
    names: list[str] = []
    for name in wanted:
        if name in plain:
            names.append(name)
        elif matches := _matching(name, known) or _variants(results, name, known):
            names += [match for match in matches if match not in names and match not in plain]
        else:
            hint = suggestion(name, known) or " `fedgauge list` shows the stored ones."
            raise InputError(f"No federation matches {name!r}.{hint}")
    return names


def _has_wildcard(name: str) -> bool:
    return not set("*?[").isdisjoint(name)


def _matching(pattern: str, names: Iterable[str]) -> list[str]:
    return [pattern] if pattern in names else sorted((one for one in names if fnmatchcase(one, pattern)), key=natural)


def _variants(results: Results, pattern: str, known: Sequence[str]) -> list[str]:
    """The matches of FEDERATION@NAME. Only a pattern with an @ finds variants, so that `*` never averages one in."""
    of_federations, _, of_names = pattern.rpartition("@")
    return [
        f"{federation}@{name}"
        for federation in _matching(of_federations, known)
        for name in _matching(of_names, [one["name"] for one in results.report(federation)["variants"]])
    ]
