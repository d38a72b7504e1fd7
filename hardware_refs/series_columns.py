"""Finding the column of a grid series that holds the intensity, and reading it in g/kWh."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from operator import and_

from fedgauge.errors import InputError
from fedgauge.hardware_refs.series_headings import Claim, Meaning, words
from fedgauge.hardware_refs.series_zones import ZoneChoice
from fedgauge.hardware_refs.tabular import Sheet
from fedgauge.model.values import MAX_G_PER_KWH

# Columns that say, row by row, what the value is.
_DESCRIBING = re.compile(r"(meta )?(units?|einheit|unite|signal type|field name|variable|metric|emission factor type)")
# What some exports leave unsaid. Each is known by two of its headings.
_UNSAID = {
    ("co2 emission", "price area"): "g per kwh",  # Energinet
    ("actual", "index"): "intensity",  # NESO
    ("forecast", "index"): "intensity",
}
# As RTE and ENTSO-E mark a missing value.
_MISSING = {"nd", "n/e"}
# No grid is this clean in g/kWh for a whole file, and none is dirtier in kg/kWh.
_LIKELY_KG_BELOW = 1.5
_HOW_TO_NAME = "Name one with the setting grid_column, `grid lookup --column` or `rescore --grid-column`."


@dataclass(frozen=True, slots=True)
class Column:
    """One quantity in a series. `sheet` has the rows that hold it, and `name` is what the user may call it."""

    sheet: Sheet
    index: int
    name: str
    meaning: Meaning

    @property
    def is_empty(self) -> bool:
        """Whether no row has a figure in it."""
        return not any(re.search(r"\d", row[self.index]) for _, row in self.sheet.rows)

    def g_per_kwh(self) -> list[float | None]:
        """Each row's value, None where blank. Raises InputError, also where the unit is in doubt."""
        if (factor := self.meaning.factor) is None:
            raise self._no_unit("are in no unit that is known")
        if not self.meaning.has_unit and self.sheet.column("point_time") is not None:
            raise self._no_unit("have no unit, and WattTime's are lb/MWh or a percentile")
        cells = [
            (line, ["" if row[self.index].lower() in _MISSING else row[self.index]]) for line, row in self.sheet.rows
        ]
        values = replace(self.sheet, header=[self.name], rows=cells).numbers(0, MAX_G_PER_KWH / factor)
        known = [value for value in values if value]
        if not self.meaning.has_unit and any(value % 1 for value in known) and max(known) < _LIKELY_KG_BELOW:
            raise self._no_unit("have no unit, and are too small for g/kWh")
        return values if factor == 1 else [value and round(value * factor, 9) for value in values]

    def _no_unit(self, problem: str) -> InputError:
        return InputError(
            f"{self.sheet.path}: the values under {self.name!r} {problem}. "
            "Put g/kWh, kg/kWh, kg/MWh, lb/MWh or t/MWh in the heading."
        )


def intensity_columns(sheet: Sheet, name: str | None, zones: ZoneChoice) -> tuple[list[Column], str | None]:
    """The column to use, then any forecast that may fill its blanks; and the zone that their headings name.

    Raises InputError where no column is clearly an intensity, or several are.
    """
    columns = list(_columns(sheet))
    if name is not None:
        return [_named(sheet, columns, name)], None
    found, zone = _of_zone(sheet, columns, zones)
    if not found:
        raise InputError(
            f"{sheet.path}: not an intensity series, as no column is clearly a carbon intensity such as g_per_kwh. "
            f"It has {_listed(columns)}. {_HOW_TO_NAME}"
        )
    found = [column for column in found if not column.is_empty] or found[:1]
    first, *rivals = _best(found)
    if not all(_agree(first, rival) for rival in rivals):
        raise InputError(f"{sheet.path}: several columns are intensities: {_listed([first, *rivals])}. {_HOW_TO_NAME}")
    if zone is None:
        zones.check(first.name)
    basis = f"{first.meaning.basis}, forecast" if first.meaning.basis else "forecast"
    forecasts = [c for c in found if c.meaning.basis == basis and c.meaning.subject == first.meaning.subject]
    return [first, *forecasts[:1]], zone


