"""What an importer is told about files that are still being written, and how it says that it must wait."""

from dataclasses import dataclass

from fedgauge.errors import InputError


@dataclass(frozen=True, slots=True)
class Growth:
    """The state of followed files, beyond what they hold."""

    is_quiet: bool = False  # none has changed for a while
    is_last_look: bool = False  # the user has ended the following
    has_waited: bool = False  # a file that is due at once has been waited for, and has not come
    streams: frozenset[tuple[str, str]] = frozenset()  # those that this follower has sent to, each with its federation


class NotYetError(InputError):
    """Nothing can be imported until more is written. The message names what is waited for."""


class OverdueError(NotYetError):
    """A file is missing that a run writes at once, if it writes it at all. `Growth.has_waited` does without it."""


class AnotherRunError(InputError):
    """The files hold another run than the one that a federation has."""

    def __init__(self, message: str, federation: str) -> None:
        super().__init__(message)
        self.federation = federation
