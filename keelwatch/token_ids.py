"""Turns a text into a model's token ids, on tokenizers 0.x or 1.x."""

import re
from collections.abc import Callable
from functools import partial
from itertools import groupby
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from keelwatch.records.plain import encodable
from keelwatch.text_caches import on_erasure

TokenIds = NDArray[np.int64]

_NONE: TokenIds = np.zeros(0, np.int64)
_CACHED_WORDS, _CACHED_TOKENS, _CACHED_CHARS = 100_000, 3, 24
_PLAIN = bytes(range(ord(" "), ord("~") + 1)) + b"\t\n\r"


class ModelTokenizer:
    """A tokenizer.json without its padding and truncation.

    BERT's normalizer takes most of such a tokenizer's time, and at most lowers the case of plain ASCII. So those
    lines of a text go around it. The ids are the same, since none of BERT's tokens spans a space.
    """

    def __init__(self, path: Path) -> None:
        from tokenizers import Tokenizer

        loaded: Any = Tokenizer.from_file(str(path))
        is_newer = hasattr(loaded, "compile")
        ready, read = (_ready_1x, _read_1x) if is_newer else (_ready_0x, _read_0x)
        whole = ready(loaded)
        self._frame: list[int] = whole.encode("").ids
        self._ids = partial(read, whole)
        self._plain_ids: Callable[[str], TokenIds] | None = None
        added = [
            each.content for each in (whole.added_tokens if is_newer else whole.get_added_tokens_decoder()).values()
        ]
        kinds = (type(loaded.normalizer).__name__, type(loaded.pre_tokenizer).__name__)
        if kinds == ("BertNormalizer", "BertPreTokenizer") and all(re.fullmatch("[!-~]+", each) for each in added):
            self._lowers: bool = loaded.normalizer.lowercase
            self._added = re.compile("|".join(map(re.escape, added)) or "(?!)", re.IGNORECASE)
            bare: Any = Tokenizer.from_file(str(path))
            bare.normalizer = None
            bare_ids = partial(read, ready(bare))
            self._plain_ids = bare_ids if is_newer else _WordCache(bare_ids).ids

    def ids(self, text: str) -> TokenIds:
        if not text.strip():
            return _NONE
        if not self._plain_ids:
            return self._ids(encodable(text))
        if self._is_plain(text):
            return self._plain_ids(text.lower() if self._lowers else text)
        runs = groupby(filter(None, text.split("\n")), self._is_plain)
        return np.concatenate(
            [self.ids(" ".join(lines)) if plain else self._ids(encodable("\n".join(lines))) for plain, lines in runs]
        )

    def framed(self, ids: list[int]) -> list[int]:
        """The ids between the model's own start and end tokens."""
        return self._frame[:-1] + ids + self._frame[-1:]

    def _is_plain(self, text: str) -> bool:
        return text.isascii() and not text.encode().translate(None, _PLAIN) and not self._added.search(text)


class _WordCache(dict[str, bytes]):
    """The ids of short words, for tokenizers 0.x, which sentence-transformers requires and is far slower than 1.x."""

    def __init__(self, ids: Callable[[str], TokenIds]) -> None:
        self._ids = ids
        on_erasure(self.clear)

    def ids(self, text: str) -> TokenIds:
        words = text.replace(", ", " , ").replace(". ", " . ").replace(": ", " : ").split()
        return np.frombuffer(b"".join(map(self.__getitem__, words)), np.int64)

    def __missing__(self, word: str) -> bytes:
        ids = self._ids(word)
        if len(self) >= _CACHED_WORDS:
            self.clear()
        # A word of many tokens is rare, and may be a person's name or address.
        if len(ids) <= _CACHED_TOKENS and len(word) <= _CACHED_CHARS:
            self[word] = ids.tobytes()
        return ids.tobytes()


def _ready_1x(loaded: Any) -> Any:
    loaded.padding = loaded.truncation = None
    return loaded.compile()


def _ready_0x(loaded: Any) -> Any:
    loaded.no_padding()
    loaded.no_truncation()
    return loaded


def _read_1x(tokenizer: Any, text: str) -> TokenIds:
    return np.asarray(np.from_dlpack(tokenizer.encode(text, add_special_tokens=False).ids_dlpack), np.int64)


def _read_0x(tokenizer: Any, text: str) -> TokenIds:
    return np.array(tokenizer.encode(text, add_special_tokens=False).ids, np.int64)
