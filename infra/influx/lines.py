"""InfluxDB's line protocol, written directly: the library's Point takes longer than making the row does."""

import math
import re
from collections.abc import Mapping
from functools import lru_cache

from pydantic_core import to_json

Numbers = Mapping[str, float | bool | None]

_TAG_ESCAPES = str.maketrans({character: f"\\{character}" for character in ", ="})
_JSON_TO_FIELDS = bytes.maketrans(b":", b"=")
_OWNER = re.compile(rb"([^, ]*)(?:(?:,(?:\\.|[^, ])*)*?,federation=((?:\\.|[^, ])*))?")


@lru_cache(maxsize=20_000)
def series_key(measurement: str, **tags: str | None) -> bytes:
    """A measurement with its tags. No name holds a backslash or a line break, so neither is escaped."""
    pairs = (f"{name}={tag.translate(_TAG_ESCAPES)}" for name, tag in sorted(tags.items()) if tag)
    return ",".join([measurement, *pairs]).encode()


def number_fields(fields: Numbers) -> bytes:
    """The fields that have a finite value. The first write fixes a field's type, so all numbers are floats."""
    finite = {name: value for name, value in fields.items() if value is not None and math.isfinite(value)}
    # Line protocol reads a JSON number as a float, and a field's name is an identifier.
    return to_json(finite).translate(_JSON_TO_FIELDS, b'{"}')


def quoted(text: bytes) -> bytes:
    """Text as it stands between the quotes of a string field."""
    return text.replace(b"\\", b"\\\\").replace(b'"', b'\\"')


def owner(line: bytes) -> tuple[str, str]:
    """A line's measurement and federation. The second is empty if it has none."""
    found = _OWNER.match(line)
    measurement, federation = found.groups(b"") if found else (b"", b"")
    return measurement.decode(errors="replace"), federation.replace(b"\\", b"").decode(errors="replace")
