"""Running the processor, the scoring service and the HTTP routes, apart or together, until a signal."""

import gc
import signal
import socket
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from fedgauge.errors import InputError, UnavailableError
from fedgauge.infra.alerting.monitor import Monitor
from fedgauge.infra.health import Check, Fault, Watchdog, WatchedLog, disk_check
from fedgauge.infra.http.access import Access
from fedgauge.infra.pipeline import Pipeline, Worker
from fedgauge.settings import Settings

DEFAULT_PORT = 8750
# Embedded, a read waits this long for batches that were just posted to be scored.
_READ_WAIT_SECONDS = 1.0
_HEARTBEAT_SECONDS = 2.0
# A worker that failed once, as some do on a first start, is over it by then.
_RECOVERY_SECONDS = 10.0


def wait_until(condition: Callable[[], bool], seconds: float, step: float = 0.02) -> bool:
    """Poll `condition` every `step` seconds, and return whether it held within `seconds`."""
    deadline = time.monotonic() + seconds
    while not condition():
        if time.monotonic() >= deadline:
            return False
        time.sleep(step)
    return True


def listen(host: str, port: int) -> socket.socket:
    """Open the service's listening socket. Raises InputError if the address cannot be used."""
    try:
        return socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        raise InputError(f"Cannot listen on {host}:{port}: {error.strerror}. Choose another with --port.") from None


def run_processor(pipeline: Pipeline, heartbeat: Path | None) -> None:
    """Run the processor until SIGINT or SIGTERM, and touch the `heartbeat` file while it is healthy."""
    processor, _ = Worker.both(pipeline, _stop_on_signal())

    def beat(stop: threading.Event) -> None:
        while not stop.wait(_HEARTBEAT_SECONDS):
            if heartbeat is not None and not processor.trouble:
                with suppress(UnavailableError):
                    pipeline.series.federations()  # an idle processor would not notice that its store is gone
                    heartbeat.touch()

    _run([processor, Worker("heartbeat", beat, processor.stop)])


def run_server(
    pipeline: Pipeline, settings: Settings, access: Access, listener: socket.socket, *, with_processor: bool
) -> None:
    """Run the scoring service, the alerts, the routes and optionally the processor, until SIGINT or SIGTERM."""
    processor, scorer = Worker.both(pipeline, _stop_on_signal())
    _run(with_server([processor, scorer] if with_processor else [scorer], pipeline, settings, access, listener))


def with_server(
    workers: Sequence[Worker], pipeline: Pipeline, settings: Settings, access: Access, listener: socket.socket
) -> list[Worker]:
    """Add the workers of the alerts, the health checks and the HTTP routes to `workers`. They all stop together."""
    import uvicorn

    from fedgauge.infra.http.api import create_app

    stop, monitor = workers[0].stop, Monitor(pipeline, settings)
    watched = [*workers, Worker("alert evaluator", monitor.run, stop), Worker("webhook", monitor.run_webhook, stop)]
    log = WatchedLog(pipeline.log)
    watchdog = Watchdog([disk_check(settings.data_dir), *pipeline.checks(), log.check, _workers_check(watched)])
    app = create_app(
        log,
        pipeline,
        settings,
        monitor,
        access,
        troubles=watchdog.causes,
        before_reading=lambda: (
            settings.destination == "kafka" or wait_until(lambda: pipeline.settled(scores=True), _READ_WAIT_SECONDS)
        ),
    )
    config = uvicorn.Config(app, lifespan="off", log_level="warning", timeout_graceful_shutdown=5, **access.tls)
    server = uvicorn.Server(config)

    def end_server(stop: threading.Event) -> None:
        stop.wait()
        server.should_exit = True

    return [
        *watched,
        *(Worker("health check", check.run, stop) for check in watchdog.checks),
        Worker("freshness", monitor.freshness.run, stop),
        Worker("fleet summary", monitor.run_fleet, stop),
        Worker("watchdog", watchdog.run, stop),
        Worker("server", lambda _: server.run([listener]), stop),
        Worker("shutdown", end_server, stop),
    ]


def _workers_check(workers: Sequence[Worker]) -> Check:
    def look() -> Iterator[Fault]:
        for name in (worker.name for worker in workers if worker.trouble):
            yield Fault(name, f"The {name} is waiting for a server or a file.", _RECOVERY_SECONDS)

    return Check(look, Fault("service", "The service is overloaded."))


@contextmanager
def in_background(workers: Sequence[Worker]) -> Iterator[None]:
    """Run workers on threads for the length of the block, and raise what any of them failed with."""
    threads = [threading.Thread(target=worker.run, name=worker.name, daemon=True) for worker in workers]
    for thread in threads:
        thread.start()
    try:
        yield
    finally:
        for worker, thread in zip(workers, threads, strict=True):
            worker.stop.set()
            thread.join(timeout=15)
    for worker in workers:
        if worker.failure:
            raise worker.failure


def _run(workers: Sequence[Worker]) -> None:
    # A full commit holds over 200,000 objects, none in a cycle. By default the garbage collector keeps walking them.
    gc.freeze()
    gc.set_threshold(300_000, 1, 10)
    first, *others = workers
    with in_background(others):
        first.run()
    if first.failure:
        raise first.failure


def _stop_on_signal() -> threading.Event:
    stop = threading.Event()
    for number in (signal.SIGINT, signal.SIGTERM):
        # On a thread, because the handler may interrupt a wait that holds the event's lock.
        signal.signal(number, lambda *_: threading.Thread(target=stop.set).start())
    return stop
