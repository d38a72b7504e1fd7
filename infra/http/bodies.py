"""Reading a request's body piece by piece, within the limit on its size, and undoing its content coding."""

import asyncio
import re
import zlib
from collections.abc import AsyncGenerator, Iterator

from fastapi import HTTPException, Request
from starlette.requests import ClientDisconnect

from fedgauge.infra.http.limits import MAX_BODY_BYTES

# How gzip, zlib, Zstandard, xz, LZ4, zip and bzip2 data begin. No line of JSON does.
_COMPRESSED = re.compile(rb"\x1f\x8b|x[\x01\x9c\xda]|\(\xb5/\xfd|\xfd7zXZ|\x04\"M\x18|PK\x03\x04|BZh[1-9]1AY&SY")
_GZIP_FORMAT = 16 + zlib.MAX_WBITS
_PIECE_BYTES = 262_144
_MAX_GZIP_MEMBERS = 10_000


async def body_pieces(request: Request) -> AsyncGenerator[tuple[bytes, int]]:
    """The body as it arrives, decompressed if it is declared as gzip. Raises HTTPException.

    With each piece comes the body's size so far: the greater of those before and after decompression.
    """
    if (declared := request.headers.get("content-length", "")).isdecimal():
        _check_size(int(declared))
    gzip = _Gunzip() if _is_gzip(request) else None
    received = plain = 0
    try:
        async for sent in request.stream():
            received += len(sent)
            for piece in gzip.pieces(sent) if gzip else [sent]:
                plain += len(piece)
                _check_size(size := max(received, plain))
                yield piece, size
                if gzip:
                    await asyncio.sleep(0)  # a few bytes can unpack to megabytes, and other requests must get a turn
    except ClientDisconnect:
        raise HTTPException(400, "The body was cut off. Nothing was stored.") from None
    if gzip and gzip.is_cut_off:
        raise _not_gzip("it ends too soon")


def check_is_plain(beginning: bytes | bytearray) -> None:
    """Raise HTTPException if a body that begins so is still compressed."""
    if _COMPRESSED.match(beginning):
        raise _unsupported("The body is compressed. Send it plain, or compressed once with `Content-Encoding: gzip`.")


class _Gunzip:
    """Decompresses gzip data that come in pieces. They may be several members, and padded with zeros."""

    def __init__(self) -> None:
        self._member = zlib.decompressobj(_GZIP_FORMAT)
        self._members = 0
        self.is_cut_off = False

    def pieces(self, data: bytes) -> Iterator[bytes]:
        """What the next data unpack to, a bounded piece at a time."""
        while data or self.is_cut_off:
            if self._member.eof:
                if not (data := data.lstrip(b"\0")):
                    yield b""
                    return
                self._member = zlib.decompressobj(_GZIP_FORMAT)
            try:
                piece = self._member.decompress(data, _PIECE_BYTES)
            except zlib.error as error:
                raise _not_gzip(str(error)) from None
            self._members += self._member.eof
            if self._members > _MAX_GZIP_MEMBERS:
                raise too_large(f"The body has over {_MAX_GZIP_MEMBERS:,} gzip members.")
            self.is_cut_off = not self._member.eof
            data = self._member.unconsumed_tail if self.is_cut_off else self._member.unused_data
            yield piece
            if not data and len(piece) < _PIECE_BYTES:
                return


def too_large(why: str) -> HTTPException:
    """The refusal of a body that is past a limit of size."""
    return HTTPException(413, f"{why} Nothing was stored.")


def _is_gzip(request: Request) -> bool:
    declared = ",".join(request.headers.getlist("content-encoding")).lower().replace(",", " ").split()
    codings = [coding for coding in declared if coding != "identity"]
    if codings not in ([], ["gzip"], ["x-gzip"]):
        raise _unsupported("The only Content-Encoding that is accepted is gzip.")
    return bool(codings)


def _check_size(size: int) -> None:
    if size > MAX_BODY_BYTES:
        raise too_large(f"The body is over {MAX_BODY_BYTES:,} bytes.")


def _not_gzip(why: str) -> HTTPException:
    return HTTPException(400, f"The body is not valid gzip: {why}. Nothing was stored.")


def _unsupported(why: str) -> HTTPException:
    return HTTPException(415, f"{why} Nothing was stored.", {"Accept-Encoding": "gzip"})
