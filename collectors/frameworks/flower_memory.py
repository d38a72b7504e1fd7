"""What a Flower site remembers between messages, each of which may reach another process.

It is one record of the Context's state, which is written only when there is something to remember.
"""

from typing import Any, Literal

from pydantic import BaseModel

from fedgauge.collectors.relay.formats import KEY
from fedgauge.hardware_refs.grid import GridFigure

# Under a server that is not measured, nothing ever takes them.
_MOST_ROUNDS = 20


class SiteMemory(BaseModel):
    """The grid that the site has moved to, and each round's unreported CPU seconds and bytes of key exchange."""

    v: Literal[1] = 1
    moved_to: GridFigure | None = None
    key_exchanges: dict[int, tuple[float, int]] = {}

    @classmethod
    def of(cls, context: Any) -> "SiteMemory":
        """Read a site's memory. Raises if something else has taken its place."""
        record = getattr(context, "state", {}).get(KEY)
        return cls() if record is None else cls.model_validate_json(record["json"])

    def save(self, context: Any) -> None:
        """Write it back, or remove it if it is empty."""
        if self.moved_to or self.key_exchanges:
            from flwr.app import ConfigRecord

            context.state[KEY] = ConfigRecord({"json": self.model_dump_json()})
        elif KEY in getattr(context, "state", {}):
            del context.state[KEY]

    def add_key_exchange(self, round: int, cpu_seconds: float, sent_bytes: int) -> None:
        """Add one stage of secure aggregation to its round."""
        seconds, size = self.key_exchanges.get(round, (0.0, 0))
        self.key_exchanges[round] = (seconds + cpu_seconds, size + sent_bytes)
        self.key_exchanges = dict(list(self.key_exchanges.items())[-_MOST_ROUNDS:])
