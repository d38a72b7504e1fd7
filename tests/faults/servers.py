"""The Kafka cluster and the InfluxDB of a trial, and what Kafka itself says of its state."""

import json
import logging
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import replace
from functools import partial

from confluent_kafka.admin import AdminClient
from faults.actors import Store
from faults.proxy import Link

from fedgauge.infra.stack.local import LocalStack
from fedgauge.infra.stack.servers import INFLUXDB, KAFKA, kafka_command
from support.environment import lasting_port
from support.local_stack import stack_on_own_ports

# The ways to a broker. Each processor has one of its own, through a link that can be cut, and all else goes direct.
DIRECT, LINKED = "direct", ("first", "second")
# A short-lived broker spends most of its time compiling, and several must fit on a small machine.
_JAVA_OPTIONS = ["-Xmx256m", "-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC"]
_TIMEOUT_SECONDS = 10


class Servers:
    """InfluxDB, and brokers that each hold a replica of every partition. A write needs most of them."""

    def __init__(self, folder, cleanup, brokers=1):
        nodes, uses = range(1, brokers + 1), ("controller", DIRECT, *LINKED, *(f"to {way}" for way in LINKED))
        ports = _distinct_ports(brokers * len(uses))
        self._ports = {node: {use: ports.pop() for use in uses} for node in nodes}
        self._cluster = uuid.uuid4()
        self.links = {
            way: [cleanup.enter_context(closing(Link(own[f"to {way}"], own[way]))) for own in self._ports.values()]
            for way in LINKED
        }
        self.brokers = {node: self._broker(node, folder / f"broker-{node}") for node in nodes}
        self.influxdb = Store(stack_on_own_ports(folder), INFLUXDB)
        self.stores = [*self.brokers.values(), self.influxdb]
        for store in self.stores:
            cleanup.callback(store.kill)
        at_once([store.start for store in self.stores])  # a broker does not listen until most have started

    def env(self, way=DIRECT):
        return {"FEDGAUGE_URL": f"kafka://{self._addresses(way)}", "FEDGAUGE_INFLUX_URL": self.influxdb.status.url}

    def topics(self):
        """By topic and partition, the `leader`, the `replicas`, and in `isrs` those that are in sync."""
        admin = self._admin()
        return {name: topic.partitions for name, topic in admin.list_topics(timeout=_TIMEOUT_SECONDS).topics.items()}

    def working_processors(self):
        """How many processors Kafka has given partitions to."""
        return sum(bool(member.assignment and member.assignment.topic_partitions) for member in self._group().members)

    def coordinator(self):
        """The broker that takes the processors' offsets."""
        return self._group().coordinator.id

    def _group(self):
        admin = self._admin()
        (group,) = admin.describe_consumer_groups(["fedgauge.processor"], request_timeout=_TIMEOUT_SECONDS).values()
        return group.result()

    def _admin(self):
        return AdminClient({"bootstrap.servers": self._addresses(DIRECT), "logger": logging.getLogger("kafka")})

    def _addresses(self, way):
        return ",".join(f"127.0.0.1:{own.get(f'to {way}', own[way])}" for own in self._ports.values())

    def _broker(self, node, folder):
        stack, own = LocalStack(folder), self._ports[node]
        (stack.folder / KAFKA.name).mkdir(parents=True)
        record = {"port": own[DIRECT], "second_port": own["controller"]}
        (stack.folder / KAFKA.name / "server.json").write_text(json.dumps(record))
        return Store(stack, replace(KAFKA, command=partial(self._command, node)), f"broker {node}")

    def _command(self, node, launch):
        launch.write_template(KAFKA.config)
        with (launch.folder / KAFKA.config).open("a") as file:  # a later line overrules an earlier one
            file.writelines(f"{name}={value}\n" for name, value in self._properties(node).items())
        command = kafka_command(launch, self._cluster)
        options_end = command.index("-cp")
        return [*command[:options_end], *_JAVA_OPTIONS, *command[options_end:]]

    def _properties(self, node):
        own, count, ways = self._ports[node], len(self._ports), (DIRECT, *LINKED)
        replication = ("default", "offsets.topic", "transaction.state.log")
        return {
            "node.id": node,
            "controller.quorum.voters": ",".join(f"{n}@127.0.0.1:{at['controller']}" for n, at in self._ports.items()),
            "listeners": ",".join(f"{way.upper()}://127.0.0.1:{own[way]}" for way in (*ways, "controller")),
            # A client is told the addresses of the listener that it came in by, and so stays on its link.
            "advertised.listeners": ",".join(
                f"{way.upper()}://127.0.0.1:{own.get(f'to {way}', own[way])}" for way in ways
            ),
            "listener.security.protocol.map": ",".join(f"{way.upper()}:PLAINTEXT" for way in (*ways, "controller")),
            "inter.broker.listener.name": DIRECT.upper(),
            **{f"{topics}.replication.factor": count for topics in replication},
            **dict.fromkeys(("min.insync.replicas", "transaction.state.log.min.isr"), count // 2 + 1),
        }


def at_once(tasks):
    """Calls each on a thread of its own, and waits for them all."""
    with ThreadPoolExecutor(len(tasks)) as threads:
        for task in [threads.submit(task) for task in tasks]:
            task.result()


def _distinct_ports(count):
    ports = set()
    while len(ports) < count:
        ports.add(lasting_port())
    return ports
