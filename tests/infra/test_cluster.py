"""What is particular to Kafka and InfluxDB."""

import json
import shutil
import signal
from contextlib import closing
from dataclasses import replace
from random import Random
from threading import Event
from urllib.request import urlopen

import confluent_kafka
import pytest

from fedgauge.errors import FormatError, UnavailableError
from fedgauge.infra.influx.client import Influx
from fedgauge.infra.kafka import topics as kafka_topics
from fedgauge.infra.services import wait_until
from fedgauge.infra.stack.servers import INFLUXDB
from fedgauge.transports.kafka import KafkaTransport
from fedgauge.transports.transport import Record
from support.batches import Run, energy, event, payload
from support.deployment import settings_from, stores
from support.environment import eventually, free_port, http, run, service
from support.memory import Memory
from support.mock_server import serving
from support.random_runs import random_run


def messages(deployment, topic, federation):
    settings, found = settings_from(deployment.env), []
    with kafka_topics.consumer(settings, "test") as client:
        (partition,) = kafka_topics.partitions(client, settings.topic(topic))
        client.assign([partition])
        for _ in range(client.get_watermark_offsets(partition)[1]):
            found.append(client.poll(30))
    return [message for message in found if message.key() == federation.encode()]


def test_scores_and_dead_letters_reach_their_topics(cluster, federation):
    run = Run(federation)
    bad = run.add("a", energy(0))
    cluster.feed([*run.round(1), bad, *run.round(2)])

    latest = {
        score["round"]: score for m in messages(cluster, "scores", federation) for score in [json.loads(m.value())]
    }
    assert list(latest.values()) == [{"v": 1} | row for row in cluster.get(federation, "rounds")]
    (letter,) = messages(cluster, "rejected", federation)
    assert letter.value() == payload(bad)
    assert b"events.0.round" in dict(letter.headers())["reason"]


def test_records_with_the_wrong_key_or_partition_count_once(cluster, federation):
    settings = settings_from(cluster.env)
    batches = Run(federation).round(1, clients=23)
    producer = confluent_kafka.Producer({"bootstrap.servers": settings.brokers})
    for number, batch in enumerate(batches):
        key = [None, "other", federation][number % 3]
        producer.produce(settings.topic("events"), payload(batch), key, partition=number % 8)
    assert producer.flush(30) == 0

    expected = list(Memory().feed(batches).rounds(federation))
    eventually(lambda: list(cluster.series.rounds(federation)) == expected)
    cluster.settle()
    assert cluster.get(federation, "report") == Memory().feed(batches).report(federation)


def test_a_huge_record_does_not_stop_the_stream(cluster, federation):
    settings, run = settings_from(cluster.env), Run(federation)
    config = {"bootstrap.servers": settings.brokers, "compression.type": "gzip", "message.max.bytes": 10**7}
    producer = confluent_kafka.Producer(config)
    producer.produce(settings.topic("events"), payload(run.add("a", energy(1), padding="x" * 3_000_000)))
    assert producer.flush(30) == 0
    eventually(lambda: any(row.federation == federation for row in cluster.series.rejected(100)))

    cluster.feed(run.round(1))
    assert cluster.get(federation, "report")["rounds"] == 1


def test_dashboards_can_query_plain_fields(cluster, federation):
    cluster.feed([batch for run in [Run(federation)] for number in (1, 2) for batch in run.round(number)])
    report, influx = cluster.get(federation, "report"), Influx(settings_from(cluster.env))

    def value(query):
        return influx.query(f'{query} WHERE "federation" = $f', f=federation)[0][1]

    for measurement in ("round", "site", "region", "site_total", "region_total"):
        assert value(f'SELECT sum("total_g") FROM "{measurement}"') == pytest.approx(report["emissions_g"]["total"])
    sustainability = report["window"]["pillars"]["sustainability"]["score"]
    assert value('SELECT last("window_pillar_sustainability") FROM "score"') == sustainability


def test_a_score_that_loses_its_evidence_does_not_linger(cluster, federation):
    row = Memory().feed(Run(federation).round(1)).last_score(federation)
    emptied = replace(row, window=replace(row.window, pillars=dict.fromkeys(row.window.pillars)))
    cluster.series.write_scores([row])
    cluster.series.write_scores([emptied])

    query = 'SELECT "window_pillar_sustainability", "window_pillar_privacy" FROM "score" WHERE "federation" = $f'
    assert Influx(settings_from(cluster.env)).query(query, f=federation) == [[row.stamp_ns, -1, None]]
    assert cluster.series.last_score(federation, "default") == emptied


