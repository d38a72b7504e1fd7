"""The blocks that a document is made of, and how each is written in Markdown and in HTML.

Blocks hold plain text, and all of it is escaped, so no name can become markup.
"""

import html
import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from fedgauge.text import MAX_FILE_CHARS, printable

# Markup; an underscore that is not inside a word; what starts a list; and what GitHub makes a link or an emoji of.
_MARKDOWN = re.compile(
    r"[\\`*\[\]<>|&~$#@]|(?<![^\W_])_|_(?![^\W_])|^[-+=]|:(?=[/a-z+-])|(?<!\d):(?=\d+:)|(?<=\bwww)\.", re.IGNORECASE
)
_NUMBERED = re.compile(r"^(\d+)([.)])(?= |$)")


class Heading(NamedTuple):
    """A heading. Level 1 is the title."""

    text: str
    level: int = 2


class Paragraph(NamedTuple):
    """A paragraph, which is set off from the rest if it `is_notice`."""

    text: str
    is_notice: bool = False


class Bullets(NamedTuple):
    """A list without numbers."""

    items: Sequence[str]


class Table(NamedTuple):
    """A table. The columns in `figures` are aligned to the right, and with `has_total` the last row is a sum."""

    headings: Sequence[str]
    rows: Sequence[Sequence[str]]
    figures: range = range(0)
    has_total: bool = False


Block = Heading | Paragraph | Bullets | Table


def as_markdown(blocks: Iterable[Block]) -> str:
    """Blocks as CommonMark, with GitHub's tables."""
    return "\n\n".join(map(_markdown, blocks)) + "\n"


def as_html(blocks: Iterable[Block]) -> str:
    """Blocks as HTML elements."""
    return "\n".join(map(_html, blocks))


def html_text(text: str) -> str:
    """Text as it is written in an HTML element."""
    return html.escape(_on_one_line(text))


def _markdown(block: Block) -> str:
    match block:
        case Heading(text, level):
            return f"{'#' * level} {_markdown_text(text)}"
        case Paragraph(text, is_notice):
            return "> " * is_notice + _markdown_text(text)
        case Bullets(items):
            return "\n".join(f"- {_markdown_text(item)}" for item in items)
        case Table(headings, rows, figures, has_total):
            cells = [[_markdown_text(cell) for cell in row] for row in (headings, *rows)]
            if has_total:
                cells[-1] = [cell and f"**{cell}**" for cell in cells[-1]]
            cells.insert(1, ["---:" if column in figures else "---" for column in range(len(headings))])
            return "\n".join(f"| {' | '.join(row)} |" for row in cells)


def _markdown_text(text: str) -> str:
    return _NUMBERED.sub(r"\1\\\2", _MARKDOWN.sub(r"\\\g<0>", _on_one_line(text).strip()))


def _html(block: Block) -> str:
    match block:
        case Heading(text, level):
            return f"<h{level}>{html_text(text)}</h{level}>"
        case Paragraph(text, is_notice):
            return ('<p class="notice">' if is_notice else "<p>") + f"{html_text(text)}</p>"
        case Bullets(items):
            return f"<ul>{''.join(f'<li>{html_text(item)}</li>' for item in items)}</ul>"
        case Table(headings, rows, figures, has_total):
            head, body = _row("th", headings, figures), "\n".join(_row("td", row, figures) for row in rows)
            opening = '<table class="summed">' if has_total else "<table>"
            return f'<div class="table">{opening}<thead>{head}</thead><tbody>\n{body}\n</tbody></table></div>'


def _row(tag: str, cells: Sequence[str], figures: range) -> str:
    openings = (f'<{tag} class="figure">' if column in figures else f"<{tag}>" for column in range(len(cells)))
    return (
        f"<tr>{''.join(f'{start}{html_text(cell)}</{tag}>' for start, cell in zip(openings, cells, strict=True))}</tr>"
    )


def _on_one_line(text: str) -> str:
    return text if text.isprintable() else printable(text, MAX_FILE_CHARS)
