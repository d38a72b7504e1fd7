"""The table of a statement's formats."""

import json
from collections.abc import Callable
from importlib.resources import files
from typing import NamedTuple

from fedgauge.dashboards.statement.blocks import as_html, as_markdown, html_text
from fedgauge.dashboards.statement.model_card import model_card
from fedgauge.dashboards.statement.sections import document, title
from fedgauge.errors import InputError, suggestion
from fedgauge.scoring.footprint.statement import Statement
from fedgauge.text import brief

_PAGE = """<!doctype html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<title>{title}</title>
<style>
{style}</style>
</head>
<body>
{body}
</body>
</html>
"""


class Format(NamedTuple):
    """One way of writing a statement."""

    media_type: str
    suffix: str
    render: Callable[[Statement], str]


def _page(statement: Statement) -> str:
    style = files(__package__).joinpath("statement.css").read_text(encoding="utf-8")
    return _PAGE.format(title=html_text(title(statement)), style=style, body=as_html(document(statement)))


FORMATS = {
    "markdown": Format("text/markdown", ".md", lambda statement: as_markdown(document(statement))),
    "html": Format("text/html", ".html", _page),
    "json": Format("application/json", ".json", lambda statement: json.dumps(statement, indent=2) + "\n"),
    "model-card": Format("text/markdown", ".md", model_card),
}


def format_named(name: str) -> Format:
    """The format of a name. Raises InputError, with the choices."""
    if (found := FORMATS.get(name.strip().casefold())) is None:
        hint = suggestion(name, FORMATS)
        raise InputError(f"No format is named {brief(name)}.{hint} The formats are {', '.join(FORMATS)}.")
    return found