def _columns(sheet: Sheet) -> Iterator[Column]:
    """Every column. One whose rows say that they hold different things counts once for each."""
    headings = [words(cell) for cell in sheet.header]
    describing = [i for i, heading in enumerate(headings) if _DESCRIBING.fullmatch(heading)]
    groups = defaultdict(list)
    for line, row in sheet.rows:
        groups[" ".join(row[i] for i in describing).strip()].append((line, row))
    for index, (cell, heading) in enumerate(zip(sheet.header, headings, strict=True)):
        unsaid = [said for (own, other), said in _UNSAID.items() if heading == own and other in headings]
        meaning = Meaning(" ".join([heading, *unsaid]))
        if meaning.claim < Claim.PLAIN or meaning.has_unit or not any(groups):
            yield Column(sheet, index, cell, meaning)
            continue
        for said, rows in groups.items():
            described = Meaning(f"{meaning.text} {words(said)}")
            yield Column(replace(sheet, rows=rows), index, f"{cell} {said}".strip(), described)


def _named(sheet: Sheet, columns: Sequence[Column], name: str) -> Column:
    """By its whole name, or else by words that only one name has."""
    found = [column for column in columns if words(column.name) == words(name)] or [
        column for column in columns if set(words(name).split()) <= set(words(column.name).split())
    ]
    if len(found) != 1:
        problem = "several columns are" if found else "no column is"
        raise InputError(f"{sheet.path}: {problem} named {name!r}. It has {_listed(columns)}.")
    if found[0].meaning.claim is Claim.OTHER:
        raise InputError(
            f"{sheet.path}: {found[0].name!r} names some other quantity. If it holds intensities, head it g_per_kwh."
        )
    return found[0]


def _of_zone(sheet: Sheet, columns: Sequence[Column], zones: ZoneChoice) -> tuple[list[Column], str | None]:
    """The intensities, and where each zone has its own, only those of the wanted one."""
    clear = [column for column in columns if column.meaning.claim >= Claim.PLAIN]
    if clear:
        shared = reduce(and_, (Counter(column.meaning.subject) for column in clear))
        labelled = [(_zone_label(column, shared), column) for column in clear]
    else:  # a heading may be only a zone's name
        labelled = [(column.name, column) for column in columns if column.meaning.claim is Claim.NONE]
    if len(labels := {label for label, _ in labelled} - {""}) > 1:
        if picked := zones.pick(labels):
            return [column for label, column in labelled if label == picked], zones.code(picked)
        if clear and len(known := set(filter(zones.code, labels))) > 1:
            raise zones.refusal(sheet, known)
    return clear, None


def _zone_label(column: Column, shared: Counter[str]) -> str:
    """What sets a heading apart from its neighbours, as `FR` does in `intensity_fr` beside `intensity_de`."""
    own = list((Counter(column.meaning.subject) - shared).elements())
    return ("-" if own and len(own[0]) == 2 else " ").join(own).upper()


def _best(columns: Sequence[Column]) -> list[Column]:
    rank = min(column.meaning.rank for column in columns)
    return sorted((c for c in columns if c.meaning.rank == rank), key=lambda column: column.meaning.factor != 1)


def _agree(first: Column, second: Column) -> bool:
    """Whether two columns hold the same figures, as the same one does in two units."""
    if first.sheet.rows != second.sheet.rows or second.meaning.factor is None:
        return False
    pairs = zip(first.g_per_kwh(), second.g_per_kwh(), strict=True)
    return all(math.isclose(one or 0, other or 0, abs_tol=1) for one, other in pairs)


def _listed(columns: Sequence[Column]) -> str:
    return ", ".join(repr(column.name[:100]) for column in columns if column.name)
