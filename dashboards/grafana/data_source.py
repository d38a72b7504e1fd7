"""Grafana's InfluxDB data source. Any Viewer can send it any query, so its credential should only read."""

import re
from typing import Any

from fedgauge.dashboards.grafana.panels import DATASOURCE_UID
from fedgauge.settings import Settings

DEFAULT_INFLUX_URL = "http://127.0.0.1:8086"
_CERTIFICATE = re.compile(rb"-----BEGIN CERTIFICATE-----[\w\s+/=]+-----END CERTIFICATE-----")


def data_source(settings: Settings, *, for_file: bool) -> dict[str, Any]:
    """Its definition: for Grafana's API, or for a provisioning file, which names a secret's variable instead."""
    text = literal if for_file else str
    prefix = "influx" if shares_credential(settings) else "grafana_influx"

    def secret(kind: str) -> str:
        name = f"{prefix}_{kind}"
        # Not ${NAME}, which Grafana expands twice, and so would cut a secret at its first dollar sign.
        return f"$FEDGAUGE_{name.upper()}" if for_file else getattr(settings, name).get_secret_value()

    url = settings.influx_url or DEFAULT_INFLUX_URL
    source: dict[str, Any] = {"name": "fedgauge", "uid": DATASOURCE_UID, "type": "influxdb", "access": "proxy"}
    plain: dict[str, Any] = {"dbName": settings.influx_database, "httpMode": "POST", "timeInterval": "1s"}
    secure = {}
    if getattr(settings, f"{prefix}_token"):
        plain["httpHeaderName1"], secure["httpHeaderValue1"] = "Authorization", f"Token {secret('token')}"
    if user := getattr(settings, f"{prefix}_user"):
        source["user"], secure["password"] = text(user), secret("password")
    if settings.ca_file and url.startswith("https:"):
        # Only the certificates: the same file may hold a key.
        certificates = b"\n".join(_CERTIFICATE.findall(settings.ca_file.read_bytes()))
        plain["tlsAuthWithCACert"], secure["tlsCACert"] = True, certificates.decode()
    return source | {"url": text(url), "jsonData": plain} | ({"secureJsonData": secure} if secure else {})


def shares_credential(settings: Settings) -> bool:
    """Whether it has no credential of its own, and gets that of the services, which can write."""
    has_own = settings.grafana_influx_token or settings.grafana_influx_user
    return bool(settings.influx_token or settings.influx_user) and not has_own


def literal(text: str) -> str:
    """Escape dollar signs, which Grafana reads in a provisioning file as the start of a variable."""
    return text.replace("$", "$$")
