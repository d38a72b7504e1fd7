"""The processor on the data folder, where federations take turns.

A turn counts one federation's next records without the write lock, and stores the result only if nobody else has moved
that federation meanwhile. So any number of processors may work on one folder.
"""

import logging
import math
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from itertools import islice

from fedgauge.errors import FedgaugeError, FormatError, UnavailableError
from fedgauge.infra.embedded.changes import apply
from fedgauge.infra.embedded.draft import Draft
from fedgauge.infra.embedded.erasing import erasing_steps
from fedgauge.infra.embedded.journal import Journal
from fedgauge.infra.embedded.lanes import Lane, Lanes
from fedgauge.infra.embedded.places import DAMAGED, HOLDS, PENDING, Place, Places
from fedgauge.infra.embedded.pricings import Pricings
from fedgauge.infra.embedded.rebuild_lock import is_rebuilding
from fedgauge.infra.embedded.series import SqliteSeries
from fedgauge.model.deletion import Deletion, parse_deletion
from fedgauge.model.events import parse_batch
from fedgauge.settings import Settings
from fedgauge.stream_processor.process import Arrival, process
from fedgauge.stream_processor.replay import DAMAGE
from fedgauge.transports.folder import ERASED, FolderLog

# A turn takes no more records after a slice if another federation waits. Otherwise it goes on for longer, and once no
# other has been heard of for a while, until its commit is full. Large commits are cheaper, but slower to interrupt.
_SLICE_SECONDS, _LONG_TURN_SECONDS, _ALONE_SECONDS = 0.01, 0.2, 5.0
# A long turn rests for this long after another federation's, which is time to score that one and serve it.
_SERVING_SECONDS = 0.2
_RECORDS_PER_TURN = 10_000
# A turn that interrupts another must be short, so it takes no record that is larger.
_SMALL_RECORD_BYTES = 64_000
_HELD_SECONDS, _DAMAGED_SECONDS, _PENDING_SECONDS = 0.1, 5.0, 1.0
_PRUNED = "The totals lack %s batches that were pruned from the log. Restore %s from a backup to get them back."
_SET_ASIDE = (
    "The new batches of %r are not being counted, because its state is damaged (%.200s). They stay in the log. "
    "`fedgauge rebuild` makes the state again."
)

_log = logging.getLogger("fedgauge")


class _InterruptedError(Exception):
    """Another federation has begun to wait, so a large commit is given up and goes through the journal."""


@dataclass(slots=True)
class _Turn:
    """A lane's turn, which began at `place`, and may take its records up to the position `up_to`."""

    lane: Lane
    place: Place
    up_to: int
    reached: int
    first: int | None = None  # the position of the first record that it has read
    deletion: tuple[int, Deletion] | None = None  # at which it has stopped, with its position
    others: dict[str, Place] = field(default_factory=dict)  # of any federation whose record was filed in this lane


