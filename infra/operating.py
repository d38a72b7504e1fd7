"""What an operator tells a federation. It goes through the event log, so it is stored and replayed like any event."""

import json
import secrets
from datetime import UTC, datetime
from typing import Any

from fedgauge.model.values import WIRE_VERSION
from fedgauge.scoring.scoreboard import Scoreboard
from fedgauge.transports.transport import Record, Transport


def send_event(log: Transport, federation: str, event: dict[str, Any]) -> None:
    """Send one event in a batch of its own."""
    batch = {"v": WIRE_VERSION, "federation": federation, "node": "operator", "role": "server"}
    batch |= {"stream": secrets.token_hex(8), "seq": 1, "events": [event]}
    log.send([Record(federation, json.dumps(batch).encode())])


def accept(log: Transport, board: Scoreboard, federation: str, incident: str) -> dict[str, Any]:
    """Take a standing incident as the new normal, and return a receipt. Raises InputError if there is no such one."""
    round = board.acceptance_round(federation, incident)
    event = {"type": "accept", "at": datetime.now(UTC).isoformat(), "round": round, "incident": incident}
    send_event(log, federation, event)
    return {"federation": federation, "incident": incident, "round": round}
