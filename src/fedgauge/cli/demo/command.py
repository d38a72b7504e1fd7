"""fedgauge demo."""

import os
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from itertools import count
from typing import Annotated
from urllib.parse import quote

import typer

from fedgauge.cli.console import AsJson, err, out, say, show
from fedgauge.cli.demo import plan
from fedgauge.cli.following import Board, follow
from fedgauge.cli.stack import stack_settings
from fedgauge.dashboards.live_view import RoundDocument
from fedgauge.dashboards.report_view import report_view
from fedgauge.errors import FedgaugeError, InputError
from fedgauge.extras import require_extra
from fedgauge.infra.http.access import Access
from fedgauge.infra.http.remote import RemoteScoreboard
from fedgauge.infra.pipeline import Worker, open_pipeline
from fedgauge.infra.services import DEFAULT_PORT, in_background, listen, with_server
from fedgauge.infra.stack.local import LocalStack
from fedgauge.model.values import NAME_RULE, is_name
from fedgauge.scoring.scoreboard import Scoreboard
from fedgauge.settings import Settings, load_settings
from fedgauge.text import counted

_WATCHED_SECONDS = 12.0  # on a terminal, the rounds are spread over about this long
_SETTLE_SECONDS = 180.0
_LOOPBACK = "127.0.0.1"


def demo(
    rounds: Annotated[int, typer.Option(min=1, max=100_000)] = 30,
    clients: Annotated[int, typer.Option(min=1, max=plan.MAX_CLIENTS)] = 8,
    cluster: Annotated[
        bool,
        typer.Option("--cluster", help="Go through Kafka and InfluxDB: the configured ones, or a local stack."),
    ] = False,
    federation: Annotated[str | None, typer.Option(help="Its name. By default demo, then demo-2, and so on.")] = None,
    probes: Annotated[
        bool, typer.Option(help="Measure robustness and feature importance. It takes some seconds.")
    ] = True,
    keep: Annotated[
        bool | None, typer.Option(help="Keep the page up afterwards, until Ctrl-C. On a terminal that is the default.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Train a real federation on handwritten digits, and score it live."""
    if federation is not None and not is_name(federation):
        raise InputError(f"--federation: a name is {NAME_RULE} (got {federation!r}).")
    # Leave by the same way as on Ctrl-C, so that whatever was started here is stopped.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(128 + signal.SIGTERM))
    console = err if as_json else out
    with ExitStack() as running:
        settings = load_settings()
        if cluster and settings.destination != "kafka":
            settings = running.enter_context(_local_stack(settings))
        board, settled, address = running.enter_context(_pipeline(settings))
        name = _unused_name(board, federation)
        movers = sum(site.moves_to is not None for site in plan.sites(clients))
        probing = f"Round {plan.probing_round(rounds)} pauses to probe the model. " if probes else ""
        say(
            f"FedAvg on handwritten digits and shifted copies of them: {counted(clients, 'client')}, "
            f"{counted(rounds, 'round')}.\nPlaces and hardware are declared.\n"
            f"{probing}In round {plan.moving_round(rounds)}, {movers} move to dirty grids.\n"
        )
        page = f"{address}/#{quote(name, safe='')}"
        say(f"Live page: {page}\n")
        watched = console.is_terminal and not as_json
        pace = min(0.5, _WATCHED_SECONDS / rounds) if watched else 0
        arguments = map(str, (name, rounds, clients, pace, probes))
        trainer = running.enter_context(_trainer(settings, *arguments))
        follow(board, name, console, _ends(trainer, settled))
        accuracy = float(trainer.communicate()[0])
        show(board.report(name), report_view, as_json)
        sys.stdout.flush()
        again = "" if cluster else f" `fedgauge report {name}` prints this again."
        say(f"\nThe model gets {accuracy:.1%} of the held-out digits right.{again}")
        if (watched if keep is None else keep) and not as_json and settings.destination != "http":
            with suppress(KeyboardInterrupt):
                say(f"The page stays up at {page} until you press Ctrl-C.")
                while True:
                    time.sleep(3600)


def _ends(trainer: subprocess.Popen[bytes], settled: Callable[[], bool]) -> Callable[[RoundDocument | None], bool]:
    deadline = None

    def done(last: RoundDocument | None) -> bool:
        nonlocal deadline
        if trainer.poll() is None:
            return False
        if trainer.returncode:
            raise FedgaugeError("The demo's training failed, for the reason above.")
        deadline = deadline or time.monotonic() + _SETTLE_SECONDS
        if time.monotonic() > deadline:
            raise FedgaugeError("Training has ended, but its last round has not been scored.")
        return settled() and bool(last and last["finished"])

    return done


def _unused_name(board: Board, wanted: str | None) -> str:
    taken = {row["federation"] for row in board.federations()}
    if wanted in taken:
        raise InputError(f"A federation named {wanted!r} exists, and a second run would be added to it.")
    names = ("demo" if number == 1 else f"demo-{number}" for number in count(1))
    return wanted or next(name for name in names if name not in taken)


@contextmanager
def _local_stack(settings: Settings) -> Iterator[Settings]:
    """Run the local servers for the length of the block. Those that were already running are left running."""
    require_extra("cluster")
    stack = LocalStack(settings.data_dir)
    started = stack.up(settings, say)
    try:
        yield stack_settings(stack)
    finally:
        if started:
            stack.down(started)
            say("Stopped the local stack. `fedgauge stack up` brings it back, with this run in it.")


@contextmanager
def _pipeline(settings: Settings) -> Iterator[tuple[Board, Callable[[], bool], str]]:
    """A running pipeline, a check that it has nothing left to do, and the address of its page."""
    if settings.destination == "http":
        yield RemoteScoreboard(settings), lambda: True, settings.url or ""
        return
    with closing(open_pipeline(settings)) as pipeline, ExitStack() as running:
        pipeline.prepare()
        pipeline.catch_up(scores=True)
        workers = Worker.both(pipeline)
        try:
            listener = running.enter_context(listen(_LOOPBACK, DEFAULT_PORT))
        except InputError:
            listener = running.enter_context(listen(_LOOPBACK, 0))
        # A demo must not page anyone.
        quiet = settings.model_copy(update={"alert_webhook": None})
        running.enter_context(in_background(with_server(workers, pipeline, quiet, Access(quiet, _LOOPBACK), listener)))
        address = f"http://{_LOOPBACK}:{listener.getsockname()[1]}"
        yield Scoreboard(pipeline.series, pipeline.scorer), lambda: pipeline.settled(scores=True), address


@contextmanager
def _trainer(settings: Settings, *arguments: str) -> Iterator[subprocess.Popen[bytes]]:
    # Threads that spin while they wait would be measured as work.
    environment = os.environ | {"FEDGAUGE_URL": settings.url or "", "OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
    command = [sys.executable, "-P", "-m", "fedgauge.cli.demo.training", *arguments]
    # In a session of its own, so that Ctrl-C reaches this process alone and the order of stopping is ours.
    with subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, start_new_session=True) as child:
        try:
            yield child
        finally:
            child.terminate()
            try:
                child.wait(30)
            except subprocess.TimeoutExpired:
                child.kill()
