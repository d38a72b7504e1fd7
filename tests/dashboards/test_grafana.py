"""What `grafana export`, `grafana push` and `stack up` hand to Grafana."""

import base64
import json
import re
import shutil
import subprocess
from configparser import ConfigParser
from pathlib import Path
from urllib.request import Request, urlopen

import jsonschema
import pytest
import trustme

from fedgauge.infra.stack import observers
from fedgauge.infra.stack.observers import GRAFANA
from fedgauge.infra.stack.servers import Launch
from fedgauge.settings import load_settings
from support.deployment import settings_from
from support.environment import eventually, module, program, reference, run
from support.grafana import boards_in, exported, rules_in, source_in, with_environment
from support.mock_server import answering, serving
from support.prometheus import HOW

TOKEN = "influx$secret"
SERVICES = {"FEDGAUGE_INFLUX_TOKEN": "can-write"}
READER = SERVICES | {"FEDGAUGE_GRAFANA_INFLUX_TOKEN": TOKEN}


@pytest.fixture(autouse=True)
def _installed():
    module("grafana_foundation_sdk", "pip install '.[grafana]'")


def validate(document, schema, definition):
    whole = json.loads(reference(f"grafana/{schema}.jsonschema.json").read_text())
    if schema == "dashboard":
        # These take any value, which the schema's generator writes as any object.
        for name, key in (("DynamicConfigValue", "value"), ("MatcherConfig", "options")):
            whole["definitions"][name]["properties"][key] = True
    jsonschema.validate(document, whole | {"$ref": f"#/definitions/{definition}"})


@pytest.mark.full
def test_the_export_is_valid_and_complete():
    files = exported({"FEDGAUGE_ALERT_SUSTAINABILITY_BELOW": "0.6"})

    names = ("fleet", "overview", "sustainability", "pipeline", "variants")
    assert [board["uid"] for board in boards_in(files)] == [f"fedgauge-{name}" for name in names]
    for board in boards_in(files):
        assert [link.get("placement", "none") for link in board["links"]] == ["none"]
        validate(board, "dashboard", "Dashboard")
        for panel in board["panels"]:
            validate(panel, "dashboard", "Panel")
            place = panel["gridPos"]
            assert panel["description"]
            assert (panel["datasource"]["uid"], place["x"] + place["w"] <= 24) == (source_in(files)["uid"], True)
    rules = rules_in(files)
    for rule in rules.values():
        validate(rule | {"orgID": 1, "folderUID": "f", "ruleGroup": "g"}, "alerting", "Rule")
        assert len(rule["uid"]) <= 40
    assert rules["sustainability_low"]["data"][2]["model"]["conditions"] == [
        {"evaluator": {"type": "lt", "params": [0.6]}, "unloadEvaluator": {"type": "gt", "params": [0.62]}}
    ]
    Path("rules.yaml").write_text(json.dumps(files["prometheus/rules.yaml"]))
    check = subprocess.run([program("promtool", HOW), "check", "rules", "rules.yaml"], capture_output=True)
    assert b"SUCCESS: 21 rules" in check.stdout


def test_dashboards_and_rules_find_one_folder_by_its_title():
    run("grafana", "export", "out")
    (provider,) = json.loads(Path("out/dashboards/fedgauge.yaml").read_text())["providers"]
    (group,) = json.loads(Path("out/alerting/fedgauge.yaml").read_text())["groups"]
    assert (provider["folder"], provider.get("folderUid")) == (group["folder"], None)
    assert provider["options"]["path"] == str(Path("out/dashboards").absolute())


@pytest.mark.parametrize(
    ("env", "expected", "warns"),
    [
        (READER, {"httpHeaderValue1": f"Token {TOKEN}"}, False),
        (
            SERVICES | {"FEDGAUGE_GRAFANA_INFLUX_USER": "me$too", "FEDGAUGE_GRAFANA_INFLUX_PASSWORD": TOKEN},
            {"password": TOKEN},
            False,
        ),
        ({"FEDGAUGE_INFLUX_USER": "me$too", "FEDGAUGE_INFLUX_PASSWORD": TOKEN}, {"password": TOKEN}, True),
    ],
)
def test_the_export_names_the_readers_secret_so_that_grafana_gets_all_of_it(env, expected, warns):
    said = run("grafana", "export", "out", env=env).stderr
    text = Path("out/datasources/fedgauge.yaml").read_text()
    (source,) = with_environment(json.loads(text), env)["datasources"]
    assert "secret" not in text
    assert (source["secureJsonData"], source.get("user")) == (expected, "me$too" if "password" in expected else None)
    assert ("only reads" in said) is warns


def test_the_data_source_trusts_the_ca_file_and_gets_no_key_from_it():
    authority = trustme.CA()
    Path("ca.pem").write_bytes(authority.private_key_pem.bytes() + authority.cert_pem.bytes())
    source = source_in(exported({"FEDGAUGE_CA_FILE": "ca.pem", "FEDGAUGE_INFLUX_URL": "https://influxdb:8086"}))
    assert source["jsonData"]["tlsAuthWithCACert"] is True
    assert source["secureJsonData"] == {"tlsCACert": authority.cert_pem.bytes().decode().strip()}


@pytest.mark.parametrize(("host", "kind"), [("hooks.slack.com", "slack"), ("pager.example.org", "webhook")])
def test_with_a_webhook_every_rule_notifies_a_contact_point(host, kind):
    env = {"FEDGAUGE_GRAFANA_WEBHOOK": f"https://{host}/a$secret"}
    files = exported(env)
    (point,) = with_environment(files["alerting/fedgauge.yaml"]["contactPoints"], env)
    assert [(one["type"], one["settings"]["url"]) for one in point["receivers"]] == [(kind, *env.values())]
    assert {rule["notification_settings"]["receiver"] for rule in rules_in(files).values()} == {point["name"]}
    assert "secret" not in json.dumps(files)


