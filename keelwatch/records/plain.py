"""Turns any value into JSON that every store downstream accepts."""

import base64
import hashlib
import json
import math
import os
import re
import time
from collections.abc import Callable, Mapping
from datetime import date
from typing import Any

from keelwatch import limits
from keelwatch.errors import BadInputError
from keelwatch.records import marks

_MEDIA = re.compile(
    r"data:(?P<type>[\w.+-]{1,40}/[\w.+-]{1,72})?(?:;[\w=-]{1,40}){0,3};base64,(?P<data>[A-Za-z0-9+/]{256,}+={0,2})"
    rf"|(?<![A-Za-z0-9+/])(?P<bare>[A-Za-z0-9+/]{{{limits.MEDIA_CHARS},}}+={{0,2}})",
    re.ASCII,
)
_CANONICAL = json.JSONEncoder(sort_keys=True, ensure_ascii=False, separators=(",", ":"))
_ASCII_SPACES = bytes(code for code in range(128) if chr(code).isspace())
_MEDIA_FIELDS = ("data", "b64_json", "file_data")
_LAST_WORD_REVERSED = re.compile(r"[!-~]{0,4096}+(?:[ \xa0][0-9]{1,6}+){0,4}")


def plain(value: object, mask: Callable[[Any], Any] | None = None) -> Any:
    """A copy made of JSON's types alone. Applying it twice changes nothing more.

    `mask` sees each text whole, before it is cut, so no secret is cut into a piece that it would miss.
    """
    return _copy(value, 0, plain_text) if mask is None else shortened(mask(uncut(value)))


def uncut(value: object) -> Any:
    """Like `plain`, but long texts stay whole."""
    return _copy(value, 0, _whole_text)


def plain_text(text: str) -> str:
    """The text without lone surrogates, which fail a whole insert, or media; and cut if it is too long."""
    return _cut(_whole_text(text))


def encodable(text: str) -> str:
    """The text with a question mark for each lone surrogate, which tokenizers and HTTP clients reject."""
    return text if text.isascii() else text.encode(errors="replace").decode()


def squeezed(text: str) -> str:
    """Without any white space."""
    # Bytes drop the common kinds three times as fast as a split into words does.
    rest = text.encode(errors="surrogatepass").translate(None, _ASCII_SPACES).decode(errors="surrogatepass")
    return rest if rest.isascii() else "".join(rest.split())


def is_model(value: object) -> bool:
    """Whether it is a pydantic model. Importing pydantic would double the time that the hook takes to start."""
    return hasattr(type(value), "__pydantic_fields__") and hasattr(value, "model_dump")


def _copy(value: Any, depth: int, text: Callable[[str], str]) -> Any:
    if isinstance(value, str):
        return text(value)
    if value is None or isinstance(value, bool):
        return value
    if isinstance(value, int):
        # ClickHouse's JSON functions give up on a whole document that holds a wider integer.
        return value if -(2**63) <= value < 2**64 else _printed(value)
    if isinstance(value, float):
        return value if math.isfinite(value) else str(value)
    if depth >= limits.NESTING:
        raise BadInputError(f"nested more than {limits.NESTING} levels deep")
    if isinstance(value, Mapping):
        return {text(_printed(key)): _copy(_field(key, item), depth + 1, text) for key, item in value.items()}
    if isinstance(value, list | tuple | set | frozenset):
        return [_copy(item, depth + 1, text) for item in value]
    if is_model(value):
        return _copy(value.model_dump(), depth, text)
    if isinstance(value, bytes | bytearray):
        return _described(value)
    return value.isoformat() if isinstance(value, date) else text(_printed(value))


def _printed(value: object) -> str:
    try:
        return str(value)
    except Exception:
        return marks.unreadable(value)


def _field(name: object, value: object) -> object:
    """Under these names base64 is media, however uniform it is."""
    if name in _MEDIA_FIELDS and isinstance(value, str) and (found := _MEDIA.fullmatch(value)):
        return _decoded(found)
    return value


def _whole_text(text: str) -> str:
    if not text.isascii():
        text = text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
    if len(text) >= limits.MEDIA_CHARS or ";base64," in text:
        # A model that repeats one letter, or prints hex, has written text.
        return _MEDIA.sub(lambda found: _decoded(found) if found["data"] or _is_varied(found[0]) else found[0], text)
    return text


def _is_varied(run: str) -> bool:
    return len(set(run[: limits.MEDIA_CHARS])) > 40


def _decoded(found: re.Match[str]) -> str:
    data = (found["data"] or found["bare"]).rstrip("=")
    # One character more than a multiple of four holds no whole byte.
    return _described(base64.b64decode(data[: len(data) - (len(data) % 4 == 1)] + "=="), found["type"])


def _described(data: bytes | bytearray, media_type: str | None = None) -> str:
    of_type = f" of {media_type}" if media_type else ""
    return f"[{len(data)} bytes{of_type}, sha256 {hashlib.sha256(data).hexdigest()}]"


def shortened(value: Any) -> Any:
    """A JSON value with its long texts cut and marked."""
    if isinstance(value, str):
        return _cut(value)
    if isinstance(value, dict):
        return {_cut(key): shortened(item) for key, item in value.items()}
    return [shortened(item) for item in value] if isinstance(value, list) else value


def _cut(text: str) -> str:
    if len(text) <= limits.TEXT_CHARS:
        return text
    mark = f"\n[cut from {len(text)} characters, sha256 {hashlib.sha256(text.encode()).hexdigest()}]"
    return without_last_word(text[: limits.TEXT_CHARS - len(mark)]) + mark


def without_last_word(kept: str) -> str:
    """For a text that was cut. Its end may be the start of a secret, which whoever masks later could not recognise."""
    last_word = _LAST_WORD_REVERSED.match(kept[::-1])
    return kept[: len(kept) - (last_word.end() if last_word else 0)]


def parse_json(text: str | bytes) -> Any:
    if has_too_many_values(text):
        raise BadInputError(f"more than {limits.JSON_VALUES:,} commas and brackets")
    try:
        return json.loads(text)
    except json.JSONDecodeError as error:
        cause = f"not valid JSON: {error.msg.removesuffix(' at')} (character {error.pos + 1})"
        raise BadInputError(cause if text.strip() else "empty, where JSON was expected") from None
    except UnicodeDecodeError as error:
        raise BadInputError(f"not UTF-8 text (byte {error.start + 1})") from None
    except RecursionError:
        raise BadInputError(f"nested more than {limits.NESTING} levels deep") from None
    except ValueError:
        raise BadInputError("a number has too many digits") from None


def has_too_many_values(text: str | bytes) -> bool:
    """Counted without parsing, so commas and brackets in strings count too."""
    if len(text) <= limits.JSON_VALUES:
        return False
    counts = map(text.count, ",[{") if isinstance(text, str) else map(text.count, b",[{")
    return sum(counts) > limits.JSON_VALUES


def canonical(value: object) -> str:
    """The same text for the same JSON value, however it was spaced and ordered."""
    return _CANONICAL.encode(value)


def new_event_id() -> str:
    """It begins with the time, so the seal stage looks for an earlier copy among the agent's latest rows alone."""
    return f"{time.time_ns() // 1_000_000:012x}{os.urandom(10).hex()}"
