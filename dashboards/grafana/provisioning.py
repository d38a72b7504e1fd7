"""Grafana's provisioning folder. The .yaml files hold JSON, which is valid YAML."""

import json
from pathlib import Path
from typing import Any

from fedgauge.dashboards.grafana.boards import dashboards
from fedgauge.dashboards.grafana.panels import DATASOURCE_UID, FOLDER_TITLE, FOLDER_UID
from fedgauge.dashboards.grafana.rules import GROUP, INTERVAL_SECONDS, rule_group
from fedgauge.dashboards.prometheus_rules import prometheus_rules
from fedgauge.scoring.alerts.rules import alert_rules
from fedgauge.scoring.profile import Profile
from fedgauge.settings import Settings

DEFAULT_INFLUX_URL = "http://127.0.0.1:8086"
_API_ONLY = ("orgID", "folderUID", "ruleGroup")


def data_source(url: str, database: str, token: str | None, user: str | None, password: str | None) -> dict[str, Any]:
    """Grafana's definition of the InfluxDB data source, with a token or a login if one is given."""
    source: dict[str, Any] = {
        "name": "fedgauge",
        "uid": DATASOURCE_UID,
        "type": "influxdb",
        "access": "proxy",
        "url": url,
    }
    source["jsonData"] = {"dbName": database, "httpMode": "POST", "timeInterval": "1s"}
    if token is not None:
        source["jsonData"]["httpHeaderName1"] = "Authorization"
        source["secureJsonData"] = {"httpHeaderValue1": f"Token {token}"}
    if user:
        source |= {"user": user, "secureJsonData": {"password": password}}
    return source


def export(folder: Path, settings: Settings, profile: Profile, mounted_at: str | None = None) -> list[Path]:
    """Write the provisioning folder and Prometheus's rules, and return the files.

    `mounted_at` is the folder's path as Grafana sees it. InfluxDB's secret is named, never written.
    """
    token = "${FEDGAUGE_INFLUX_TOKEN}" if settings.influx_token else None
    url, user = _literal(settings.influx_url or DEFAULT_INFLUX_URL), _literal(settings.influx_user or "")
    source = data_source(url, settings.influx_database, token, user, "${FEDGAUGE_INFLUX_PASSWORD}")
    boards = _literal(f"{mounted_at or folder.absolute()}/dashboards")
    provider = {"name": "fedgauge", "type": "file", "folder": FOLDER_TITLE, "folderUid": FOLDER_UID}
    rules = alert_rules(settings)
    in_file = [
        {key: value for key, value in rule.items() if key not in _API_ONLY} for rule in rule_group(rules)["rules"]
    ]
    group = {"orgId": 1, "name": GROUP, "folder": FOLDER_TITLE, "interval": f"{INTERVAL_SECONDS}s", "rules": in_file}
    switched_off = [{"orgId": 1, "uid": f"fedgauge-{name}"} for name in settings.alerts_off]
    files = {
        "datasources/fedgauge.yaml": {"apiVersion": 1, "datasources": [source]},
        "dashboards/fedgauge.yaml": {"apiVersion": 1, "providers": [provider | {"options": {"path": boards}}]},
        **{f"dashboards/{board['uid']}.json": board for board in dashboards(profile, settings)},
        "alerting/fedgauge.yaml": {"apiVersion": 1, "groups": [group], "deleteRules": switched_off},
        "prometheus/rules.yaml": prometheus_rules(rules),
    }
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(json.dumps(content, indent=2, ensure_ascii=False) + "\n", encoding="utf-8")
    return [folder / name for name in files]


def _literal(text: str) -> str:
    """Escape dollar signs, which Grafana reads in these files as the start of a variable."""
    return text.replace("$", "$$")
