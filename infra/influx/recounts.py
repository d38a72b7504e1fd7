"""Noticing that the processor has lost a run's state, and is writing smaller totals over the true ones.

A run's own row is stamped with the time at which its count began, so a new count leaves the earlier row beside its own.
That alone is no fault: the new count may be of the same batches, imported again. It falls short while it has fewer
batches than the earlier one, or has not written each of that one's rounds.
"""

from fedgauge.infra.influx.connection import ANY_TIME, Connection
from fedgauge.infra.influx.reading import Rows
from fedgauge.model.rows import FederationRow


def recount_falls_short(connection: Connection, federation: str) -> bool:
    """Whether a run has been counted anew, without all that had been counted before."""

    def rounds_written(condition: str) -> set[float]:
        where = f'"federation" = $name AND "written" {condition} AND {ANY_TIME}'
        return {round for _, round in connection.query(f'SELECT "round" FROM "round" WHERE {where}', name=federation)}

    counts = Rows(connection, FederationRow, "federation", {"federation": federation}).by_time_of_writing()
    if len(counts) < 2:
        return False
    *earlier, (_, present) = counts
    if any(present.batches < row.batches for _, row in earlier):
        return True
    # Each commit writes the run's own row after its rounds.
    ended = earlier[-1][0]
    old = rounds_written(f"<= {ended}")
    return bool(old and old - rounds_written(f"> {ended}"))
