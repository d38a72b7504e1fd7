"""Federations take turns at the embedded processor, and that changes none of their rows."""

import os
import threading
from contextlib import closing
from itertools import count
from random import Random
from types import SimpleNamespace

import pytest

from fedgauge.collectors.delivery.spool import Spool
from fedgauge.collectors.status.folder import FolderSource
from fedgauge.errors import FormatError
from fedgauge.infra.embedded import processor as processor_module
from fedgauge.infra.embedded.processor import Processor
from fedgauge.infra.embedded.series import SqliteSeries, SqliteStore
from fedgauge.infra.embedded.spools import LocalSpools
from fedgauge.model.deletion import Deletion
from fedgauge.model.events import parse_batch
from fedgauge.scoring.lost_rows import lost_rows
from fedgauge.settings import load_settings
from fedgauge.stream_processor.process import process
from fedgauge.transports.folder import FolderLog
from fedgauge.transports.transport import Record
from support.batches import Run, energy, payload
from support.deployment import stores
from support.memory import Memory
from support.random_runs import random_run
from support.rows import stamped_rows


@pytest.fixture
def folder(monkeypatch):
    """The stores, with a clock that moves by a millisecond at each look, so that turns end at the same places."""
    ticks = count()
    clock = SimpleNamespace(monotonic=lambda: next(ticks) / 1000, sleep=lambda _: None)
    monkeypatch.setattr(processor_module, "time", clock)
    with stores({}) as deployment:
        deployment.processor = lambda: Processor(load_settings(), deployment.pipeline.log, deployment.series)
        yield deployment


@pytest.fixture
def small_journal(monkeypatch):
    monkeypatch.setattr("fedgauge.infra.embedded.draft._MOST_CHANGES_AT_ONCE", 20)
    monkeypatch.setattr("fedgauge.infra.embedded.journal._PIECE_BYTES", 8000)


def rounds(run, last):
    return [batch for number in range(1, last + 1) for batch in run.round(number)]


def counted(folder, name):
    row = folder.series.federation(name)
    return row.batches if row else 0


def assert_exact(folder, run):
    assert stamped_rows(folder.series, run.federation) == stamped_rows(Memory().feed(run.batches), run.federation)
    row = folder.series.federation(run.federation)
    assert (row.batches, row.repeated_batches) == (len(run.batches), 0)


def test_a_live_run_goes_ahead_of_any_number_of_backlogs(folder):
    backlogs, live, processor = [Run(f"old-{number}") for number in range(5)], Run("live"), folder.processor()
    folder.send([batch for run in backlogs for batch in rounds(run, 15)])
    processor.step()
    folder.send(live.round(1, clients=1))
    assert not folder.pipeline.has_caught_up("live")
    processor.step()

    assert_exact(folder, live)
    left = [len(run.batches) - counted(folder, run.federation) for run in backlogs]
    assert min(left) > 0
    assert folder.pipeline.consumer_lag() == sum(left)
    folder.pipeline._scoring.catch_up()
    assert [folder.pipeline.has_caught_up(name) for name in ("live", "old-4", None)] == [True, False, False]

    folder.processor().catch_up()
    for run in (*backlogs, live):
        assert_exact(folder, run)
    assert folder.series.cursors("ahead/") == {}
    assert folder.pipeline.settled(scores=False)


def test_a_release_that_knows_one_cursor_sees_only_repeats(folder):
    old, live = Run("old"), Run("live")
    folder.send([*rounds(old, 30), *live.round(1)])
    folder.processor().step()
    assert counted(folder, "live") > 0
    folder.series.database.query("DELETE FROM cursors WHERE name GLOB 'ahead/*'")
    folder.processor().catch_up()
    for run in (old, live):
        assert stamped_rows(folder.series, run.federation) == stamped_rows(Memory().feed(run.batches), run.federation)


def test_others_are_served_in_the_middle_of_one_huge_batch(folder, monkeypatch):
    huge, live, seen = Run("huge"), Run("live"), []
    folder.send([huge.add("a", *(energy(number) for number in range(1, 200)))])

    def watched(arrivals, *settings):
        if not live.batches:
            first = next(arrivals)
            folder.send([live.add("a", energy(1))])
            rows = process([first], *settings)
            seen.append(counted(folder, "live"))
            return rows
        return process(arrivals, *settings)

    monkeypatch.setattr(processor_module, "process", watched)
    folder.processor().catch_up()
    assert seen == [1]
    assert_exact(folder, huge)
    assert_exact(folder, live)


