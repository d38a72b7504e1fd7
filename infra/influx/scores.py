"""Writing scores, so that none of those that they replace lingers in a plain field."""

import math
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence

from fedgauge.errors import InputError
from fedgauge.infra.influx.blocks import FIRST_WIDE_ROUND, block_of, block_tag, in_blocks
from fedgauge.infra.influx.client import Influx
from fedgauge.infra.influx.connection import ANY_TIME
from fedgauge.infra.influx.dates import Dates, Times
from fedgauge.infra.influx.points import WITHDRAWN, score_fields, score_line
from fedgauge.infra.influx.reading import matching, stored_blocks
from fedgauge.model.rows import ScoreRow

# Each needs a tag value, and series of its own.
MOST_VARIANTS = 20_000
_SCOPES = ("cumulative_", "window_")
_REMEMBERED_SECONDS = 60


class ScoreWriter:
    """Writes the measurement `score`."""

    def __init__(self, influx: Influx, dates: Dates) -> None:
        self._influx, self._dates = influx, dates
        self._names: frozenset[str] = frozenset()  # of the scores that any point may have
        self._forget_at = -math.inf
        self._variants = 0
        self._last_variant: tuple[str, str] | None = None

    def write(self, rows: Sequence[ScoreRow]) -> None:
        """Store scores. Someone is waiting for a variant's, so their refusal raises RefusedError."""
        groups = defaultdict(list)
        for row in rows:
            groups[row.federation, row.profile].append(row)
        self._refresh()
        times, lines = self._dates.choose(rows), list[bytes]()
        for (federation, profile), group in groups.items():
            if profile.startswith("@"):
                self._count_variant(federation, profile)
                self._influx.store(self._lines(group, times))
            else:
                lines += self._lines(group, times)
        self._influx.write(lines)

    def _refresh(self) -> None:
        if time.monotonic() > self._forget_at:
            shown = self._influx.query('SHOW FIELD KEYS FROM "score"')
            self._names = frozenset(name for name, *_ in shown if name.startswith(_SCOPES) and name.isidentifier())
            self._forget_at, self._last_variant = time.monotonic() + _REMEMBERED_SECONDS, None

    def _count_variant(self, federation: str, profile: str) -> None:
        if self._last_variant is None:
            query = f'SELECT count("v") FROM "variant" WHERE {ANY_TIME}'
            self._variants = sum(count for _, count in self._influx.query(query))
        if self._last_variant != (federation, profile):
            if self._variants >= MOST_VARIANTS:
                raise InputError(
                    f"--save: the database has {MOST_VARIANTS:,} variants, which is the most that it may. "
                    "`fedgauge delete` removes a run with its variants."
                )
            self._last_variant, self._variants = (federation, profile), self._variants + 1

    def _lines(self, rows: Sequence[ScoreRow], times: Times) -> Iterator[bytes]:
        """The lines of one run and profile."""
        tags = {"federation": rows[0].federation, "profile": rows[0].profile}
        fields, stamps = [score_fields(row) for row in rows], [times.of(row) for row in rows]
        self._names = names = self._names | {name for name in set[str]().union(*fields) if name.startswith(_SCOPES)}
        # Only the fields that some row lacks are read, and mostly no point has any of them.
        lacking = [name for name in names if any(own.get(name) is None for own in fields)]
        stored = {}
        if lacking:
            columns, blocks = ", ".join(f'"{name}"' for name in lacking), {block_of(row.round) for row in rows}
            where = f"{matching(tags)} AND {in_blocks(blocks)} AND time >= {min(stamps)} AND time <= {max(stamps)}"
            stored = {
                at: rest for at, *rest in self._influx.query(f'SELECT {columns} FROM "score" WHERE {where}', **tags)
            }
        is_wide = any(row.round >= FIRST_WIDE_ROUND for row in rows)
        thousands = {tag for _, tag in self._influx.query(stored_blocks("score", tags), **tags)} if is_wide else ()
        for row, own, stamp_ns in zip(rows, fields, stamps, strict=True):
            for name, before in zip(lacking, stored.get(stamp_ns, ()), strict=False):
                if before is not None and own.get(name) is None:
                    own[name] = WITHDRAWN
            yield score_line(row, own, block_tag(row.round, thousands), stamp_ns)
