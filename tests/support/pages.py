"""A tab in Chromium, and the checks that every view must pass. A test file imports the two fixtures."""

from types import SimpleNamespace

import pytest

from support.browser import chromium
from support.environment import ROOT, unavailable

DESKTOP, PHONE = {"width": 1280, "height": 900}, {"width": 360, "height": 740}
_AXE = ROOT / ".tools" / "js" / "node_modules" / "axe-core" / "axe.min.js"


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


def assert_accessible(page):
    """axe-core finds nothing serious in the page as it stands."""
    if not _AXE.exists():
        unavailable("axe-core is not installed. To enable this test: make servers")
    page.evaluate(_AXE.read_text())
    found = page.evaluate("axe.run({ resultTypes: ['violations'], preload: false })")["violations"]
    serious = {one["id"]: one["nodes"][0]["html"] for one in found if one["impact"] in ("serious", "critical")}
    assert serious == {}


def assert_fits_and_is_accessible(page):
    """On a desktop and on a phone, in light and in dark mode."""
    for size, scheme in ((PHONE, "dark"), (PHONE, "light"), (DESKTOP, "dark"), (DESKTOP, "light")):
        page.set_viewport_size(size)
        page.emulate_media(color_scheme=scheme)
        page.evaluate("new Promise((done) => requestAnimationFrame(() => requestAnimationFrame(done)))")
        assert page.evaluate("document.documentElement.scrollWidth") == size["width"]
        assert_accessible(page)
