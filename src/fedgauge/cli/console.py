"""Output: results on standard output, and everything else on standard error."""

import codecs
import json
import sys
from collections.abc import Callable
from io import TextIOWrapper
from typing import Annotated, TypeVar

import typer
from rich.console import Console, RenderableType

out = Console(markup=False, highlight=False, emoji=False)
err = Console(stderr=True, markup=False, highlight=False, emoji=False)

AsJson = Annotated[bool, typer.Option("--json", help="Print one JSON document on standard output.")]

T = TypeVar("T")

_IN_ASCII = {"µ": "u", "…": "~", "·": "-", "→": "->", "░": ".", **dict(zip("▁▂▃▄▅▆▇█", "__--==##", strict=True))}


def tolerate_any_encoding() -> None:
    """Have standard output write what its encoding lacks in ASCII: our symbols by a likeness, the rest as escapes."""

    def spell(error: UnicodeError) -> tuple[str, int]:
        assert isinstance(error, UnicodeEncodeError)
        lacking = error.object[error.start : error.end]
        return "".join(_IN_ASCII.get(char) or ascii(char)[1:-1] for char in lacking), error.end

    codecs.register_error("fedgauge", spell)
    if isinstance(sys.stdout, TextIOWrapper):
        sys.stdout.reconfigure(errors="fedgauge")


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
