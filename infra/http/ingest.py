"""Checking posted batches and appending them to the log. Federations take turns, and large bodies go in slices."""

import asyncio
import codecs
from collections import deque
from collections.abc import Callable, Hashable, Iterator
from contextlib import aclosing
from functools import partial
from typing import TypeVar
from weakref import WeakValueDictionary

from anyio import CapacityLimiter, to_thread
from fastapi import HTTPException, Request
from fastapi.responses import JSONResponse

from fedgauge.infra.http.access import ANY_FEDERATION
from fedgauge.infra.http.bodies import body_pieces, check_is_plain, too_large
from fedgauge.infra.http.limits import MAX_BODY_LINES, MAX_INVALID_LINES, SMALL_BODY_BYTES, Limits
from fedgauge.infra.http.quotas import Quotas, Sender
from fedgauge.model.events import MAX_BATCH_BYTES, Invalid, parse_batch
from fedgauge.pieces import in_pieces
from fedgauge.transports.transport import Record, Transport

_REASONS_LISTED = 100
# A slice is a few milliseconds of work. A line costs as much as this many more bytes.
_CHECKED_BYTES, _STORED_BYTES, _BYTES_PER_LINE = 100_000, 400_000, 400
# How many small bodies are worked on at once: of a sender, of a federation, and in all.
_SENDER_THREADS, _FEDERATION_THREADS, _THREADS = 2, 4, 16

_Result = TypeVar("_Result")


class Ingest:
    """The route that takes batches. It has threads of its own, so readers cannot keep it waiting."""

    def __init__(self, log: Transport, limits: Limits) -> None:
        self._log, self._quotas = log, Quotas(limits)
        # Each is first come, first served, and lives only while a request holds it or waits for it.
        self._queues: WeakValueDictionary[Hashable, asyncio.Semaphore] = WeakValueDictionary()

    async def take(self, request: Request, writable: set[str]) -> JSONResponse:
        """Store a request's lines and give the receipt. Raises HTTPException before it has stored any."""
        body, size = bytearray(), 0
        async with aclosing(body_pieces(request)) as pieces:
            async for piece, size in pieces:
                body += piece
                if size > SMALL_BODY_BYTES:
                    break
            check_is_plain(body)
            sender = Sender.of(request, writable, body)
            self._quotas.admit(sender)
            with self._quotas.body(sender) as grow_to:
                grow_to(size)
                async for piece, size in pieces:
                    grow_to(size)
                    body += piece
                delivery = _Delivery(self._log, self._quotas, sender)
                await (self._in_slices if size > SMALL_BODY_BYTES else self._at_once)(sender, delivery.steps(body))
                await self._quotas.pace_an_import(sender, request, size)
        return delivery.receipt()

    async def _at_once(self, sender: Sender, steps: Iterator[bool]) -> None:
        async with (
            self._queue(sender, _SENDER_THREADS),
            self._queue(sender.team, _FEDERATION_THREADS),
            self._queue(None, _THREADS),
        ):
            await _on_a_thread(partial(deque, steps, maxlen=0))

    async def _in_slices(self, sender: Sender, steps: Iterator[bool]) -> None:
        """One thread does the slices of all large bodies, since each busy thread slows every other."""
        async with self._queue(sender, 1):
            has_more = True
            while has_more:
                async with self._queue(sender.team, 1), self._queue(None, 1):
                    has_more = await _on_a_thread(partial(next, steps, False))

    def _queue(self, whose: Hashable, at_once: int) -> asyncio.Semaphore:
        return self._queues.setdefault((whose, at_once), asyncio.Semaphore(at_once))


async def _on_a_thread(work: Callable[[], _Result]) -> _Result:
    return await to_thread.run_sync(work, limiter=CapacityLimiter(1))  # and not the limiter of the reading routes


class _Delivery:
    """One body on its way to the log. Invalid lines go there too, and from there to the dead-letter store."""

    def __init__(self, log: Transport, quotas: Quotas, sender: Sender) -> None:
        self._log, self._quotas, self._sender = log, quotas, sender
        self._records: list[Record] = []
        self._invalid = 0
        self._reasons: list[dict[str, object]] = []

    def steps(self, body: bytearray) -> Iterator[bool]:
        """Check every line, and then store them all. It yields True after each slice of that work."""
        if max(body.count(b"\n"), body.count(b"\r")) > MAX_BODY_LINES:
            raise too_large(f"The body has over {MAX_BODY_LINES:,} lines.")
        for lines in in_pieces(enumerate(_lines(body), 1), lambda one: len(one[1]) + _BYTES_PER_LINE, _CHECKED_BYTES):
            for number, line in lines:
                self._check(number, line)
            yield True
        if not self._records:
            raise HTTPException(400, "The body is empty. Send one batch per line.")
        for records in in_pieces(self._records, lambda one: len(one.payload) + _BYTES_PER_LINE, _STORED_BYTES):
            self._log.send(records)
            yield True

    def receipt(self) -> JSONResponse:
        """The reply, once all the steps are done."""
        accepted = len(self._records) - self._invalid
        receipt = {"stored": len(self._records), "accepted": accepted, "rejected": self._reasons}
        return JSONResponse(receipt, 200 if accepted else 422)

    def _check(self, number: int, line: bytes) -> None:
        if not line.strip():
            return
        if len(line) > MAX_BATCH_BYTES:
            raise too_large(f"Line {number} is over {MAX_BATCH_BYTES:,} bytes.")
        parsed = parse_batch(line)
        if isinstance(parsed, Invalid):
            self._quotas.count_invalid(self._sender, line, is_first=not self._invalid)
            self._invalid += 1
            if len(self._reasons) < _REASONS_LISTED:
                self._reasons.append({"line": number, "reason": parsed.reason})
            if self._invalid > MAX_INVALID_LINES:
                first = "The first is line {line} ({reason}).".format_map(self._reasons[0])
                raise too_large(f"The body has over {MAX_INVALID_LINES:,} invalid lines. {first}")
        if parsed.federation is not None and self._sender.writable.isdisjoint((parsed.federation, ANY_FEDERATION)):
            raise HTTPException(403, f"Line {number}: the token is not for {parsed.federation!r}. Nothing was stored.")
        self._records.append(Record(parsed.federation, line))


def _lines(body: bytearray) -> Iterator[bytes]:
    """The body's lines. It is split a part at a time, since no other thread runs while that is done."""
    start = len(codecs.BOM_UTF8) if body.startswith(codecs.BOM_UTF8) else 0
    while start < len(body):
        end = body.find(b"\n", start + _CHECKED_BYTES) + 1 or len(body)
        yield from bytes(body[start:end]).splitlines()
        start = end
