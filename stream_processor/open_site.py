"""A site during one commit: the rounds of it that are being changed, and the pages that they are stored in."""

from fedgauge.model.site_round import SiteRound, Tally, add_tally
from fedgauge.stream_processor.sites import PackedRow, SiteState, site_key
from fedgauge.stream_processor.state import Store

# A site's rounds are stored this many to a key, one to a line, since a key costs more than a round's arithmetic.
_ROUNDS_PER_PAGE = 8


class OpenSite:
    __slots__ = ("_key", "_pages", "_store", "changing", "state")

    def __init__(self, state: SiteState, store: Store) -> None:
        self.state, self._store = state, store
        self._key = site_key(state.role, state.node)
        self._pages: dict[int, list[bytes]] = {}
        self.changing: dict[int, SiteRound] = {}

    def reopen(self, round: int, taken: Tally) -> SiteRound | None:
        """Its stored work in a round, if any. What that had added is taken out of its sums, and noted in `taken`."""
        page, slot = divmod(round, _ROUNDS_PER_PAGE)
        if round > self.state.highest_round or not (line := self._page(page)[slot]):
            return None
        _, _, work = SiteRound.unpack(line)
        layout, figures = work.figures()
        add_tally(self.state.sums, {layout: [figures]}, -1)
        taken.setdefault(layout, []).append(figures)
        return work

    def close(self, federation: str, tallies: dict[int, Tally]) -> list[PackedRow]:
        """Store the changed rounds, and add each to the site's sums and to its round's tally."""
        state, key, rows = self.state, self._key, []
        own: Tally = {}
        changed = [self.changing[round] for round in sorted(self.changing)]
        for work in changed:
            layout, figures = work.figures()
            own.setdefault(layout, []).append(figures)
            tallies[work.round].setdefault(layout, []).append(figures)
            page, slot = divmod(work.round, _ROUNDS_PER_PAGE)
            line = (self._pages.get(page) or self._page(page))[slot] = work.pack(state.node, state.number)
            rows.append(PackedRow(federation, key, work.round, state.number, work.stamp_ns, *work.totals(), line))
        for page, lines in self._pages.items():
            self._store.set(f"work/{page}/{key}", b"\n".join(lines))
        add_tally(state.sums, own)
        state.follow(changed)
        return rows

    def _page(self, number: int) -> list[bytes]:
        if number not in self._pages:
            begun = number * _ROUNDS_PER_PAGE <= self.state.highest_round
            stored = self._store.get(f"work/{number}/{self._key}") if begun else None
            self._pages[number] = stored.split(b"\n") if stored else [b""] * _ROUNDS_PER_PAGE
        return self._pages[number]
