"""Searching, sorting and paging a list of JSON rows."""

import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from fedgauge.errors import InputError
from fedgauge.text import brief

Row = dict[str, Any]
Columns = Mapping[str, Callable[[Row], Any]]


@dataclass(frozen=True, slots=True)
class Listing:
    """The part of a list that is asked for. `sort` is a column's name, after a minus for the highest first."""

    search: str = ""
    sort: str | None = None
    offset: int = 0
    limit: int | None = None

    def select(self, rows: Iterable[Row], text: Callable[[Row], str], columns: Columns) -> tuple[list[Row], int]:
        """The wanted rows, and the number that match: those whose `text` has every word of the search.

        Rows without a value come last either way, and equal ones keep their order.
        """
        words = self.search.casefold().split()
        found = [row for row in rows if all(word in text(row).casefold() for word in words)]
        if self.sort:
            if (column := columns.get(self.sort.removeprefix("-"))) is None:
                raise InputError(f"sort: {brief(self.sort)} is none of {', '.join(columns)}.")
            known = [row for row in found if column(row) is not None]
            known.sort(key=lambda row: natural(column(row)), reverse=self.sort.startswith("-"))
            found = known + [row for row in found if column(row) is None]
        return found[self.offset :][: self.limit], len(found)


def natural(value: Any) -> Any:
    """A sort key under which site-2 comes before Site-10. Anything but text is its own key."""
    if not isinstance(value, str):
        return value
    return [int(part) if index % 2 else part for index, part in enumerate(re.split(r"(\d+)", value.casefold()))]
