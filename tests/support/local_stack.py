"""Kafka and InfluxDB for tests, of which several may run at once."""

import json

from fedgauge.errors import SettingsError
from fedgauge.infra.stack.local import LocalStack
from fedgauge.infra.stack.servers import STORES
from support.environment import lasting_port, unavailable
from support.tiers import full_tier_only


def require_stores():
    full_tier_only("Kafka and InfluxDB")
    try:
        for server in STORES:
            server.check()
    except SettingsError as error:
        unavailable(f"This test needs Kafka and InfluxDB. {error}")


def stack_on_own_ports(folder):
    """A stack keeps a server's recorded ports. Its default ones could go to another stack during an outage."""
    stack = LocalStack(folder)
    for server in STORES:
        (stack.folder / server.name).mkdir(parents=True)
        ports = {"port": lasting_port(), "second_port": lasting_port()}
        (stack.folder / server.name / "server.json").write_text(json.dumps(ports))
    return stack
