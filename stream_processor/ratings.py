"""The efficiency ratings of the processors that a site used."""

from fedgauge.hardware_refs.processors import Catalogue
from fedgauge.model.events import Hardware
from fedgauge.model.layouts import Rated
from fedgauge.stream_processor.state import State


class Ratings:
    """A cache of a catalogue's answers, for the length of one commit."""

    def __init__(self, catalogue: Catalogue, state: State) -> None:
        self._catalogue, self._state = catalogue, state
        self._known: dict[tuple[object, ...], tuple[Rated]] = {}

    def used(self, hardware: Hardware) -> tuple[Rated, ...]:
        """The processors that a hardware event says were used, each with its rating."""
        used: tuple[Rated, ...] = ()
        for one in hardware.processors:
            if one.used:
                key = (one.kind, one.name, one.mark_per_watt, one.mark_source)
                if (rated := self._known.get(key)) is None:
                    found = self._catalogue.reconciled(one)
                    self._state.weight += 1  # a new name takes a search, and one batch can hold thousands
                    rated = self._known[key] = ((one.kind, one.name, found.source, found.mark_per_watt or 0.0),)
                used += rated
        return used
