"""Real Kafka with SASL, TLS and permissions, and real InfluxDB with passwords and TLS."""

import base64
import ssl
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from urllib.parse import urlencode
from urllib.request import Request, urlopen

import pytest

from fedgauge.errors import UnavailableError
from fedgauge.infra.stack.servers import INFLUXDB, KAFKA
from fedgauge.settings import load_settings
from fedgauge.transports import kafka, open_transport
from fedgauge.transports.transport import Record
from support.batches import Run, payload
from support.deployment import deployed, settings_from
from support.environment import eventually, lasting_port, python, run
from support.local_stack import stack_on_own_ports

PASSWORDS = {user: f"canary-of-{user}, =1" for user in ("service", "site", "founder", "influx")}
TRAINING = """
import logging
logging.basicConfig(level=logging.DEBUG)
from fedgauge import Collector
with Collector("mnist", node="a") as client:
    client.sent(1, 100)
    assert client.flush(60)
"""


def edited(server, old, new):
    def command(launch):
        arguments, config = server.command(launch), launch.folder / server.config
        config.write_text(config.read_text().replace(old, new.format(launch=launch)))
        return arguments

    return replace(server, command=command)


def secured_kafka(pem, ports):
    """The broker talks to itself, and the test sets it up, on a second port without a login."""
    logins = " ".join(f'user_{user}="{password}"' for user, password in PASSWORDS.items())
    everywhere = {"SASL_SSL": "{launch.port}"} | ports
    listeners = ",".join(f"{protocol}://127.0.0.1:{port}" for protocol, port in everywhere.items())
    scram = "org.apache.kafka.common.security.scram.ScramLoginModule required;"
    last_line = "log.cleaner.dedupe.buffer.size=33554432"
    further = f"""{last_line}
listeners={listeners},CONTROLLER://127.0.0.1:{{launch.second_port}}
advertised.listeners={listeners}
listener.security.protocol.map={",".join(f"{name}:{name}" for name in everywhere)},CONTROLLER:PLAINTEXT
ssl.keystore.type=PEM
ssl.keystore.location={pem.both}
sasl.enabled.mechanisms=PLAIN,SCRAM-SHA-256,SCRAM-SHA-512
listener.name.sasl_ssl.plain.sasl.jaas.config=org.apache.kafka.common.security.plain.PlainLoginModule required {logins};
listener.name.sasl_ssl.scram-sha-256.sasl.jaas.config={scram}
listener.name.sasl_ssl.scram-sha-512.sasl.jaas.config={scram}
listener.name.sasl_plaintext.sasl.enabled.mechanisms=SCRAM-SHA-512
listener.name.sasl_plaintext.scram-sha-512.sasl.jaas.config={scram}
authorizer.class.name=org.apache.kafka.metadata.authorizer.StandardAuthorizer
super.users=User:ANONYMOUS"""
    return edited(KAFKA, last_line, further)


def grant(broker):
    """The rights that docs/security.md asks for, and no more."""
    from confluent_kafka import admin

    client = admin.AdminClient({"bootstrap.servers": broker, "enable.metrics.push": False})
    for mechanism in (admin.ScramMechanism.SCRAM_SHA_256, admin.ScramMechanism.SCRAM_SHA_512):
        info = admin.ScramCredentialInfo(mechanism, 4096)
        users = [admin.UserScramCredentialUpsertion(user, info, word.encode()) for user, word in PASSWORDS.items()]
        for change in client.alter_user_scram_credentials(users).values():
            change.result()
    rights = [
        *(("service", "ALL", kind, "PREFIXED", "fedgauge.") for kind in ("TOPIC", "GROUP", "TRANSACTIONAL_ID")),
        ("service", "ALL", "TOPIC", "PREFIXED", "changelog__fedgauge."),
        ("site", "WRITE", "TOPIC", "LITERAL", "fedgauge.events"),
        ("site", "WRITE", "TOPIC", "LITERAL", "new.events"),
        ("founder", "WRITE", "TOPIC", "LITERAL", "new.events"),
        ("founder", "CREATE", "TOPIC", "LITERAL", "new.events"),
    ]
    bindings = [
        admin.AclBinding(kind, name, how, f"User:{user}", "*", may, "ALLOW") for user, may, kind, how, name in rights
    ]
    for change in client.create_acls(bindings).values():
        change.result()
    return client


@pytest.fixture(scope="module")
def ports():
    return {protocol: lasting_port() for protocol in ("PLAINTEXT", "SSL", "SASL_PLAINTEXT")}


@pytest.fixture(scope="module")
def secured(cluster_installed, tmp_path_factory, pem, ports):
    """The services' variables, and an administrator's client of Kafka."""
    stack = stack_on_own_ports(tmp_path_factory.mktemp("secured"))
    https = f'[http]\nauth-enabled = true\nhttps-enabled = true\nhttps-certificate = "{pem.both}"'
    stack.up(load_settings(), print, [secured_kafka(pem, ports), edited(INFLUXDB, "[http]", https)])
    try:
        influx = stack.status()["influxdb"].url.replace("http:", "https:")
        for statement in (
            "CREATE USER root WITH PASSWORD 'root' WITH ALL PRIVILEGES",
            "CREATE DATABASE fedgauge",
            f"CREATE USER influx WITH PASSWORD '{PASSWORDS['influx']}'",
            "GRANT ALL ON fedgauge TO influx",
        ):
            request = Request(f"{influx}/query?u=root&p=root", urlencode({"q": statement}).encode())
            with urlopen(request, context=ssl.create_default_context(cafile=pem.ca)) as reply:
                assert b"error" not in reply.read()
        env = {"FEDGAUGE_URL": stack.status()["kafka"].url, "FEDGAUGE_CA_FILE": pem.ca, **login("service")}
        env |= {"FEDGAUGE_INFLUX_URL": influx, "FEDGAUGE_INFLUX_USER": "influx"}
        yield env | {"FEDGAUGE_INFLUX_PASSWORD": PASSWORDS["influx"]}, grant(f"127.0.0.1:{ports['PLAINTEXT']}")
    finally:
        stack.down(purge=True)


