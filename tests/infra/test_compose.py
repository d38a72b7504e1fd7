import json
import os
import re
import shutil
import subprocess

import pytest

from fedgauge.settings import load_settings
from support.environment import ROOT, unavailable

pytestmark = pytest.mark.full

SECRETS = ["INFLUX_PASSWORD", "INFLUX_TOKEN", "GRAFANA_PASSWORD", "FEDGAUGE_READ_TOKEN", "FEDGAUGE_WRITE_TOKEN"]


def compose_command():
    # docker-compose is the plug-in behind `docker compose`, and also runs on its own.
    for command in (["docker", "compose"], ["docker-compose"]):
        found = shutil.which(command[0]) and subprocess.run([*command, "version", "--short"], capture_output=True)
        if found and found.returncode == 0 and not found.stdout.startswith(b"1."):
            return command
    return unavailable("To enable this test, install Docker Compose 2 or later. It needs no Docker engine.")


def compose(secrets):
    arguments = ["--env-file", os.devnull, "--file", ROOT / "infra/compose.yaml", "config", "--format", "json"]
    env = os.environ | {name: f"secret-value-of-{name}" if name in secrets else "" for name in SECRETS}
    return subprocess.run([*compose_command(), *arguments], env=env, capture_output=True, text=True)


def test_every_service_is_pinned_checked_and_on_loopback(monkeypatch):
    result = compose(SECRETS)
    assert result.returncode == 0, result.stderr
    services = json.loads(result.stdout)["services"]

    assert services.pop("provisioning")["command"][:2] == ["grafana", "export"]
    assert services.keys() == {"kafka", "influxdb", "grafana", "processor", "scorer"}
    for service in services.values():
        assert "build" in service or re.search(r":\d+\.\d+\.\d+$", service["image"])
        assert service["healthcheck"]["test"]
        assert {port["host_ip"] for port in service.get("ports", [])} <= {"127.0.0.1"}
    for name, value in services["scorer"]["environment"].items():
        monkeypatch.setenv(name, value)
    settings = load_settings()
    assert (settings.destination, list(settings.write_tokens)) == ("kafka", ["*"])


@pytest.mark.parametrize("missing", SECRETS)
def test_no_secret_has_a_default(missing):
    result = compose(set(SECRETS) - {missing})
    assert result.returncode != 0
    assert missing in result.stderr
