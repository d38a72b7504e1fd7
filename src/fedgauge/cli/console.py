"""Output: results on standard output, and everything else on standard error."""

import json
from collections.abc import Callable
from typing import Annotated, TypeVar

import typer
from rich.console import Console, RenderableType

out = Console(markup=False, highlight=False, emoji=False)
err = Console(stderr=True, markup=False, highlight=False, emoji=False)

AsJson = Annotated[bool, typer.Option("--json", help="Print one JSON document on standard output.")]

T = TypeVar("T")


def show(document: T, view: Callable[[T], RenderableType], as_json: bool) -> None:
    """Print a result on standard output: as JSON, or as `view` draws it."""
    if as_json:
        print(json.dumps(document, indent=2))
    elif isinstance(rendered := view(document), str):
        print(rendered)
    else:
        out.print(rendered)


def say(message: str) -> None:
    """Print a message on standard error."""
    err.print(message, soft_wrap=True)
