"""Events that reach far back: the figures that they give, and how much work they take."""

from random import Random

import pytest

from fedgauge.model.events import parse_batch
from fedgauge.model.rows import RoundRow
from fedgauge.stream_processor import process as processing
from fedgauge.stream_processor.deduplication import record_arrival
from fedgauge.stream_processor.records import RoundState
from fedgauge.stream_processor.state import State
from support.batches import Run, event, hardware, payload
from support.memory import DictStore


def arrivals(batches, store):
    return ((parse_batch(payload(batch)), 0, store) for batch in batches)


def commit(store, *batches):
    """The rounds that one commit of some batches changes."""
    rows = processing.process(arrivals(batches, store), 0)
    return {row.round: row for row in rows if isinstance(row, RoundRow)}


def selection(number, nodes="a"):
    return event("round_start", number, selected=list(nodes))


def accuracy(number, value=0.5):
    return event("evaluation", number, accuracy=value)


def processors(start):
    return [{"kind": "cpu", "name": f"Chip {number}"} for number in range(start, start + 30)]


@pytest.fixture
def reads(monkeypatch):
    """The keys that the processor asks its cache of the state for."""
    keys, read = [], State.read
    monkeypatch.setattr(State, "read", lambda state, key, kind: keys.append(key) or read(state, key, kind))
    return keys


@pytest.mark.parametrize("seed", range(12))
def test_histories_that_arrive_shuffled_many_to_a_batch_add_up_in_every_round(seed):
    random, run, store, rounds = Random(seed), Run(), DictStore(), {}
    numbers = sorted(random.sample(range(1, random.choice([130, 400, 10**6])), 120))
    chosen = {number: random.sample("abc", random.randint(1, 3)) for number in numbers}
    results = {number: random.randint(0, 64) / 64 for number in numbers}
    events = [selection(number, [node]) for number in numbers for node in chosen[number]]
    events += [accuracy(number, results[number]) for number in numbers]
    events += random.sample(events, 50)
    random.shuffle(events)
    while events:
        sizes = [random.choice([1, 3, 40]) for _ in range(random.randint(1, 8))]
        batches = [run.add("a", *(events.pop() for _ in range(min(size, len(events))))) for size in sizes]
        rounds |= commit(store, *batches)

    squares, latest, times = 0, 0, dict.fromkeys("abc", 0)
    for number in numbers:
        times |= {node: times[node] + 1 for node in chosen[number]}
        squares += rounds[number].sums["selection_squares"]
        latest += rounds[number].sums.get("accuracy.sum", 0)
        assert (squares, latest) == (sum(count**2 for count in times.values()), results[number])


def test_a_late_accuracy_visits_a_few_keys_of_a_long_history(reads):
    run, store = Run(), DictStore()
    commit(store, run.add("a", *map(accuracy, range(2, 500))))
    reads.clear()

    assert commit(store, run.add("a", accuracy(1, 0.25))).keys() == {1, 2}
    assert len(reads) < 20


@pytest.mark.parametrize("make", [selection, accuracy])
def test_rounds_that_come_last_first_take_a_few_keys_each(make, reads):
    commit(DictStore(), Run().add("a", *map(make, range(500_000, 0, -1000))))
    assert len(reads) < 500 * 10


def test_a_sparse_history_is_walked_once_in_a_commit(reads):
    run = Run()
    commit(DictStore(), *(run.add("a", accuracy(number)) for number in range(500_000, 0, -1000)))
    assert len(reads) < 500 * 15


def test_many_small_datasets_after_a_large_one_take_its_place_once(monkeypatch):
    changes, count = [], RoundState.count_classes
    monkeypatch.setattr(RoundState, "count_classes", lambda *both: changes.append(len(both[1])) or count(*both))
    large = event("dataset", 1, counts=dict.fromkeys(map(str, range(1000)), 1))
    small = (event("dataset", number, counts={"a": 1}) for number in range(100, 1, -1))

    commit(DictStore(), Run().add("a", large, *small))

    assert sum(changes) == 1000 + 1001


def test_a_batch_that_fills_a_gap_passes_those_behind_it_by_the_block(reads):
    state = State(store := DictStore())
    assert sum(record_arrival(state, "s", seq) for seq in (*range(2, 5000), 5001)) == 2
    reads.clear()

    assert record_arrival(state, "s", 1) == -1
    assert len(reads) < 20
    assert [record_arrival(state, "s", seq) for seq in (4999, 5001, 5000, 5002)] == [None, None, -1, 0]
    state.save()
    assert store.keys() == {"stream/s"}


@pytest.mark.parametrize(
    "heavy",
    [
        lambda run: run.add("server", selection(1)),
        lambda run: run.add("a", accuracy(1)),
        lambda run: run.add("a", *[event("finish", 1)] * 2000),
        lambda run: run.add("a", *(hardware(1, *processors(start)) for start in range(0, 210, 30))),
        lambda run: b"x" * 200_000,
    ],
    ids=["a late selection", "a late accuracy", "many events of one round", "new processors", "a large dead letter"],
)
def test_a_commit_ends_after_a_record_that_takes_much_work(heavy, monkeypatch):
    run, store = Run(), DictStore()
    history = range(1000, 101_000, 1000)
    commit(store, run.add("server", *map(selection, history)), run.add("a", *map(accuracy, history)))
    monkeypatch.setattr(processing, "_FULL_WEIGHT", 200)
    light = [run.add("a", accuracy(number)) for number in (200_000, 200_001)]
    waiting = arrivals([light[0], heavy(run), light[1]], store)

    processing.process(waiting, 0)

    assert len(list(waiting)) == 1
