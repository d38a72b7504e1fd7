"""A client's end of the relay."""

import json
from collections.abc import Callable, Mapping
from pathlib import Path

from fedgauge.collectors.backlog import Backlog
from fedgauge.collectors.notices import warn_once
from fedgauge.collectors.relay.formats import Parcel
from fedgauge.collectors.spool import Spool
from fedgauge.errors import FedgaugeError


class RelayOutbox:
    """Stands in for an Outbox, with no thread and no connection. A batch stays until a note acknowledges it."""

    def __init__(self, data_dir: Path, federation: str, node: str) -> None:
        self._node = node
        self._backlog = Backlog(federation, Spool.for_relay(data_dir, federation, node), local=False)

    def put(self, owner: str, encode: Callable[[str, int], bytes]) -> bytes:
        # The prefix lets the server check that no client uses up the numbers of another's stream.
        return self._backlog.append(owner, lambda stream, seq: encode(f"{self._node}.{stream}", seq))

    def parcel(self) -> str:
        batches: list[str] = []
        for spool in self._backlog.spools():
            try:
                batches += [payload.decode() for _, _, payload in spool.oldest()]
            except (FedgaugeError, OSError) as error:  # what waits in memory can still go
                warn_once("spool", f"the spool cannot be read: {error}")
        return Parcel(batches=batches).model_dump_json()

    def acknowledge(self, received: Mapping[str, int]) -> None:
        for spool in self._backlog.spools():
            if received and spool.opens():
                batches = {row: json.loads(payload) for row, _, payload in spool.oldest()}
                spool.forget(
                    [row for row, batch in batches.items() if batch["seq"] <= received.get(batch["stream"], 0)]
                )

    def wake(self) -> None:
        """Nothing can leave before the next reply."""

    def flush(self, seconds: float) -> bool:
        return not any(spool.waiting() for spool in self._backlog.spools())
