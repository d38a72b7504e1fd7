"""Reading a request's body within the limit on its size, and undoing its content coding."""

import gzip
import re
import zlib
from io import BytesIO

from fastapi import HTTPException, Request
from fastapi.concurrency import run_in_threadpool
from starlette.requests import ClientDisconnect

MAX_BODY_BYTES = 16_000_000
# How gzip, zlib, Zstandard, xz, LZ4, zip and bzip2 data begin. No line of JSON does.
_COMPRESSED = re.compile(rb"\x1f\x8b|x[\x01\x9c\xda]|\(\xb5/\xfd|\xfd7zXZ|\x04\"M\x18|PK\x03\x04|BZh[1-9]1AY&SY")


async def read_body(request: Request) -> bytes:
    """The body, decompressed if it is declared as gzip. Raises HTTPException."""
    received = bytearray()
    try:
        async for piece in request.stream():
            received += piece
            _check_size(received)
    except ClientDisconnect:
        raise HTTPException(400, "The body was cut off. Nothing was stored.") from None
    body = bytes(received)

    declared = ",".join(request.headers.getlist("content-encoding")).lower().replace(",", " ").split()
    codings = [coding for coding in declared if coding != "identity"]
    if codings in (["gzip"], ["x-gzip"]):
        body = await run_in_threadpool(_gunzip, body)
    elif codings:
        raise _unsupported("The only Content-Encoding that is accepted is gzip.")
    if _COMPRESSED.match(body):
        raise _unsupported("The body is compressed. Send it plain, or compressed once with `Content-Encoding: gzip`.")
    return body


def _gunzip(body: bytes) -> bytes:
    try:
        with gzip.GzipFile(fileobj=BytesIO(body)) as file:
            plain = file.read(MAX_BODY_BYTES + 1)
    except (OSError, EOFError, zlib.error) as error:
        raise HTTPException(400, f"The body is not valid gzip: {error}. Nothing was stored.") from None
    _check_size(plain)
    return plain


def _check_size(body: bytes | bytearray) -> None:
    if len(body) > MAX_BODY_BYTES:
        raise HTTPException(413, f"The body is over {MAX_BODY_BYTES:,} bytes. Nothing was stored.")


def _unsupported(why: str) -> HTTPException:
    return HTTPException(415, f"{why} Nothing was stored.", {"Accept-Encoding": "gzip"})
