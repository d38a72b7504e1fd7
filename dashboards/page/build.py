"""The page as one file: live, or with a report built in."""

import base64
import hashlib
import json
from collections.abc import Sequence
from pathlib import Path
from string import Template
from typing import Any

_HERE = Path(__file__).parent
# The files of each kind are joined in the order given.
_SHARED = ("uplot.LICENSE.txt", "uplot.css", "page.css", "pillars.css", "uplot.js", "cells.js", "charts.js")
_VIEWS = ("summary.js", "footprint.js", "pillars.js", "incidents.js", "sites.js", "variants.js")
_CONTROLS = ("live.css", "address.js", "service.js", "listing.js", "accepting.js", "statements.js")
_LIVE = ("head.html", "page.html", *_SHARED, *_VIEWS, *_CONTROLS, "overview.js", "federation.js", "app.js")
_SAVED = ("head.html", "saved.html", *_SHARED, *_VIEWS, "saved.css", "audit.js", "saved.js")


def _read(names: Sequence[str], suffix: str) -> str:
    return "\n".join((_HERE / name).read_text(encoding="utf-8") for name in names if name.endswith(suffix))


def page(snapshot: dict[str, Any] | None) -> str:
    """The page's HTML, with its script and styles inside it.

    Without a snapshot the page fetches its data from the service that sent it. With one it makes no request at all.
    """
    files = _SAVED if snapshot else _LIVE
    script = f"/*\n{_read(files, '.txt')}*/\n{_read(files, '.js')}"
    digest = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    policy = f"default-src 'none'; style-src 'unsafe-inline'; img-src data:; script-src 'sha256-{digest}'"
    return Template(_read(files, ".html")).substitute(
        policy=policy if snapshot else f"{policy}; connect-src 'self'",
        style=_read(files, ".css"),
        script=script,
        # Inside a script element, only "<" could end the data.
        snapshot=json.dumps(snapshot).replace("<", "\\u003c"),
    )
