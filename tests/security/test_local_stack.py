import socket
from contextlib import ExitStack
from dataclasses import replace

import pytest

from fedgauge.cli.stack import stack_settings
from fedgauge.errors import SettingsError
from fedgauge.infra.stack.local import LocalStack
from fedgauge.infra.stack.servers import INFLUXDB
from fedgauge.settings import load_settings
from support.environment import free_port, http, program


@pytest.mark.full
def test_whatever_takes_a_servers_port_as_it_starts_is_not_taken_for_it(data_dir):
    program("influxd", "apt-get install influxdb")
    stack, offered = LocalStack(data_dir), []
    with ExitStack() as held:

        def command(launch):
            if not offered:
                held.enter_context(socket.create_server(("127.0.0.1", launch.port)))
            offered.append(launch.port)
            return INFLUXDB.command(launch)

        held.callback(stack.down, purge=True)
        stack.up(load_settings(), print, [replace(INFLUXDB, command=command, default_port=free_port())])
        url = stack.status()["influxdb"].url
        assert url != f"http://127.0.0.1:{offered[0]}"
        assert http(f"{url}/ping")[0] == 204
        assert stack.folder.stat().st_mode & 0o077 == 0


def test_a_login_for_another_kafka_is_not_tried_on_the_local_one(stack, monkeypatch):
    monkeypatch.setenv("FEDGAUGE_KAFKA_USER", "me")
    monkeypatch.setenv("FEDGAUGE_KAFKA_PASSWORD", "canary")
    with pytest.raises(SettingsError, match="Unset kafka_user"):
        stack_settings(stack)
