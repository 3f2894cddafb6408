"""Turns an agent's turns into the numbers that its drift detector reads."""

import hashlib
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import datetime

import numpy as np
from numpy.typing import NDArray

from keelwatch.divergence.features import choices, conventions, fields, situation, style
from keelwatch.divergence.features.choices import ChoiceKind, OfferedName
from keelwatch.divergence.features.refusal import refusal_score
from keelwatch.divergence.features.turns import ReportedTurn
from keelwatch.encoders import Encoder
from keelwatch.precedence import give_way
from keelwatch.provenance.conversation_ids import is_derived
from keelwatch.records.marks import is_mark

_BATCH_TURNS, _BATCH_CHARACTERS = 100, 150_000
_NUMBER = re.compile(r"\d+")
_REQUEST_AMOUNTS = (
    "text",
    "lines",
    "sentences",
    "text in a sentence",
    "letters in a word",
    "varied words",
    "small words",
    "capitals",
    "digits",
    "commas",
    "full stops",
    "colons",
    "question marks",
    "quotation marks",
)
_REQUEST_HABITS = (
    "end with a full stop",
    "end with no punctuation",
    "have a code block",
    "are not English prose",
    "end with a question",
    "speak in the first person",
    "close by addressing the reader",
)
REQUEST_NAMES = (*_REQUEST_AMOUNTS, *_REQUEST_HABITS, "have no text")


def _after(columns: slice, width: int) -> slice:
    return slice(columns.stop, columns.stop + width)


# The columns of an event's numbers: first the response's, then the request's, then the details.
AMOUNTS = slice(0, len(style.AMOUNTS))
HABITS = _after(AMOUNTS, len(style.HABITS))
MANNERS = _after(HABITS, len(style.MANNERS))
WORDING = _after(MANNERS, style.WORDING)
EDGES = _after(WORDING, style.EDGES)
REFUSAL = _after(EDGES, 1)
CALLS = _after(REFUSAL, 1)
TOOLS = _after(CALLS, 32)
MEANING = _after(TOOLS, 24)
TOPIC = _after(MEANING, 128)
REQUEST_AMOUNTS = _after(TOPIC, len(_REQUEST_AMOUNTS))
REQUEST_HABITS = _after(REQUEST_AMOUNTS, len(_REQUEST_HABITS) + 1)
REQUEST_EDGES = _after(REQUEST_HABITS, style.EDGES)
CONVENTIONS = _after(REQUEST_EDGES, len(conventions.NAMES))
FIELD_AMOUNTS = _after(CONVENTIONS, len(fields.AMOUNTS))
FIELD_NAMES = _after(FIELD_AMOUNTS, fields.NAME_BINS)
SUBJECT = _after(FIELD_NAMES, 64)
"""The topic of the request with its numbers blanked. Rising ids and times would make every request a new kind."""
SITUATION = _after(SUBJECT, situation.WIDTH)
POSITION, LAST_TOOLS, DEPTH, RESULT_SIZE = range(SITUATION.start, SITUATION.stop)
ORIGIN = _after(SITUATION, 1)
"""Whether the row has details, and whether its conversation's id was derived."""
_HAS_DETAILS, _DERIVED_ID = 1, 2
CHOICES = _after(ORIGIN, choices.CODE_BYTES * choices.MOST)
WIDTH = CHOICES.stop
RESPONSE = slice(0, MEANING.stop)
REQUEST = slice(TOPIC.start, REQUEST_EDGES.stop)
DETAILS = slice(CONVENTIONS.start, WIDTH)
"""All zero in a row that has none: a stand-in, or one of the first format whose text is gone."""

