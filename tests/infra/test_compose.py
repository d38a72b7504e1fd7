import json
import os
import re
import shutil
import subprocess

import pytest

from fedgauge.settings import load_settings
from support.environment import ROOT, unavailable
from support.grafana import exported, source_in, with_environment

pytestmark = pytest.mark.full

SECRETS = ["INFLUX_PASSWORD", "INFLUX_TOKEN", "GRAFANA_PASSWORD", "FEDGAUGE_READ_TOKEN", "FEDGAUGE_WRITE_TOKEN"]


def compose_command():
    # docker-compose is the plug-in behind `docker compose`, and also runs on its own.
    for command in (["docker", "compose"], ["docker-compose"]):
        found = shutil.which(command[0]) and subprocess.run([*command, "version", "--short"], capture_output=True)
        if found and found.returncode == 0 and not found.stdout.startswith(b"1."):
            return command
    return unavailable("To enable this test, install Docker Compose 2 or later. It needs no Docker engine.")


def compose(secrets, **optional):
    arguments = ["--env-file", os.devnull, "--file", ROOT / "infra/compose.yaml", "config", "--format", "json"]
    env = os.environ | optional | {name: f"secret-value-of-{name}" if name in secrets else "" for name in SECRETS}
    return subprocess.run([*compose_command(), *arguments], env=env, capture_output=True, text=True)


def test_every_service_is_pinned_checked_and_on_loopback(monkeypatch):
    result = compose(SECRETS)
    assert result.returncode == 0, result.stderr
    services = json.loads(result.stdout)["services"]

    assert services.pop("provisioning")["command"][:2] == ["grafana", "export"]
    assert services.pop("reader")["image"] == services["influxdb"]["image"]
    assert services.keys() == {"kafka", "influxdb", "grafana", "processor", "scorer"}
    for service in services.values():
        assert "build" in service or re.search(r":\d+\.\d+\.\d+$", service["image"])
        assert service["healthcheck"]["test"]
        assert {port["host_ip"] for port in service.get("ports", [])} <= {"127.0.0.1"}
    for name, value in services["scorer"]["environment"].items():
        monkeypatch.setenv(name, value)
    settings = load_settings()
    assert (settings.destination, list(settings.write_tokens)) == ("kafka", ["*"])


@pytest.fixture(scope="module")
def services():
    return json.loads(compose(SECRETS, GRAFANA_WEBHOOK="https://pager.example.org/hook").stdout)["services"]


def test_grafana_gets_the_readers_login_a_contact_point_and_a_home_but_never_the_operators_token(services):
    grafana = services["grafana"]["environment"]
    files = exported(services["provisioning"]["environment"])
    source, reader = with_environment(source_in(files), grafana), services["reader"]["environment"]

    assert "secret-value-of-INFLUX_" not in json.dumps(grafana)
    assert source["user"] == reader["FEDGAUGE_GRAFANA_INFLUX_USER"]
    assert source["secureJsonData"] == {"password": reader["FEDGAUGE_GRAFANA_INFLUX_PASSWORD"]}
    (point,) = with_environment(files["alerting/fedgauge.yaml"]["contactPoints"], grafana)
    assert point["receivers"][0]["settings"] == {"url": "https://pager.example.org/hook"}
    home = grafana["GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH"].removeprefix("/etc/grafana/provisioning/")
    assert files[home]["title"] == "fedgauge: Fleet"


@pytest.mark.parametrize("exists", [False, True])
def test_the_readers_login_is_made_once_and_may_only_read(services, tmp_path, exists):
    """With a script in the place of InfluxDB's command."""
    influx, reader = tmp_path / "influx", services["reader"]
    answers = f"bucket*) printf 'ID\\tfedgauge\\n';; *set-password*) exit {int(not exists)};;"
    influx.write_text(f'#!/bin/sh\necho "$*" >> calls\ncase "$*" in {answers} esac\n')
    influx.chmod(0o700)
    env = reader["environment"] | {"PATH": f"{tmp_path}:{os.environ['PATH']}"}
    subprocess.run([*reader["entrypoint"], reader["command"][0].replace("$$", "$")], env=env, check=True)

    login = "--username grafana --password reader-secret-value-of-GRAFANA_PASSWORD"
    expected = f"v1 auth set-password {login}" if exists else f"v1 auth create {login} --read-bucket ID"
    assert (tmp_path / "calls").read_text().splitlines()[-1] == expected


def test_grafana_restarts_with_its_rules_and_kafka_is_the_tested_one(services):
    waits_for = services["grafana"]["depends_on"]
    assert waits_for["provisioning"]["restart"] is True
    assert waits_for["reader"]["condition"] == "service_completed_successfully"
    assert f"<version>{services['kafka']['image'].partition(':')[2]}<" in (ROOT / "infra/stack/pom.xml").read_text()


@pytest.mark.parametrize("missing", SECRETS)
def test_no_secret_has_a_default(missing):
    result = compose(set(SECRETS) - {missing})
    assert result.returncode != 0
    assert missing in result.stderr
