"""A federation during one commit: the parts of its state that have been loaded, and are being changed."""

from collections import defaultdict

from fedgauge.errors import FormatError
from fedgauge.hardware_refs.processors import Catalogue
from fedgauge.model.events import EvidenceEvent
from fedgauge.model.layouts import FiguresByLayout
from fedgauge.model.rows import RejectedRow, site_key
from fedgauge.model.seals import Marks
from fedgauge.model.site_round import SiteRound
from fedgauge.model.values import Role
from fedgauge.stream_processor.deleted_runs import deleted_before
from fedgauge.stream_processor.open_site import OpenSite
from fedgauge.stream_processor.ratings import Ratings
from fedgauge.stream_processor.records import FederationState, Order, RegionState, RoundState, stamp
from fedgauge.stream_processor.sites import SiteState
from fedgauge.stream_processor.state import STATE_VERSION, State, Store

_SITE_WEIGHT, _ROUND_WEIGHT = 3, 10  # besides that of reading their keys


class OpenFederation:
    """Loads each round, site and region on first use, or makes it. `name` is None for the records that name none.

    Serial numbers are given out here as events are read, and never at the commit. So a replay that commits at other
    places stamps each row as before.
    """

    def __init__(self, name: str | None, store: Store, received_at: float, catalogue: Catalogue) -> None:
        self.name, self._store, self.state = name, store, State(store)
        self.ratings = Ratings(catalogue, self.state)
        self.rounds: dict[int, RoundState] = {}
        self.sites: dict[Role, dict[str, OpenSite]] = {"client": {}, "server": {}, "peer": {}}
        # By round, what the site-rounds that are being changed had added before.
        self.replaced: defaultdict[int, FiguresByLayout] = defaultdict(dict)
        # By round, region and phase: the energy, emissions and bytes that have been added.
        self.regional: dict[tuple[int, str, str], list[int]] = {}
        self.rejected: list[RejectedRow] = []
        # What waits for the end of the batch that is being added.
        self.evidence: list[tuple[EvidenceEvent, RoundState, Order]] = []
        self.late_selections: defaultdict[OpenSite, list[int]] = defaultdict(list)
        self.totals = self.state.edit(
            "federation", FederationState, lambda: FederationState(int(received_at), marks=Marks())
        )
        if self.totals.version != STATE_VERSION:
            raise FormatError(f"The processor's state of {name!r}", self.totals.version, STATE_VERSION)
        self.follows_a_deleted_run = deleted_before(self.state) is not None

    def round(self, number: int, at: float) -> RoundState:
        """A round. A new one is stamped with the Unix time `at`."""
        return self.rounds.get(number) or self._open_round(number, at)

    def existing_round(self, number: int) -> RoundState:
        """A round that other state refers to."""
        return self.round(number, self.state.required(f"round/{number}", RoundState).second)

    def site(self, role: Role, node: str, round: RoundState) -> OpenSite:
        """A site. A new one is stamped within the second of `round`."""
        return self.sites[role].get(node) or self._open_site(role, node, round)

    def work(self, site: OpenSite, round: RoundState) -> SiteRound:
        """A site's work in a round."""
        number, state = round.round, site.state
        if (work := site.changing.get(number)) is None:
            stored = site.reopen(number, self.replaced[number]) if number <= state.highest_round else None
            work = stored or SiteRound(state.role, state.node, state.number, number, self._part_stamp(round))
            site.changing[number] = work
            self.state.weight += 1
        return work

    def open_region(self, number: int, region: str, phase: str) -> list[int]:
        """Begin an entry of `regional`, and make the region's rows if they are new."""
        round, totals = self.rounds[number], self.totals

        def new_region() -> RegionState:
            totals.regions += 1
            return RegionState(region, None, totals.regions, stamp(round.second, totals.regions))

        def new_part() -> RegionState:
            return RegionState(region, number, whole.number, self._part_stamp(round))

        whole = self.state.edit(f"region/all/{region}", RegionState, new_region)
        self.state.edit(f"region/{number}/{region}", RegionState, new_part)
        return self.regional.setdefault((number, region, phase), [0, 0, 0])

    def _open_round(self, number: int, at: float) -> RoundState:
        def new_round() -> RoundState:
            self.totals.rounds += 1
            return RoundState(number, int(at))

        round = self.rounds[number] = self.state.edit(f"round/{number}", RoundState, new_round)
        self.state.weight += _ROUND_WEIGHT
        return round

    def _open_site(self, role: Role, node: str, round: RoundState) -> OpenSite:
        key = site_key(role, node)
        if (state := self.state.keep(f"site/{key}", SiteState)) is None:
            self.totals.sites += 1
            new = SiteState(role, node, self.totals.sites, stamp(round.second, self.totals.sites))
            state = self.state.edit(f"site/{key}", SiteState, lambda: new)
        site = self.sites[role][node] = OpenSite(key, state, self._store)
        self.state.weight += _SITE_WEIGHT
        return site

    def _part_stamp(self, round: RoundState) -> int:
        self.totals.round_parts += 1
        return stamp(round.second, self.totals.round_parts)
