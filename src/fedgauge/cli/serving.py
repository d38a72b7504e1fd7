"""Commands that run until they are stopped: up, process and serve."""

from contextlib import closing
from pathlib import Path
from typing import Annotated

import typer

from fedgauge.cli.console import say
from fedgauge.cli.options import Assignments, FactSheetOption, ProfileOption, overrides_from
from fedgauge.infra import services
from fedgauge.infra.http.access import Access
from fedgauge.infra.http.limits import DEFAULT_LIMITS, Limits
from fedgauge.infra.pipeline import open_pipeline
from fedgauge.scoring.factsheet import FactSheet
from fedgauge.settings import Settings, load_settings

Host = Annotated[str, typer.Option(help="The address to listen on. Any but loopback needs tokens.")]
Port = Annotated[int, typer.Option(min=0, max=65535, help="0 takes any free port.")]
TlsCertificate = Annotated[Path | None, typer.Option(help="Serve HTTPS with this PEM certificate chain.")]
TlsKey = Annotated[Path | None, typer.Option(help="The certificate's PEM key, unless that file holds it too.")]
Requests = Annotated[float, typer.Option(min=0, help="How often one sender may post batches. 0 is no limit.")]
Megabytes = Annotated[float, typer.Option(min=0, help="How much one sender may post. 0 is no limit.")]
InvalidLines = Annotated[float, typer.Option(min=0, help="How many invalid lines one sender may post. 0 is no limit.")]
Connections = Annotated[
    int | None, typer.Option(min=1, help="How many may be open. By default 3/4 of `ulimit -n`, and at most 4,096.")
]
IdleSeconds = Annotated[float, typer.Option(min=1, help="Close a connection whose client is idle for this long.")]


def up(
    host: Host = "127.0.0.1",
    port: Port = services.DEFAULT_PORT,
    profile: ProfileOption = None,
    factsheet: FactSheetOption = None,
    assignments: Assignments = None,
    tls_cert: TlsCertificate = None,
    tls_key: TlsKey = None,
    max_requests_per_second: Requests = DEFAULT_LIMITS.requests_per_second,
    max_megabytes_per_second: Megabytes = DEFAULT_LIMITS.megabytes_per_second,
    max_invalid_lines_per_second: InvalidLines = DEFAULT_LIMITS.invalid_lines_per_second,
    max_connections: Connections = DEFAULT_LIMITS.connections,
    idle_seconds: IdleSeconds = DEFAULT_LIMITS.idle_seconds,
) -> None:
    """Run ingest, the processor, the scoring service, alerts and the page in one process."""
    limits = Limits(
        max_requests_per_second, max_megabytes_per_second, max_invalid_lines_per_second, max_connections, idle_seconds
    )
    _serve(
        profile, overrides_from(factsheet, assignments), host, port, (tls_cert, tls_key), limits, with_processor=True
    )


def serve(
    host: Host = "127.0.0.1",
    port: Port = services.DEFAULT_PORT,
    profile: ProfileOption = None,
    factsheet: FactSheetOption = None,
    assignments: Assignments = None,
    tls_cert: TlsCertificate = None,
    tls_key: TlsKey = None,
    max_requests_per_second: Requests = DEFAULT_LIMITS.requests_per_second,
    max_megabytes_per_second: Megabytes = DEFAULT_LIMITS.megabytes_per_second,
    max_invalid_lines_per_second: InvalidLines = DEFAULT_LIMITS.invalid_lines_per_second,
    max_connections: Connections = DEFAULT_LIMITS.connections,
    idle_seconds: IdleSeconds = DEFAULT_LIMITS.idle_seconds,
) -> None:
    """Run ingest, the scoring service, alerts and the page, without the processor."""
    limits = Limits(
        max_requests_per_second, max_megabytes_per_second, max_invalid_lines_per_second, max_connections, idle_seconds
    )
    _serve(
        profile, overrides_from(factsheet, assignments), host, port, (tls_cert, tls_key), limits, with_processor=False
    )


def process(
    heartbeat: Annotated[
        Path | None, typer.Option(help="A file to touch every few seconds while all is well, for a health check.")
    ] = None,
) -> None:
    """Run the stream processor."""
    settings = load_settings()
    with closing(open_pipeline(settings)) as pipeline:
        say(f"Processing {_stores(settings)}.")
        services.run_processor(pipeline, heartbeat)


def _serve(
    profile: str | None,
    overrides: FactSheet,
    host: str,
    port: int,
    tls: tuple[Path | None, Path | None],
    limits: Limits,
    *,
    with_processor: bool,
) -> None:
    settings = load_settings(profile=profile)
    access = Access(settings, host, *tls)
    if not access.is_local and not access.tls:
        say("Warning: without --tls-cert or a TLS proxy, tokens and events cross the network unencrypted.")
    with closing(open_pipeline(settings, overrides)) as pipeline, services.listen(host, port) as listener:
        if settings.destination != "kafka":
            pipeline.prepare()
        address = f"[{host}]" if ":" in host else host
        scheme = "https" if access.tls else "http"
        say(f"Listening on {scheme}://{address}:{listener.getsockname()[1]} for {_stores(settings)}.")
        services.run_server(pipeline, settings, access, listener, limits, with_processor=with_processor)


def _stores(settings: Settings) -> str:
    return f"{settings.url} and {settings.influx_url}" if settings.destination == "kafka" else str(settings.data_dir)
