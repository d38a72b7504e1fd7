"""Picking one grid zone from a series that has rows or columns for several."""

import re
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import chain

from fedgauge.errors import InputError, SettingsError
from fedgauge.hardware_refs.places import countries, find_place, fold, listed_place
from fedgauge.hardware_refs.series_headings import words
from fedgauge.hardware_refs.tabular import Sheet

_ZONE_HEADING = re.compile(
    r"((grid|price|bidding|market|map|dno|meta) ?)?"
    r"(zon[ea]|region|area|country|state|ba|land|pays|pais|perimetre|gebiet|location|short ?name|map(?= code))"
    r" ?(id|key|code|name|abbrev)?"
)
# EirGrid's names for Ireland's two grids.
_IRISH = {"roi": "IE", "ni": "GB-NIR"}


@dataclass(frozen=True, slots=True)
class ZoneChoice:
    """The zone that the user wants, as a code or as the file names it, and where to say that another stands in."""

    wanted: str | None
    warn: Callable[[str], None]

    def rows(self, sheet: Sheet) -> tuple[Sheet, str | None]:
        """The rows of one zone, and its code if the file gives that away. Raises InputError."""
        columns = [i for i, cell in enumerate(sheet.header) if _ZONE_HEADING.fullmatch(words(cell))]
        # "State" may as well be "final" or "provisional".
        columns = [i for i in columns if words(sheet.header[i]) != "state" or any(map(self.code, _labels(sheet, i)))]
        # A zone's code says more than its country or its name does.
        columns.sort(key=lambda i: not re.search("zone ?(id|key|code)?$|area", words(sheet.header[i])))
        while varied := [i for i in columns if len(_labels(sheet, i)) > 1]:
            picks = ((i, self.pick(_labels(sheet, i))) for i in varied)
            column, label = next((pick for pick in picks if pick[1]), (varied[0], None))
            if label is None:
                raise self.refusal(sheet, _labels(sheet, column))
            sheet = replace(sheet, rows=[row for row in sheet.rows if row[1][column].upper() == label])
        codes = (self.code(label) for i in columns for label in _labels(sheet, i))
        own = (label for name in ("zone id", "zone") for label in sheet.cells(name)[:1])
        return sheet, next(filter(None, chain(codes, map(str.upper, own))), None)

    def pick(self, labels: Iterable[str]) -> str | None:
        """The label of the wanted zone. Failing that, of its country, or of the only zone in the wanted country."""
        if not self.wanted:
            return None
        wanted, codes = _code(self.wanted) or "?", {label: self.code(label) or "" for label in labels}
        named = [label for label in codes if fold(label) == fold(self.wanted)]
        if len(same := named or [label for label, code in codes.items() if code == wanted]) == 1:
            return same[0]
        near = [label for label, code in codes.items() if code == wanted[:2] or code[:2] == wanted]
        if len(near) != 1:
            return None
        self.warn(f"there is no zone {wanted}, so {codes[near[0]]} stands in.")
        return near[0]

    def code(self, label: str) -> str | None:
        """A label's code. `CA` is California to someone who wants California."""
        wanted = _code(self.wanted or "") or ""
        if fold(label) in _IRISH and wanted[:2] in ("GB", "IE"):
            return _IRISH[fold(label)]
        return wanted if label and label.upper() == wanted[3:] else _code(label)

    def check(self, heading: str) -> None:
        """Warn if the heading of a lone intensity names another country than the wanted one."""
        # CI is short for carbon intensity, and CO starts CO₂.
        names = re.findall(r"(?<![A-Za-z])(?:(?!CI|CO)[A-Z]{2}|[A-Z]?[a-z]{4,})(?![A-Za-z\d])", heading)
        named = sorted({countries()[fold(name)].region for name in names if fold(name) in countries()})
        if named and (wanted := _code(self.wanted or "")) and wanted[:2] not in named and wanted[3:] not in named:
            self.warn(f"its intensity seems to be that of {named[0]}, and not of {wanted}.")

    @staticmethod
    def refusal(sheet: Sheet, labels: Iterable[str]) -> InputError:
        """The error for a file that has several zones, and not the wanted one."""
        return InputError(f"{sheet.path} holds several zones. Set grid_zone to one of: {', '.join(sorted(labels))}.")


def _labels(sheet: Sheet, column: int) -> set[str]:
    return {row[column].upper() for _, row in sheet.rows} - {""}


def _code(label: str) -> str | None:
    """A zone's code in Electricity Maps' form, such as DE, DK-DK1 or US-CAL-CISO."""
    key = fold(label)
    if re.fullmatch(r"[a-z]{2} ?\d", key) and key[:2] in countries():
        return f"{key[:2]}-{key[:2]}{key[-1]}".upper()
    if re.fullmatch(r"[a-z]{2}([-_][a-z\d]+)+", label.lower()) and key[:2] in countries():
        return label.upper().replace("_", "-")
    with suppress(SettingsError):
        # A label such as "North" or "1" is the name of a province somewhere, but does not mean that one.
        place = listed_place(label) or (find_place(label) if label.isalpha() and len(label) > 3 else None)
        if place and not place.stands_in and place.region in (place.grid, "GB-NIR"):
            return place.country if ":" in place.region else place.region
    return None
