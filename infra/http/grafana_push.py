"""Sending the data source, dashboards and rules to a running Grafana."""

from typing import Any
from urllib.parse import urlsplit

from grafana_api.grafana_api import GrafanaAPI, GrafanaException

from fedgauge.dashboards.grafana.boards import dashboards
from fedgauge.dashboards.grafana.data_source import data_source
from fedgauge.dashboards.grafana.panels import DATASOURCE_UID, FOLDER_TITLE, FOLDER_UID
from fedgauge.dashboards.grafana.rules import GROUP, rule_group
from fedgauge.errors import SettingsError, UnavailableError
from fedgauge.scoring.profile import Profile
from fedgauge.settings import Settings

_RULES = "/v1/provisioning/alert-rules"


def push(settings: Settings, profile: Profile) -> dict[str, int]:
    """Create or update them all, and return how many dashboards and rules were sent. Fixed uids make it idempotent."""
    if not (settings.grafana_url and settings.grafana_token and settings.influx_url):
        raise SettingsError(
            "push needs FEDGAUGE_GRAFANA_URL (or --url), a service account's FEDGAUGE_GRAFANA_TOKEN, and "
            "FEDGAUGE_INFLUX_URL (or --influx-url) as Grafana can reach it."
        )
    address = urlsplit(settings.grafana_url)
    prefix = f"{address.path.strip('/')}/".lstrip("/")
    api = GrafanaAPI(
        settings.grafana_token.get_secret_value(), address.netloc, None, prefix, address.scheme, timeout=30
    )
    api.s.max_redirects = 0  # the data source's token must not follow one
    api.verify = str(settings.ca_file) if settings.ca_file else True
    source, boards = data_source(settings, for_file=False), dashboards(profile, settings)
    try:
        group = rule_group(settings, can_keep_state=_can_keep_state(api))
        if not _get(api, f"/folders/{FOLDER_UID}"):
            api.POST("/folders", json={"uid": FOLDER_UID, "title": FOLDER_TITLE})
        if _get(api, f"/datasources/uid/{DATASOURCE_UID}"):
            api.PUT(f"/datasources/uid/{DATASOURCE_UID}", json=source)
        else:
            api.POST("/datasources", json=source)
        for board in boards:
            api.POST("/dashboards/db", json={"dashboard": board, "folderUid": FOLDER_UID, "overwrite": True})
        # Older versions refuse a group that holds a uid they have not seen.
        for rule in group["rules"]:
            if not _get(api, f"{_RULES}/{rule['uid']}"):
                api.POST(_RULES, json=rule)
        api.PUT(f"/v1/provisioning/folder/{FOLDER_UID}/rule-groups/{GROUP}", json=group)
    except GrafanaException as error:
        kind = SettingsError if error.status_code in (401, 403) else UnavailableError
        hint = " The token needs the Admin role." if kind is SettingsError else ""
        raise kind(f"Grafana at {settings.grafana_url} refused: {settings.quoted(error.message)}.{hint}") from None
    except OSError as error:
        raise UnavailableError(f"No Grafana answers at {settings.grafana_url}: {type(error).__name__}.") from None
    return {"dashboards": len(boards), "rules": len(group["rules"])}


def _can_keep_state(api: Any) -> bool:
    """Whether it has the alert state KeepLast, as from version 11. One that hides its version is taken to."""
    version = str((_get(api, "/health") or {}).get("version"))
    return not version.startswith(("9.", "10."))


def _get(api: Any, route: str) -> Any:
    """The document at a route, or None if there is none."""
    try:
        return api.GET(route)
    except GrafanaException as error:
        if error.status_code != 404:
            raise
    except TypeError:
        pass  # grafana-api fails so on an error whose body is `null`, which is how Grafana 10 answers for a rule
    return None
