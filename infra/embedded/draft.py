"""A commit of one federation that has been worked out without the write lock, and is yet to be stored."""

from collections.abc import Callable, Iterator
from enum import Enum, auto
from itertools import chain
from operator import attrgetter

from fedgauge.infra.embedded.changes import ALL_ROUNDS, GET_STATE, Change, apply, changes_of
from fedgauge.infra.embedded.journal import Journal, as_one_piece, packed
from fedgauge.infra.embedded.series import SqliteSeries
from fedgauge.model.rows import AggregateRow, RoundRow

# More changes than this would keep the write lock for some 30 ms.
_MOST_CHANGES_AT_ONCE = 3000
_CHANGES_PER_STEP = 500


class DraftStore:
    """A federation's state, with changes that are kept in memory. It calls `give_way` at every use."""

    def __init__(self, series: SqliteSeries, federation: str, give_way: Callable[[], None] = lambda: None) -> None:
        self._database, self._federation, self._give_way = series.database, federation, give_way
        self.edits: dict[str, bytes | None] = {}

    def get(self, key: str) -> bytes | None:
        if key in self.edits:
            return self.edits[key]
        self._give_way()
        found = self._database.look_up(GET_STATE, (self._federation, key))
        return found[0] if found else None

    def set(self, key: str, value: bytes) -> None:
        self._give_way()
        self.edits[key] = value

    def delete(self, key: str) -> None:
        self.edits[key] = None

    def changes(self) -> Iterator[Change]:
        """The changes that would store the edits."""
        name = self._federation
        for key, value in self.edits.items():
            yield ("no state", (name, key)) if value is None else ("state", (name, key, value))


class Draft:
    """The state and rows that some records have changed. `stores` has those of the federations that they name."""

    def __init__(self, series: SqliteSeries, federation: str, give_way: Callable[[], None] = lambda: None) -> None:
        self._series, self._federation, self._give_way = series, federation, give_way
        self.stores: dict[str, DraftStore] = {}
        self.rows: list[AggregateRow] = []
        self._journal: tuple[list[bytes], list[Change]] | None = None

    @property
    def is_large(self) -> bool:
        """Whether it should go through the journal if others wait. That can hold only one federation's changes."""
        size = len(self.rows) + sum(len(store.edits) for store in self.stores.values())
        return size > _MOST_CHANGES_AT_ONCE and self.stores.keys() - {""} <= {self._federation} <= self.stores.keys()

    @property
    def is_packed(self) -> bool:
        """Whether it goes through the journal."""
        return self._journal is not None

    def store_of(self, federation: str) -> DraftStore:
        """A federation's state."""
        if federation not in self.stores:
            self.stores[federation] = DraftStore(self._series, federation, self._give_way)
        return self.stores[federation]

    def pack(self) -> None:
        """Have it go through the journal. Readers then see it come in, in an order that none takes for a loss."""
        rounds = sorted((row for row in self.rows if isinstance(row, RoundRow)), key=attrgetter("round"))
        others = (row for row in self.rows if not isinstance(row, RoundRow))
        stages: dict[_Stage, list[Change]] = {stage: [] for stage in _Stage}
        for change in chain(self._state(), changes_of(others), changes_of(rounds)):
            self._give_way()
            stages[_stage_of(change)].append(change)
        pieces = []
        for piece in chain(
            packed(stages[_Stage.FIRST]), [as_one_piece(stages[_Stage.TOTALS])], packed(stages[_Stage.SITES])
        ):
            self._give_way()
            pieces.append(piece)
        self._journal = pieces, stages[_Stage.LAST]

    def store(self, move: Change, between: Callable[[], None] = lambda: None) -> None:
        """Store it in one transaction, with the `move` of its federation's cursor. `between` may raise to stop that."""
        with self._series.database.transaction() as sql:
            if self._journal:
                pieces, last = self._journal
                Journal(self._series, self._federation).write(pieces, [*last, move])
                return
            changes = [*self._state(), move]
            for start in range(0, len(changes), _CHANGES_PER_STEP):
                between()
                apply(sql, changes[start : start + _CHANGES_PER_STEP])
            for start in range(0, len(self.rows), _CHANGES_PER_STEP):
                between()
                self._series.write(self.rows[start : start + _CHANGES_PER_STEP])

    def _state(self) -> Iterator[Change]:
        return chain.from_iterable(store.changes() for store in self.stores.values())


class _Stage(Enum):
    """When a change of a journal is made."""

    FIRST = auto()
    TOTALS = auto()  # all at once: a collector's status adds to the regions' totals the batches that the streams lack
    SITES = auto()  # their totals vouch for the rounds and the regions
    LAST = auto()  # the federation's own state and row vouch for everything


def _stage_of(change: Change) -> _Stage:
    name, values = change
    if name in ("state", "no state"):
        if values[1] == "federation":
            return _Stage.LAST
        return _Stage.TOTALS if values[1].startswith(("stream/", "seen/")) else _Stage.FIRST
    if name == "parts" and values[2] == ALL_ROUNDS:
        return _Stage.TOTALS if values[1] == "region" else _Stage.SITES
    return _Stage.LAST if name == "federations" else _Stage.FIRST
