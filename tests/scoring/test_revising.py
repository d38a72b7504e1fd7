"""Revising after a late event: it reads little, gives the same digits by every route, and holds nobody up."""

from contextlib import closing
from random import Random

import pytest
from hypothesis import strategies as st

from fedgauge.errors import UnavailableError
from fedgauge.infra.embedded.scoring import EmbeddedScoring
from fedgauge.infra.embedded.series import SqliteSeries
from fedgauge.infra.pipeline import open_pipeline
from fedgauge.model.codec import encode
from fedgauge.model.seals import MODULUS, mark
from fedgauge.scoring import many_rounds
from fedgauge.scoring.incidents.watcher import Watcher
from fedgauge.scoring.profile_files import load_profile
from fedgauge.scoring.score_rows import score_row
from fedgauge.scoring.scoreboard import Scoreboard
from fedgauge.scoring.scorer import Scorer
from fedgauge.scoring.timeline import Timeline
from fedgauge.settings import load_settings
from support.batches import Run, energy, grid
from support.deployment import stores
from support.evidenced import evidenced_run
from support.memory import DEFAULT, Memory
from support.properties import for_all
from support.random_runs import disordered, random_run
from support.rescoring import rich_run
from support.troubled import Troubled

GEOMETRIC = DEFAULT.model_copy(update={"mean": "geometric"})
PROFILES = [DEFAULT, GEOMETRIC, *map(load_profile, ("default-v1", "thesis", "thesis-v0.1"))]
seeds = st.integers(0, 2**32).map(Random)


def singly(series, profile=DEFAULT, window=10, federation="mnist"):
    """Each round's stored bytes, from one reading of the whole run and without columns."""
    snapshots = list(Timeline(series, federation, window).replay())
    return [encode(score_row(one, profile, window, is_last=one is snapshots[-1])) for one in snapshots]


def rounds(run, first, last):
    return [batch for number in range(first, last + 1) for batch in run.round(number)]


def late(run, number):
    return [run.add("straggler", grid(number), energy(number))]


def result(steps):
    while True:
        try:
            next(steps)
        except StopIteration as end:
            return end.value


@pytest.fixture
def rounds_read(monkeypatch):
    """The rounds that any store has given out."""
    read = []
    for store in (Memory, SqliteSeries):

        def noted(series, federation="mnist", first=1, rounds=store.rounds):
            return (read.append(row.round) or row for row in rounds(series, federation, first))

        monkeypatch.setattr(store, "rounds", noted)
    return read


@for_all(seeds, st.sampled_from(PROFILES), st.sampled_from([rich_run, evidenced_run]), examples=40)
def test_rounds_that_are_scored_together_get_the_digits_of_those_scored_singly(random, profile, made):
    snapshots = list(Timeline(Memory().feed(made(random)), "mnist", 3).replay())
    # Each often enough that it is scored as a column, however the rounds are split.
    repeated = snapshots * many_rounds._FEWEST_TOGETHER
    for scope, found in zip(("cumulative", "window"), result(many_rounds.scope_scores(repeated, profile)), strict=True):
        expected = [encode(many_rounds.scope_score(one, getattr(one, scope), profile)) for one in snapshots]
        assert list(map(encode, found[: len(snapshots)])) == expected


@for_all(seeds, st.sampled_from([1, 3, 10, 40]), examples=12)
def test_late_events_at_any_distance_leave_the_scores_of_one_reading(random, window):
    memory = Memory(window=window).feed_in_pieces(random, disordered(random, random_run(random, most_rounds=90)))
    assert list(map(encode, memory.scores())) == singly(memory, window=window)
    sealed, checksum = memory.federation("mnist").seal
    assert checksum == sum(mark(row) for row in memory.rounds() if row.round <= sealed) % MODULUS


def test_a_straggler_costs_its_distance_and_not_the_length_of_the_run(rounds_read):
    run = Run()
    memory = Memory().feed(rounds(run, 1, 700))
    for number in range(701, 704):
        rounds_read.clear()
        memory.feed([*run.round(number), *late(run, number - 40)])
        assert 40 <= len(rounds_read) <= 4 * 40
    assert list(map(encode, memory.scores())) == singly(memory)


@pytest.fixture(scope="module")
def memory():
    return Memory().feed([*rounds(Run("long"), 1, 150), *rounds(Run("short"), 1, 1)])


