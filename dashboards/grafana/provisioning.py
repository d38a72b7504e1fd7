"""Grafana's provisioning folder. The .yaml files hold JSON, which is valid YAML."""

import json
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from fedgauge.dashboards.grafana.boards import dashboards
from fedgauge.dashboards.grafana.data_source import data_source, literal
from fedgauge.dashboards.grafana.panels import FOLDER_TITLE
from fedgauge.dashboards.grafana.rules import GROUP, INTERVAL_SECONDS, rule_group
from fedgauge.dashboards.prometheus_rules import prometheus_rules
from fedgauge.scoring.profile import Profile
from fedgauge.settings import Settings

_API_ONLY = ("orgID", "folderUID", "ruleGroup")
_CONTACT_POINT = "fedgauge"


def export(folder: Path, settings: Settings, profile: Profile, mounted_at: str | None = None) -> list[Path]:
    """Write the provisioning folder and Prometheus's rules, and return the files.

    `mounted_at` is the folder's path as Grafana sees it. Secrets are named, never written.
    """
    boards = literal(f"{mounted_at or folder.absolute()}/dashboards")
    # Rules find their folder by its title alone. With a uid here, Grafana would make a second one of that title.
    provider = {"name": "fedgauge", "type": "file", "folder": FOLDER_TITLE, "options": {"path": boards}}
    files = {
        "datasources/fedgauge.yaml": {"apiVersion": 1, "datasources": [data_source(settings, for_file=True)]},
        "dashboards/fedgauge.yaml": {"apiVersion": 1, "providers": [provider]},
        **{f"dashboards/{board['uid']}.json": board for board in dashboards(profile, settings)},
        "alerting/fedgauge.yaml": _alerting(settings),
        "prometheus/rules.yaml": prometheus_rules(settings),
    }
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(json.dumps(content, indent=2, ensure_ascii=False) + "\n", encoding="utf-8")
    return [folder / name for name in files]


def _alerting(settings: Settings) -> dict[str, Any]:
    rules = [{key: one[key] for key in one if key not in _API_ONLY} for one in rule_group(settings)["rules"]]
    group = {"orgId": 1, "name": GROUP, "folder": FOLDER_TITLE, "interval": f"{INTERVAL_SECONDS}s", "rules": rules}
    switched_off = [{"orgId": 1, "uid": f"fedgauge-{name}"} for name in settings.alerts_off]
    content = {"apiVersion": 1, "groups": [group], "deleteRules": switched_off}
    if settings.grafana_webhook:
        # Slack refuses the body of Grafana's plain webhook.
        kind = (
            "slack"
            if urlsplit(settings.grafana_webhook.get_secret_value()).hostname == "hooks.slack.com"
            else "webhook"
        )
        receiver = {"uid": _CONTACT_POINT, "type": kind, "settings": {"url": "$FEDGAUGE_GRAFANA_WEBHOOK"}}
        content["contactPoints"] = [{"orgId": 1, "name": _CONTACT_POINT, "receivers": [receiver]}]
        # On each rule, because a provisioned policy would replace the whole of the user's own.
        for rule in rules:
            rule["notification_settings"] = {"receiver": _CONTACT_POINT}
    return content
