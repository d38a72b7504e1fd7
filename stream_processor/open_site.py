"""A site during one commit: the rounds of it that are being changed, and the pages that they are stored in."""

from fedgauge.model.layouts import FiguresByLayout, add_figures
from fedgauge.model.rows import PackedRow, site_key
from fedgauge.model.site_round import SiteRound
from fedgauge.stream_processor.sites import SiteState
from fedgauge.stream_processor.state import Store

# A site's rounds are stored this many to a key, one to a line, since a key costs more than a round's arithmetic.
ROUNDS_PER_PAGE = 8


class OpenSite:
    """A site's totals, and those of its rounds that are being changed."""

    __slots__ = ("_key", "_pages", "_store", "changing", "state")

    def __init__(self, state: SiteState, store: Store) -> None:
        self.state, self._store = state, store
        self._key = site_key(state.role, state.node)
        self._pages: dict[int, list[bytes]] = {}
        self.changing: dict[int, SiteRound] = {}

    def reopen(self, round: int, replaced: FiguresByLayout) -> SiteRound | None:
        """Its stored work in a round, if any. What that had added leaves its sums, and is noted in `replaced`."""
        page, slot = divmod(round, ROUNDS_PER_PAGE)
        if round > self.state.highest_round or not (line := self._page(page)[slot]):
            return None
        work = SiteRound.unpack(line)
        layout, figures = work.figures()
        add_figures(self.state.sums, {layout: [figures]}, -1)
        replaced.setdefault(layout, []).append(figures)
        return work

    def close(self, federation: str, added: dict[int, FiguresByLayout]) -> list[PackedRow]:
        """Store the changed rounds, and add each to the site's sums and to its round's entry of `added`."""
        state, key, rows = self.state, self._key, []
        own: FiguresByLayout = {}
        changed = [self.changing[round] for round in sorted(self.changing)]
        for work in changed:
            layout, figures = work.figures()
            own.setdefault(layout, []).append(figures)
            added[work.round].setdefault(layout, []).append(figures)
            page, slot = divmod(work.round, ROUNDS_PER_PAGE)
            row = work.packed_row(federation, key)
            (self._pages.get(page) or self._page(page))[slot] = row.doc
            rows.append(row)
        for page, lines in self._pages.items():
            self._store.set(f"work/{page}/{key}", b"\n".join(lines))
        add_figures(state.sums, own)
        state.show_latest(changed)
        return rows

    def _page(self, number: int) -> list[bytes]:
        if number not in self._pages:
            begun = number * ROUNDS_PER_PAGE <= self.state.highest_round
            stored = self._store.get(f"work/{number}/{self._key}") if begun else None
            self._pages[number] = stored.split(b"\n") if stored else [b""] * ROUNDS_PER_PAGE
        return self._pages[number]
