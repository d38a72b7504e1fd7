"""fedgauge stack up, down and status."""

from contextlib import closing
from dataclasses import asdict
from typing import Annotated, Any

import typer

from fedgauge.cli.console import AsJson, say, show
from fedgauge.infra.pipeline import open_pipeline, require_cluster_extra
from fedgauge.infra.stack.local import LocalStack
from fedgauge.settings import Settings, load_settings

app = typer.Typer(help="Run Kafka and InfluxDB on this machine, without Docker.", no_args_is_help=True)


def stack_settings(stack: LocalStack) -> Settings:
    """The user's settings, pointed at a running stack whose topics and database exist."""
    servers = stack.status()
    settings = load_settings(url=servers["kafka"].url, influx_url=servers["influxdb"].url)
    with closing(open_pipeline(settings)) as pipeline:
        pipeline.prepare()
    return settings


@app.command()
def up(as_json: AsJson = False) -> None:
    """Start the servers on loopback. The first start fetches Kafka through Maven."""
    require_cluster_extra()
    stack = LocalStack(load_settings().data_dir)
    stack.up(say)
    stack_settings(stack)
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
        f"{name:9} running at {server['url']} (pid {server['pid']})" if server["running"] else f"{name:9} stopped"
        for name, server in servers.items()
    ]
    if all(server["running"] for server in servers.values()):
        variables = f"FEDGAUGE_URL={servers['kafka']['url']} FEDGAUGE_INFLUX_URL={servers['influxdb']['url']}"
        lines += ["", "To use them:", f"  export {variables}"]
    return "\n".join(lines)
