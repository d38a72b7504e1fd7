"""The page as one file: live, or with a report built in."""

import base64
import hashlib
import json
from pathlib import Path
from string import Template
from typing import Any

_HERE = Path(__file__).parent


def _read(*names: str) -> str:
    return "\n".join((_HERE / name).read_text(encoding="utf-8") for name in names)


def page(snapshot: dict[str, Any] | None) -> str:
    """The page's HTML, with its script and styles inside it.

    Without a snapshot the page fetches its data from the service that sent it. With one it makes no request at all.
    """
    script = f"/*\n{_read('uplot.LICENSE.txt')}*/\n" + _read("uplot.js", "cells.js", "charts.js", "views.js", "app.js")
    digest = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    policy = f"default-src 'none'; style-src 'unsafe-inline'; img-src data:; script-src 'sha256-{digest}'"
    return Template(_read("page.html")).substitute(
        policy=policy if snapshot else f"{policy}; connect-src 'self'",
        style=_read("uplot.css", "page.css"),
        script=script,
        # Inside a script element, only "<" could end the data.
        snapshot=json.dumps(snapshot).replace("<", "\\u003c"),
    )
