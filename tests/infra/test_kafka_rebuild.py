"""On the cluster, `rebuild` makes a run's state and rows again from the events topic, or says why it cannot."""

import json
import shutil
from contextlib import closing
from dataclasses import replace
from random import Random

import pytest
from confluent_kafka import Producer, TopicPartition
from confluent_kafka.admin import AdminClient

from fedgauge.infra.influx.client import Influx
from fedgauge.infra.kafka import topics
from fedgauge.infra.kafka.damage import erase_anyway
from fedgauge.infra.kafka.rebuilding import state_keys
from fedgauge.infra.kafka.rebuilds import Rebuild
from fedgauge.infra.rebuilt import Rebuilt
from fedgauge.model.deletion import Deletion
from fedgauge.model.events import parse_batch
from fedgauge.settings import load_settings
from fedgauge.stream_processor.process import process
from fedgauge.stream_processor.state import MemoryStore
from support.batches import Run, energy, payload
from support.deployment import name_in_partition, settings_from, stores
from support.environment import eventually, service
from support.memory import Memory
from support.random_runs import random_run
from support.rows import stamped_rows

# Each case has a partition to itself, so that its log can be cut alone.
CASES = ["wrong rows", "lost", "damaged", "priced", "mixed", "cut", "cut and lost", "reused"]
NAMES = {case: name_in_partition(partition, f"{case}|") for partition, case in enumerate(CASES)}
OLD_KWH_PER_BYTE = 3e-9


def rounds(run, first, last):
    return [batch for number in range(first, last + 1) for batch in run.round(number)]


def count(deployment, batches):
    deployment.send(batches)
    eventually(lambda: deployment.pipeline.settled(scores=False), 180)


def rebuild(deployment, case, **options):
    notices = []
    (done,) = deployment.pipeline.rebuild(NAMES[case], notices.append, **options)
    return done, [notice for notice in notices if NAMES[case] in notice]


def set_state(settings, case, values):
    """As the changelog would have it after damage, or with None after a loss."""
    producer = Producer({"bootstrap.servers": settings.brokers, **topics.client_config(settings)})
    (changelog,) = (name for name in producer.list_topics().topics if f"__{settings.topic_prefix}." in name)
    for key, value in values.items():
        joined = f"{NAMES[case]}|{key}"
        producer.produce(changelog, value, joined, CASES.index(case), headers={"__column_family__": "default"})
    assert producer.flush(60) == 0


def cut_log(settings, case, offset):
    admin = AdminClient({"bootstrap.servers": settings.brokers, **topics.client_config(settings)})
    (result,) = admin.delete_records([TopicPartition(settings.topic("events"), CASES.index(case), offset)]).values()
    result.result()


@pytest.fixture(scope="module")
def runs():
    return {case: Run(name) for case, name in NAMES.items()}


@pytest.fixture(scope="module")
def deployment(cluster_env, tmp_path_factory, runs):
    """Running services, whose predecessor had another kwh_per_byte and left some runs' state lost or damaged."""
    folder = tmp_path_factory.mktemp("rebuild")
    env = cluster_env() | {"FEDGAUGE_DATA_DIR": str(folder / "data")}
    settings = settings_from(env)
    with stores(env) as deployment:
        with service("process", env=env | {"FEDGAUGE_KWH_PER_BYTE": str(OLD_KWH_PER_BYTE)}, log=folder / "old.log"):
            for case in ("lost", "damaged", "cut and lost"):
                for number in range(1, 13):
                    runs[case].add("a", energy(number))
                    runs[case].add("b", energy(number, 5e-6))
            for case in ("priced", "mixed"):
                rounds(runs[case], 1, 3)
            count(deployment, [batch for run in runs.values() for batch in run.batches])
        for case in ("lost", "cut and lost"):
            set_state(settings, case, dict.fromkeys(state_keys(settings, NAMES[case])[NAMES[case]]))
        set_state(settings, "damaged", {"site/client/a": b"\xff not JSON"})
        shutil.rmtree(folder / "data" / "state")
        with service("up", "--port", 0, env=env, log=folder / "up.log") as up:
            deployment.url = up.url
            yield deployment


def test_wrong_surplus_and_lost_rows_and_dead_letters_are_put_right(deployment):
    name, series = NAMES["wrong rows"], deployment.series
    batches = [one | {"federation": name} for one in random_run(Random(2), most_rounds=12) if isinstance(one, dict)]
    deployment.feed([*batches, Run(name).add("bad", energy(0)), b"names no federation"])
    whole, report, letters = stamped_rows(series, name), deployment.get(name, "report"), series.rejected(100)
    first, site = next(series.rounds(name)), series.parts(name, "site")[0]
    series.write([replace(first, sums={}), replace(first, round=77, stamp_ns=first.stamp_ns + 77)])
    series.write([replace(site, key="client/ghost", stamp_ns=site.stamp_ns + 999)])
    series.write_scores([replace(series.last_score(name, "default"), round=77, stamp_ns=first.stamp_ns + 77)])
    with closing(Influx(settings_from(deployment.env))) as influx:
        influx.query('DELETE FROM "rejected"')

    assert rebuild(deployment, "wrong rows") == (Rebuilt(name, "log"), [])
    assert (stamped_rows(series, name), deployment.get(name, "report")) == (whole, report)
    assert list(series.scores(name, "default")) == list(Memory().feed(batches).scores(name))
    assert series.rejected(100) == [letter for letter in letters if letter.federation == name] != []


