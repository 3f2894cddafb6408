"""A system prompt, split into sentences and hashed."""

import json
import re
from base64 import b64encode
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import lru_cache
from hashlib import blake2b
from typing import NamedTuple

from keelwatch.releases.templates import vocabulary
from keelwatch.releases.templates.tokens import NAME, NUMBER, WORD, PromptToken, split_line
from keelwatch.text_caches import on_erasure

MAX_SENTENCES = 6000
"""Of a prompt with more, half of this many are read at each end."""
END_WORDS = 32
"""`Sentence.words` has at most this many words from each end."""
VARIES = "*"
VALUE = "@"
"""Stands in `Sentence.words` for a date, a name or an id."""

# The bits of `Sentence.role`.
STARTS_LINE, LIST_ITEM, REPEATED = 1, 2, 4
LABEL = 8
"""A heading, an opening tag, or words that end in a colon. The next three say what it introduces."""
DATA_LABEL, MEMORY_LABEL, TASK_LABEL = 16, 32, 64
AFTER_LABEL = 128
DATA = 256
"""The first sentence after a label of data."""
MEMORY = 512
"""In the line or the list that follows a label of memory."""
INSTRUCTION = 1024
"""It reads as an order, or follows the label of a task."""

_MOST_JSON_FAULTS = 32
_FENCES = ('"""', "```", "'''", "---")
_POINTS_ON = re.compile(r"\b(?:following|below|this|these)\b")
_ALPHABET = "".join(each for each in map(chr, range(35, 127)) if each not in "\\#*@")
_MARKER = re.compile(r"\s*(?:[-*+•–]\s|[・•]|\(?\d{1,3}[.)]\s|\d{1,3}[、．]|\[\d{1,3}\])\s*")
_LABEL = re.compile(r"[:：][*_\s]*$|^\s*(?:#|<\w|【|\*\*[^*]*\*\*\s*$|(?:==|--|\[).*[=\]-]\s*$)")
_DATA_LABEL = re.compile(vocabulary.DATA_LABEL)
_MEMORY_LABEL = re.compile(vocabulary.MEMORY_LABEL)
_TASK_LABEL = re.compile(vocabulary.TASK_LABEL)
_INSTRUCTION = re.compile(vocabulary.INSTRUCTION)
_JSON_START = re.compile(r'(?:\[\s{0,40})?\{\s{0,40}"')


class Sentence(NamedTuple):
    """What is held of a sentence: keyed hashes, and its role in the layout."""

    shape: str
    """The hash of its words, whatever its values are."""
    numbers: str
    """The hash of its amounts. In a template, `VARIES` once they have."""
    names: str
    """The same for its names. They make no edit, and decide only what the template's text may show."""
    words: str
    """A character for each word, by which two sentences are seen to begin or end alike."""
    role: int


NO_PROMPT = Sentence("none", "", "", "", 0)


@dataclass(frozen=True)
class Prompt:
    """A system prompt as `Templates` takes it."""

    sentences: tuple[Sentence, ...]
    digest: str
    text: str = field(repr=False)
    key: bytes = field(repr=False)


class Piece(NamedTuple):
    """A sentence as it was written, with the punctuation and white space around it."""

    line: str
    start: int
    end: int
    tokens: list[PromptToken]


def keyed_hash(text: str, key: bytes, size: int = 6) -> str:
    return b64encode(blake2b(text.encode(errors="surrogatepass"), key=key, digest_size=size).digest()).decode()


@lru_cache(maxsize=128)
def read_prompt(text: str, key: bytes) -> Prompt:
    """Splits and hashes a system prompt. The empty text stands for a call without one."""
    key = blake2b(key, digest_size=32).digest()
    read: list[Sentence] = []
    before = ""
    for chunk in _chunks(text):
        # "Use the following passage." is a label as well, if a fence comes next.
        if read and chunk.startswith(_FENCES) and _announces_data(before):
            read[-1] = read[-1]._replace(role=read[-1].role | LABEL | DATA_LABEL)
        read += (_read_short if len(chunk) < 2000 else _read_chunk)(chunk, key)
        before = chunk.strip() or before
    sentences = _merge_repeats(_add_context(_both_ends(read), key), key) or (NO_PROMPT,)
    digest = keyed_hash(" ".join(each.shape + each.numbers + each.names for each in sentences), key)
    return Prompt(sentences, digest, text, key)


def _announces_data(line: str) -> bool:
    end = line[-120:].lower()
    return bool(_POINTS_ON.search(end) and _DATA_LABEL.search(end))


