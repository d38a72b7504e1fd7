"""Federations take turns in the Kafka processor, and each record still counts once and in order.

Most of these run the real scheduler on a log in memory, under a clock that only work moves.
"""

import json
import shutil
from collections import defaultdict
from contextlib import suppress
from random import Random
from types import SimpleNamespace

import pytest

from fedgauge.infra.kafka import backlog, topics, turns
from fedgauge.infra.kafka.backlog import Backlog
from fedgauge.infra.kafka.turns import AbandonedError, Turns
from support.batches import Run, payload
from support.deployment import name_in_partition, stores
from support.environment import eventually, service


class Message:
    def __init__(self, partition, offset, key, size):
        self.partition, self.offset, self.key, self._size = lambda: partition, lambda: offset, lambda: key, size

    def __len__(self):
        return self._size


class World:
    """A log, a state and a processor whose work is to note each record's offset in its federation's state."""

    def __init__(self, monkeypatch, shared_bytes=backlog.SHARED_BYTES, crashes=lambda: False):
        self.now, self.shared_bytes, self.crashes = 0.0, shared_bytes, crashes
        clock = SimpleNamespace(monotonic=lambda: self.now, sleep=self.spend)
        for module in (backlog, turns):
            monkeypatch.setattr(module, "time", clock)
        self.log, self.state, self.offsets = defaultdict(list), defaultdict(dict), {}
        self.coming, self.commits, self.most_held, self.read_again = [], [], 0, 0

    def send(self, key, count, *, partition=0, size=500, at=0.0):
        self.coming = sorted([*self.coming, (at, partition, key, count, size)])

    def spend(self, seconds):
        self.now += seconds

    def run(self):
        while True:
            self.positions = dict(self.offsets)
            processor = Turns(self, Backlog(self.reader, self.shared_bytes), self.work, "log")
            with suppress(AbandonedError):
                while processor.step() or self.coming:
                    pass
                return self

    def work(self, turn):
        taken = {}
        for lane in turn.lanes:
            lane.has_state, counted = True, []
            for message in lane.messages():
                self.spend(len(message) / 1e7)
                counted.append(message.offset())
            for piece in range(0, len(counted), 10):  # as a commit makes its rows
                self.spend(0.002)
                lane.set(f"piece/{piece}", b"")
            lane.set("counted", json.dumps(json.loads(lane.get("counted") or "[]") + counted).encode())
            taken[lane.queue.key] = len(counted)
        turn.commit()
        self.commits.append(taken)

    def counted(self, partition, key):
        return json.loads(self.state[partition].get(key + b"|counted", "[]"))

    def reader(self, partition, offset):
        yield None
        for message in self.log[partition][offset:]:
            self.read_again += 1
            self.spend(2e-6)
            yield message

    def read_into(self, queues, wait_seconds, until):
        if self.crashes():
            raise AbandonedError
        self.spend(wait_seconds or 1e-4)
        while self.coming and self.coming[0][0] <= self.now:
            _, partition, key, count, size = self.coming.pop(0)
            log = self.log[partition]
            log += [Message(partition, len(log) + number, key, size) for number in range(count)]
        for partition, log in self.log.items():
            for message in log[self.positions.get(partition, 0) :]:
                queues.add(message)
            self.positions[partition] = len(log)
        self.most_held = max(self.most_held, sum(queue.held_bytes for queue in queues.queues.values()))

    def stored(self, partition):
        return self.state[partition].get

    def commit(self, changes, offsets):
        if self.crashes():
            raise AbandonedError
        for partition, changed in changes.items():
            self.state[partition] |= changed
            for key in [key for key, value in changed.items() if value is None]:
                del self.state[partition][key]
        self.offsets |= offsets
        for partition, offset in offsets.items():
            done = {one for key in {m.key() for m in self.log[partition]} for one in self.counted(partition, key)}
            assert done >= set(range(offset)), "the committed offset has passed a record that is not counted"

    def is_stopping(self):
        return False


@pytest.mark.parametrize("partition", [0, 1], ids=["same partition", "another"])
def test_a_small_run_is_counted_in_the_middle_of_a_large_commit_which_stays_large(monkeypatch, partition):
    world = World(monkeypatch)
    world.send(b"import", 4000, size=5000)
    for at in (0.0, 1.0, 2.4):  # before its records, among them, and among its rows
        world.send(b"small", 3, partition=partition, at=at)
    assert world.run().commits == [{b"small": 3}] * 3 + [{b"import": 4000}]


