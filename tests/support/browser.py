"""The machine's own Chromium, driven by Playwright."""

import shutil
from contextlib import contextmanager

from support.environment import module, unavailable
from support.tiers import full_tier_only

_QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]


@contextmanager
def chromium():
    full_tier_only("a browser")
    module("playwright", "pip install '.[dev]'")
    from playwright.sync_api import sync_playwright

    found = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
    path = found or unavailable("Chromium is not on PATH. To enable this test: apt-get install chromium")
    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=path, args=_QUIET) as browser:
        yield browser
