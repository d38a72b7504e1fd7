"""The run command."""

import sys
from enum import StrEnum
from functools import partial
from typing import Annotated

import typer

from fedgauge.cli.console import say
from fedgauge.errors import InputError
from fedgauge.model.values import MAX_TAG_CHARS, MAX_TAGS
from fedgauge.text import brief

_USAGE = "as in `fedgauge run NAME [OPTIONS] -- python train.py`"


class SiteRole(StrEnum):
    """The roles that a command can have."""

    client = "client"
    server = "server"
    peer = "peer"


def run(
    federation: Annotated[str, typer.Argument(help="The name of this training run.")],
    command: Annotated[
        list[str] | None, typer.Argument(metavar="-- COMMAND", help="The program and its arguments.")
    ] = None,
    round_pattern: Annotated[
        str | None,
        typer.Option(
            metavar="REGEX",
            help="Matches the line of output that begins a round. Its first group is the round's number, "
            "and without one each match is the next round.",
        ),
    ] = None,
    line_ends_round: Annotated[
        bool, typer.Option("--line-ends-round", help="The line comes after its round's work, as a result does.")
    ] = False,
    first_round: Annotated[
        int | None,
        typer.Option(min=0, max=1, help="Where the program's count starts. By default its first line tells."),
    ] = None,
    node: Annotated[str | None, typer.Option(help="This site's name, by default the host's.")] = None,
    show_name: Annotated[bool, typer.Option("--show-name", help="Show the site's name in reports.")] = False,
    location: Annotated[str | None, typer.Option(help="A country, state or cloud region.")] = None,
    role: Annotated[SiteRole, typer.Option(help="A server's energy counts as aggregation.")] = SiteRole.client,
    tag: Annotated[
        list[str] | None, typer.Option(metavar="NAME=VALUE", help="A tag for the run, such as seed=3.")
    ] = None,
    no_finish: Annotated[
        bool, typer.Option("--no-finish", help="Leave the run open afterwards, for other sites or steps.")
    ] = False,
) -> None:
    """Meter any program and all its children as one site, and take its rounds from its output.

    Its input, output, signals and exit status pass through. Other settings come from FEDGAUGE_* variables and
    fedgauge.toml.
    """
    words = _checked(federation, command or [])
    if sys.platform != "linux":
        raise InputError("`fedgauge run` needs Linux. Elsewhere, put a Collector in the program.")
    if round_pattern is None and (line_ends_round or first_round is not None):
        raise InputError("--line-ends-round and --first-round describe the lines of --round-pattern. Give that too.")

    from fedgauge.collectors.collector import Collector
    from fedgauge.collectors.wrapper import lines
    from fedgauge.collectors.wrapper.command import StartError, end_as
    from fedgauge.collectors.wrapper.options import RunOptions
    from fedgauge.collectors.wrapper.run import run_command

    pattern = None if round_pattern is None else lines.round_pattern(round_pattern)
    options = RunOptions(pattern, first_round, line_ends_round, not no_finish, _tags(tag or []))
    site = partial(Collector, federation, role=role.value, node=node, show_name=show_name or None, location=location)
    try:
        end_as(run_command(words, site, options))
    except StartError as error:
        say(f"Error: {error}")
        raise typer.Exit(error.status) from None


def _checked(federation: str, words: list[str]) -> list[str]:
    """The command's words, unless the parser has taken one of them for ours, or one of ours for the command's."""
    given = sys.argv[1:]
    meant = given[given.index("--") + 1 :] if "--" in given else given[len(given) - len(words) :]
    if meant == [federation, *words]:
        raise InputError(f"Give the run's name before the command, {_USAGE}.")
    if not words or not words[0]:
        raise InputError(f"The command to run is missing. Give it after --, {_USAGE}.")
    if words != meant:
        raise InputError(f"Put -- between fedgauge's options and the command, {_USAGE}.")
    return words


def _tags(given: list[str]) -> dict[str, str]:
    tags = {}
    for text in given:
        name, _, value = (part.strip() for part in text.partition("="))
        if not (0 < len(name) <= MAX_TAG_CHARS and 0 < len(value) <= MAX_TAG_CHARS):
            raise InputError(f"--tag is NAME=VALUE, each of 1 to {MAX_TAG_CHARS} characters (got {brief(text)}).")
        tags[name] = value
    if len(tags) > MAX_TAGS:
        raise InputError(f"A run has at most {MAX_TAGS} tags (got {len(tags)}).")
    return tags