def test_a_run_of_middling_size_goes_before_an_import_and_after_a_small_one(monkeypatch):
    world = World(monkeypatch)
    world.send(b"import", 4000, size=5000)
    world.send(b"crowd", 200, size=5000, at=0.5)
    world.send(b"small", 1, at=0.58)
    assert world.run().commits == [{b"small": 1}, {b"crowd": 200}, {b"import": 4000}]


def test_two_imports_alternate(monkeypatch):
    world = World(monkeypatch)
    for key in (b"a", b"b"):
        world.send(key, 200, size=900_000)
    assert [key for (key,) in world.run().commits][:4] == [b"a", b"b", b"a", b"b"]


def test_an_import_gets_on_among_runs_that_never_pause(monkeypatch):
    world = World(monkeypatch)
    world.send(b"import", 30, size=500_000)
    for step in range(300):
        world.send(b"busy %d" % (step % 7), 1, size=50_000, at=step / 50)
    commits = world.run().commits
    assert commits.index({b"import": 30}) < len(commits) * 0.75


def test_small_runs_share_a_commit(monkeypatch):
    world = World(monkeypatch)
    for number in range(50):
        world.send(b"run %d" % number, 2, partition=number % 8, at=number / 1000)
    assert len(world.run().commits) == 1


def test_a_backlog_beyond_the_memory_is_read_once_more_however_many_runs_it_has(monkeypatch):
    world = World(monkeypatch, shared_bytes=1_000_000)
    for number in range(1000):
        world.send(b"run %d" % (number % 20), 1, size=10_000, at=number * 1e-9)
    world.run()
    assert world.most_held < 2_000_000
    assert 800 < world.read_again < 2000


@pytest.mark.parametrize("seed", range(12))
def test_each_record_counts_once_and_in_order_whenever_the_processor_is_lost(monkeypatch, seed):
    random = Random(seed)
    world = World(monkeypatch, random.choice([50_000, 3_000_000]), crashes=lambda: random.random() < 0.01)
    for _ in range(40):
        number = random.randrange(6)
        count, size = random.choice([(1, 300), (5, 300), (30, 5000), (6, 900_000)])
        world.send(b"run %d" % number, count, partition=number % 2, size=size, at=random.uniform(0, 3))
    world.run()
    for partition, log in world.log.items():
        assert world.offsets[partition] == len(log)
        for key in {message.key() for message in log}:
            assert world.counted(partition, key) == [message.offset() for message in log if message.key() == key]


def test_an_offset_that_was_reached_in_another_topic_skips_nothing(monkeypatch):
    world = World(monkeypatch)
    world.state[0][b"\\reached|small/"] = b"99 deleted-log"
    world.send(b"small", 3)
    assert world.run().counted(0, b"small") == [0, 1, 2]


@pytest.mark.full
def test_a_run_behind_an_import_is_counted_first_and_not_again_by_a_successor(cluster_env, data_dir, tmp_path):
    neighbour = name_in_partition(topics.partition_of(b"import", 8), "small-")
    large, small = Run("import"), Run(neighbour)
    with stores(cluster_env()) as deployment:
        series = deployment.series
        # More than the processor holds in memory, and then more work than one commit takes.
        deployment.send([payload(batch) + b" " * 500_000 for batch in large.round(1, clients=100)])
        deployment.send([batch for number in range(2, 5000) for batch in large.round(number, clients=1)])
        deployment.send(small.round(1))
        with service("process", env=deployment.env, log=tmp_path / "first.log"):
            eventually(lambda: series.federation(neighbour), 180)
            assert getattr(series.federation("import"), "batches", 0) < len(large.batches)
        assert deployment.pipeline.consumer_lag() > len(small.batches)

        shutil.rmtree(data_dir / "state")
        deployment.send(small.round(2))
        with service("process", env=deployment.env, log=tmp_path / "second.log"):
            eventually(lambda: deployment.pipeline.settled(scores=False), 180)
        for run in (large, small):
            totals = series.federation(run.federation)
            assert (totals.batches, totals.repeated_batches) == (len(run.batches), 0)
            sent = sum(event.get("kwh", 0) for batch in run.batches for event in batch["events"])
            sums = [part.sums for part in series.parts(run.federation, "site")]
            kwh = sum(one.get("training_kwh", 0) + one.get("aggregation_kwh", 0) for one in sums)
            assert kwh == pytest.approx(sent, rel=1e-9)