class Processor:
    """Counts the log's records. It keeps only who is waiting, so after any error a new one takes its place."""

    def __init__(self, settings: Settings, log: FolderLog, series: SqliteSeries) -> None:
        self._settings, self._log, self._series = settings, log, series
        self._pricings = Pricings(settings, log)
        self._places = Places(series, log.identity())
        self._lanes, self._counted = Lanes(), 0
        self._drafts: list[tuple[_Turn, Draft]] = []
        self._damaged: set[str] = set()
        self._looked_at = self._pending_at = -math.inf
        self._latest = self._previous = ("", -math.inf)  # the last two federations to have had turns, and when
        self._give_way_at = math.inf

    def step(self) -> bool:
        """Give some lanes their turns. False if none was waiting."""
        if (identity := self._log.identity()) != self._places.identity or self._places.counted() < self._counted:
            self._places, self._lanes, self._counted = Places(self._series, identity), Lanes(), 0  # a file was replaced
        self._look()
        is_waiting = bool(self._lanes.quick or self._lanes.slow)
        self._take_turns(interrupts=False)
        return is_waiting

    def catch_up(self, federation: str | None = None) -> list[str]:
        """Count what the log holds now of one federation, or of all. Returns those that were damaged or held."""
        end = self._log.end()
        while True:
            self.step()
            lanes = self._lanes.by_name.values()
            names = [lane.name for lane in lanes if lane.first <= end and federation in (None, lane.name)]
            if {lane.name for lane in self._lanes.aside}.issuperset(names):
                return names

    def _look(self) -> None:
        """Queue the federations that have new records, or a commit in the journal."""
        lanes, now = self._lanes, time.monotonic()
        self._looked_at = now
        lanes.bring_back(now)
        end = self._log.end()
        while lanes.seen < end:
            self._counted = self._places.counted()
            start = max(lanes.seen, self._counted)
            found = self._log.spans(start, end)
            if lacking := max(0, end - start) - sum(count for *_, count in found):
                if self._places.counted() > start:  # another processor has counted them, and then pruned
                    continue
                self._places.note_gaps(end)
                _log.warning(_PRUNED, f"{lacking:,}", self._series.database.path)
            if start == 0 and not any(self._places.ahead().values()):
                self._pricings.warn_of_others()
            for span in found:
                lanes.add(*span, now)
            lanes.seen = max(start, end)
        if now >= self._pending_at:
            self._pending_at = now + _PENDING_SECONDS
            for name in self._series.cursors(PENDING):
                lanes.add(name, lanes.seen, lanes.seen, 0, now)

    def _take_turns(self, *, interrupts: bool) -> None:
        """Serve the quick lanes for a slice, and then one slow lane."""
        lanes, deadline = self._lanes, time.monotonic() + _SLICE_SECONDS
        has_slow = bool(lanes.slow)
        while lanes.quick:
            self._take_turn(lanes.next_quick(), interrupts)
            if time.monotonic() >= deadline:
                break
        self._commit_drafts()
        if has_slow and lanes.slow:
            self._take_turn(lanes.slow.popleft(), interrupts)
            self._commit_drafts()

    def _give_way(self, lane: Lane) -> None:
        """Let others have turns in the middle of a long one, such as that of a single huge batch."""
        if time.monotonic() >= self._give_way_at:
            self._give_way_at = math.inf
            self._look()
            self._take_turns(interrupts=True)
            # Their scores are made and served by other threads, which crawl for as long as this one computes.
            if self._seconds_since_others(lane) < _SERVING_SECONDS:
                time.sleep(_SLICE_SECONDS)
            self._give_way_at = time.monotonic() + _SLICE_SECONDS

    def _take_turn(self, lane: Lane, interrupts: bool) -> None:
        place = self._places.of(lane.name)
        if lane.name != self._latest[0]:
            self._previous = self._latest
        self._latest = lane.name, time.monotonic()
        try:
            if place.is_held and is_rebuilding(self._settings.data_dir):
                self._lanes.set_aside(lane, time.monotonic() + _HELD_SECONDS)
            elif place.is_held:
                self._places.set_held(lane.name, False)
                self._lanes.put_back(lane)
            elif place.is_pending:
                self._series.checkpoint()
                Journal(self._series, lane.name).advance()
                self._lanes.put_back(lane)
            elif place.counted >= lane.last:
                self._lanes.emptied(lane, lane.last)
            else:
                lane.first = max(lane.first, place.counted + 1)
                self._count(_Turn(lane, place, lane.last, place.counted), interrupts)
        except UnavailableError:
            raise
        except (FedgaugeError, *DAMAGE) as error:
            if self._places.of(lane.name) != place:  # it has read parts of two commits
                self._lanes.put_back(lane)
            elif isinstance(error, FormatError):
                raise
            else:
                self._meet_damage(lane, place, error)

    def _count(self, turn: _Turn, interrupts: bool) -> None:
        """Work out a commit of a lane's next records, or go on with the deletion that is next."""
        pricing, give_way = self._pricings.present(), partial(self._give_way, turn.lane)
        draft = Draft(self._series, turn.lane.name, give_way)
        self._give_way_at = math.inf if interrupts else time.monotonic() + 2 * _SLICE_SECONDS
        try:
            arrivals = islice(self._arrivals(turn, draft, interrupts), _RECORDS_PER_TURN)
            draft.rows = process(arrivals, pricing.kwh_per_byte, lambda: pricing.catalogue, give_way)
            if draft.is_large:
                if self._is_alone(turn.lane):
                    with suppress(_InterruptedError):
                        self._commit([(turn, draft)], lambda: self._interrupt_for_others(turn.lane))
                        return
                draft.pack()
        finally:
            self._give_way_at = math.inf
        if turn.reached > turn.place.counted:
            self._drafts.append((turn, draft))
        elif turn.deletion:
            self._erase(turn, *turn.deletion)
        else:
            self._lanes.put_back(turn.lane)

    def _arrivals(self, turn: _Turn, draft: Draft, interrupts: bool) -> Iterator[Arrival]:
        """A lane's records, for as long as its turn lasts. The turn has reached each one that is taken."""
        name, began = turn.lane.name, time.monotonic()
        for position, received_at, payload in self._log.records(name, turn.reached, turn.up_to):
            turn.first = turn.first or position
            if interrupts and len(payload) > _SMALL_RECORD_BYTES:
                return
            if turn.reached > turn.place.counted and self._is_over(turn.lane, began, interrupts):
                return
            if deletion := parse_deletion(payload):
                turn.deletion = position, deletion
                return
            if payload == ERASED:
                turn.reached = position
                continue
            record = parse_batch(payload)
            if (owner := record.federation or "") not in (name, "") and owner not in turn.others:
                turn.others[owner] = self._places.of(owner)
            turn.reached = position
            yield record, received_at, draft.store_of(owner)
        turn.reached = turn.up_to

    def _is_over(self, lane: Lane, began: float, interrupts: bool) -> bool:
        if (now := time.monotonic()) - began < _SLICE_SECONDS:
            return False
        return interrupts or self._others_wait() or (now - began >= _LONG_TURN_SECONDS and not self._is_alone(lane))

    def _others_wait(self) -> bool:
        if time.monotonic() - self._looked_at >= _SLICE_SECONDS:
            self._look()
        return bool(self._lanes.quick or self._lanes.slow or self._drafts)

    def _is_alone(self, lane: Lane) -> bool:
        return self._seconds_since_others(lane) >= _ALONE_SECONDS and not self._others_wait()

    def _seconds_since_others(self, lane: Lane) -> float:
        """How long ago any other lane last began a turn."""
        _, began = self._previous if self._latest[0] == lane.name else self._latest
        return time.monotonic() - began

    def _interrupt_for_others(self, lane: Lane) -> None:
        """Raise if another federation has new records. It reads only the log, since it is called inside a commit."""
        if any(name != lane.name for name, *_ in self._log.spans(self._lanes.seen, self._log.end())):
            raise _InterruptedError

    def _commit_drafts(self) -> None:
        drafts, self._drafts = self._drafts, []
        if drafts or self._lanes.counted() > self._counted:
            self._commit(drafts)

    def _commit(self, drafts: list[tuple[_Turn, Draft]], between: Callable[[], None] = lambda: None) -> None:
        """Store the drafts that still hold, with every cursor that they move, in one transaction."""
        lanes, places, series = self._lanes, self._places, self._series
        series.checkpoint()
        with series.database.transaction():
            for turn, draft in drafts:
                lane = turn.lane
                if not self._still_stands(turn):
                    lanes.put_back(lane)
                    continue
                draft.store(places.move(lane.name, turn.reached), between)
                for name, place in turn.others.items():  # so that a draft of its own no longer holds
                    series.set_cursor(HOLDS + name, place.holds + 2)
                if turn.place.is_damaged:
                    series.remove_cursor(DAMAGED + lane.name)
                self._damaged.discard(lane.name)
                if draft.is_packed:
                    lanes.put_back(lane)
                elif turn.reached < turn.up_to:
                    lanes.put_back(lane, turn.reached)
                else:
                    lanes.emptied(lane, turn.up_to)
            places.move_all(counted := lanes.counted())
        self._counted = max(self._counted, counted)

    def _still_stands(self, turn: _Turn) -> bool:
        """Whether the state is as the turn found it."""
        now, before = self._places.of(turn.lane.name), turn.place
        # The common cursor may have risen over other federations' records, which changes nothing for this one.
        is_same = now[1:] == before[1:] and now.counted < (turn.first or turn.up_to)
        others = turn.others.items()
        return is_same and all(self._places.of(name) == at and not (at.is_held or at.is_pending) for name, at in others)

    def _erase(self, turn: _Turn, position: int, deletion: Deletion) -> None:
        """Carry out a deletion for a slice. It is counted with its last step."""
        lane, series = turn.lane, self._series
        if lane.erasing is None or lane.erasing[0] != (position, turn.place.holds):
            lane.erasing = (position, turn.place.holds), erasing_steps(series, deletion)
        series.checkpoint()
        with series.database.transaction() as sql:
            deadline = time.monotonic() + _SLICE_SECONDS
            if not self._still_stands(turn):
                lane.erasing = None
            elif all(time.monotonic() < deadline for _ in lane.erasing[1]):
                Journal(series, lane.name).discard()
                series.remove_cursor(DAMAGED + lane.name)
                apply(sql, [self._places.move(lane.name, position)])
        self._lanes.put_back(lane)

    def _meet_damage(self, lane: Lane, place: Place, error: Exception) -> None:
        """Set a lane aside, so that it stops nobody else. One that is to be deleted goes straight to its deletion."""
        deleted_at, _ = self._log.last_deletion(lane.name)
        is_doomed = deleted_at > place.counted + (not place.is_pending)
        with self._series.database.transaction() as sql:
            if self._places.of(lane.name) == place:
                if is_doomed:
                    Journal(self._series, lane.name).discard()
                    apply(sql, [self._places.move(lane.name, deleted_at - 1)])
                else:
                    self._series.set_cursor(DAMAGED + lane.name, 1)
        if is_doomed:
            self._lanes.put_back(lane)
            return
        self._lanes.set_aside(lane, time.monotonic() + _DAMAGED_SECONDS)
        if lane.name not in self._damaged:
            self._damaged.add(lane.name)
            _log.warning(_SET_ASIDE, lane.name, str(error).partition("\n")[0])