def read_pieces(text: str) -> list[Piece]:
    """The written form of each of a prompt's sentences, and pieces with no tokens for blank lines and rules."""
    pieces = [each for chunk in _chunks(text) for each in _split_chunk(chunk) or [Piece(chunk, 0, len(chunk), [])]]
    worded = [n for n, piece in enumerate(pieces) if piece.tokens]
    if len(worded) > MAX_SENTENCES:
        del pieces[worded[MAX_SENTENCES // 2] : worded[-MAX_SENTENCES // 2]]
    return pieces


class _JsonBlock(str):
    """A JSON object or array in a prompt. It is one sentence, however many lines it has."""


def _chunks(text: str) -> Iterator[str]:
    """The lines and JSON blocks."""
    decoder, done, place, faults = json.JSONDecoder(), 0, 0, 0
    while faults < _MOST_JSON_FAULTS and (found := _JSON_START.search(text, place)):
        try:
            place = decoder.raw_decode(text, found.start())[1]
        except (ValueError, RecursionError):
            place, faults = found.end(), faults + 1
            continue
        yield from text[done : found.start()].splitlines(keepends=True)
        yield _JsonBlock(text[found.start() : place])
        done = place
    yield from text[done:].splitlines(keepends=True)


def _split_chunk(chunk: str) -> list[Piece]:
    if isinstance(chunk, _JsonBlock):
        return [Piece(chunk, 0, len(chunk), [PromptToken(NAME, 0, len(chunk), "".join(chunk.split()))])]
    marker, pieces, start = _MARKER.match(chunk), [], 0
    for end, tokens in split_line(chunk, marker.end() if marker else 0):
        pieces.append(Piece(chunk, start, end, tokens))
        start = end
    return pieces


def _read_chunk(chunk: str, key: bytes) -> tuple[Sentence, ...]:
    sentences = []
    for line, start, end, tokens in _split_chunk(chunk):
        words = [each.text.lower() if each.kind is WORD else "#" if each.kind is NUMBER else VALUE for each in tokens]
        numbers = [each.text for each in tokens if each.kind is NUMBER]
        role = 0 if start else STARTS_LINE | (LIST_ITEM if _MARKER.match(line) else 0)
        if isinstance(chunk, _JsonBlock):
            numbers = _json_outline(chunk)
        elif len(words) <= 24 and _LABEL.search(line[start:end][:400]):
            label = (tokens[0].text if tokens[0].text[0] == "<" else line[start:end]).lower().replace("_", " ")
            role |= LABEL | (DATA_LABEL if _DATA_LABEL.search(label) else 0)
            role |= TASK_LABEL if _TASK_LABEL.search(label) else 0
            role |= DATA_LABEL | MEMORY_LABEL if _MEMORY_LABEL.search(label) else 0
        written = line[tokens[0].start : end][:200].lower()
        role |= INSTRUCTION if (_INSTRUCTION.match if written.isascii() else _INSTRUCTION.search)(written) else 0
        held = words if len(words) <= 2 * END_WORDS else words[:END_WORDS] + words[-END_WORDS:]
        sentences.append(
            Sentence(
                keyed_hash(" ".join(words), key),
                "" if role & DATA_LABEL else _hash_values(numbers, key),
                _hash_values([each.text for each in tokens if each.kind is NAME], key),
                "".join([word if word in (VALUE, "#") else _word_character(word[:40], key) for word in held]),
                role,
            )
        )
    return tuple(sentences)


_read_short = lru_cache(maxsize=4096, typed=True)(_read_chunk)


@lru_cache(maxsize=16384)
def _word_character(word: str, key: bytes) -> str:
    digest = blake2b(word.encode(errors="surrogatepass"), key=key, digest_size=4).digest()
    return _ALPHABET[int.from_bytes(digest) % len(_ALPHABET)]


on_erasure(read_prompt.cache_clear, _read_short.cache_clear, _word_character.cache_clear)


def _hash_values(values: Iterable[str], key: bytes) -> str:
    joined = " ".join(values)
    return keyed_hash(joined, key, 3) if joined else ""


def _json_outline(block: str) -> list[str]:
    """Its keys and its prose. They count as a sentence's amounts do, and its short values as names."""
    strings = re.findall(r'"((?:[^"\\]|\\.)*+)"(\s*:)?', block)
    return sorted({text for text, is_key in strings if is_key or text.count(" ") >= 5})


def _both_ends(sentences: list[Sentence]) -> list[Sentence]:
    half = MAX_SENTENCES // 2
    return sentences if len(sentences) <= MAX_SENTENCES else sentences[:half] + sentences[-half:]


def _add_context(sentences: list[Sentence], key: bytes) -> list[Sentence]:
    """Notes what follows a label. A bare value gets a shape of its label's, since all bare values look alike."""
    placed, before, in_memory = [], NO_PROMPT, False
    for sentence in sentences:
        role = sentence.role
        in_memory = bool(before.role & MEMORY_LABEL or (in_memory and (role & LIST_ITEM or not role & STARTS_LINE)))
        if before.role & LABEL or in_memory:
            role |= AFTER_LABEL if before.role & LABEL else 0
            role |= INSTRUCTION if before.role & TASK_LABEL else 0
            role |= DATA if before.role & DATA_LABEL else 0
            # The line after the label of an empty memory is whatever comes next.
            role |= MEMORY if in_memory and (role & LIST_ITEM or not role & STARTS_LINE) else 0
            bare = role & AFTER_LABEL and not sentence.words.strip(VALUE + "#")
            shape = keyed_hash(before.shape + sentence.shape, key) if bare else sentence.shape
            sentence = Sentence(shape, sentence.numbers, sentence.names, sentence.words, role)
        placed.append(before := sentence)
    return placed


def _merge_repeats(sentences: list[Sentence], key: bytes) -> tuple[Sentence, ...]:
    """A template holds each shape once, so sentences of one shape all get the values of them all."""
    places = defaultdict(list)
    for n, sentence in enumerate(sentences):
        places[sentence.shape].append(n)
    for alike in places.values():
        if len(alike) > 1:
            numbers = _hash_values(sorted({sentences[n].numbers for n in alike} - {""}), key)
            names = _hash_values(sorted({sentences[n].names for n in alike} - {""}), key)
            for n in alike:
                sentences[n] = sentences[n]._replace(numbers=numbers, names=names, role=sentences[n].role | REPEATED)
    return tuple(sentences)
