"""Running the processor, the scoring service and the HTTP routes, apart or together, until a signal."""

import ctypes
import gc
import logging
import os
import platform
import signal
import socket
import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from fedgauge.errors import InputError, UnavailableError
from fedgauge.infra.alerting.monitor import Monitor
from fedgauge.infra.health import Check, Fault, Watchdog, WatchedLog, disk_check
from fedgauge.infra.http.access import Access
from fedgauge.infra.http.limits import DEFAULT_LIMITS, Limits
from fedgauge.infra.pipeline import Pipeline, Worker
from fedgauge.settings import Settings

DEFAULT_PORT = 8750
# Connections that the kernel keeps waiting until the service accepts them.
_BACKLOG = 4096
# Embedded, a read waits this long for batches that were just posted to be scored.
_READ_WAIT_SECONDS = 1.0
_HEARTBEAT_SECONDS = 2.0
_STOP_SECONDS = 90.0
_SWITCH_SECONDS = 0.001
# A worker that failed once, as some do on a first start, is over it by then.
_RECOVERY_SECONDS = 10.0
# An option of glibc's `mallopt`, and the value that it has when a process starts.
_M_MMAP_THRESHOLD, _LARGE_BLOCK_BYTES = -3, 128 * 1024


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
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        return socket.create_server((host, port), family=family, backlog=_BACKLOG)
    except OSError as error:
        raise InputError(f"Cannot listen on {host}:{port}: {error.strerror}. Choose another with --port.") from None


def run_processor(pipeline: Pipeline, heartbeat: Path | None) -> None:
    """Run the processor until SIGINT or SIGTERM, and touch the `heartbeat` file while it is healthy."""
    processor, _ = Worker.both(pipeline, _stop_on_signal())

    def beat(stop: threading.Event) -> None:
        while not stop.wait(_HEARTBEAT_SECONDS):
            if heartbeat is not None and not processor.trouble:
                with suppress(UnavailableError):
                    # An idle processor would not notice that its store is gone. No run has this name.
                    pipeline.series.federation("")
                    heartbeat.touch()

    _run([processor, Worker("heartbeat", beat, processor.stop)])


def run_server(
    pipeline: Pipeline,
    settings: Settings,
    access: Access,
    listener: socket.socket,
    limits: Limits,
    *,
    with_processor: bool,
) -> None:
    """Run the scoring service, the alerts, the routes and optionally the processor, until SIGINT or SIGTERM."""
    processor, scorer = Worker.both(pipeline, _stop_on_signal())
    _return_large_blocks()
    workers = [processor, scorer] if with_processor else [scorer]
    _run(with_server(workers, pipeline, settings, access, listener, limits))


def with_server(
    workers: Sequence[Worker],
    pipeline: Pipeline,
    settings: Settings,
    access: Access,
    listener: socket.socket,
    limits: Limits = DEFAULT_LIMITS,
) -> list[Worker]:
    """Add the workers of the alerts, the health checks and the HTTP routes to `workers`. They all stop together."""
    from fedgauge.infra.http.api import create_app
    from fedgauge.infra.http.server import Server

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
        before_reading=lambda federation: wait_until(lambda: pipeline.has_caught_up(federation), _READ_WAIT_SECONDS),
        limits=limits,
    )
    server = Server(app, listener, limits, access.tls)

    def end_server(stop: threading.Event) -> None:
        stop.wait()
        server.should_exit = True

    return [
        *watched,
        *(Worker("health check", check.run, stop) for check in watchdog.checks),
        Worker("freshness", monitor.freshness.run, stop),
        Worker("fleet summary", monitor.run_fleet, stop),
        Worker("watchdog", watchdog.run, stop),
        Worker("server", lambda _: server.serve_until_told(), stop),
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
    # Beside a thread that computes, every other waits this long after each call of I/O, and a request makes dozens.
    sys.setswitchinterval(_SWITCH_SECONDS)
    first, *others = workers
    with in_background(others):
        first.run()
    if first.failure:
        raise first.failure


def _return_large_blocks() -> None:
    """Have glibc give every large block of memory back to the system once it is freed.

    Left alone, it soon keeps them in the heap of the thread that made them, where the threads that take turns at
    a run's incidents cannot reuse each other's. With 100,000 sites that is a tenth of the service's memory.
    """
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).mallopt(_M_MMAP_THRESHOLD, _LARGE_BLOCK_BYTES)


def _stop_on_signal() -> threading.Event:
    """An event that SIGINT and SIGTERM set, also while the main thread is in a call that does not return."""
    stop, stop_signals = threading.Event(), {signal.SIGINT, signal.SIGTERM}
    # A handler runs only between the main thread's steps, but the signal's number is written to this socket at once.
    heard, told = socket.socketpair()
    told.setblocking(False)
    signal.set_wakeup_fd(told.detach(), warn_on_full_buffer=False)

    def end() -> None:
        while stop_signals.isdisjoint(heard.recv(1)):
            pass
        stop.set()
        # A client of a server that is gone can hang as it closes. A kill is safe at any moment.
        time.sleep(_STOP_SECONDS)
        logging.getLogger("fedgauge").error("The service has not stopped within %g s, so it ends now.", _STOP_SECONDS)
        os._exit(1)

    for number in stop_signals:
        signal.signal(number, lambda *_: None)
    threading.Thread(target=end, name="signals", daemon=True).start()
    return stop
