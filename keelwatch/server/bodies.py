"""Unpacks the body of a request with events, and refuses one that would cost far more than it took to send."""

import gzip
import io
import zlib

from fastapi import HTTPException, Request

from keelwatch import limits
from keelwatch.errors import BadInputError


def unpacked(sent: bytes, request: Request) -> bytes:
    body = start_of(sent, request, limits.BODY_BYTES + 1)
    if len(body) > limits.BODY_BYTES:
        raise HTTPException(413, f"a request may have {limits.BODY_BYTES // limits.MIB} MiB at most, once decompressed")
    return body


def start_of(sent: bytes, request: Request, size: int) -> bytes:
    """Up to so many bytes of the body, decompressed."""
    encoding = request.headers.get("content-encoding", "").strip().lower()
    if encoding in ("", "identity"):
        return sent[:size]
    if encoding not in ("gzip", "x-gzip", "deflate"):
        raise HTTPException(415, "the Content-Encoding must be gzip or deflate, or absent")
    try:
        if encoding != "deflate":
            # In pieces, since a read sets aside all that it is asked for.
            packed, start = gzip.GzipFile(fileobj=io.BytesIO(sent)), io.BytesIO()
            while piece := packed.read(min(size - start.tell(), limits.MIB)):
                start.write(piece)
            return start.getvalue()
        inflating = zlib.decompressobj()
        body = inflating.decompress(sent, size)
        if not inflating.eof and len(body) < size:
            raise EOFError
    except (OSError, EOFError, zlib.error):
        raise BadInputError(f"the body is not whole, valid {encoding}, which its Content-Encoding says it is") from None
    return body


def most_values(sent: bytes) -> int:
    """Only a compressed body can have more values than bytes."""
    return min(limits.PACKED_VALUES + limits.VALUES_A_BYTE * len(sent), limits.JSON_VALUES)


def check_json(body: bytes, sent: bytes) -> None:
    """Counted without parsing, so commas and brackets in strings count too."""
    if len(body) > (most := most_values(sent)) and sum(map(body.count, b",[{")) > most:
        advice = "; send it uncompressed, or in parts" * (most < limits.JSON_VALUES)
        raise HTTPException(413, f"a request of this size may have {most:,} commas and brackets at most{advice}")
