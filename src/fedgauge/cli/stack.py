"""fedgauge stack up, down and status."""

from contextlib import closing
from dataclasses import asdict
from typing import Annotated, Any

import typer

from fedgauge.cli.console import AsJson, say, show
from fedgauge.errors import SettingsError
from fedgauge.extras import require_extra
from fedgauge.infra.pipeline import open_pipeline
from fedgauge.infra.services import DEFAULT_PORT
from fedgauge.infra.stack.local import LocalStack
from fedgauge.infra.stack.observers import OBSERVERS
from fedgauge.settings import Settings, load_settings

app = typer.Typer(help="Run Kafka and InfluxDB on this machine, without Docker.", no_args_is_help=True)


def stack_settings(stack: LocalStack) -> Settings:
    """The user's settings, pointed at a running stack whose topics and database exist."""
    servers = stack.status()
    settings = load_settings(url=servers["kafka"].url, influx_url=servers["influxdb"].url)
    if settings.kafka_protocol != "PLAINTEXT":
        raise SettingsError("The local Kafka has no login and no TLS. Unset kafka_user, kafka_password and kafka_tls.")
    with closing(open_pipeline(settings)) as pipeline:
        pipeline.prepare()
    return settings


@app.command()
def up(
    service_port: Annotated[
        int, typer.Option(min=1, max=65535, help="Where Prometheus will find `fedgauge up` or `serve`.")
    ] = DEFAULT_PORT,
    as_json: AsJson = False,
) -> None:
    """Start the servers on loopback; Prometheus and Grafana too, where installed. The first start fetches Kafka."""
    require_extra("cluster")
    settings = load_settings()
    stack = LocalStack(settings.data_dir)
    stack.up(settings, say)
    stack.up(stack_settings(stack), say, [server for server in OBSERVERS if server.is_installed()], service_port)
    _show(stack, as_json)


@app.command()
def down(
    purge: Annotated[bool, typer.Option("--purge", help="Also delete every event and score that they hold.")] = False,
    as_json: AsJson = False,
) -> None:
    """Stop the servers. Their data stay for the next start."""
    stack = LocalStack(load_settings().data_dir)
    stack.down(purge=purge)
    _show(stack, as_json)


@app.command()
def status(as_json: AsJson = False) -> None:
    """Show what is running, and the settings that use it."""
    _show(LocalStack(load_settings().data_dir), as_json)


def _show(stack: LocalStack, as_json: bool) -> None:
    show({name: asdict(server) for name, server in stack.status().items()}, _view, as_json)


def _view(servers: dict[str, dict[str, Any]]) -> str:
    lines = [
        f"{name:10} running at {server['url']} (pid {server['pid']})" if server["running"] else f"{name:10} stopped"
        for name, server in servers.items()
    ]
    if servers["kafka"]["running"] and servers["influxdb"]["running"]:
        variables = f"FEDGAUGE_URL={servers['kafka']['url']} FEDGAUGE_INFLUX_URL={servers['influxdb']['url']}"
        lines += ["", "To use them:", f"  export {variables}"]
    return "\n".join(lines)
