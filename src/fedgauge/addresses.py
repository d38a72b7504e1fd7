"""Checking the http(s) addresses that a user gives. They are stored as written, and no error quotes one."""

import re

from pydantic_core import Url, ValidationError


def web_address(text: str) -> Url | None:
    """The parts of an http(s) address; None if it is malformed, has port 0, or holds a space or a user name."""
    # The parser would repair a missing slash, a backslash or a space, and the text is what will be used.
    if not (found := re.fullmatch(r"(?i:https?)(://[^ /?#@\\]+(?:[/?#][^ ]*)?)", text)) or not text.isprintable():
        return None
    try:
        # Under http, pydantic has a browser's rules, which refuse hosts such as web.1. Nor does it know IPv6 zones.
        url = Url("any" + re.sub(r"^(://\[[^%\]]+)%[^/?#\]]+", r"\1", found[1]))
    except ValidationError:
        return None
    return url if url.host and url.port != 0 else None


def http_url(url: str, form: str) -> str:
    """Check an address to which routes will be appended, and return it without a final slash.

    Raises ValueError, which tells the user to write it as `form`.
    """
    if "@" in url:
        raise ValueError("leave credentials out of the address: they have settings of their own")
    if not (parts := web_address(url)) or parts.query or parts.fragment:
        raise ValueError(f"write it as {form}")
    return url.rstrip("/")
