"""Every SQLite file that a release has written can be migrated, whole or not at all."""

import ast
import json
import re
import shutil
import sqlite3
import subprocess
import sys
from contextlib import ExitStack, closing
from importlib import import_module
from pathlib import Path
from types import SimpleNamespace

import pytest

from fedgauge.database import Database, Schema
from fedgauge.errors import UnavailableError
from support.sources import source_modules

# Each schema in the source, and its file in the sample of release 1.
FILES = {
    "SPOOL_SCHEMA": "spool/*.db",
    "LOG_SCHEMA": "log.db",
    "SERIES_SCHEMA": "series.db",
    "ALERTS_SCHEMA": "alerts.db",
}
SAMPLE = Path(__file__).parents[1] / "formats/1.zip"

# It says when it has read the old version and is about to ask for the write lock.
OPENER = """
import json, pathlib, sqlite3, sys
from fedgauge.database import Database, Schema

def connect(*arguments, real=sqlite3.connect, **options):
    connection = real(*arguments, **options)
    connection.set_trace_callback(lambda sql: sql.startswith("BEGIN") and print("waiting", flush=True))
    return connection

sqlite3.connect = connect
Database(pathlib.Path(sys.argv[1]), Schema(*json.loads(sys.argv[2]))).query("SELECT 1")
"""


@pytest.fixture(scope="module")
def schemas():
    """Every `Schema(...)` in the source by the name that it is given, but for those with no steps of their own."""
    found = {}
    for module, tree in source_modules().items():
        names = {node.value: ast.unparse(node.targets[0]) for node in tree.body if isinstance(node, ast.Assign)}
        for call in ast.walk(tree):
            if isinstance(call, ast.Call) and ast.unparse(call.func).rpartition(".")[2] == "Schema":
                if call in names:
                    assert names[call] not in found
                    found[names[call]] = getattr(import_module(module), names[call])
                elif call.args:
                    assert any(isinstance(one, ast.Starred) for one in call.args), f"name the Schema in {module}"
    return found


@pytest.fixture(params=FILES)
def released(request, schemas, tmp_path):
    """A file of version 1, its schema as it is today, and a further step that alters every table."""
    shutil.unpack_archive(SAMPLE, tmp_path / "sample")
    (path,) = (tmp_path / "sample/data").glob(FILES[request.param])
    before = contents(path)
    assert before.version == 1
    assert any(before.rows.values())
    tables = [table for table in before.rows if not table.startswith("sqlite_")]
    step = [f"ALTER TABLE {table} ADD COLUMN added INTEGER DEFAULT 7" for table in tables]
    return SimpleNamespace(path=path, schema=schemas[request.param], before=before, tables=tables, step=step)


def contents(path):
    with closing(sqlite3.connect(path)) as file:
        layout = file.execute("SELECT type, name, sql FROM sqlite_master ORDER BY name").fetchall()
        return SimpleNamespace(
            version=file.execute("PRAGMA user_version").fetchone()[0],
            journal=file.execute("PRAGMA journal_mode").fetchone()[0],
            layout=[(kind, name, re.findall(r"\w+|\S", sql or "")) for kind, name, sql in layout],
            rows={
                name: file.execute(f"SELECT * FROM {name}").fetchall() for kind, name, _ in layout if kind == "table"
            },
        )


def opened(path, schema):
    with closing(Database(path, schema)) as database:
        database.query("SELECT 1")
    return contents(path)


def test_every_schema_in_the_source_is_tested_here(schemas):
    assert schemas.keys() == FILES.keys(), "add its file to FILES, and to a sample"


def test_a_new_file_has_the_layout_of_a_released_one(released, tmp_path):
    """So a released step is never edited: a change is a further step."""
    new, old = opened(tmp_path / "new.db", released.schema), opened(released.path, released.schema)
    assert (new.layout, new.version, new.journal) == (old.layout, old.version, old.journal)


def test_an_appended_step_migrates_a_released_file_with_its_rows_whole(released, tmp_path):
    schema = Schema(released.schema.steps[0], released.step)
    after = opened(released.path, schema)

    widened = {table: [(*row, 7) for row in released.before.rows[table]] for table in released.tables}
    assert (after.version, after.rows) == (schema.version, released.before.rows | widened)
    assert opened(released.path, schema) == after
    assert opened(tmp_path / "new.db", schema).layout == after.layout


def test_a_failed_step_leaves_the_file_as_it_was(released):
    failing = [*(f"DELETE FROM {table}" for table in released.tables), "INSERT INTO absent VALUES (1)"]
    with pytest.raises(UnavailableError, match=f"{released.path.name}: no such table: absent"):
        opened(released.path, Schema(released.schema.steps[0], released.step, failing))
    assert contents(released.path) == released.before


def test_two_processes_that_open_a_file_at_once_migrate_it_once(released):
    counting = ["CREATE TABLE IF NOT EXISTS migrations (n)", "INSERT INTO migrations VALUES (1)"]
    command = [sys.executable, "-P", "-c", OPENER, released.path, json.dumps([released.schema.steps[0], counting])]
    with ExitStack() as running:
        with closing(sqlite3.connect(released.path)) as holder:
            holder.execute("BEGIN IMMEDIATE")  # until both have found the file out of date
            openers = [running.enter_context(subprocess.Popen(command, stdout=subprocess.PIPE)) for _ in range(2)]
            assert [opener.stdout.readline() for opener in openers] == [b"waiting\n"] * 2
        assert [opener.wait() for opener in openers] == [0, 0]
    assert contents(released.path).rows == released.before.rows | {"migrations": [(1,)]}
