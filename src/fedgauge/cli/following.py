"""The loop that redraws the live view, for `watch` and `demo`."""

import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from rich.console import Console
from rich.live import Live

from fedgauge.dashboards.cells import plain
from fedgauge.dashboards.live_view import ROUNDS_CHARTED, RoundDocument, live_view, round_line
from fedgauge.errors import UnavailableError, UnknownFederationError
from fedgauge.infra.http.remote import RemoteScoreboard
from fedgauge.scoring.scoreboard import Scoreboard

Board = Scoreboard | RemoteScoreboard

_REFRESH_SECONDS = 0.25
_ROUNDS_PER_READ = 1000


def follow(board: Board, federation: str, console: Console, done: Callable[[RoundDocument | None], bool]) -> None:
    """Show a federation's rounds as they are scored, until `done`, which is given the latest round.

    Where the output is not a terminal, it prints a line as each round closes, and one for each new incident.
    """
    rounds: list[RoundDocument] = []
    incidents: list[dict[str, Any]] = []
    printed, last_note, told = 0, "", set()
    with Live(console=console, auto_refresh=False, transient=not console.is_terminal) as live:
        while True:
            over, note = done(rounds[-1] if rounds else None), ""
            try:
                before, rounds = rounds, _latest_rounds(board, federation, rounds)
                if _position(rounds) != _position(before):
                    incidents = _standing(board, federation)
            except UnknownFederationError:
                note = "waiting for its first event…"
            except UnavailableError as error:
                note = f"{error} Trying again…"
            if console.is_terminal:
                live.update(live_view(federation, rounds[-ROUNDS_CHARTED:], note, incidents), refresh=True)
            else:
                if note and note != last_note:
                    console.print(f"{federation}: {note}", soft_wrap=True)
                for row in rounds:
                    if row["round"] > printed and not row["open"]:
                        console.print(round_line(row), soft_wrap=True)
                        printed = row["round"]
                for one in incidents:
                    if one["id"] not in told:
                        console.print(plain(f"incident {one['id']}: {one['summary']}"), soft_wrap=True)
                        told.add(one["id"])
            if over:
                break
            last_note = note
            time.sleep(_REFRESH_SECONDS)
    console.print()


def _position(rounds: list[RoundDocument]) -> list[tuple[int, bool]]:
    return [(row["round"], row["open"]) for row in rounds[-1:]]


def _standing(board: Board, federation: str) -> list[dict[str, Any]]:
    """The incidents that stand and matter. A service of an older release has no such route."""
    with suppress(UnknownFederationError):
        return [one for one in board.incidents(federation) if one["last_round"] is None and one["severity"] != "info"]
    return []


def _latest_rounds(board: Board, federation: str, before: list[RoundDocument]) -> list[RoundDocument]:
    """The rounds to chart. All are read again each time, since a late event may have revised them."""
    if before:
        newest = before[-1]["round"]
    else:
        newest = next((row["last_round"] or 1 for row in board.federations() if row["federation"] == federation), 1)
    rounds = board.rounds(federation, max(1, newest - ROUNDS_CHARTED + 1), _ROUNDS_PER_READ)
    if not rounds or not (current := rounds[-1].get("current_round")):
        return rounds
    # The highest round is a stray, and its row has the state of the run.
    present = {key: rounds[-1][key] for key in ("open", "finished", "cumulative")}
    rounds = board.rounds(federation, max(1, current - ROUNDS_CHARTED + 1), _ROUNDS_PER_READ)
    return [row | present if row["round"] == current else row for row in rounds if row["round"] <= current]
