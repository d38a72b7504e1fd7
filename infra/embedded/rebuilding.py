"""Making a federation's state and rows again from the embedded log, while the services run.

The replay is made beside the live series. Only for its last records, the comparison and the writing is the federation
held, and the result goes through the journal. So a kill changes nothing, or leaves the rest to the next processor.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from itertools import chain

from fedgauge.amounts import GRAMS, scaled
from fedgauge.errors import FedgaugeError, FormatError, UnavailableError
from fedgauge.infra.embedded.changes import ALL_ROUNDS, Change
from fedgauge.infra.embedded.draft import Draft, DraftStore
from fedgauge.infra.embedded.journal import UNFINISHED, Journal, packed
from fedgauge.infra.embedded.places import DAMAGED, Places
from fedgauge.infra.embedded.scratch import Scratch
from fedgauge.infra.embedded.series import SqliteSeries
from fedgauge.infra.rebuilt import Rebuilt, log_is_short, priced_otherwise, pricing_kept
from fedgauge.model.codec import decode, encode
from fedgauge.model.rows import FederationRow, RoundRow
from fedgauge.model.sums import by_phase
from fedgauge.pieces import in_pieces
from fedgauge.stream_processor.commit import Rewrite, names_in
from fedgauge.stream_processor.process import process
from fedgauge.stream_processor.records import FederationState
from fedgauge.stream_processor.replay import DAMAGE, PriceCheck, Pricing, records_lacking, site_round_in, totals_in
from fedgauge.stream_processor.state import STATE_VERSION
from fedgauge.text import counted
from fedgauge.transports.folder import FolderLog

_ROWS_PER_REWRITE = 500
_PRUNED = (
    "The log no longer reaches back to its start, and these series were counted from what was left of it. "
    "Earlier runs, or parts of them, may be missing: restore series.db from a backup to get them back."
)


class Rebuild:
    """The rebuilding of one federation, or with "" of the dead letters of none. Hold the rebuild's lock."""

    def __init__(self, federation: str, log: FolderLog, series: SqliteSeries, notify: Callable[[str], object]) -> None:
        self._name, self._log, self._series, self._notify = federation, log, series, notify
        self._places, self._journal = Places(series, log.identity()), Journal(series, federation)
        self._state = DraftStore(series, federation)

    def run(self, scratch: SqliteSeries, pricing: Pricing, *, reprice: bool) -> Rebuilt:
        """Make again all that has been counted: from the log if that gives the same run, and else from the state."""
        name = self._name
        replayed = Scratch(scratch, self._log, name, pricing)
        replayed.advance(self._places.of(name).counted)
        with self._held() as live:
            # Rows without a cursor are of some unknown part of the log.
            position = live or (self._log.end() if any(self._stored_totals()) or self._series.count_rounds(name) else 0)
            replayed.advance(position)
            obstacle = self._shortfall(replayed) if name else None
            if not (obstacle or reprice) and (difference := (check := self._prices(replayed)).difference):
                replayed = Scratch(scratch, self._log, name, check.pricing_of_run(pricing))
                replayed.advance(position)
                if not (obstacle := self._shortfall(replayed)) and self._prices(replayed).difference:
                    obstacle = priced_otherwise(name, difference)
                elif not obstacle:
                    self._notify(pricing_kept(name, difference))
            if obstacle:
                return Rebuilt(name, "state" if self._rewrite_from_state(live) else None, obstacle)
            self._tell_of_other_figures(replayed)
            self._replace(replayed)
        return Rebuilt(name, "log")

    @contextmanager
    def _held(self) -> Iterator[int]:
        """Keep the processors off the federation, and give the position up to which it is counted."""
        self._places.set_held(self._name, True)
        try:
            try:
                while self._journal.advance():
                    pass
            except DAMAGE:
                self._journal.discard()
            self._refuse_newer_state()
            yield self._places.of(self._name).counted
        finally:
            self._places.set_held(self._name, False)

    def _refuse_newer_state(self) -> None:
        with suppress(*DAMAGE):
            value = self._state.get("federation")
            if value and value != UNFINISHED and (found := decode(FederationState, value).version) > STATE_VERSION:
                raise FormatError(f"The processor's state of {self._name!r}", found, STATE_VERSION)

    def _stored_totals(self) -> tuple[FederationRow | None, FederationRow | None]:
        """The federation's counts by its state and by its row, where they have survived."""
        by_state, by_row = totals_in(self._state, self._name), None
        query = "SELECT CAST(doc AS BLOB) FROM federations WHERE federation = ?"
        for (doc,) in self._series.database.query(query, self._name):
            with suppress(*DAMAGE):
                by_row = decode(FederationRow, doc)
        return by_state if by_state and (by_state.batches or by_state.rejected_batches) else None, by_row

    def _shortfall(self, replayed: Scratch) -> str | None:
        """The obstacle that the log lacks some of what was counted, unless nothing shows that."""
        name, stored = self._name, self._stored_totals()
        if lacking := records_lacking(replayed.series.federation(name), stored):
            return log_is_short(name, lacking)
        if self._log.is_whole() and not self._places.follows_another_log():
            return None
        # A state that was lost has begun to count anew, so the rows are asked as well.
        is_short = (
            any(new is None for _, new, _ in replayed.beside(self._series, "parts"))
            or any(_has_more(old, new) for _, new, old in replayed.beside(self._series, "rounds") if new != old)
            or (not any(stored) and _lacks_a_beginning(replayed.series, name))
        )
        return log_is_short(name) if is_short else None

    def _prices(self, replayed: Scratch) -> PriceCheck:
        check = PriceCheck()
        for (dimension, round, site), new, old in replayed.beside(self._series, "parts"):
            if new and new != old and dimension == "site" and round != ALL_ROUNDS:
                in_state = None
                with suppress(*DAMAGE):
                    in_state = site_round_in(self._state, site, round)
                check.compare(new, (old, in_state))
        return check

    def _tell_of_other_figures(self, replayed: Scratch) -> None:
        count, before, after = 0, 0.0, 0.0
        for _, new, old in replayed.beside(self._series, "rounds"):
            if new != old and (stored := _round(old)):
                sums = made.sums if (made := _round(new)) else {}
                if sums != stored.sums:
                    count += 1
                    before += by_phase(stored.sums, "g")["total"]
                    after += by_phase(sums, "g")["total"]
        if count:
            self._notify(
                f"The log gives other figures than were stored for {counted(count, 'round')} of {self._name!r}: "
                f"{scaled(after, GRAMS)} CO2e in place of {scaled(before, GRAMS)}."
            )

    def _replace(self, replayed: Scratch) -> None:
        """Put a replay in place of what is stored. Its own row goes last, since that vouches for the others."""
        name, series = self._name, self._series
        totals, row = DraftStore(replayed.series, name).get("federation"), replayed.series.federation(name)
        last: list[Change] = [
            ("state", (name, "federation", totals)) if totals else ("no state", (name, "federation")),
            ("federations", (name, encode(row))) if row else ("no federations", (name,)),
            self._places.move(name, replayed.position),
        ]
        state = (change for change in replayed.corrections(series, "state") if change[1][1] != "federation")
        rows = chain(replayed.corrections(series, "parts"), replayed.corrections(series, "rounds"))
        self._journal.write(packed(chain(state, replayed.dead_letters(), rows, self._stray_scores(replayed))), last)
        series.remove_cursor(DAMAGED + name)
        while self._journal.advance():
            series.checkpoint()

    def _stray_scores(self, replayed: Scratch) -> Iterator[Change]:
        """The changes that remove the scores of rounds that the run never had. Those of saved variants stay."""
        rounds = {number for (number,) in replayed.series.database.query("SELECT round FROM rounds")}
        for table in ("scores", "trend"):
            query = f"SELECT profile, round FROM {table} WHERE federation = ? AND profile NOT GLOB '@*'"
            found = self._series.database.query(query, self._name)
            yield from ((f"no {table}", (self._name, *key)) for key in found if key[1] not in rounds)

    def _rewrite_from_state(self, position: int) -> bool:
        """Write the rows that the state holds, and remove nothing. False if the state is not whole."""
        name, series = self._name, self._series
        by_state, by_row = self._stored_totals()
        if by_state is None or records_lacking(by_state, [by_row]):
            return False
        keys = {key for (key,) in series.database.query("SELECT key FROM state WHERE federation = ?", name)}
        try:
            for piece in in_pieces(names_in(keys), lambda _: 1, _ROWS_PER_REWRITE):
                draft = Draft(series, name)
                draft.rows = process([(Rewrite(name, piece), 0, draft.store_of(name))], 0.0)
                draft.store(self._places.move(name, position))
        except UnavailableError:
            raise
        except (FedgaugeError, *DAMAGE):
            return False
        rounds = series.database.query("SELECT round FROM rounds WHERE federation = ?", name)
        return all(f"round/{number}" in keys for (number,) in rounds)