def test_rows_from_a_newer_release_are_refused(cluster_env):
    with stores(cluster_env()) as deployment:
        url = f"{deployment.env['FEDGAUGE_INFLUX_URL']}/write?db={deployment.env['FEDGAUGE_INFLUX_DATABASE']}"
        assert http(url, b'federation,federation=x v=2i,written=1i,doc="?" 1')[0] == 204
        with pytest.raises(FormatError, match="format version 2"):
            deployment.series.federations()


@pytest.mark.parametrize("width", [1, 100])
@pytest.mark.parametrize(
    "visible", ["round=1001", "round=1001,v=1i", "written=1i", 'round=1001,doc="{}"', "v=1i,compute_g=1,uplink_g=1"]
)
def test_a_point_that_shows_only_some_of_its_fields_is_not_there_yet(cluster, federation, visible, width):
    """As a query finds one that is being written."""
    row = Memory().feed(Run(federation).round(1)).last_score(federation)
    series = cluster.series
    series.write_scores([row])
    trend = series.trend(federation, "default", width, range(1, 2000))
    with closing(Influx(settings_from(cluster.env))) as influx:
        influx.write([f"score,federation={federation},profile=default,block=1 {visible} {row.stamp_ns + 1}".encode()])

    assert list(series.scores(federation, "default")) == [row]
    assert series.last_score(federation, "default") == row
    assert series.trend(federation, "default", width, range(1, 2000)) == trend != []

    series.write_scores([earlier := replace(row, round=1000, stamp_ns=row.stamp_ns + 2)])
    assert series.last_score(federation, "default") == earlier


def test_a_notice_from_a_newer_release_is_refused(cluster_env):
    with stores(cluster_env()) as deployment:
        with closing(KafkaTransport(settings_from(deployment.env), "changes")) as changes:
            changes.send([Record("mnist", b'{"v": 2}')])
        with pytest.raises(FormatError, match="format version 2"):
            deployment.pipeline.run_scorer(Event())


def test_a_request_to_rewrite_from_a_newer_release_is_a_dead_letter(cluster, federation):
    cluster.feed([json.dumps({"rewrite": [], "v": 2, "federation": federation}).encode()])
    (reason,) = (row.reason for row in cluster.series.rejected(100) if row.federation == federation)
    assert "version 2" in reason


def test_more_sites_than_influxdb_sends_in_one_chunk_are_all_read(cluster, federation):
    run, nodes = Run(federation), [f"client-{number}" for number in range(12_000)]
    for start in range(0, len(nodes), 4000):
        run.add("server", event("round_start", 1, selected=nodes[start : start + 4000]))
    cluster.feed([*run.batches, run.add("server", event("finish", 1))])

    for parts in (cluster.series.parts(federation, "site"), cluster.series.round_parts(federation, "site", 1, 1)):
        assert [part.site.node for part in parts] == sorted(nodes)


def test_a_query_error_inside_a_200_is_raised(cluster_env):
    with pytest.raises(UnavailableError, match="database not found"):
        Influx(settings_from(cluster_env())).query('SELECT * FROM "round"')


@pytest.mark.parametrize("moment", ["at once", "as Quix starts"])
def test_a_signal_during_start_up_stops_the_processor(cluster_env, data_dir, tmp_path, moment):
    with service("process", env=cluster_env(), log=tmp_path / "log") as processor:
        eventually(lambda: moment == "at once" or (data_dir / "state").exists())
    assert processor.returncode in (0, -signal.SIGTERM)


def test_a_missing_server_or_setting_is_named():
    env = {"FEDGAUGE_URL": f"kafka://127.0.0.1:{free_port()}"}
    assert "set FEDGAUGE_INFLUX_URL" in run("list", env=env, expect=2).stderr
    env["FEDGAUGE_INFLUX_URL"] = f"http://127.0.0.1:{free_port()}"
    assert "Cannot reach InfluxDB" in run("list", env=env, expect=1).stderr


def test_totals_are_exact_after_a_kill_a_lost_state_folder_and_an_influxdb_outage(
    stack, cluster_env, data_dir, tmp_path
):
    batches = random_run(Random(7), most_rounds=40)
    first, second, third = batches[0::3], batches[1::3], batches[2::3]
    with stores(cluster_env()) as deployment:
        with service("up", "--port", 0, env=deployment.env, log=tmp_path / "killed.log") as killed:
            deployment.feed(first)
            deployment.send(second)
            killed.kill()
            killed.wait()
        shutil.rmtree(data_dir / "state")

        with service("up", "--port", 0, env=deployment.env, log=tmp_path / "up.log") as up:
            deployment.url = up.url
            deployment.feed(first)
            stack.down([INFLUXDB])
            try:
                deployment.send(third)
                eventually(lambda: "processor is waiting" in (tmp_path / "up.log").read_text())
            finally:
                stack.up(settings_from({}), print)
            deployment.settle()

            expected = Memory().feed(batches)
            assert deployment.get("mnist", "report") == expected.report()
            assert list(deployment.series.scores("mnist", "default")) == list(expected.scores())
        assert up.returncode == 0


