"""Writes to `series.db` as plain values, so that they can be worked out first and made later."""

import sqlite3
from collections.abc import Iterable, Iterator
from itertools import groupby
from operator import itemgetter
from typing import Any

from fedgauge.model.codec import encode
from fedgauge.model.rows import AggregateRow, FederationRow, PackedRow, PartRow, RoundRow

# The name of a statement below, and its parameters. The last of those is the value, if the statement stores one.
Change = tuple[str, tuple[Any, ...]]

ALL_ROUNDS = 0  # in place of the round of a site's or region's totals

GET_STATE = "SELECT CAST(value AS BLOB) FROM state WHERE federation = ? AND key = ?"
DELETE_STATE = "DELETE FROM state WHERE federation = ? AND key = ?"
# REPLACE would move the row and so write its page of the index too. With many sites, each has pages of its own.
SET_STATE = "INSERT INTO state VALUES (?, ?, ?) ON CONFLICT (federation, key) DO UPDATE SET value = excluded.value"
_STATEMENTS = {
    "state": SET_STATE,
    "parts": (
        "INSERT INTO parts VALUES (?, ?, ?, ?, ?) "
        "ON CONFLICT (federation, dimension, round, key) DO UPDATE SET doc = excluded.doc"
    ),
    "rounds": "REPLACE INTO rounds VALUES (?, ?, {revision}, ?)",
    "federations": "REPLACE INTO federations VALUES (?, ?)",
    "rejected": "REPLACE INTO rejected VALUES (?, ?, ?)",
    "cursors": "REPLACE INTO cursors VALUES (?, ?)",
    "no state": DELETE_STATE,
    "no parts": "DELETE FROM parts WHERE federation = ? AND dimension = ? AND round = ? AND key = ?",
    "no rounds": "DELETE FROM rounds WHERE federation = ? AND round = ?",
    "no federations": "DELETE FROM federations WHERE federation = ?",
    "no scores": "DELETE FROM scores WHERE federation = ? AND profile = ? AND round = ?",
    "no trend": "DELETE FROM trend WHERE federation = ? AND profile = ? AND round = ?",
}


def changes_of(rows: Iterable[AggregateRow]) -> Iterator[Change]:
    """The change that stores each row."""
    for row in rows:
        if isinstance(row, PackedRow):
            yield "parts", (row.federation, "site", row.round, row.key, row.doc)
        elif isinstance(row, PartRow):
            yield "parts", (row.federation, row.dimension, row.round or ALL_ROUNDS, row.key, encode(row))
        elif isinstance(row, RoundRow):
            yield "rounds", (row.federation, row.round, encode(row))
        elif isinstance(row, FederationRow):
            yield "federations", (row.federation, encode(row))
        else:
            yield "rejected", (row.digest, row.stamp_ns, encode(row))


def apply(sql: sqlite3.Connection, changes: Iterable[Change], revision: int = 0) -> None:
    """Make changes in their order, inside an open transaction. Any rounds among them get `revision`."""
    for name, alike in groupby(changes, itemgetter(0)):
        sql.executemany(_STATEMENTS[name].format(revision=revision), map(itemgetter(1), alike))
