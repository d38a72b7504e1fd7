"""Removing a deleted run from `series.db`, in steps between which other federations have their turns."""

from collections.abc import Iterator

from fedgauge.infra.embedded.series import SqliteSeries, SqliteStore
from fedgauge.model.deletion import Deletion
from fedgauge.stream_processor.deleted_runs import erasable, erase
from fedgauge.stream_processor.replay import DAMAGE

_ROWS_PER_STEP = 500
# The federation's own row goes first, so that no reader finds a part of the run. Each table has the columns of its key.
_TABLES = {
    "federations": "rowid",
    "rounds": "rowid",
    "parts": "rowid",
    "scores": "rowid",
    "trend": "federation, profile, round",
}


def erasing_steps(series: SqliteSeries, deletion: Deletion) -> Iterator[None]:
    """Erase a run, a little with each `next`, which must be called inside a transaction. It may be begun again."""
    database, name = series.database, deletion.federation
    for table, key in _TABLES.items():
        some = f"SELECT {key} FROM {table} WHERE federation = ?1 LIMIT {_ROWS_PER_STEP}"
        while database.query(f"SELECT 1 FROM {table} WHERE federation = ? LIMIT 1", name):
            if table == "rounds":
                series.keep_revision()
            database.query(f"DELETE FROM {table} WHERE ({key}) IN ({some})", name)
            yield

    query, after = f"SELECT key FROM state WHERE federation = ? AND key > ? ORDER BY key LIMIT {_ROWS_PER_STEP}", ""
    while keys := [key for (key,) in database.query(query, name, after)]:
        _erase_state(series, list(erasable(keys)), deletion)
        after = keys[-1]
        yield
    _erase_state(series, [], deletion)

    owned = "json_valid(CAST(doc AS TEXT)) AND json_extract(CAST(doc AS TEXT), '$.federation') = ?"
    query, after = f"SELECT digest FROM rejected WHERE digest > ? ORDER BY digest LIMIT {_ROWS_PER_STEP}", ""
    while digests := database.query(query, after):
        database.query(f"DELETE FROM rejected WHERE digest > ? AND digest <= ? AND {owned}", after, *digests[-1], name)
        (after,) = digests[-1]
        yield
    series.delete(name, deletion.at)


def _erase_state(series: SqliteSeries, keys: list[str], deletion: Deletion) -> None:
    with series.database.transaction() as sql:
        store = SqliteStore(sql, deletion.federation)
        try:
            erase(store, keys, deletion)
        except DAMAGE:  # a damaged run can be deleted too, and then its leftovers are told by their dates alone
            for key in (*keys, "federation"):
                store.delete(key)
            erase(store, (), deletion)
