"""Storing a run, and opening its saved report in a browser."""

import json
from contextlib import closing
from pathlib import Path

from typer.testing import CliRunner

from fedgauge.cli.main import app
from fedgauge.settings import load_settings
from fedgauge.transports import open_transport
from fedgauge.transports.transport import Record
from support.batches import payload

NAME = """<img src=x onerror="alert(1)"> it's a/b"""
SITE = """</script><b>"St. Anna's"</b>"""


def store(batches):
    """Put batches in the data folder's log. Unlike `import`, this scores no round."""
    with closing(open_transport(load_settings())) as transport:
        transport.send([Record(batch["federation"], payload(batch)) for batch in batches])


def command(*arguments):
    """A command's JSON. It runs in this process, since in the full tier each new one would take seconds to start."""
    result = CliRunner().invoke(app, [*map(str, arguments), "--json"], catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return json.loads(result.stdout)


def open_saved(page, *arguments):
    file = Path(command("report", *arguments, "--html")["file"]).absolute()
    page.goto(file.as_uri())
    return file


def text(page, selector):
    return " ".join(page.locator(selector).inner_text().split())


def rows(page, section):
    """The cells of a section's tables, without their headings."""
    script = "(rows) => rows.map((row) => [...row.cells].map((cell) => cell.innerText.trim()))"
    return page.locator(f"{section} tr:has(td)").evaluate_all(script)


def terms(within):
    """The terms that a part of a page lists, and what each is."""
    return dict(zip(*(within.locator(tag).all_inner_texts() for tag in ("dt", "dd")), strict=True))


def metric(page, name):
    return page.locator(".metric").filter(has=page.locator(".line").get_by_text(name, exact=True)).first
