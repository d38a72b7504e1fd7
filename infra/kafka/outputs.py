"""What the processor sends outside its transactions: rows, dead letters and notices. A replay sends them again."""

import json
from collections.abc import Sequence

from fedgauge.infra.influx.series import InfluxSeries
from fedgauge.infra.kafka.rewrites import UncommittedRows
from fedgauge.infra.kafka.turns import Turn
from fedgauge.model.rows import AggregateRow, RejectedRow
from fedgauge.settings import Settings
from fedgauge.stream_processor.commit import first_changed
from fedgauge.transports.kafka import KafkaTransport
from fedgauge.transports.transport import Record


class Outputs:
    """The series store, and the topics that the processor writes to."""

    def __init__(self, settings: Settings, series: InfluxSeries, uncommitted: UncommittedRows) -> None:
        self.series, self.uncommitted = series, uncommitted
        self.events = KafkaTransport(settings, "events")
        self._changes, self._rejected = KafkaTransport(settings, "changes"), KafkaTransport(settings, "rejected")

    def commit(self, turn: Turn, rows: Sequence[AggregateRow], *, announce: bool = True) -> None:
        """Store rows, and then commit the turn. With `announce`, dead letters and notices go to their topics."""
        self.uncommitted.writing(rows)
        if rows:
            turn.wait_for(lambda: self._store(rows) if announce else self.series.write(rows))
        turn.commit()
        self.uncommitted.committed()

    def notify(self, federation: str, **details: object) -> None:
        """Tell the scoring service that all of a federation has changed."""
        self._changes.send([_notice(federation, 1, **details)])

    def close(self) -> None:
        """Close the connections to the topics."""
        for topic in (self.events, self._changes, self._rejected):
            topic.close()

    def _store(self, rows: Sequence[AggregateRow]) -> None:
        if dead := [row for row in rows if type(row) is RejectedRow]:
            self._rejected.send([Record(row.federation, row.payload, {"reason": row.reason}) for row in dead])
        self.series.write(rows)
        # After the rows, so that the scoring service reads nothing older than the notice.
        if changes := first_changed(rows):
            self._changes.send([_notice(name, first) for name, first in changes.items()])


def _notice(federation: str, round: int, **details: object) -> Record:
    return Record(federation, json.dumps({"v": 1, "federation": federation, "round": round} | details).encode())
