"""The checks that every view must pass in Chromium."""

from support.environment import ROOT, unavailable

DESKTOP, PHONE = {"width": 1280, "height": 900}, {"width": 360, "height": 740}
_AXE = ROOT / ".tools" / "js" / "node_modules" / "axe-core" / "axe.min.js"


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