def allowing_for_gaps(
    done: list[Rebuilt], asked_for: str | None, log: FolderLog, series: SqliteSeries, notify: Callable[[str], object]
) -> list[Rebuilt]:
    """The outcomes, if the series were made from a log that had already been pruned, as after their file was lost.

    Nothing then says whose the pruned records were, so a run counts as cut if it looks so.
    """
    if not (until := Places(series, log.identity()).gaps_until()):
        if not done and not log.is_whole():
            notify(
                "The log no longer reaches back to its start, so a run that has lost its series too cannot be found."
            )
        return done
    if not done and not (asked_for and log.last_deletion(asked_for)[0]):
        raise FedgaugeError(f"{_PRUNED} Nothing is left of {repr(asked_for) if asked_for else 'any run'}.")
    older = {one.federation for one in done if log.has_before(one.federation, until + 1)}
    if older or asked_for is None:
        notify(_PRUNED)
    cut = {name: Rebuilt(name, None, log_is_short(name)) for name in older if _lacks_a_beginning(series, name)}
    return [cut.get(one.federation, one) for one in done]


def _lacks_a_beginning(series: SqliteSeries, federation: str) -> bool:
    """Whether a run looks as if its first records were cut off: it has missing batches, or no first round."""
    totals, first = series.federation(federation), next(series.rounds(federation), None)
    return totals is not None and (totals.missing_batches > 0 or (first is not None and first.round > 1))


def _round(doc: bytes | None) -> RoundRow | None:
    try:
        return decode(RoundRow, doc) if doc else None
    except DAMAGE:
        return None


def _has_more(stored: bytes | None, replayed: bytes | None) -> bool:
    """Whether a stored round has had batches that its replay has not."""
    old, new = _round(stored), _round(replayed)
    return stored is not None and (new is None or (old is not None and old.arrivals > new.arrivals))
