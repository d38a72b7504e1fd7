"""The models that a framework's server has sent in a round, and the summaries of those that have come back."""

from collections.abc import Hashable
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from fedgauge.collectors.updates.sketches import SentModel, Update


class RoundUpdates:
    """One round's updates, taken one at a time. No reply is kept, and a model that many were sent is kept once."""

    def __init__(self) -> None:
        self.summaries: dict[Hashable, Update] = {}
        self.has_hidden = self.has_clear = False
        self._awaited: dict[Hashable, SentModel] = {}
        self._latest: SentModel | None = None

    def sent(self, client: Hashable, model: object) -> None:
        """Note what a client was sent. A model that is not made of weights, such as a tree's bytes, is passed over."""
        from fedgauge.collectors.updates.sketches import SentModel

        try:
            sent = SentModel(model)
        except (TypeError, ValueError):
            return
        if all(str(layer.values.dtype) == "uint8" for layer in sent.layers):
            return
        if not (self._latest and self._latest.is_same(sent)):
            self._latest = sent
        self._awaited[client] = self._latest

    def returned(self, client: Hashable, model: object, steps: float | None) -> None:
        """Summarise a client's reply, if it is known what it was sent."""
        if sent := self._awaited.pop(client, None):
            self.summaries[client] = sent.update(model, steps)
