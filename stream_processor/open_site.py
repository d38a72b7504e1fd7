"""A site during one commit: the rounds of it that are being changed, and the pages that they are stored in."""

from collections import defaultdict

from fedgauge.model import packed_sums
from fedgauge.model.layouts import FiguresByLayout, Layout
from fedgauge.model.rows import AggregateRow
from fedgauge.model.site_round import SiteRound
from fedgauge.stream_processor.sites import SiteState
from fedgauge.stream_processor.state import Store

# A site's rounds are stored this many to a key, one to a line, since a key costs more than a round's arithmetic.
ROUNDS_PER_PAGE = 8
_EMPTY_PAGE = b"\n" * (ROUNDS_PER_PAGE - 1)

# FiguresByLayout that makes a layout's list on first use.
AddedFigures = defaultdict[Layout, list[tuple[int, ...]]]


class OpenSite:
    """A site's totals, and those of its rounds that are being changed."""

    __slots__ = ("_key", "_pages", "_replaced", "_store", "changing", "state")

    def __init__(self, key: str, state: SiteState, store: Store) -> None:
        self._key, self.state, self._store = key, state, store
        self._pages: dict[int, bytes] = {}
        self._replaced: FiguresByLayout = {}
        self.changing: dict[int, SiteRound] = {}

    def reopen(self, round: int, replaced: FiguresByLayout) -> SiteRound | None:
        """Its stored work in a round, if any. What that had added will leave its sums, and is noted in `replaced`."""
        page, slot = divmod(round, ROUNDS_PER_PAGE)
        if round > self.state.highest_round or not (line := self._page(page).split(b"\n")[slot]):
            return None
        work = SiteRound.unpack(line)
        layout, figures = work.figures()
        self._replaced.setdefault(layout, []).append(figures)
        replaced.setdefault(layout, []).append(figures)
        return work

    def close(self, federation: str, added: dict[int, AddedFigures], rows: list[AggregateRow]) -> dict[str, float]:
        """Store the changed rounds, and add each to `rows`, to its round's entry of `added`, and to the site's sums.

        Returns those sums, rounded.
        """
        state, key = self.state, self._key
        own: AddedFigures = defaultdict(list)
        pages: defaultdict[int, dict[int, bytes]] = defaultdict(dict)
        for round, work in sorted(self.changing.items()):
            layout, figures = work.figures()
            own[layout].append(figures)
            added[round][layout].append(figures)
            rows.append(row := work.packed_row(federation, key))
            pages[round // ROUNDS_PER_PAGE][round % ROUNDS_PER_PAGE] = row.doc
        for number, lines in pages.items():
            self._store.set(f"work/{number}/{key}", _with_lines(self._page(number), lines))
        for work in self.changing.values():
            state.show_latest(work)
        state.sums, sums = packed_sums.changed(state.sums, own, self._replaced)
        return sums

    def _page(self, number: int) -> bytes:
        """A page as it was stored."""
        if number * ROUNDS_PER_PAGE > self.state.highest_round:
            return _EMPTY_PAGE
        if number not in self._pages:
            self._pages[number] = self._store.get(f"work/{number}/{self._key}") or _EMPTY_PAGE
        return self._pages[number]


def _with_lines(page: bytes, lines: dict[int, bytes]) -> bytes:
    """A page with new lines in some of its slots."""
    if len(lines) == 1:
        ((slot, line),) = lines.items()
        if slot and page.endswith(_EMPTY_PAGE[slot - 1 :]):  # empty from that slot on, as it is for a round in order
            rest = _EMPTY_PAGE[slot:]
            return b"".join((page[: len(page) - len(rest)], line, rest))
    slots = page.split(b"\n")
    for slot, line in lines.items():
        slots[slot] = line
    return b"\n".join(slots)