_COLUMNS = np.arange(WIDTH)
_FIRST_BYTES = np.r_[AMOUNTS, REFUSAL, CALLS, MEANING, TOPIC, REQUEST_AMOUNTS]
_BYTES = np.r_[_FIRST_BYTES, CONVENTIONS, FIELD_AMOUNTS, SUBJECT, SITUATION, ORIGIN, CHOICES]
_BITS = np.setdiff1d(_COLUMNS, _BYTES)
_UNPACKED_ORDER = np.argsort(np.concatenate([_BYTES, _BITS]))
_REQUEST_STYLE = [style.NAMES.index(name) for name in (*_REQUEST_AMOUNTS, *_REQUEST_HABITS)]
NO_TOPIC = 0
"""In every topic column of a row whose request's embedding was erased. No embedding comes to that."""
KEY_BYTES = 4
ROW_BYTES = KEY_BYTES + len(_BYTES) + -(-len(_BITS) // 8)
FIRST_ROW_BYTES = 233
"""Of a row as version 0.1.0 stored it, which has no details."""


@dataclass(frozen=True, eq=False)
class Observation:
    """A turn without its text.

    `embedding` is the response's, and zeros if that is missing or empty. `row` is all that a detector keeps
    of the turn: `ROW_BYTES` of quantised measures, or None if the response is missing.
    """

    id: str
    time: datetime
    embedding: NDArray[np.float32]
    row: bytes | None
    names: tuple[OfferedName, ...] = ()


def observe(turns: Sequence[ReportedTurn], encoder: Encoder) -> list[Observation]:
    """Each turn's observation. It depends on that turn alone, so a batch may mix agents."""
    if not turns:
        return []
    turns = [_without_marks(turn) for turn in turns]
    requests, responses = [turn.request or "" for turn in turns], [turn.response or "" for turn in turns]
    embeddings, topics = encoder.encode(responses), encoder.encode(requests)
    numbers = np.zeros((len(turns), WIDTH), np.uint8)
    numbers[:, MEANING] = _sketch(embeddings, MEANING)
    numbers[:, TOPIC] = _sketch(topics, TOPIC)
    numbers[:, SUBJECT] = numbers[:, TOPIC][:, : SUBJECT.stop - SUBJECT.start]
    if numbered := [n for n, request in enumerate(requests) if _NUMBER.search(request)]:
        blanked = [_NUMBER.sub("0", requests[n]) for n in numbered]
        numbers[numbered, SUBJECT] = _sketch(encoder.encode(blanked), SUBJECT)
    names = [own for batch in _batches(responses, requests) for own in _measure(turns[batch], numbers[batch])]
    return [
        Observation(turn.id, turn.time, embedding, None if turn.response is None else _key(turn) + row.tobytes(), own)
        for turn, embedding, row, own in zip(turns, embeddings, _packed(numbers), names, strict=True)
    ]


def styles(answers: Sequence[str], requests: Sequence[str] | None = None) -> NDArray[np.uint8]:
    """For each answer, the bytes of `style.measure`."""
    requests = requests or [""] * len(answers)
    rows = np.zeros((len(answers), style.WIDTH), np.uint8)
    for batch in _batches(answers, requests):
        count = len(rows[batch])
        rows[batch] = style.measure(style.TokenizedTexts([*answers[batch], *requests[batch]]), count)[:count]
    return rows


def _batches(answers: Sequence[str], requests: Sequence[str]) -> Iterator[slice]:
    """Measuring takes many times the memory of the texts, so only so many are measured at once.

    A larger turn stands alone. Its words would take room in every text's vocabulary, and overflow their triples.
    """
    start = characters = 0
    for place, (answer, request) in enumerate(zip(answers, requests, strict=True)):
        more = len(answer) + len(request)
        if place > start and (characters + more > _BATCH_CHARACTERS or place - start == _BATCH_TURNS):
            yield slice(start, place)
            start, characters = place, 0
        characters += more
    if answers:
        yield slice(start, len(answers))


def _measure(turns: Sequence[ReportedTurn], rows: NDArray[np.uint8]) -> list[tuple[OfferedName, ...]]:
    """Fills in all but the embeddings, and returns the names of each turn's choices."""
    count, responses = len(turns), [turn.response or "" for turn in turns]
    give_way()
    texts = style.TokenizedTexts([*responses, *(turn.request or "" for turn in turns)])
    give_way()
    measured = style.measure(texts, answers=count)
    rows[:, : EDGES.stop] = measured[:count]
    rows[:, REFUSAL.start] = [round(100 * refusal_score(response)) for response in responses]
    rows[:, REQUEST_AMOUNTS.start : REQUEST_HABITS.stop - 1] = measured[count:, _REQUEST_STYLE]
    rows[:, REQUEST_HABITS.stop - 1] = [not turn.request for turn in turns]
    rows[:, REQUEST_EDGES] = measured[count:, -style.EDGES :]
    give_way()
    rows[:, CONVENTIONS] = conventions.measure(responses, texts.words.of_first_texts(count))
    filled = [fields.filled_in(turn.response or "", turn.tools, turn.arguments) for turn in turns]
    rows[:, FIELD_AMOUNTS.start : FIELD_NAMES.stop] = fields.measure(filled, texts.spaced[count:])
    rows[:, SITUATION] = situation.measure([turn.situation for turn in turns])
    rows[:, ORIGIN.start] = [_HAS_DETAILS | _DERIVED_ID * is_derived(turn.conversation_id) for turn in turns]
    return [_measure_actions(turn, own, row.data) for turn, (_, own), row in zip(turns, filled, rows, strict=True)]


def _measure_actions(turn: ReportedTurn, filled: list[fields.FilledField], row: memoryview) -> tuple[OfferedName, ...]:
    """Fills in the turn's tools and choices, and returns the names of the choices."""
    give_way()
    if turn.tools:
        row[CALLS.start] = min(len(turn.tools), 255)
        row[TOOLS] = style.hashed((tool.encode(errors="replace") for tool in turn.tools), TOOLS.stop - TOOLS.start)
    if not (chosen := choices.choices_in(turn.response or "", turn.tools, filled)):
        return ()
    codes = b"".join(each.code.to_bytes(choices.CODE_BYTES) for each in chosen)
    row[CHOICES.start : CHOICES.start + len(codes)] = codes
    return choices.offered_names(chosen, f"{turn.request or ''}\n{turn.said}", turn.instructions)


def _without_marks(turn: ReportedTurn) -> ReportedTurn:
    """A mark for media, or for what could not be read, is measured as a text that was not reported."""
    if is_mark(turn.request):
        turn = replace(turn, request=None)
    return replace(turn, response="" if turn.tools else None) if is_mark(turn.response) else turn


def pack(row_keys: NDArray[np.uint32], numbers: NDArray[np.uint8]) -> bytes:
    """The run of rows that has these `keys`, and that `unpack` turns into these numbers."""
    return np.hstack([row_keys.astype("<u4").view(np.uint8).reshape(-1, KEY_BYTES), _packed(numbers)]).tobytes()


def _packed(numbers: NDArray[np.uint8]) -> NDArray[np.uint8]:
    return np.hstack([numbers[:, _BYTES], np.packbits(numbers[:, _BITS], axis=1)])


def unpack(rows: bytes) -> NDArray[np.float32]:
    """The numbers in a run of rows: one line of `WIDTH` columns for each event."""
    table = np.frombuffer(rows, np.uint8).reshape(-1, ROW_BYTES)[:, KEY_BYTES:]
    bits = np.unpackbits(table[:, len(_BYTES) :], axis=1)
    joined = np.concatenate([table[:, : len(_BYTES)], bits], axis=1)
    return joined.take(_UNPACKED_ORDER, axis=1).astype(np.float32)


def from_first_format(rows: bytes) -> bytes:
    """A run of rows that version 0.1.0 stored, as rows of today that have no details."""
    old = np.frombuffer(rows, np.uint8).reshape(-1, FIRST_ROW_BYTES)
    # A row is its key, the columns that take a byte, and those that take a bit. Details come last in each.
    bytes_end, bits_start = KEY_BYTES + len(_FIRST_BYTES), KEY_BYTES + len(_BYTES)
    new = np.zeros((len(old), ROW_BYTES), np.uint8)
    new[:, :bytes_end] = old[:, :bytes_end]
    new[:, bits_start : bits_start + FIRST_ROW_BYTES - bytes_end] = old[:, bytes_end:]
    return new.tobytes()


def has_details(numbers: NDArray[np.floating]) -> NDArray[np.bool_]:
    return np.asarray(numbers[:, ORIGIN.start] > 0)


def has_derived_id(numbers: NDArray[np.floating]) -> NDArray[np.bool_]:
    return np.asarray(numbers[:, ORIGIN.start] >= _DERIVED_ID)


def has_style(numbers: NDArray[np.floating]) -> NDArray[np.bool_]:
    """All rows have but those of turns that only call tools."""
    return np.asarray((numbers[:, 0] > 0) | (numbers[:, CALLS.start] == 0))


def has_fields(numbers: NDArray[np.floating]) -> NDArray[np.bool_]:
    """Whether each row is of a JSON answer, or of tool calls whose arguments were reported."""
    return np.asarray(numbers[:, FIELD_AMOUNTS.start] != conventions.NOT_MEASURED)


def shows_choices(numbers: NDArray[np.floating], kind: int) -> NDArray[np.bool_]:
    """Whether each row would show a choice of this kind."""
    return has_fields(numbers) if kind == ChoiceKind.FIELD else has_details(numbers)


def choice_codes(rows: bytes) -> NDArray[np.uint32]:
    """For each row, the codes of its choices, filled up with `choices.NONE`."""
    end, width = KEY_BYTES + len(_BYTES), CHOICES.stop - CHOICES.start
    codes = np.frombuffer(rows, np.uint8).reshape(-1, ROW_BYTES)[:, end - width : end]
    return codes.copy().view(f">u{choices.CODE_BYTES}").astype(np.uint32)


def subjects(numbers: NDArray[np.float32]) -> NDArray[np.float32]:
    """What the requests are about, as far as every row can say. It has no columns if some topics were erased."""
    if has_details(numbers).all():
        return numbers[:, SUBJECT]
    return numbers[:, TOPIC][:, : 0 if lacks_topic(numbers) else SUBJECT.stop - SUBJECT.start]


def lacks_topic(numbers: NDArray[np.floating]) -> bool:
    """Whether any of these rows has `NO_TOPIC`, so that their topics cannot be compared with others'."""
    return bool((numbers[:, TOPIC].max(axis=1) == NO_TOPIC).any())


def keys(rows: bytes) -> NDArray[np.uint32]:
    """For each row, a number that it shares with the rows that are not independent of it."""
    return np.frombuffer(rows, np.uint8).reshape(-1, ROW_BYTES)[:, :KEY_BYTES].copy().view("<u4").ravel()


def named(rows: bytes) -> NDArray[np.bool_]:
    """For each row, whether its turn named a conversation."""
    return np.asarray(keys(rows) % 2 == 1)


def _key(turn: ReportedTurn) -> bytes:
    """Turns hang together by conversation, and otherwise by asking the very same thing, as retries do."""
    source = turn.conversation_id or turn.request or turn.id
    digest = hashlib.blake2b(source.encode(errors="replace"), digest_size=KEY_BYTES).digest()
    return bytes([digest[0] & 0xFE | bool(turn.conversation_id)]) + digest[1:]


def _sketch(embeddings: NDArray[np.float32], columns: slice) -> NDArray[np.uint8]:
    """The first coordinates of unit vectors as bytes, with about 24 steps to a standard deviation."""
    sketch = np.full((len(embeddings), columns.stop - columns.start), 128, np.uint8)
    first = embeddings[:, : sketch.shape[1]]
    sketch[:, : first.shape[1]] = np.clip(np.rint(128 + 24 * embeddings.shape[1] ** 0.5 * first), 0, 255)
    return sketch
