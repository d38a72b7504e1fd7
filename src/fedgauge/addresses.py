"""Checking the http(s) addresses that a user gives. They are stored as written, and no error quotes one."""

import re

_ORDINARY = r"https?://[A-Za-z0-9._-]+(?::([1-9][0-9]{0,4}))?(?:/[A-Za-z0-9._/-]*)?"


def is_web_address(text: str, *, may_have_query: bool = False) -> bool:
    """Whether this is a well-formed http(s) address, without port 0, a space or a user name."""
    # Such an address needs no parser, whose import would slow the start of every collector.
    if (found := re.fullmatch(_ORDINARY, text)) and int(found[1] or 0) <= 65535:
        return True
    return _parses(text, may_have_query)


def _parses(text: str, may_have_query: bool) -> bool:
    from pydantic_core import Url, ValidationError

    # The parser would repair a missing slash, a backslash or a space, and the text is what will be used.
    if not (found := re.fullmatch(r"(?i:https?)(://[^ /?#@\\]+(?:[/?#][^ ]*)?)", text)) or not text.isprintable():
        return False
    try:
        # Under http, pydantic has a browser's rules, which refuse hosts such as web.1. Nor does it know IPv6 zones.
        url = Url("any" + re.sub(r"^(://\[[^%\]]+)%[^/?#\]]+", r"\1", found[1]))
    except ValidationError:
        return False
    return bool(url.host) and url.port != 0 and (may_have_query or not (url.query or url.fragment))


def http_url(url: str, form: str) -> str:
    """Check an address to which routes will be appended, and return it without a final slash.

    Raises ValueError, which tells the user to write it as `form`.
    """
    if "@" in url:
        raise ValueError("leave credentials out of the address: they have settings of their own")
    if not is_web_address(url):
        raise ValueError(f"write it as {form}")
    return url.rstrip("/")
