"""Errors whose message is written for the user, and the wording they share."""

from collections.abc import Iterable


class FedgaugeError(Exception):
    """Base of every error that fedgauge raises on purpose."""


class InputError(FedgaugeError, ValueError):
    """A file, name or value from the user cannot be used as it is."""


class SettingsError(InputError):
    """A setting is wrong. The message names it and the fix."""


class UnknownFederationError(InputError):
    """No events have been stored under this federation name."""

    def __init__(self, federation: str, known: Iterable[str]) -> None:
        hint = suggestion(federation, known) or " `fedgauge list` shows the stored ones."
        super().__init__(f"No federation is named {federation!r}.{hint}")


class FormatError(FedgaugeError):
    """Stored data has a format version that this release does not know."""

    def __init__(self, what: str, found: object, known: int) -> None:
        super().__init__(
            f"{what} has format version {found}, and this release reads version {known}. "
            "Upgrade fedgauge; the data has not been changed."
        )


class UnavailableError(FedgaugeError):
    """A server or store did not do what was asked. Trying again later is safe."""


def suggestion(word: str, choices: Iterable[str]) -> str:
    """A sentence, with a leading space, that offers the nearest choice; empty if none is near."""
    from difflib import get_close_matches  # a collector with correct settings never needs it

    by_fold = {choice.casefold(): choice for choice in choices}
    near = get_close_matches(word.casefold(), by_fold, n=1)
    return f" Did you mean {by_fold[near[0]]!r}?" if near else ""