def test_a_large_commit_is_made_in_pieces_by_whichever_processor_comes_next(folder, small_journal):
    huge, live = Run("huge"), Run("live")
    folder.send([Run("other").add("a", energy(1)), huge.add("a", *(energy(number) for number in range(1, 40)))])
    status, expected = FolderSource("huge", load_settings()), pytest.approx(39 * energy(1)["kwh"])
    processor = folder.processor()
    for _ in range(4):
        processor.step()
    folder.send([live.add("a", energy(1))])
    folder.processor().step()
    assert (counted(folder, "live"), counted(folder, "huge")) == (1, 0)
    with folder.series.database.transaction() as sql, pytest.raises(FormatError):  # as a release without journals would
        process([(parse_batch(payload(huge.batches[0])), 0.0, SqliteStore(sql, "huge"))], 0.0)

    while folder.processor().step():
        assert status.read().energy_kwh == expected == FolderSource("huge", load_settings()).read().energy_kwh
    assert_exact(folder, huge)


@pytest.mark.parametrize("is_interrupted", [False, True])
def test_a_large_commit_is_made_at_once_unless_another_run_comes(folder, small_journal, monkeypatch, is_interrupted):
    monkeypatch.setattr("fedgauge.infra.embedded.draft._CHANGES_PER_STEP", 10)
    huge, live, write = Run("huge"), Run("live"), SqliteSeries.write
    folder.send([huge.add("a", energy(1))])
    (processor := folder.processor()).step()
    folder.send([huge.add("a", *(energy(number) for number in range(2, 40)))])

    def written(series, rows):
        if is_interrupted and not live.batches:
            folder.send([live.add("a", energy(1))])
        write(series, rows)

    monkeypatch.setattr(SqliteSeries, "write", written)
    processor.step()
    assert (counted(folder, "huge"), counted(folder, "live")) == ((1, 1) if is_interrupted else (2, 0))
    while processor.step():
        parts = (folder.series.parts("huge", dimension) for dimension in ("site", "region"))
        assert lost_rows(folder.series, folder.series.federation("huge"), *parts) == []
    assert_exact(folder, huge)


def test_others_are_served_while_a_run_is_deleted(folder, monkeypatch):
    monkeypatch.setattr("fedgauge.infra.embedded.erasing._ROWS_PER_STEP", 3)
    live = Run("live")
    folder.send([*rounds(Run("gone"), 20), {"federation": "gone"}, {"federation": "other"}])
    folder.pipeline.catch_up(scores=True)
    folder.pipeline.log.add_deletion("gone", Deletion("gone", "id", 2e9).payload())
    folder.processor().step()
    folder.send([live.add("a", energy(1))])
    (processor := folder.processor()).step()
    processor.step()
    assert (counted(folder, "live"), folder.series.deletions()) == (1, {})

    processor.catch_up()
    assert folder.series.deletions() == {"gone": 2e9}
    assert stamped_rows(folder.series, "gone") == list(folder.series.scores("gone", "default")) == []
    assert [row.federation for row in folder.series.rejected(9)] == ["other"]


@pytest.mark.parametrize("seed", range(4))
def test_any_interleaving_of_processors_gives_the_same_rows(folder, small_journal, monkeypatch, seed):
    random, depth = Random(seed), []
    runs = {
        name: [batch | {"federation": name} for batch in random_run(random) if isinstance(batch, dict)]
        for name in "abc"
    }
    processors, unsent = [folder.processor(), folder.processor()], {name: list(one) for name, one in runs.items()}

    def overtaken(arrivals, *settings):
        rows = process(arrivals, *settings)
        if not depth and random.random() < 0.3:
            depth.append(1)
            folder.processor().step()
            depth.clear()
        return rows

    monkeypatch.setattr(processor_module, "process", overtaken)
    while waiting := [batches for batches in unsent.values() if batches]:
        batches, size = random.choice(waiting), random.randint(1, 15)
        folder.send(batches[:size])
        del batches[:size]
        random.choice(processors).step()
    processors[0].catch_up()
    for name, batches in runs.items():
        expected = Memory().feed(batches)
        assert stamped_rows(folder.series, name) == stamped_rows(expected, name)
        assert folder.series.federation(name).repeated_batches == expected.federation(name).repeated_batches


