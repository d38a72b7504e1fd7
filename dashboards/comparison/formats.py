"""A comparison as CSV, Markdown or LaTeX. Names and tags stay text in each."""

import re
from collections.abc import Callable

from fedgauge.dashboards.comparison.summary import summary
from fedgauge.dashboards.statement.blocks import Block, Bullets, Paragraph, Table, as_markdown
from fedgauge.scoring.report import Report
from fedgauge.scoring.results.differences import all_warnings
from fedgauge.scoring.results.frames import comparison_frame
from fedgauge.text import MAX_FILE_CHARS, printable, spreadsheet_text

_LATEX = str.maketrans(
    {character: f"\\{character}" for character in "&%$#_{}"}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "`": r"\textasciigrave{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "±": r"$\pm$", "µ": r"$\mu$"}
    # At the start of a row, LaTeX would take these for options of the line break before it.
    | {"[": "{[}", "*": "{*}"}
)


def as_csv(comparison: Report) -> str:
    """Every column of `fedgauge.compare`, with all digits."""
    frame = comparison_frame(comparison).map(lambda cell: spreadsheet_text(cell) if isinstance(cell, str) else cell)
    return str(frame.rename(columns=spreadsheet_text).to_csv(index=False, lineterminator="\n"))


def as_markdown_table(comparison: Report) -> str:
    """The main figures, with the warnings below them."""
    headings, rows, labels, note = summary(comparison)
    blocks: list[Block] = [Table(headings, rows, range(labels, len(headings)))]
    blocks += [Paragraph(note)] if note else []
    return as_markdown([*blocks, Bullets(warnings)] if (warnings := all_warnings(comparison)) else blocks)


def as_latex(comparison: Report) -> str:
    """The main figures as a `tabular` for the booktabs package, with the warnings as comments above it."""
    headings, rows, labels, note = summary(comparison)
    comments = [
        r"Needs \usepackage{booktabs}, and the width of a page.",
        note,
        *(f"Warning: {one}" for one in all_warnings(comparison)),
    ]
    head = [*map(_latex, headings[:labels]), *(_stacked(heading) for heading in headings[labels:])]
    lines = [
        *(f"% {printable(comment, MAX_FILE_CHARS)}" for comment in comments if comment),
        r"\begingroup\small\setlength{\tabcolsep}{4pt}",
        rf"\begin{{tabular}}{{{'l' * labels}{'r' * (len(headings) - labels)}}}",
        r"\toprule",
        " & ".join(head) + r" \\",
        r"\midrule",
        *(" & ".join(map(_latex, row)) + r" \\" for row in rows),
        r"\bottomrule",
        r"\end{tabular}",
        r"\endgroup",
    ]
    return "\n".join(lines) + "\n"


def _stacked(heading: str) -> str:
    """One of our own headings, with its unit on a second line, which keeps the table within a page's width."""
    text = _latex(heading).replace("CO2e", r"CO\textsubscript{2}e")
    return re.sub(r"^(.*) (\(.*\))$", r"\\shortstack[r]{\\strut \1\\\\\2}", text)


def _latex(text: str) -> str:
    """Text as it is written in LaTeX. Two hyphens would otherwise become a dash."""
    return re.sub(r"-(?=-)", "-{}", printable(text, MAX_FILE_CHARS).translate(_LATEX))


FORMATS: dict[str, Callable[[Report], str]] = {"csv": as_csv, "markdown": as_markdown_table, "latex": as_latex}
