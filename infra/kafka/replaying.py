"""The processor's part in `fedgauge rebuild`: counting a run again from the events topic, in a turn that gives way.

The run is counted into a scratch store first, and nothing is changed unless that has all its records and its prices.
The request stays the first record of its federation until the work is done. So after a failure the whole work is done
again before anything more is counted, and a state that is half replaced is never used.
"""

from collections import Counter
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import ExitStack, closing, suppress
from functools import partial
from itertools import chain, islice
from typing import Any, TypeVar

from fedgauge.hardware_refs.stored_table import load_catalogue
from fedgauge.infra.kafka import records
from fedgauge.infra.kafka import topics as kafka_topics
from fedgauge.infra.kafka.damage import DAMAGED, is_damage
from fedgauge.infra.kafka.deletions import Deletions
from fedgauge.infra.kafka.outputs import Outputs
from fedgauge.infra.kafka.rebuilds import Outcome, Rebuild, Rebuilds
from fedgauge.infra.kafka.scratch import NoRoomError, ScratchStore
from fedgauge.infra.kafka.turns import Lane
from fedgauge.infra.rebuilt import log_is_short, priced_otherwise, pricing_kept
from fedgauge.model.codec import decode, encode
from fedgauge.model.deletion import Deletion
from fedgauge.model.rows import AggregateRow, FederationRow, PackedRow, RejectedRow
from fedgauge.pieces import in_pieces
from fedgauge.settings import Settings
from fedgauge.stream_processor.commit import Rewrite, names_in
from fedgauge.stream_processor.deleted_runs import erasable, erase
from fedgauge.stream_processor.process import Arrival, process
from fedgauge.stream_processor.replay import DAMAGE, PriceCheck, Pricing, records_lacking, site_round_in, totals_in

T = TypeVar("T")
_KEYS_PER_COMMIT = 1000
_BYTES_PER_COMMIT = 4_000_000
_LAST_ROUND = 10**9


class _Counted:
    """A run as the log has it: its state, and in `rows` its dead letters and each site's packed rounds."""

    def __init__(self, pause: Callable[[], None]) -> None:
        self.state, self.rows = ScratchStore(pause), ScratchStore(pause)
        self.first_at: float | None = None  # the log's time for its first record
        self.follows_a_deletion = False

    def close(self) -> None:
        self.state.close()
        self.rows.close()


