from support.pages import browser, tab  # noqa: F401
