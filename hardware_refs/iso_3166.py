"""ISO 3166's countries and subdivisions, from pycountry.

Its tables are read as files, because importing the package would add a tenth to the start of a training process.
"""

import json
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any


@cache
def country_rows() -> list[dict[str, str]]:
    """Each country's `alpha_2`, `alpha_3` and `name`, with any `common_name` and `official_name`."""
    return _rows("3166-1", "countries")


def subdivision_rows() -> list[dict[str, str]]:
    """Each state's or province's `code` and `name`."""
    return _rows("3166-2", "subdivisions")


def _rows(standard: str, attribute: str) -> list[dict[str, str]]:
    try:
        spec = find_spec("pycountry")
        path = Path((spec and spec.origin) or "").parent / "databases" / f"iso{standard}.json"
        rows: Any = json.loads(path.read_bytes())[standard]
    except (OSError, ValueError, KeyError):  # the files are no part of its API, and may move
        import pycountry

        rows = map(dict, getattr(pycountry, attribute))
    return list(rows)
