"""`import --follow`: looking at files again as they change, and sending what they have gained."""

import hashlib
import json
import signal
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import replace
from functools import cache
from itertools import chain
from pathlib import Path

from fedgauge.cli.import_job import Converted, Imported, ImportJob
from fedgauge.collectors.importers.batch_files import read_batches
from fedgauge.collectors.importers.codecarbon import is_imported
from fedgauge.collectors.importers.doubts import Doubt, warnings, with_caveats
from fedgauge.collectors.importers.federatedscope import is_unfinished
from fedgauge.collectors.importers.growth import AnotherRunError, Growth, NotYetError, OverdueError
from fedgauge.collectors.importers.log_summary import LogSummary
from fedgauge.collectors.importers.recognition import Sources, recognise
from fedgauge.collectors.importers.watched_files import RewrittenError, State, copied, is_backup, state_of
from fedgauge.errors import InputError, UnavailableError
from fedgauge.transports import open_transport
from fedgauge.transports.transport import Record, Transport

# A run writes within moments what belongs together, such as a row and its result.
PATIENCE_SECONDS = 5.0
_LOOK_SECONDS = 0.25
_RETRY_SECONDS = 2.0
# Each change has the files read whole. The pause after that keeps a follower to a tenth of a core.
_PAUSE_PER_CPU_SECOND, _LONGEST_PAUSE_SECONDS = 9, 30.0
_LAST_TRIES = 20
_REPLACED = (
    "While this run was followed, its files were replaced by ones with other figures. "
    "It holds what was imported until then, and nothing of the new files."
)


