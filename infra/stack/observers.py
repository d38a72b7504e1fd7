"""Prometheus and Grafana, which the local stack also starts where they are installed."""

import json
import os
import secrets
import shutil
from pathlib import Path

from fedgauge.dashboards.prometheus_rules import prometheus_rules
from fedgauge.errors import SettingsError
from fedgauge.extras import require_extra
from fedgauge.infra.stack.servers import Launch, Server, program
from fedgauge.scoring.profile_files import load_profile

# Where Grafana's packages keep the InfluxDB plug-in, from version 13.2 on. Its defaults do not name this folder.
PACKAGED_PLUGINS = Path("/var/lib/grafana/plugins-bundled")


def _private_file(path: Path, content: str) -> None:
    path.touch(mode=0o600)
    path.write_text(content)


def _prometheus(launch: Launch) -> list[str]:
    settings, folder = launch.settings, launch.folder
    job: dict[str, object] = {
        "job_name": "fedgauge",
        "static_configs": [{"targets": [f"127.0.0.1:{launch.service_port}"]}],
    }
    if settings.read_token:
        job["authorization"] = {"credentials": settings.read_token.get_secret_value()}
    intervals = {"scrape_interval": "5s", "evaluation_interval": "5s"}
    config = {"global": intervals, "rule_files": ["rules.yaml"], "scrape_configs": [job]}
    _private_file(folder / "prometheus.yaml", json.dumps(config, indent=2))
    (folder / "rules.yaml").write_text(json.dumps(prometheus_rules(settings), indent=2))
    options = ["--storage.tsdb.path=data", f"--web.listen-address=127.0.0.1:{launch.port}", "--log.level=warn"]
    return [program("prometheus", "prometheus"), "--config.file", "prometheus.yaml", *options]


def _grafana_home() -> tuple[str, Path]:
    """Grafana's program and the folder of its web files, which differs from package to package."""
    grafana = shutil.which("grafana")
    beside = Path(grafana or "").resolve().parent.parent
    for home in (beside, beside / "share/grafana", Path("/usr/share/grafana")) if grafana else ():
        if grafana and (home / "conf/defaults.ini").exists():
            require_extra("grafana")
            return grafana, home
    raise SettingsError("`grafana` is not on PATH.")


def _grafana(launch: Launch) -> list[str]:
    from fedgauge.dashboards.grafana.boards import HOME_UID
    from fedgauge.dashboards.grafana.provisioning import export

    grafana, home = _grafana_home()
    folder, password = launch.folder, launch.folder / "admin-password"
    if not password.exists():
        _private_file(password, secrets.token_urlsafe(18))
    # The local InfluxDB has no login, so any credential in the settings is for another server.
    logins = [f"{owner}influx_{part}" for owner in ("", "grafana_") for part in ("token", "user", "password")]
    settings = launch.settings.model_copy(update=dict.fromkeys(logins))
    export(folder / "provisioning", settings, load_profile(settings.profile))
    bundled = f"bundled_plugins = {PACKAGED_PLUGINS}" if os.access(PACKAGED_PLUGINS, os.R_OK) else ""
    launch.write_template("grafana.ini", folder=folder, bundled_plugins=bundled, home_uid=HOME_UID)
    launch.progress(f"Grafana's user is admin, and the password is in {password}.")
    return [grafana, "server", "--homepath", str(home), "--config", "grafana.ini"]


PROMETHEUS = Server(
    "prometheus", "http", 19090, "prometheus.yaml", lambda: program("prometheus", "prometheus"), _prometheus
)
GRAFANA = Server("grafana", "http", 13000, "grafana.ini", _grafana_home, _grafana)
OBSERVERS = (PROMETHEUS, GRAFANA)
