"""Federations taking turns at the scorer, so that one's long work holds up no other."""

import time
from collections import deque
from collections.abc import Callable, Mapping
from dataclasses import dataclass

from fedgauge.scoring.slices import Steps, advance, in_the_background

# A pass holds a few megabytes while it is paused. Further long ones wait for a place, and then begin again.
_MOST_PAUSED = 32


@dataclass(slots=True)
class _Pass:
    """One federation's work from a round on, and the earliest position of the notices that asked for it."""

    federation: str
    first_round: int
    position: int
    steps: Steps | None = None
    is_long: bool = False


class Turns:
    """A queue of passes over federations' changed rounds. `begin` makes one from a name and a first round.

    A new pass goes first, for one slice. If that was not enough it is a long one, and those take turns. A change that
    comes during a pass waits for the next, or a stream of late events would keep the latest rounds from being reached.
    """

    def __init__(self, begin: Callable[[str, int], Steps]) -> None:
        self._begin = begin
        self._new: dict[str, _Pass] = {}
        self._begun: dict[str, _Pass] = {}
        self._long: deque[_Pass] = deque()

    def add(self, changes: Mapping[str, int], position: int) -> None:
        """Queue a pass over each federation from its first changed round."""
        for federation, first_round in changes.items():
            self._queue(_Pass(federation, first_round, position))

    def take(self, seconds: float) -> None:
        """Work on new passes for about this long, and then as long on one of the long ones."""
        deadline = time.monotonic() + seconds
        for federation in [name for name in self._new if name not in self._begun]:
            # It is in one of the two at every moment, for the sake of other threads.
            one = self._begun[federation] = self._new[federation]
            del self._new[federation]
            if not self._advance(one, seconds):
                self._long.append(one)
                one.is_long = True
                one.steps = one.steps if len(self._long) <= _MOST_PAUSED else None
                return
            if time.monotonic() >= deadline:
                break
        if self._long:
            with in_the_background():
                if not self._advance(one := self._long.popleft(), seconds):
                    self._long.insert(_MOST_PAUSED - 1, one)

    def restart(self) -> None:
        """Have every pass that has begun start from its beginning."""
        for one in self._long:
            one.steps = None

    def drop(self, federation: str) -> None:
        """Give up all work on a federation."""
        self._new.pop(federation, None)
        if one := self._begun.pop(federation, None):
            self._long.remove(one)

    def oldest_position(self) -> int | None:
        """The position of the earliest notice whose work is not finished, or None if there is no work."""
        return min((one.position for one in (*self._new.values(), *self._begun.values())), default=None)

    def has_work(self, federation: str | None) -> bool:
        """Whether a federation has work, or with None, whether any has work that is not long. For any thread."""
        if federation is not None:
            return federation in self._new or federation in self._begun
        waiting, begun = list(self._new), self._begun.copy()
        return any(name not in begun or not begun[name].is_long for name in (*waiting, *begun))

    def _queue(self, one: _Pass) -> None:
        known = self._new.setdefault(one.federation, one)
        known.first_round, known.position = min(known.first_round, one.first_round), min(known.position, one.position)

    def _advance(self, one: _Pass, seconds: float) -> bool:
        """Work on a pass, and return whether it is finished. One that fails is queued to begin again."""
        try:
            one.steps = one.steps or self._begin(one.federation, one.first_round)
            if not advance(one.steps, seconds):
                return False
        except BaseException:
            self._queue(_Pass(one.federation, one.first_round, one.position))
            del self._begun[one.federation]
            raise
        del self._begun[one.federation]
        return True