class Follower:
    """Imports files as they grow. It keeps no position: each look converts the files whole, and sends what is new.

    So it needs no way to tell an appended file from a rewritten or a replaced one, and may be killed at any point.
    """

    def __init__(
        self,
        paths: Sequence[Path],
        job: ImportJob,
        transport: Transport,
        say: Callable[[str], object],
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self.imported = Imported()
        self._has_ended = False
        self._paths, self._job, self._transport, self._say, self._clock = paths, job, transport, say, clock
        self._state, self._changed_at = state_of(paths), clock()
        self._read: tuple[State, Growth] | None = None  # as they were at the last look that came to an end
        self._overdue_since: float | None = None
        # Whether each backup that was there at the start is a part of what is followed, once that is known.
        self._old_backups: dict[Path, bool | None] = dict.fromkeys(self._backups())
        self._logged: dict[str, LogSummary] = {}
        self._streams: frozenset[tuple[str, str]] = frozenset()
        self._lines: set[bytes] = set()  # hashes of the lines of batches that were sent
        self._unsent: list[tuple[Record, bool]] = []  # each with whether it is valid
        self._told: set[object] = set()

    @property
    def has_ended(self) -> bool:
        """Whether the run has written all that it will, and all of it has been sent."""
        return self._has_ended and not self._unsent

    def look(self, *, is_last: bool = False) -> bool:
        """Send what is new, and say whether the files had to be read for that.

        After RewrittenError or UnavailableError it may be called again. Raises InputError for files that it cannot
        begin with or end with, and AnotherRunError.
        """
        self._deliver()
        now = self._clock()
        if (state := state_of(self._paths)) != self._state:
            self._state, self._changed_at = state, now
        is_quiet = now - self._changed_at >= PATIENCE_SECONDS
        has_waited = self._overdue_since is not None and now - self._overdue_since >= PATIENCE_SECONDS
        growth = Growth(is_quiet, is_last, has_waited)
        if (state, growth) == self._read:
            return False
        try:
            self._convert(replace(growth, streams=self._streams))
            if not has_waited:
                self._overdue_since = None
        except NotYetError as awaited:
            if isinstance(awaited, OverdueError) and self._overdue_since is None:
                self._overdue_since = now
            if is_quiet or is_last or not self.imported.federations:
                self._tell(f"Waiting for {awaited}.")
        except AnotherRunError as error:
            self._note_replacement(error.federation)
            raise
        except InputError as error:
            # A file may be unreadable only because it is half written.
            if is_last or (is_quiet and not self.imported.federations):
                raise
            if is_quiet:
                self._tell(f"Warning: {error} Waiting for it to change.")
        self._read = state, growth
        self._deliver()
        return True

    def _convert(self, growth: Growth) -> None:
        doubts: list[Doubt] = []
        with copied(self._paths, self._state) as (copies, as_given):
            sources = self._recognise(copies, doubts)
            # Another import may have added to a run, and a run's next batch holds its growth since the last.
            summary_of = cache(lambda name: self._summary(name, again=bool(sources.codecarbon)).copy())
            converted = self._job.convert(sources, summary_of, doubts, growth)
            lines = list(
                read_batches(sources.batches, self._job.federation, keep_invalid=self._job.keep_going, growing=True)
            )
            self._job.note(converted, summary_of)
            self._warn(doubts, as_given)
        self._queue(converted, lines)

    def _recognise(self, copies: dict[Path, Path], doubts: list[Doubt]) -> Sources:
        given = [copies[path] for path in self._paths if path in copies]
        backups = [copies[path] for path in self._backups() if path in copies and self._is_followed(path, copies[path])]
        sources = recognise(given, doubts.append)
        with suppress(InputError):
            sources.codecarbon += recognise(backups, doubts.append).codecarbon
        if not (sources.codecarbon or sources.folders or sources.batches):
            raise NotYetError(f"something to import in {', '.join(map(str, self._paths))}")
        self._job.check(sources)
        return sources

    def _backups(self) -> list[Path]:
        others = (file for file in self._state if file not in self._paths)
        return [
            file for file in others if any(file.parent == p.parent and is_backup(file.name, p) for p in self._paths)
        ]

    def _is_followed(self, backup: Path, copy: Path) -> bool:
        """Whether a backup was once the followed file: it is new, or it has a run that was imported."""
        if self._old_backups.get(backup, True) is None:
            try:
                self._old_backups[backup] = is_imported(copy, self._job.federation, self._summary)
            except InputError:
                self._old_backups[backup] = False
        return bool(self._old_backups.get(backup, True))

    def _summary(self, name: str, *, again: bool = False) -> LogSummary:
        known = self._logged.get(name)
        if known is None:
            self._logged[name] = self._job.summary(name)
        elif again and known.journal is not None:
            known.journal = self._job.journal(name).streams()
        elif again and known.complete and (fresh := self._job.summary(name)).complete:
            self._logged[name] = fresh
        return self._logged[name]

    def _queue(self, converted: Converted, lines: list[tuple[Record, bool]]) -> None:
        for name, records in converted.records.items():
            self._streams |= {(name, json.loads(record.payload)["stream"]) for record in records}
            self._logged[name].add(record.payload for record in records)
        for record, is_valid in lines:
            if (mark := hashlib.sha256(record.payload).digest()) not in self._lines:
                self._lines.add(mark)
                self._unsent.append((record, is_valid))
        self._unsent += [(record, True) for record in chain(*converted.records.values())]
        names = {record.federation for record, is_valid in self._unsent if is_valid and record.federation}
        for name in sorted((names | converted.records.keys()) - self.imported.federations):
            self.imported.federations.add(name)
            self._say(f"Importing into {name}.")
        self._has_ended = converted.has_ended
        self.imported.is_unfinished = any(is_unfinished(self._logged[name]) for name in converted.records)

    def _deliver(self) -> None:
        """Send what waits. After a failure the same batches go again, since some of them may have arrived."""
        if self._unsent:
            self._job.send(self._transport, (record for record, _ in self._unsent))
            valid = sum(is_valid for _, is_valid in self._unsent)
            self.imported.batches += valid
            self.imported.rejected += len(self._unsent) - valid
            self._unsent = []

    def _note_replacement(self, name: str) -> None:
        if is_unfinished(logged := self._logged[name]):
            self._job.send(self._transport, with_caveats(name, [], [Doubt(_REPLACED)], logged))

    def _warn(self, doubts: Sequence[Doubt], as_given: Callable[[str], str]) -> None:
        # A doubt about a kind of row is said once for its file. Only damage is said for each line.
        keyed = [((one.text, as_given(str(one.path or one.detail)), one.mark and one.line), one) for one in doubts]
        for warning in map(as_given, warnings(one for key, one in keyed if key not in self._told)):
            self.imported.warnings.append(warning)
            self._say(f"Warning: {warning}")
        self._told.update(key for key, _ in keyed)

    def _tell(self, message: str) -> None:
        if message not in self._told:
            self._told.add(message)
            self._say(message)


def follow_files(paths: Sequence[Path], job: ImportJob, say: Callable[[str], object]) -> Imported:
    """Import until the run ends, or until Ctrl-C or SIGTERM."""
    with _stopping() as signals, closing(open_transport(job.settings)) as transport:
        follower, is_down, earlier_cost = Follower(paths, job, transport, say), False, 0.0
        say(f"Following {', '.join(map(str, paths))}. Ctrl-C ends it.")
        while not signals:
            began, pause = time.process_time(), 0.0
            try:
                if follower.look():
                    # The lower of two, since a look that loads a library says nothing of the next.
                    cost = time.process_time() - began
                    pause, earlier_cost = _PAUSE_PER_CPU_SECOND * min(cost, earlier_cost), cost
                if is_down:
                    say("The destination takes batches again.")
                is_down = False
            except RewrittenError:
                pass
            except UnavailableError as error:
                if not is_down:
                    say(f"Warning: {error} Trying again until it works.")
                is_down, pause = True, _RETRY_SECONDS
            if follower.has_ended:
                return follower.imported
            until = time.monotonic() + min(max(pause, _LOOK_SECONDS), _LONGEST_PAUSE_SECONDS)
            while not signals and time.monotonic() < until:
                time.sleep(_LOOK_SECONDS)
        _end(follower)
        return follower.imported


@contextmanager
def _stopping() -> Iterator[list[int]]:
    """Gathers Ctrl-C and SIGTERM, so that they interrupt no send. A second one ends the process at once."""
    signals: list[int] = []

    def stop(number: int, _: object) -> None:
        signals.append(number)
        signal.signal(number, signal.SIG_DFL)

    before = {number: signal.signal(number, stop) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        yield signals
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


def _end(follower: Follower) -> None:
    cause = "The files kept changing while they were read."
    for _ in range(_LAST_TRIES):
        try:
            follower.look(is_last=True)
            return
        except RewrittenError:
            continue
        except UnavailableError as error:
            cause = str(error)
            break
    raise UnavailableError(f"{cause} Not all was sent: follow or import the files again.")
