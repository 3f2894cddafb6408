"""Turns any value into JSON that every store downstream accepts."""

import hashlib
import json
import math
from collections.abc import Mapping
from datetime import date
from typing import Any

from pydantic import BaseModel

from keelwatch import limits
from keelwatch.errors import BadInputError


def plain(value: object, depth: int = 0) -> Any:
    """A copy made of JSON's types alone. Applying it twice changes nothing more."""
    if isinstance(value, str):
        return plain_text(value)
    if value is None or isinstance(value, bool):
        return value
    if isinstance(value, int):
        # ClickHouse's JSON functions give up on a whole document that holds a wider integer.
        return value if -(2**63) <= value < 2**64 else str(value)
    if isinstance(value, float):
        return value if math.isfinite(value) else str(value)
    if depth >= limits.NESTING:
        raise BadInputError(f"nested more than {limits.NESTING} levels deep")
    if isinstance(value, Mapping):
        return {plain_text(str(key)): plain(item, depth + 1) for key, item in value.items()}
    if isinstance(value, list | tuple | set | frozenset):
        return [plain(item, depth + 1) for item in value]
    if isinstance(value, BaseModel):
        return plain(value.model_dump(), depth)
    if isinstance(value, bytes | bytearray):
        return f"[{len(value)} bytes, sha256 {hashlib.sha256(value).hexdigest()}]"
    return value.isoformat() if isinstance(value, date) else plain_text(str(value))


def plain_text(text: str) -> str:
    """The text without lone surrogates, which fail a whole insert, and cut if it is too long."""
    if not text.isascii():
        text = text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
    if len(text) <= limits.TEXT_CHARS:
        return text
    mark = f"\n[cut from {len(text)} characters, sha256 {hashlib.sha256(text.encode()).hexdigest()}]"
    return text[: limits.TEXT_CHARS - len(mark)] + mark


def parse_json(text: str | bytes) -> Any:
    try:
        return json.loads(text)
    except json.JSONDecodeError as error:
        raise BadInputError(f"not valid JSON: {error.msg} (character {error.pos + 1})") from None
    except UnicodeDecodeError as error:
        raise BadInputError(f"not UTF-8 text (byte {error.start + 1})") from None
    except RecursionError:
        raise BadInputError(f"nested more than {limits.NESTING} levels deep") from None
    except ValueError:
        raise BadInputError("a number has too many digits") from None


def canonical(value: object) -> str:
    """The same text for the same JSON value, however it was spaced and ordered."""
    return json.dumps(value, sort_keys=True, ensure_ascii=False, separators=(",", ":"))