def login(user, mechanism="SCRAM-SHA-512"):
    variables = {"USER": user, "PASSWORD": PASSWORDS[user], "MECHANISM": mechanism}
    return {f"FEDGAUGE_KAFKA_{name}": value for name, value in variables.items()}


def send(env):
    with closing(open_transport(settings_from(env))) as transport:
        transport.send([Record("mnist", payload(Run().round(1)[0]))])


def test_the_pipeline_runs_with_the_least_rights_and_no_password_is_written_anywhere(secured, tmp_path):
    env, _ = secured
    with deployed(env, tmp_path) as deployment:
        mechanisms = ("SCRAM-SHA-512", "SCRAM-SHA-256", "PLAIN")
        said = [python(TRAINING, env | login("site", mechanism)).stderr for mechanism in mechanisms]
        deployment.settle()
        assert deployment.get("mnist", "report")["bytes"]["uplink"] == 300
        plain = deployment.env | login("service", "PLAIN")
        for command in (["export", "mnist"], ["report", "mnist", "--html"], ["grafana", "export", "out"], ["doctor"]):
            result = run(*command, env=plain)
            said += [result.stdout, result.stderr]

    assert (tmp_path / "data" / "state").stat().st_mode & 0o077 == 0
    assert all("DEBUG:kafka" in log for log in said[:3])
    assert ": ready" in said[-2]
    written = "".join(said).encode() + b"".join(file.read_bytes() for file in Path().rglob("*") if file.is_file())
    basic = base64.b64encode(f"influx:{PASSWORDS['influx']}".encode())
    assert [secret for secret in (b"canary", basic) if secret in written] == []


@pytest.mark.parametrize(
    ("protocol", "change"),
    [("SSL", {"TLS": "true", "USER": None, "PASSWORD": None}), ("SASL_PLAINTEXT", {"TLS": "false"})],
)
def test_tls_and_a_login_each_work_alone(secured, ports, protocol, change):
    from fedgauge.infra.kafka import topics as kafka_topics

    env = secured[0] | {f"FEDGAUGE_KAFKA_{name}": value for name, value in change.items()}
    env |= {"FEDGAUGE_URL": f"kafka://127.0.0.1:{ports[protocol]}", "FEDGAUGE_TOPIC_PREFIX": f"fedgauge.{protocol}"}
    send(env)
    stored = kafka_topics.read_records(settings_from(env), f"fedgauge.{protocol}.events", b"mnist")
    assert [value for _, value, _ in stored] == [payload(Run().round(1)[0])]


def test_a_collector_creates_the_events_topic_if_it_may(secured):
    from confluent_kafka.admin import ConfigResource

    env, admin = secured
    env = env | {"FEDGAUGE_TOPIC_PREFIX": "new"}
    with pytest.raises(UnavailableError, match="`fedgauge process` creates"):
        send(env | login("site"))
    send(env | login("founder"))
    send(env | login("site"))

    topic = eventually(lambda: admin.list_topics(timeout=30).topics.get("new.events"))
    (config,) = admin.describe_configs([ConfigResource("TOPIC", "new.events")]).values()
    assert (len(topic.partitions), config.result()["retention.ms"].value) == (8, "-1")


@pytest.mark.parametrize(
    ("change", "advice"),
    [
        ({"KAFKA_PASSWORD": "canary-that-is-wrong"}, "check kafka_user, kafka_password"),
        ({"KAFKA_USER": None, "KAFKA_PASSWORD": None}, "may need kafka_tls or kafka_user"),
        ({"CA_FILE": None}, "certificate is not trusted"),
        ({"TOPIC_PREFIX": "theirs"}, "must be allowed to write"),
    ],
)
def test_a_refusal_by_kafka_names_its_cause(secured, monkeypatch, change, advice):
    monkeypatch.setattr(kafka, "_TIMEOUT_SECONDS", 4)
    with pytest.raises(UnavailableError, match=advice) as caught:
        send(secured[0] | {f"FEDGAUGE_{name}": value for name, value in change.items()})
    assert "canary" not in str(caught.value)


def test_the_services_client_does_not_trust_a_strangers_broker(secured, pem, monkeypatch):
    from fedgauge.infra.kafka import topics as kafka_topics

    monkeypatch.setattr(kafka_topics, "TIMEOUT_SECONDS", 2)
    with pytest.raises(UnavailableError, match="certificate is not trusted"):
        kafka_topics.create_topics(settings_from(secured[0] | {"FEDGAUGE_CA_FILE": pem.stranger}))


def test_a_refusal_by_influxdb_names_its_cause(secured, pem):
    from fedgauge.infra.influx.client import Influx

    def databases(change):
        with closing(Influx(settings_from(secured[0] | change))) as influx:
            return influx.query("SHOW DATABASES")

    assert databases({}) == [["fedgauge"]]
    for change, advice in (
        ({"FEDGAUGE_INFLUX_PASSWORD": "canary-that-is-wrong"}, "Check influx_token, or influx_user"),
        ({"FEDGAUGE_INFLUX_PASSWORD": None, "FEDGAUGE_INFLUX_USER": None}, "answered 401"),
        ({"FEDGAUGE_CA_FILE": pem.stranger}, "certificate is not trusted"),
    ):
        with pytest.raises(UnavailableError, match=advice) as caught:
            databases(change)
        assert "canary" not in str(caught.value)
