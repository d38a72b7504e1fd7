"""fedgauge grafana export and push."""

import json
from pathlib import Path
from typing import Annotated, BinaryIO

import typer

from fedgauge.cli.console import AsJson, say, show
from fedgauge.extras import require_extra
from fedgauge.files import check_replaceable
from fedgauge.scoring.profile_files import load_profile
from fedgauge.settings import Settings, load_settings

app = typer.Typer(help="Dashboards and alert rules for Grafana and Prometheus.", no_args_is_help=True)

InfluxUrl = Annotated[str | None, typer.Option(help="InfluxDB's address, as Grafana can reach it.")]


@app.command()
def export(
    folder: Annotated[Path, typer.Argument(help="Becomes a Grafana provisioning folder.")],
    influx_url: InfluxUrl = None,
    mounted_at: Annotated[
        str | None, typer.Option(help="The folder's path as Grafana sees it, if that differs.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Write the data source, the dashboards and the alert rules, and the same rules for Prometheus."""
    require_extra("grafana")
    from fedgauge.dashboards.grafana import provisioning
    from fedgauge.dashboards.grafana.data_source import DEFAULT_INFLUX_URL

    settings = load_settings(influx_url=influx_url)
    # Every other file has fedgauge in its name.
    check_replaceable(folder / "prometheus/rules.yaml", "fedgauge's rule file", _is_our_rules)
    files = provisioning.export(folder, settings, load_profile(settings.profile), mounted_at)
    if settings.influx_url is None:
        say(f"No InfluxDB address is set, so the data source points at {DEFAULT_INFLUX_URL}.")
    _warn_of_shared_credential(settings)
    show([str(file) for file in files], "\n".join, as_json)


def _warn_of_shared_credential(settings: Settings) -> None:
    from fedgauge.dashboards.grafana.data_source import shares_credential

    if shares_credential(settings):
        say(
            "Warning: the data source has the services' InfluxDB credential, and any Viewer can send it any query. "
            "Give it one that only reads: grafana_influx_token, or grafana_influx_user and grafana_influx_password."
        )


def _is_our_rules(file: BinaryIO) -> bool:
    try:
        return [group["name"] for group in json.load(file)["groups"]] == ["fedgauge"]
    except (ValueError, KeyError, TypeError):
        return False


@app.command()
def push(
    url: Annotated[str | None, typer.Option(help="Grafana's address. The token is FEDGAUGE_GRAFANA_TOKEN.")] = None,
    influx_url: InfluxUrl = None,
    as_json: AsJson = False,
) -> None:
    """Send the data source, the dashboards and the alert rules to a running Grafana, or update them there."""
    require_extra("grafana")
    from fedgauge.infra.http import grafana_push

    settings = load_settings(grafana_url=url, influx_url=influx_url)
    sent = grafana_push.push(settings, load_profile(settings.profile))
    _warn_of_shared_credential(settings)
    show(
        sent,
        lambda _: f"Sent {sent['dashboards']} dashboards and {sent['rules']} rules to the folder fedgauge.",
        as_json,
    )