class Replay:
    """One rebuild of one federation, whose request is the next record of `lane`."""

    def __init__(
        self,
        settings: Settings,
        outputs: Outputs,
        reader: kafka_topics.PartitionReader,
        deletions: Deletions,
        rebuilds: Rebuilds,
        lane: Lane,
        request: Rebuild,
    ) -> None:
        self._settings, self._outputs, self._series, self._reader = settings, outputs, outputs.series, reader
        self._deletions, self._rebuilds, self._lane, self._request = deletions, rebuilds, lane, request
        self._turn, self._name = lane.turn, request.federation
        self._pricing = Pricing(settings.kwh_per_byte, load_catalogue(settings))

    def run(self) -> Outcome:
        """Make the run's state and rows again, or failing that its rows from its state."""
        with ExitStack() as opened:
            try:
                counted = self._count(self._pricing, opened)
                obstacle, notice = self._shortfall(counted), None
                if not (obstacle or self._request.reprice):
                    counted, obstacle, notice = self._with_its_prices(counted, opened)
            except Exception as error:
                # It must not come again and again: the federation's next records wait behind it.
                if self._turn.was_interrupted or not (is_damage(error) or isinstance(error, NoRoomError)):
                    raise
                obstacle = f"The log could not be replayed for {self._name!r}: {str(error)[:300]}"
            if obstacle:
                return Outcome("state" if self._rewrite_from_state() else None, obstacle)
            self._replace_state(counted.state)
            self._replace_rows(counted)
            return Outcome("log", None, notice) if counted.state.get("federation") else Outcome()

    def _count(self, pricing: Pricing, opened: ExitStack) -> _Counted:
        counted = opened.enter_context(closing(_Counted(self._turn.give_way)))
        arrivals = self._arrivals(opened.enter_context(closing(self._messages())), counted)
        deletions: list[Deletion] = []

        def up_to_a_deletion(first: Arrival | Deletion) -> Iterator[Arrival]:
            for arrival in chain([first], islice(arrivals, 20_000)):
                if isinstance(arrival, Deletion):
                    deletions.append(arrival)
                    return
                yield arrival

        for first in arrivals:
            for row in process(up_to_a_deletion(first), pricing.kwh_per_byte, lambda: pricing.catalogue):
                if type(row) is PackedRow:
                    counted.rows.set(f"site/{row.round}/{row.key}", row.doc)
                elif type(row) is RejectedRow:
                    counted.rows.set(f"rejected/{row.digest}", encode(row))
            if deletions:
                erase(counted.state, erasable(key for key, _ in counted.state.items()), deletions.pop())
                for key, _ in counted.rows.items():
                    counted.rows.delete(key)
                counted.follows_a_deletion = True
            self._turn.commit()  # to show that the work goes on
        return counted

    def _messages(self) -> Generator[Any, None, None]:
        """The federation's records before the request."""
        request, queue, end = self._request, self._lane.queue, self._lane.next_message().offset()
        oldest = self._reader.first_offset(queue.partition)
        for first, stop in ((request.first, request.end), (request.searched, end)):
            if (first := max(first, oldest)) >= (stop := min(stop, end)):
                continue
            with closing(self._reader.read(queue.partition, first)) as messages:
                for number, message in enumerate(messages, 1):
                    self._turn.give_way()
                    if number % 500_000 == 0:
                        self._turn.commit()
                    if message is not None and message.offset() >= stop:
                        break
                    if message is not None and message.key() == queue.key:
                        yield message

    def _arrivals(self, messages: Iterable[Any], counted: _Counted) -> Iterator[Arrival | Deletion]:
        """What the processor made of each record when it first read it."""
        deletions = None
        for message in messages:
            record, at = records.read(payload := records.payload_of(message)), kafka_topics.received_at(message)
            if record.federation != self._name:
                continue  # it was sent on to its own federation
            counted.first_at = counted.first_at or at
            if isinstance(record, Deletion):
                deletions = deletions or self._turn.wait_for(self._deletions.read)
                if not deletions.was_asked_for(record) or deletions.done_at(record) is None:
                    yield records.not_asked_for(record, payload), at, counted.state
                elif deletions.done_at(record) == message.offset():
                    yield record
            elif isinstance(record, Rebuild):
                if not self._rebuilds.was_asked_for(record):
                    yield records.not_asked_for(record, payload), at, counted.state
            elif not isinstance(record, Rewrite):
                yield record, at, counted.state

    def _shortfall(self, counted: _Counted) -> str | None:
        """Why the log cannot be taken to hold the whole run, if so."""
        if (name := self._name) is None:
            return None  # its dead letters are only ever added to
        is_cut = self._reader.first_offset(self._lane.queue.partition) > 0
        if counted.follows_a_deletion and not is_cut:
            return None
        replayed, live = totals_in(counted.state, name), self._live_totals(name)
        # A state that was lost has begun again under a later stamp, and left the earlier row beside its own.
        stored = self._turn.wait_for(lambda: self._series.federation_points(name))
        known = [*([live] if live else []), *stored]
        if not known:
            is_unsure = is_cut if replayed else self._has_remains(name)
            return log_is_short(name) if is_unsure and not counted.follows_a_deletion else None
        oldest = min(known, key=lambda row: row.stamp_ns)
        lacking = records_lacking(replayed, [row for row in known if row.stamp_ns == oldest.stamp_ns])
        if lacking or replayed is None or oldest.stamp_ns < min(replayed.stamp_ns, int(counted.first_at or 0) * 10**9):
            return log_is_short(name, lacking)
        if not is_cut:
            return None
        is_whole = (
            replayed.stamp_ns == oldest.stamp_ns
            and replayed.missing_batches <= oldest.missing_batches
            and (replayed.batches == oldest.batches or oldest is not live)
            and all(counted.state.get(f"round/{row.round}") for row in self._stored(lambda: self._series.rounds(name)))
        )
        return None if is_whole else log_is_short(name)

    def _has_remains(self, name: str) -> bool:
        points = self._turn.wait_for(lambda: self._series.count_points(name))
        return any(points.values()) or any(erasable(self._lane.stored_keys()))

    def _live_totals(self, name: str) -> FederationRow | None:
        return None if self._lane.get(DAMAGED) else totals_in(self._lane, name)

    def _with_its_prices(self, counted: _Counted, opened: ExitStack) -> tuple[_Counted, str | None, str | None]:
        """The run as it was priced, or else the obstacle; and what to tell of it."""
        if (name := self._name) is None:
            return counted, None, None
        check, unchecked = self._compare_prices(name, counted)
        notice = _unchecked(name, unchecked, self._pricing) if unchecked else None
        if (difference := check.difference) is None:
            return counted, None, notice
        counted.close()
        counted = self._count(check.pricing_of_run(self._pricing), opened)
        if self._compare_prices(name, counted)[0].difference:
            return counted, priced_otherwise(name, difference), None
        return counted, None, pricing_kept(name, difference)

    def _compare_prices(self, name: str, counted: _Counted) -> tuple[PriceCheck, int]:
        """Compare each site's rounds with their stored copies. Also returns the number of those that have none."""

        def copies() -> Iterator[tuple[str, bytes, bytes | None]]:
            for key, doc in counted.rows.items("site/"):
                _, round, site = key.split("/", 2)
                if doc != (live := site_round_in(self._lane, site, int(round))):
                    yield key, doc, live

        check, unchecked = PriceCheck(), 0
        if next(copies(), None):
            for work in self._stored(lambda: self._series.site_rounds(name, 1, _LAST_ROUND)):
                counted.rows.set(f"stored/site/{work.round}/{work.key}", work.packed_row(name, work.key).doc)
            self._turn.commit()
            for key, doc, live in copies():
                check.compare(doc, both := [counted.rows.get(f"stored/{key}"), live])
                unchecked += not any(both)
        return check, unchecked

    def _stored(self, read: Callable[[], Iterator[T]]) -> Iterator[T]:
        """Rows of the series store, up to any that cannot be read."""

        def piece() -> list[T]:
            with suppress(*DAMAGE):
                return list(islice(rows, 10_000))
            return []

        rows = read()
        while found := self._turn.wait_for(piece):
            yield from found
            self._turn.commit()

    def _replace_state(self, state: ScratchStore) -> None:
        """Write every key, also one that is right here, since the changelog may have lost it."""
        lane, weight = self._lane, _BYTES_PER_COMMIT // (5 * _KEYS_PER_COMMIT)
        for piece in in_pieces(state.items(), lambda item: weight + len(item[1]), _BYTES_PER_COMMIT):
            for key, value in piece:
                lane.set(key, value)
            self._turn.commit()
        surplus = (key for key in erasable(lane.stored_keys()) if state.get(key) is None)
        for keys in in_pieces(surplus, lambda _: 1, 5 * _KEYS_PER_COMMIT):
            for key in keys:
                lane.delete(key)
            self._turn.commit()

    def _replace_rows(self, counted: _Counted) -> None:
        """Write every row. InfluxDB cannot tell which other points are left, so a measurement with any is made anew."""
        if (name := self._name) is None:
            self._write_rows(counted)
            return
        self._turn.wait_for(lambda: self._series.forget_refusals(name))
        expected = self._write_rows(counted)
        stored = self._turn.wait_for(lambda: self._series.count_points(name))
        if overfull := [measurement for measurement, count in stored.items() if count > expected[measurement]]:
            self._turn.commit()  # a processor that has lost the partition fails here, before it deletes anything
            for measurement in overfull:
                self._turn.wait_for(partial(self._series.delete_points, name, measurement))
            if "round" in overfull:
                self._turn.wait_for(lambda: self._outputs.notify(name, rounds_removed=True))
            self._write_rows(counted)
        self._turn.wait_for(lambda: self._outputs.notify(name, rebuilt=True))

    def _write_rows(self, counted: _Counted) -> Counter[str]:
        """Write the rows of the live state and the dead letters, and return their number in each measurement."""
        written = self._rewrite(self._lane.stored_keys()) if self._name else Counter[str]()
        for piece in in_pieces(counted.rows.items("rejected/"), lambda item: len(item[1]), _BYTES_PER_COMMIT):
            self._outputs.commit(self._turn, [decode(RejectedRow, value) for _, value in piece], announce=False)
            written["rejected"] += len(piece)
        return written

    def _rewrite(self, keys: Iterable[str]) -> Counter[str]:
        written, pricing = Counter[str](), self._pricing
        for piece in in_pieces(keys, lambda _: 1, _KEYS_PER_COMMIT):
            if not (names := names_in(piece)):
                continue
            arrival: Arrival = (Rewrite(self._name, names), 0.0, self._lane)
            rows: list[AggregateRow] = process([arrival], pricing.kwh_per_byte, lambda: pricing.catalogue)
            self._outputs.commit(self._turn, rows, announce=False)
            written["site"] += sum(type(row) is PackedRow for row in rows)
            for kind, number, _ in names:
                if kind != "site" or number is None:
                    written[kind if number or kind == "federation" else f"{kind}_total"] += 1
        return written

    def _rewrite_from_state(self) -> bool:
        """Write the rows as the state has them, unless it is lost, damaged or behind them. It deletes nothing."""
        if (name := self._name) is None or (live := self._live_totals(name)) is None:
            return False
        stored = self._turn.wait_for(lambda: self._series.federation_points(name))
        if any(row.stamp_ns < live.stamp_ns for row in stored):
            return False
        self._turn.wait_for(lambda: self._series.forget_refusals(name))
        try:
            self._rewrite(self._lane.stored_keys())
        except Exception as error:
            if self._turn.was_interrupted or not is_damage(error):
                raise
            self._lane.discard()
            live = None
        self._turn.wait_for(lambda: self._outputs.notify(name, rebuilt=True))
        return live is not None


def _unchecked(federation: str, site_rounds: int, pricing: Pricing) -> str:
    return (
        f"Of {site_rounds:,} of the sites' rounds of {federation!r}, no earlier price is stored to compare with. They "
        f"are counted with kwh_per_byte = {pricing.kwh_per_byte:g} and the processor's present hardware table."
    )
