"""A federation that is counted again from the log in a file of its own, and how that differs from what is stored."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import groupby
from pathlib import Path
from typing import Any

from fedgauge.infra.embedded.changes import Change
from fedgauge.infra.embedded.series import SqliteSeries, SqliteStore
from fedgauge.model.deletion import parse_deletion
from fedgauge.stream_processor.deleted_runs import erasable, erase
from fedgauge.stream_processor.replay import Pricing, replay
from fedgauge.transports.folder import ERASED, FolderLog

# The tables that a replay fills for a federation, each with the rest of its key, and its value.
_TABLES = {"state": ("key", "value"), "parts": ("dimension, round, key", "doc"), "rounds": ("round", "doc")}
_ROWS_PER_READ = 500

_Key = tuple[Any, ...]


@contextmanager
def scratch_series(data_dir: Path) -> Iterator[SqliteSeries]:
    """An empty series store, in place of any that a killed rebuild has left. Hold the rebuild's lock."""
    shutil.rmtree(folder := data_dir / "rebuild", ignore_errors=True)
    series = SqliteSeries(folder)
    try:
        yield series
    finally:
        series.database.close()
        shutil.rmtree(folder, ignore_errors=True)


class Scratch:
    """One federation's replay, which takes over the store `series`. The name "" stands for the records of none."""

    def __init__(self, series: SqliteSeries, log: FolderLog, federation: str, pricing: Pricing) -> None:
        self.series, self._log, self._name, self.pricing = series, log, federation, pricing
        self.position = 0
        self._clear("state")

    def advance(self, up_to: int) -> None:
        """Count the federation's further records, up to a position."""
        records = self._log.records(self._name, self.position, up_to)
        kept = ((payload, received_at) for _, received_at, payload in records if payload != ERASED)
        with self.series.database.transaction() as sql:
            store = SqliteStore(sql, self._name)
            for deletion, following in groupby(kept, lambda record: parse_deletion(record[0])):
                if deletion:
                    erase(store, erasable(store.keys()), deletion)
                    self._clear()
                else:
                    for rows in replay(self._name or None, following, store, self.pricing):
                        self.series.write(rows)
        self.position = max(self.position, up_to)

    def beside(self, stored: SqliteSeries, table: str) -> Iterator[tuple[_Key, bytes | None, bytes | None]]:
        """Each key that either store has in a table, in order, with the replay's value and the stored one."""
        ours, theirs = self._rows(self.series, table), self._rows(stored, table)
        new, old = next(ours, None), next(theirs, None)
        while new or old:
            if new and old and new[0] == old[0]:
                yield new[0], new[1], old[1]
                new, old = next(ours, None), next(theirs, None)
            elif new and (old is None or new[0] < old[0]):
                yield new[0], new[1], None
                new = next(ours, None)
            elif old:
                yield old[0], None, old[1]
                old = next(theirs, None)

    def corrections(self, stored: SqliteSeries, table: str) -> Iterator[Change]:
        """The changes that would make a stored table like the replay's. They write every round, to have it scored."""
        for key, new, old in self.beside(stored, table):
            if new is None:
                yield f"no {table}", (self._name, *key)
            elif new != old or table == "rounds":
                yield table, (self._name, *key, new)

    def dead_letters(self) -> Iterator[Change]:
        """The changes that store the replay's dead letters."""
        query, after = "SELECT * FROM rejected WHERE digest > ? ORDER BY digest LIMIT 20", ""
        while page := self.series.database.query(query, after):
            yield from (("rejected", row) for row in page)
            after = page[-1][0]

    def _rows(self, series: SqliteSeries, table: str) -> Iterator[tuple[_Key, bytes]]:
        key, value = _TABLES[table]
        # Damage may have given a value another type, and text that is not UTF-8 cannot even be read.
        value = f"CASE typeof({value}) WHEN 'blob' THEN {value} ELSE x'' END"
        query = f"SELECT {key}, {value} FROM {table} WHERE federation = ?"
        order, after = f"ORDER BY {key} LIMIT {_ROWS_PER_READ}", ", ".join("?" for _ in key.split())
        page = series.database.query(f"{query} {order}", self._name)
        while page:
            yield from ((row[:-1], row[-1]) for row in page)
            page = series.database.query(f"{query} AND ({key}) > ({after}) {order}", self._name, *page[-1][:-1])

    def _clear(self, *also: str) -> None:
        for table in ("federations", "rounds", "parts", "rejected", *also):
            self.series.database.query(f"DELETE FROM {table}")
