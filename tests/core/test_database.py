import stat

import pytest

from fedgauge.database import Database, Schema
from fedgauge.errors import FormatError, UnavailableError

SCHEMA = Schema(["CREATE TABLE t (x)"])


def test_files_and_new_folders_are_private(tmp_path):
    Database(tmp_path / "a" / "b" / "t.db", SCHEMA).query("SELECT * FROM t")
    assert {stat.S_IMODE(path.stat().st_mode) & 0o077 for path in [tmp_path / "a", *(tmp_path / "a").rglob("*")]} == {0}


def test_a_newer_format_is_refused_and_left_as_it_is(tmp_path):
    newer = Database(tmp_path / "t.db", Schema(*SCHEMA.steps, []))
    newer.query("INSERT INTO t VALUES (1)")

    with pytest.raises(FormatError, match=r"t\.db has format version 2"):
        Database(tmp_path / "t.db", SCHEMA).query("SELECT * FROM t")
    assert newer.query("SELECT * FROM t") == [(1,)]


def test_a_failed_transaction_leaves_nothing_of_its_nested_ones(tmp_path):
    database = Database(tmp_path / "t.db", SCHEMA)

    def write_then_fail():
        with database.transaction() as sql:
            with database.transaction():
                sql.execute("INSERT INTO t VALUES (1)")
            sql.execute("INSERT INTO absent VALUES (1)")

    with pytest.raises(UnavailableError):
        write_then_fail()
    assert database.query("SELECT * FROM t") == []
