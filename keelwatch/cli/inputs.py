"""Reads the text that a command is given in a file, or on standard input."""

from typing import BinaryIO

from keelwatch.errors import BadInputError
from keelwatch.limits import MIB


def read_text(file: BinaryIO, what: str, *, mebibytes: int) -> str:
    data = file.read(mebibytes * MIB + 1)
    if len(data) > mebibytes * MIB:
        raise BadInputError(f"{what} is over {mebibytes} MiB")
    try:
        text = data.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise BadInputError(f"{what} is not UTF-8 text, at byte {error.start:,}; save it as UTF-8") from None
    # UTF-16 with no byte order mark is valid UTF-8, in which nothing would be found.
    if "\0" in text:
        raise BadInputError(f"{what} is not UTF-8 text: it holds NUL bytes, as UTF-16 does; save it as UTF-8")
    return text
