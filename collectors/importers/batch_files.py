"""Batches in .jsonl files, one per line."""

import json
from collections.abc import Iterable, Iterator
from pathlib import Path

from fedgauge.errors import InputError
from fedgauge.model.deletion import as_imported
from fedgauge.model.events import MAX_BATCH_BYTES, Batch, Invalid, parse_batch
from fedgauge.text import open_text
from fedgauge.transports.transport import Record

_LINE_CHARS = 2 * MAX_BATCH_BYTES


def read_batches(
    paths: Iterable[Path], federation: str | None, *, keep_invalid: bool, growing: bool = False
) -> Iterator[tuple[Record, bool]]:
    """Read each line as a record, with whether it is valid. `federation` replaces the name in the files.

    With `growing`, a last line that has no end yet is read only if it is a whole batch.
    """
    original = None
    for path in paths:
        for number, payload in _lines(path, growing=growing):
            parsed = parse_batch(payload)
            if federation is not None and isinstance(parsed, Batch):
                original = original or parsed.federation
                if parsed.federation != original:
                    raise InputError(
                        f"{path}, line {number}: --federation would merge {parsed.federation!r} with "
                        f"{original!r}, and their rounds would be added up. Import one at a time."
                    )
            if federation is not None:
                parsed = parse_batch(payload := _renamed(payload, federation))
            if isinstance(parsed, Invalid) and (not keep_invalid or len(payload) > MAX_BATCH_BYTES):
                raise InputError(
                    f"{path}, line {number}: {parsed.reason}. Nothing was imported. Each line must be one "
                    "batch; with --keep-going, lines that are not go to the dead-letter store."
                )
            if isinstance(parsed, Batch):
                payload = as_imported(payload, parsed.stream)
            yield Record(parsed.federation, payload), isinstance(parsed, Batch)


def _lines(path: Path, *, growing: bool) -> Iterator[tuple[int, bytes]]:
    with open_text(path) as file:
        for number, line in enumerate(iter(lambda: file.readline(_LINE_CHARS), ""), 1):
            if len(line) == _LINE_CHARS:
                raise InputError(f"{path}, line {number}: over {MAX_BATCH_BYTES:,} bytes, so not one batch.")
            # Files that were joined end to end have a byte order mark at each seam.
            payload = line.strip().removeprefix("\ufeff").encode()
            if payload and (line.endswith("\n") or not growing or isinstance(parse_batch(payload), Batch)):
                yield number, payload


def _renamed(payload: bytes, federation: str) -> bytes:
    """Rename a batch's federation in the JSON itself, so that fields from newer collectors are kept."""
    try:
        return json.dumps(json.loads(payload) | {"federation": federation}, separators=(",", ":")).encode()
    except (ValueError, TypeError, RecursionError):
        return payload


def distinct_lines(payloads: Iterable[bytes]) -> Iterator[bytes]:
    """Deduplicate a log's valid batches, which are the ones that were counted, and put each on one line."""
    seen = set()
    for payload in payloads:
        batch = parse_batch(payload)
        if isinstance(batch, Batch) and (batch.stream, batch.seq) not in seen:
            seen.add((batch.stream, batch.seq))
            # In valid JSON a raw line break can only be white space.
            yield b" ".join(payload.splitlines())
