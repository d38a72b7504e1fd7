"""Kafka goes away at moments that a trial meets only by chance."""

import threading
import time
from contextlib import ExitStack, closing
from random import Random

import pytest
from faults.actors import Store

from fedgauge.errors import UnavailableError
from fedgauge.transports.kafka import KafkaTransport
from fedgauge.transports.transport import Record
from support.deployment import settings_from, stores
from support.environment import eventually, service
from support.memory import Memory
from support.random_runs import random_run


@pytest.fixture
def servers(cluster_installed, tmp_path):
    both = Store.both(tmp_path)
    with ExitStack() as cleanup:
        for store in both:
            cleanup.callback(store.kill)
            store.start()
        yield both


def test_the_processor_waits_when_it_loses_kafka_in_a_rebalance(servers, tmp_path, monkeypatch):
    from fedgauge.infra.kafka.quix_application import BulkApplication

    (kafka, influxdb), assign, sent = servers, BulkApplication._assign_partitions, random_run(Random(3))

    def assign_without_kafka(app, partitions):
        kafka.kill()
        assign(app, partitions)

    monkeypatch.setattr(BulkApplication, "_assign_partitions", assign_without_kafka)
    env = {"FEDGAUGE_URL": kafka.status.url, "FEDGAUGE_INFLUX_URL": influxdb.status.url}
    with stores(env) as deployment:
        deployment.send(sent)
        with pytest.raises(UnavailableError, match="Cannot use Kafka") as raised:
            deployment.pipeline.run_processor(threading.Event())
        assert "exception set" not in str(raised.value)

        kafka.start()
        expected = list(Memory().feed(sent).rounds("mnist"))
        with service("process", env=env, log=tmp_path / "process.log"):
            eventually(lambda: list(deployment.series.rounds("mnist")) == expected, 120)


def test_a_send_that_fails_with_records_still_waiting_is_an_outage_and_leaves_no_thread(servers):
    kafka, before = servers[0], set(threading.enumerate())
    settings = settings_from({"FEDGAUGE_URL": kafka.status.url})

    def expiring_one_after_the_other():
        kafka.kill()
        yield Record("alpha", b"{}")
        time.sleep(4)
        yield Record("gamma", b"{}")  # in another partition

    with closing(KafkaTransport(settings, "events")) as transport:
        transport.send([Record("alpha", b"{}")])
        started = set(threading.enumerate()) - before
        assert started
        with pytest.raises(UnavailableError, match="did not take the records"):
            transport.send(expiring_one_after_the_other())
        eventually(lambda: not any(thread.is_alive() for thread in started))
