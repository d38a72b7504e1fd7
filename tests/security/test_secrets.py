"""Secrets stay out of what we write, and data stay with their owner."""

import json
import os
import stat
import traceback
from pathlib import Path

import pytest

from fedgauge import Collector
from fedgauge.errors import SettingsError, UnavailableError
from fedgauge.settings import Settings, load_settings
from fedgauge.transports import open_transport
from fedgauge.transports.transport import Record
from support.environment import eventually, free_port, http, module, python, run, service
from support.mock_server import answering, serving

SECRETS = [name for name, field in Settings.model_fields.items() if "SecretStr" in repr(field.annotation)]
TRAINING = """
import logging
logging.basicConfig(level=logging.DEBUG)
from fedgauge import Collector
with Collector("mnist", node="a", location="CH", meter="cpu_time") as client:
    with client.training(1, samples=5):
        pass
    client.sent(1, 100)
    print(client.flush(60), vars(client))
"""


def echoing(request):
    return 401, json.dumps({"detail": f"no such {request.headers['Authorization']}\x1b[2J"}).encode(), []


@pytest.mark.parametrize("name", SECRETS)
def test_no_secret_setting_shows_when_it_is_refused(name):
    for wrong in (["canary"], {"a": ["canary"]}):
        with pytest.raises(SettingsError) as caught:
            load_settings(**{name: wrong})
        assert "canary" not in "".join(traceback.format_exception(caught.value, limit=0))


@pytest.mark.parametrize("name", ["url", "influx_url", "grafana_url", "grid_url", "alert_webhook"])
@pytest.mark.parametrize("address", ["https://me:canary@x", "https://me:canary/1@x", "kafka://me:canary@x:1"])
def test_a_password_in_an_address_is_refused_unseen(name, address):
    with pytest.raises(SettingsError) as caught:
        load_settings(**{name: address})
    assert "canary" not in str(caught.value)


def test_a_service_that_repeats_the_token_is_quoted_without_it():
    with serving(echoing) as (url, _), pytest.raises(UnavailableError) as caught:
        open_transport(load_settings(url=url, token="canary")).send([Record("mnist", b"{}")])
    assert "no such Bearer ***\\x1b[2J" in str(caught.value)


@pytest.mark.parametrize("login", [{"influx_token": "canary"}, {"influx_user": "me", "influx_password": "canary"}])
def test_an_influxdb_that_repeats_the_login_is_quoted_without_it_and_no_redirect_gets_it(login):
    module("influxdb_client", "pip install '.[cluster]'")
    from fedgauge.infra.influx.client import Influx

    with serving(echoing) as (url, _), pytest.raises(UnavailableError, match=r"no such (Token|Basic) \*\*\*"):
        Influx(load_settings(influx_url=url, **login)).query("SHOW DATABASES")
    with (
        answering(204) as (elsewhere, followed),
        answering(307, headers=[("Location", elsewhere)]) as (url, _),
        pytest.raises(UnavailableError, match="answered 307"),
    ):
        Influx(load_settings(influx_url=url, **login)).write([b"a b=1"])
    assert followed == []


def test_grafana_gets_influxdbs_password_and_its_refusal_does_not_show_it():
    module("grafana_api", "pip install '.[grafana]'")

    def refusing(request):
        status = 400 if b"secureJsonData" in request.body else 200
        return status, json.dumps({"message": request.body.decode()[-100:]}).encode(), []

    env = {"FEDGAUGE_GRAFANA_TOKEN": "token", "FEDGAUGE_INFLUX_USER": "me", "FEDGAUGE_INFLUX_PASSWORD": "canary"}
    with serving(refusing) as (url, requests):
        stderr = run("grafana", "push", "--url", url, "--influx-url", url, env=env, expect=1).stderr
    source = json.loads(requests[-1].body)
    assert (source["user"], source["secureJsonData"]) == ("me", {"password": "canary"})
    assert '"password": "***"' in stderr


def test_a_whole_run_writes_no_secret_and_no_data_that_others_can_read(data_dir, request):
    module("grafana_foundation_sdk", "pip install '.[grafana]'")
    before = os.umask(0)
    request.addfinalizer(lambda: os.umask(before))
    data = Path("open").absolute()
    data.mkdir()
    (data_dir / "hosts").chmod(0o700)
    (data_dir / "hosts").rename(data / "hosts")
    env = {f"FEDGAUGE_{name.upper()}": f"canary-secret-of-{name}" for name in SECRETS if "password" not in name}
    env |= {"FEDGAUGE_WRITE_TOKENS": json.dumps({"mnist": env["FEDGAUGE_TOKEN"]}), "FEDGAUGE_DATA_DIR": str(data)}
    env |= {"FEDGAUGE_ALERT_WEBHOOK": f"http://127.0.0.1:{free_port()}/canary", "FEDGAUGE_BUDGET_G": "1e-12"}
    env["FEDGAUGE_GRAFANA_WEBHOOK"] = env["FEDGAUGE_ALERT_WEBHOOK"]
    Path("marks.csv").write_text("cpuName,cpuMark,TDP\nSome CPU,9000,45\n")

    with service("up", "--port", 0, env=env, log=Path("up.log")) as up:
        remote = env | {"FEDGAUGE_URL": up.url}
        results = [python(TRAINING, remote | {"FEDGAUGE_TOKEN": "canary-that-is-wrong"})]
        results.append(python(TRAINING, remote | {"FEDGAUGE_KEY": ""}))
        assert [result.stdout.split()[0] for result in results] == ["False", "True"]
        routes = ["/", "/healthz", "/metrics", "/v1/alerts", "/v1/rejected", "/v1/federations/mnist/report"]
        replies = [http(up.url + route, token=env["FEDGAUGE_READ_TOKEN"]) for route in routes]
        assert replies[-1][1]["bytes"]["uplink"] == 200
        commands = [["export", "mnist", "-o", data / "export"], ["report", "mnist", "--html"], ["doctor"]]
        commands += [["grafana", "export", "out"], ["hardware", "import", "marks.csv"]]
        results += [run(*command, env=env) for command in commands]
        eventually(lambda: "webhook failed" in Path("up.log").read_text())
        modes = {path.name: stat.S_IMODE(path.stat().st_mode) for path in data.iterdir()}

    assert {"log.db", "log.db-wal", "key", "export", "hardware.json"} <= modes.keys()
    assert {name: oct(mode) for name, mode in modes.items() if mode & 0o077} == {}
    said = f"{replies} {[(result.stdout, result.stderr) for result in results]}"
    assert "canary" not in said
    assert [file for file in Path().rglob("*") if file.is_file() and b"canary" in file.read_bytes()] == []


@pytest.mark.parametrize(
    ("variables", "expected"),
    [
        ({"CA_FILE": "absent.pem"}, "FEDGAUGE_CA_FILE: cannot read PEM certificates"),
        ({"CA_FILE": __file__}, "FEDGAUGE_CA_FILE: cannot read PEM certificates"),
        ({"KAFKA_USER": "me"}, "^kafka_password: set it and kafka_user together"),
        ({"INFLUX_PASSWORD": "canary"}, "set it and influx_user together"),
        ({"INFLUX_USER": "me", "INFLUX_PASSWORD": "canary", "INFLUX_TOKEN": "canary"}, "either it or influx_token"),
    ],
)
def test_a_login_that_cannot_work_stops_a_collector_before_training(monkeypatch, variables, expected):
    for name, value in variables.items():
        monkeypatch.setenv(f"FEDGAUGE_{name}", value)
    with pytest.raises(SettingsError, match=expected):
        Collector("mnist")