def test_a_record_that_is_filed_under_another_name_counts_for_its_own(folder):
    run = Run()
    first, *others = run.round(1)
    folder.pipeline.log.send([Record("other", payload(first))])
    folder.send(others)
    folder.processor().catch_up()
    # It has no set place among its own federation's records, so the sites' serial numbers may be other ones.
    stored, expected = (stamped_rows(series, "mnist") for series in (folder.series, Memory().feed(run.batches)))
    assert [row for row, _ in stored] == [row for row, _ in expected]
    assert counted(folder, "mnist") == len(run.batches)


def test_a_damaged_state_stops_no_other_federation_and_can_be_deleted(folder, caplog):
    damaged, live = Run("damaged"), Run("live")
    folder.send(damaged.round(1))
    folder.pipeline.catch_up(scores=False)
    folder.series.database.query("UPDATE state SET value = x'00'")
    folder.send([*damaged.round(2), *live.round(1)])
    folder.pipeline.catch_up(scores=False)
    assert_exact(folder, live)
    assert "The new batches of 'damaged' are not being counted" in caplog.text
    assert [fault.part for fault in folder.pipeline.checks()[-1]._look()] == ["state"]

    folder.pipeline.delete("damaged")
    assert not folder.pipeline.holds("damaged")
    assert folder.pipeline.settled(scores=False)


def test_an_idle_step_costs_the_same_with_many_federations(folder):
    def instructions():
        (processor := folder.processor()).catch_up()
        ticks = count()
        for database in (folder.series.database, folder.pipeline.log._database):
            database._connection.set_progress_handler(lambda: next(ticks) < 0, 1)
        assert not processor.step()
        return next(ticks)

    folder.send([Run("first").add("a", energy(1))])
    alone = instructions()
    folder.send([Run(f"idle-{number}").add("a", energy(1)) for number in range(200)])
    assert 0 < instructions() <= alone


def test_idle_spools_are_left_alone_until_one_gets_a_batch(data_dir):
    def spool(name, batches):
        with closing(Spool.of(data_dir, name)) as one:
            one.extend(name, [payload(batch) for batch in batches], local=True)

    def age_files(seconds):
        for path in (data_dir / "spool", *(data_dir / "spool").iterdir()):
            os.utime(path, (seconds, seconds))

    sent = []
    spools = LocalSpools(data_dir, SimpleNamespace(send=sent.extend))
    for name in "abc":
        spool(name, [])
    age_files(1000)
    assert [len(list(spools.collect())) for _ in range(2)] == [3, 0]
    spool("b", Run("b").round(1))
    list(spools.collect())
    assert len(sent) == 3

    with closing(Spool.of(data_dir, "c")) as still_open:
        still_open.waiting()
        age_files(2000)
        list(spools.collect())
        still_open.extend("c", [b"{}"], local=True)
        list(spools.collect())
    assert len(sent) == 4


def test_a_writer_of_many_transactions_lets_a_waiting_one_in(data_dir, monkeypatch):
    monkeypatch.setattr("fedgauge.infra.embedded.series_file._PATIENCE_SECONDS", 60)
    busy, other, is_waiting = SqliteSeries(data_dir), SqliteSeries(data_dir), threading.Event()
    other.revision()
    other.database._connection.set_trace_callback(lambda _: is_waiting.set())
    with closing(busy.database), closing(other.database):
        with busy.database.transaction():
            (thread := threading.Thread(target=other.set_cursor, args=("waiting", 1))).start()
            is_waiting.wait()
        with busy.database.transaction():
            assert busy.cursor("waiting") == 1
        thread.join()


def test_a_large_send_commits_in_pieces(data_dir):
    with closing(FolderLog(data_dir)) as log:
        log.end()
        statements = []
        log._database._connection.set_trace_callback(lambda statement: statements.append(statement[:6]))
        log.send([Record("a", bytes([number]) * 600_000) for number in range(6)])
        assert statements.count("COMMIT") == 3
        assert [record[0] for *_, record in log.records("a", 0, 6)] == list(range(6))
