"""A broker, a network and a database fail under load. Each trial first shows that its fault has happened."""

from contextlib import ExitStack, closing

import pytest
from faults.harness import wipe
from faults.load import FEDERATIONS
from faults.servers import Servers
from faults.system import System

from fedgauge.infra.influx.client import Influx
from fedgauge.infra.kafka.topics import partition_of
from support.deployment import settings_from
from support.environment import run_json

EVENTS = "fedgauge.events"


@pytest.fixture
def running(cluster_installed, tmp_path):
    """Starts a cluster, and returns once both processors are at work on the load."""
    with ExitStack() as cleanup:

        def start(brokers):
            system = System(Servers(tmp_path, cleanup, brokers), 1, tmp_path, cleanup)
            wait_for_processors(system, 2)
            system.wait_for_progress()
            return system

        yield start


def wait_for_processors(system, count):
    system.wait_for(f"{count} processors at work", lambda: system.servers.working_processors() == count)
    system.say(f"{count} processors are at work")


def sent(system):
    return sum(len(run.batches) for run in system.load.runs.values())


def test_every_round_is_exact_after_the_coordinator_and_the_leader_among_three_brokers_are_killed(running):
    system = running(brokers=3)
    servers = system.servers

    def in_sync(brokers):
        """Kafka's topics, once exactly these brokers hold every partition in full."""
        topics = servers.topics()
        return all(set(one.isrs) == brokers for topic in topics.values() for one in topic.values()) and topics

    def kill(broker):
        """Returns Kafka's topics, once the other brokers have taken over and both processors are at work again."""
        system.say(f"kill broker {broker}")
        servers.brokers[broker].kill()
        topics = system.wait_for("the others to take over", lambda: in_sync({1, 2, 3} - {broker}))
        system.wait_for_progress()
        wait_for_processors(system, 2)
        return topics

    # Without the processors' coordinator, librdkafka's commit can hang.
    system.wait_for("three replicas of everything", lambda: in_sync({1, 2, 3}))
    coordinator = system.wait_for("a coordinator", servers.coordinator)
    kill(coordinator)
    servers.brokers[coordinator].start()

    before = system.wait_for("three replicas of everything", lambda: in_sync({1, 2, 3}))
    assert any(name.startswith("changelog__") for name in before)
    home = partition_of(FEDERATIONS[0].encode(), len(before[EVENTS]))
    leader = before[EVENTS][home].leader
    assert kill(leader)[EVENTS][home].leader in {1, 2, 3} - {leader}

    # Now the state can come only from the changelog's other replicas.
    for processor in system.processors.values():
        wipe(processor, "stop")
        processor.start()
    system.wait_for_progress()
    assert system.verify() == []
    assert not servers.brokers[leader].status.running


def test_every_round_is_exact_after_a_partition_between_the_processors_and_the_broker(running):
    system = running(brokers=1)
    (first,), (second,) = system.servers.links.values()
    assert first.passed
    assert second.passed

    # One is cut off, and can still reach InfluxDB while the other takes over its federations.
    first.cut()
    wait_for_processors(system, 1)
    passed = first.passed
    system.wait_for_progress()

    # Then both are, and the log grows with nobody to count it.
    second.cut()
    wait_for_processors(system, 0)
    lag = system.wait_for("a backlog", system.pipeline.consumer_lag)
    system.wait_for("the backlog to grow", lambda: system.pipeline.consumer_lag() > lag)
    assert first.passed == passed
    assert first.held
    assert second.held

    first.heal()
    second.heal()
    wait_for_processors(system, 2)
    system.wait_for_progress()
    assert system.verify() == []


def test_every_round_is_exact_after_a_dropped_database_is_rebuilt_under_load(running):
    system = running(brokers=1)

    def lacks_rows(name):
        warnings = system.get(f"federations/{name}/report")["warnings"]
        return any(warning.startswith("Rows are missing") for warning in warnings)

    with closing(Influx(settings_from(system.env))) as influx:
        influx.query('DROP DATABASE "fedgauge"')
    system.wait_for("every report to miss rows", lambda: all(map(lacks_rows, FEDERATIONS)))

    before = sent(system)
    assert set(run_json("rebuild", env=system.env)["federations"]) >= set(FEDERATIONS)
    assert sent(system) > before
    system.wait_for_progress()
    assert system.verify() == []