def open_transaction(deployment):
    """A producer that holds one open in the changelog's partition for "mnist"."""
    settings = settings_from(deployment.env)
    config = {"bootstrap.servers": settings.brokers, "transactional.id": settings.topic_prefix}
    producer = confluent_kafka.Producer(config | {"transaction.timeout.ms": 600_000})
    (changelog,) = (t for t in producer.list_topics().topics if t.startswith(f"changelog__{settings.topic_prefix}"))
    producer.init_transactions()
    producer.begin_transaction()
    producer.produce(changelog, b"{}", b"never committed", partition=kafka_topics.partition_of(b"mnist", 8))
    assert producer.flush(60) == 0
    return producer


def test_state_that_was_committed_behind_an_open_transaction_is_recovered(cluster_env, data_dir, tmp_path):
    """A killed instance leaves its transaction open, and a third may start before that times out."""
    run = Run()
    with stores(cluster_env()) as deployment:

        def counted(batches):
            deployment.send(batches)
            return lambda: deployment.pipeline.settled(scores=False)

        with service("process", env=deployment.env, log=tmp_path / "second.log"):
            eventually(counted(run.round(1)), 180)
            dead = open_transaction(deployment)
            eventually(counted(run.round(2)), 180)
        shutil.rmtree(data_dir / "state")

        with service("process", env=deployment.env, log=tmp_path / "third.log"):
            settled = counted(run.round(3))
            eventually((data_dir / "state").exists, 180)
            wait_until(settled, 15, step=0.5)  # time enough to go wrong
            dead.abort_transaction()
            eventually(settled, 180)
        assert deployment.series.parts("mnist", "site") == Memory().feed(run.batches).parts("mnist", "site")


def test_a_transaction_that_stays_open_is_named(cluster_env, tmp_path, monkeypatch):
    monkeypatch.setattr("fedgauge.infra.kafka.quix_application._OPEN_TRANSACTION_SECONDS", 0)
    with stores(cluster_env()) as deployment:
        with service("process", env=deployment.env, log=tmp_path / "process.log"):
            deployment.send(Run().round(1))
            eventually(lambda: deployment.pipeline.settled(scores=False), 180)
        stuck = open_transaction(deployment)

        with pytest.raises(UnavailableError, match="A transaction is still open"):
            deployment.pipeline.run_processor(Event())
        stuck.abort_transaction()


def test_a_processor_that_wakes_and_writes_old_rows_has_them_written_again(cluster_env, tmp_path):
    """Its write is held up on the way, while it is frozen and another takes over."""
    run, arrived, released = Run(), Event(), Event()
    with stores(cluster_env()) as deployment:

        def has_rows(request):
            return request.path.startswith("/write") and b"doc=" in request.body

        def forward(request):
            if has_rows(request) and not arrived.is_set():
                arrived.set()
                released.wait(300)
            # As bytes, since the reply to several statements is several JSON documents.
            with urlopen(deployment.env["FEDGAUGE_INFLUX_URL"] + request.path, request.body) as reply:
                return reply.status, reply.read(), ()

        def stored(series):
            parts = [[*series.parts("mnist", by), *series.round_parts("mnist", by, 1, 9)] for by in ("site", "region")]
            return series.federations(), list(series.rounds("mnist")), parts

        with serving(forward) as (slow, requests):
            env = deployment.env | {"FEDGAUGE_INFLUX_URL": slow, "FEDGAUGE_DATA_DIR": str(tmp_path / "own")}
            with service("process", env=env, log=tmp_path / "frozen.log") as frozen:
                try:
                    deployment.send(run.round(1))
                    assert arrived.wait(180)
                    frozen.send_signal(signal.SIGSTOP)
                    deployment.send([*run.round(1), *run.round(2)])
                    true = stored(Memory().feed(run.batches))
                    with service("process", env=deployment.env, log=tmp_path / "successor.log"):
                        eventually(lambda: deployment.pipeline.settled(scores=False), 180)
                        assert stored(deployment.series) == true
                        released.set()
                        eventually(lambda: any(map(has_rows, requests)))
                        assert stored(deployment.series) != true

                        frozen.send_signal(signal.SIGCONT)
                        eventually(lambda: stored(deployment.series) == true, 180)
                        assert frozen.poll() is None
                finally:
                    released.set()
                    frozen.send_signal(signal.SIGCONT)
        assert deployment.series.rejected(1) == []