class TestTurns:
    def test_a_short_pass_ends_long_before_a_long_one_that_came_first(self, memory):
        scorer, emitted, told = Scorer(memory, DEFAULT, 10), [], []
        scorer.on_scored(told.append)
        scorer.note({"long": 1}, position=7)
        for _ in range(20):
            scorer.work(emitted.extend, seconds=0)
        scorer.note({"short": 1}, position=8)
        for _ in range(6):
            scorer.work(emitted.extend, seconds=0)
        assert (told, [row.federation for row in emitted]) == (["short"], ["short"])
        assert [scorer.turns.has_work(name) for name in ("long", "short", None)] == [True, False, False]
        assert scorer.turns.oldest_position() == 7

        scorer.revise({}, emitted.extend)
        assert list(map(encode, emitted[1:])) == singly(memory, federation="long")

    def test_a_stream_of_late_events_does_not_keep_the_last_round_from_being_scored(self, memory):
        scorer, emitted = Scorer(memory, DEFAULT, 10), []
        for _ in range(1000):
            scorer.note({"long": 1})
            scorer.work(emitted.extend, seconds=0)
        assert 150 in [row.round for row in emitted]

    def test_a_pass_that_fails_is_made_again(self, memory):
        scorer, emitted = Scorer(memory, DEFAULT, 10), []

        def failing(rows):
            if rows[0].round > 1:
                raise UnavailableError("The store is away.")

        with pytest.raises(UnavailableError):
            scorer.revise({"long": 1}, failing)
        scorer.revise({}, emitted.extend)
        assert list(map(encode, emitted)) == singly(memory, federation="long")


def test_a_glance_gives_the_last_whole_record_until_the_next_is_whole():
    memory, watcher = Memory().feed(Troubled().rounds(30).rounds(10, a={"kwh": 5}).run.batches), Watcher()
    totals = memory.federation("mnist")
    assert (watcher.glance(totals, memory, 0), watcher.is_behind("mnist")) == (None, True)
    whole = watcher.record(totals, memory)
    assert whole.incidents
    watcher.changed("mnist", 1)
    assert watcher.glance(totals, memory, 0) is whole
    while watcher.is_behind("mnist"):
        again = watcher.glance(totals, memory, 0)
    assert again is not whole
    assert again == whole


def test_a_new_process_reads_only_the_last_rounds_and_notices_any_earlier_change(rounds_read):
    run = Run()

    def first_report(batches, **settings):
        with stores({}) as deployment:
            deployment.send(batches)
            deployment.pipeline.catch_up(scores=False)
        rounds_read.clear()
        with closing(open_pipeline(load_settings(**settings))) as pipeline:
            pipeline.scorer.latest("mnist", pipeline.series)
            count = len(rounds_read)
            return Scoreboard(pipeline.series, pipeline.scorer).report("mnist"), count

    assert first_report(rounds(run, 1, 400))[1] == 400
    report, count = first_report(rounds(run, 401, 402))
    assert (report, count < 100) == (Memory().feed(run.batches).report(), True)
    assert first_report(late(run, 250))[0] == Memory().feed(run.batches).report()
    assert first_report([], window_rounds=3)[0] == Memory(window=3).feed(run.batches).report()


class TestTwoProcesses:
    @pytest.fixture
    def half_way(self):
        """A deployment, and a scoring service of its own that has read some of a run and stored nothing yet."""
        with stores({}) as deployment:
            deployment.send(rounds(run := Run(), 1, 60))
            deployment.pipeline.catch_up(scores=False)
            with closing(EmbeddedScoring(load_settings(), DEFAULT, deployment.series)) as service:
                work = service.scorer.work
                service.scorer.work = lambda emit, seconds=0: work(emit, seconds)
                assert all(service._step() for _ in range(30))
                yield deployment, service, run

    def test_one_waits_for_the_other_and_no_older_score_is_stored_over_a_newer(self, half_way):
        deployment, service, run = half_way
        deployment.send(late(run, 2))
        deployment.pipeline.catch_up(scores=False)
        with closing(EmbeddedScoring(load_settings(), DEFAULT, deployment.series)) as second:
            assert not second._step()
            assert not deployment.pipeline.settled(scores=True)
            service._give_way()
            second.catch_up()
        expected = singly(deployment.series)
        while service._step():
            assert [encode(deployment.series.last_score("mnist", "default"))] == expected[-1:]
        assert list(map(encode, deployment.series.scores("mnist", "default"))) == expected

    def test_a_run_that_is_deleted_during_a_pass_leaves_no_score(self, half_way):
        deployment, service, _ = half_way
        deployment.pipeline.delete("mnist")
        service.scorer.revise({}, service._write)
        assert deployment.series.last_score("mnist", "default") is None


def test_rounds_that_arrive_during_a_long_pass_are_scored_once():
    run, scored = Run(), []
    with stores({}) as deployment:

        def store(first, last):
            deployment.send([run.add("a", energy(number)) for number in range(first, last + 1)])
            deployment.pipeline.catch_up(scores=False)
            scorer.note({"mnist": first})

        scorer = Scorer(deployment.series, DEFAULT, 10)
        store(1, 1100)
        scorer.work(scored.extend, 0)
        store(1101, 1700)
        scorer.revise({}, scored.extend)
    # Round 1100 comes again, since the next one has closed it.
    assert [row.round for row in scored] == [*range(1, 1101), *range(1100, 1701)]