def test_a_state_that_was_lost_and_has_begun_again_is_made_whole_while_events_arrive(deployment, runs):
    run, name = runs["lost"], NAMES["lost"]
    count(deployment, [run.add("b", energy(13))])
    assert deployment.series.parts(name, "site") != Memory().feed(run.batches).parts(name, "site")
    assert deployment.get(name, "report")["warnings"][0].startswith("The processor has lost its state of this run")

    deployment.send([run.add("a", energy(13))])
    assert rebuild(deployment, "lost") == (Rebuilt(name, "log"), [])
    deployment.feed([run.add("a", energy(2)), run.batches[0]])
    expected = Memory().feed(run.batches)
    assert stamped_rows(deployment.series, name) == stamped_rows(expected, name)
    assert deployment.get(name, "report") == expected.report(name)
    assert deployment.series.count_points(name)["site_total"] == 2


def test_a_damaged_state_stops_nobody_else_is_reported_and_is_rebuilt(deployment, runs):
    run, name = runs["damaged"], NAMES["damaged"]
    neighbour = name_in_partition(CASES.index("damaged"), "neighbour-")
    deployment.feed([run.add("a", energy(13)), *Run(neighbour).round(1)])
    deployment.feed([run.add("b", energy(13))])
    assert deployment.get(neighbour, "report")["rounds"] == 1
    assert any("state of this run is damaged" in one for one in deployment.get(name, "report")["warnings"])

    done, (notice,) = rebuild(deployment, "damaged")
    assert (done.source, notice.startswith("Of 2 of the sites' rounds")) == ("log", True)
    deployment.feed([run.add("a", energy(14))])
    assert deployment.get(name, "report") == Memory().feed(run.batches).report(name)


def test_a_run_keeps_the_price_that_it_was_counted_with(deployment):
    before = stamped_rows(deployment.series, NAMES["priced"])
    done, (notice,) = rebuild(deployment, "priced")
    assert (done.source, stamped_rows(deployment.series, NAMES["priced"])) == ("log", before)
    assert f"kwh_per_byte = {OLD_KWH_PER_BYTE:g}" in notice
    assert load_settings().kwh_per_byte != OLD_KWH_PER_BYTE


def test_a_run_with_two_prices_changes_only_on_request_and_never_on_a_sites(deployment, runs):
    run, name = runs["mixed"], NAMES["mixed"]
    count(deployment, rounds(run, 4, 5))
    before = stamped_rows(deployment.series, name)
    deployment.pipeline.log.send([Rebuild(name, "forged", True, 0, 0, 0).record()])
    count(deployment, [])
    assert [row.reason for row in deployment.series.rejected(100) if row.federation == name] == [
        "only `fedgauge rebuild` can rebuild a run"
    ]

    done, _ = rebuild(deployment, "mixed")
    assert (done.source, "--reprice" in done.obstacle, stamped_rows(deployment.series, name)) == ("state", True, before)
    assert rebuild(deployment, "mixed", reprice=True) == (Rebuilt(name, "log"), [])
    assert stamped_rows(deployment.series, name) == stamped_rows(Memory().feed(run.batches), name) != before
    assert deployment.series.federation(name).rejected_batches == 1


def test_with_a_log_that_is_cut_short_the_rows_come_from_the_state(deployment, runs):
    name = NAMES["cut"]
    count(deployment, rounds(runs["cut"], 1, 4))
    before = stamped_rows(deployment.series, name)
    cut_log(settings_from(deployment.env), "cut", 2)
    deployment.series.delete(name)

    done, _ = rebuild(deployment, "cut")
    assert (done.source, stamped_rows(deployment.series, name)) == ("state", before)
    assert "no longer reaches back far enough" in done.obstacle


def test_with_a_short_log_and_a_lost_state_nothing_is_destroyed(deployment, runs):
    name = NAMES["cut and lost"]
    cut_log(settings_from(deployment.env), "cut and lost", 5)
    for more in ([], [runs["cut and lost"].add("a", energy(13))]):
        count(deployment, more)
        before = stamped_rows(deployment.series, name), deployment.series.count_points(name)
        done, _ = rebuild(deployment, "cut and lost")
        assert (done.source, "no longer reaches back" in done.obstacle) == (None, True)
        assert (stamped_rows(deployment.series, name), deployment.series.count_points(name)) == before


def test_only_the_run_after_a_deletion_comes_back(deployment):
    name, series = NAMES["reused"], deployment.series
    count(deployment, rounds(Run(name), 1, 5))
    deployment.pipeline.delete(name)
    assert deployment.pipeline.rebuild(name, print) == []

    count(deployment, rounds(Run(name), 7, 8))
    before = stamped_rows(series, name), series.federation(name)
    series.delete(name)
    assert rebuild(deployment, "reused") == (Rebuilt(name, "log"), [])
    assert (stamped_rows(series, name), series.federation(name)) == before


def test_a_damaged_state_can_still_be_deleted():
    store = MemoryStore()
    process([(parse_batch(payload(batch)), 1e9, store) for batch in Run().round(1)], 1e-9)
    keys = ["federation", "stream/of-client-0", "stream/of-server"]
    for key in keys[:2]:
        store.set(key, b"\xff")

    erase_anyway(store, keys, Deletion("mnist", "id", 2e9))
    assert [store.get(key) for key in keys] == [None] * 3
    assert json.loads(store.get("former/of-server"))["last"] == 1