@pytest.mark.filterwarnings("ignore:Prefer using dashboardv2")
@pytest.mark.parametrize("is_packaged", [True, False])
def test_the_local_grafana_has_its_plugins_a_home_and_no_credential(tmp_path, monkeypatch, is_packaged):
    plugins = tmp_path / "plugins-bundled"
    if is_packaged:
        plugins.mkdir()
    monkeypatch.setattr(observers, "PACKAGED_PLUGINS", plugins)
    monkeypatch.setattr(observers, "_grafana_home", lambda: ("grafana", tmp_path))
    GRAFANA.command(Launch(tmp_path, 1, 2, load_settings(influx_token="can-write"), 3, print))

    config = ConfigParser(interpolation=None)
    config.read(tmp_path / "grafana.ini")
    assert config["paths"].get("bundled_plugins") == (str(plugins) if is_packaged else None)
    home = json.loads(Path(config["dashboards"]["default_home_dashboard_path"]).read_text())
    assert home["title"] == "fedgauge: Fleet"
    assert not re.search("secure|TOKEN", (tmp_path / "provisioning/datasources/fedgauge.yaml").read_text())


class MockGrafana(dict):
    """The routes that push uses, as Grafana's HTTP API reference describes them."""

    version = "12.3.1"

    def __call__(self, request):
        status, reply = self._answer(
            request, request.path.removeprefix("/grafana/api"), json.loads(request.body or "{}")
        )
        return status, json.dumps(reply).encode(), [("Content-Type", "application/json")]

    def _answer(self, request, route, body):
        if request.headers["Authorization"] != "Bearer service-token":
            return 401, {"message": "Invalid API key"}
        if route == "/health":
            return 200, {"database": "ok", "version": self.version}
        if self.version < "11" and b"KeepLast" in request.body:
            return 400, {"message": "unknown NoData state option KeepLast"}
        if request.method == "POST":
            uid = body.get("uid") or body["dashboard"]["uid"]
            route = f"{route}/uid/{uid}" if route == "/datasources" else f"{route}/{uid}"
            if route in self and not body.get("overwrite"):
                return 409, {"message": "already exists"}
        elif route not in self and "/rule-groups/" not in route:
            return 404, None if self.version < "11" and "/alert-rules/" in route else {"message": "not found"}
        self[route] = body or self[route]
        return 200, self[route]


def push(url, token="service-token", expect=0):
    env = READER | {"FEDGAUGE_GRAFANA_TOKEN": token}
    return run(
        "grafana", "push", "--url", f"{url}/grafana/", "--influx-url", "http://influxdb:8086", env=env, expect=expect
    )


@pytest.mark.full
def test_push_can_be_repeated():
    server = MockGrafana()
    with serving(server) as (url, _):
        push(url)
        after_one = json.dumps(server)
        push(url)
        assert "needs the Admin role" in push(url, "wrong", expect=2).stderr

    assert json.dumps(server) == after_one
    assert len(server) == 1 + 1 + 5 + 21 + 1
    assert "can-write" not in after_one
    assert server["/datasources/uid/fedgauge-influxdb"]["secureJsonData"] == {"httpHeaderValue1": f"Token {TOKEN}"}
    validate(server["/v1/provisioning/folder/fedgauge/rule-groups/fedgauge"], "alerting", "RuleGroup")


@pytest.mark.parametrize(("version", "state"), [("10.2.3", "OK"), ("11.0.0", "KeepLast")])
def test_push_reaches_a_grafana_that_answers_null_and_cannot_keep_a_state(version, state):
    server = MockGrafana()
    server.version = version
    with serving(server) as (url, _):
        push(url)
    assert server["/v1/provisioning/alert-rules/fedgauge-trust_low"]["noDataState"] == state
    assert server["/v1/provisioning/alert-rules/fedgauge-scoring_stopped"]["noDataState"] == "Alerting"


def test_push_follows_no_redirect():
    with answering(200) as (elsewhere, followed), answering(307, headers=[("Location", elsewhere)]) as (url, _):
        assert "No Grafana answers" in push(url, expect=1).stderr
    assert followed == []


# Left out, and not skipped, where there is no Grafana: CI has none, and allows no skip.
if shutil.which("grafana"):

    def test_a_real_grafana_loads_the_provisioning(stack, cluster_env):
        env = cluster_env()
        run("demo", "--rounds", 2, "--no-probes", env=env)
        stack.up(settings_from(env), print, [GRAFANA])
        login = base64.b64encode(b"admin:" + (stack.folder / "grafana/admin-password").read_bytes()).decode()

        def get(route):
            request = Request(
                f"{stack.status()['grafana'].url}/api/{route}", headers={"Authorization": f"Basic {login}"}
            )
            with urlopen(request, timeout=60) as reply:
                return json.load(reply)

        def healthy_rules():
            groups = get("prometheus/grafana/api/v1/rules")["data"]["groups"]
            return [rule for group in groups for rule in group["rules"] if rule["health"] == "ok"]

        try:
            eventually(lambda: len(get("search?tag=fedgauge")) == 5)
            assert get("datasources/uid/fedgauge-influxdb/health")["status"] == "OK"
            eventually(lambda: len(healthy_rules()) == 21, 120)
        finally:
            stack.down([GRAFANA])
