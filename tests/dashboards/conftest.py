from types import SimpleNamespace

import pytest

from support.browser import chromium
from support.pages import DESKTOP


@pytest.fixture(scope="module")
def browser():
    with chromium() as launched:
        yield launched


@pytest.fixture
def tab(browser):
    """A `page`, with its `requests`. A script error, or a dialog that a script opened, fails the test."""
    with browser.new_context(viewport=DESKTOP) as context:
        seen = SimpleNamespace(page=context.new_page(), faults=[], requests=[])
        seen.page.set_default_timeout(60_000)
        seen.page.on("pageerror", lambda error: seen.faults.append(error))
        seen.page.on("dialog", lambda dialog: seen.faults.append(dialog.message))
        seen.page.on("request", lambda request: seen.requests.append(request.url))
        yield seen
    assert seen.faults == []
