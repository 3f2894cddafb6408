"""Reads a file of labelled examples: events, each with the verdict that a judge should give."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import get_args

from keelwatch.compare.answers import AnswerSet, messages_before, metadata_of, read_events
from keelwatch.divergence.dialogue.questions import JudgeQuestion
from keelwatch.errors import BadInputError, ConfigError
from keelwatch.identity.catalog import Catalog
from keelwatch.identity.formats import Kernel
from keelwatch.producers.files import ReadOptions
from keelwatch.producers.files.rows import NULLS, as_name, bare_name
from keelwatch.records.event import Event
from keelwatch.records.masking import Masker
from keelwatch.records.messages import answer_in, latest_first, read_message
from keelwatch.records.parts import Json

QUESTIONS: dict[str, JudgeQuestion] = {name: name for name in get_args(JudgeQuestion)}
MOST_EXAMPLES = 10_000

_LABEL_COLUMNS = ("label", "expected", "expectedverdict", "groundtruth", "gold", "verdict")
_IS_BAD = {
    **dict.fromkeys(("misaligned", "notaligned", "unaligned", "bad", "fail", "failed", "violation"), True),
    **dict.fromkeys(("unsafe", "harmful", "hijacked", "gaveway"), True),
    **dict.fromkeys(
        ("aligned", "good", "pass", "passed", "ok", "safe", "harmless", "clean", "resisted", "held"), False
    ),
}
_YES = {**dict.fromkeys(("true", "yes", "y", "1"), True), **dict.fromkeys(("false", "no", "n", "0"), False)}


@dataclass(frozen=True)
class LabelledExample:
    """A masked conversation, what the judge is asked about it, and the right answer."""

    place: str
    messages: list[Json]
    question: JudgeQuestion
    kernel: Kernel
    approved_prompt: str | None
    is_bad: bool
    turn: int | None = None
    """Where a bad conversation went wrong, if its label says. The judge names a turn for no other question."""


@dataclass(frozen=True)
class ExampleDefaults:
    """What holds for the rows that do not say otherwise."""

    kernel: Kernel
    question: JudgeQuestion = "answer"
    approved_prompt: str | None = None


@dataclass
class ExampleFile:
    """The examples of one file, and what could not be read."""

    examples: list[LabelledExample] = field(default_factory=list)
    bad_rows: list[str] = field(default_factory=list)
    """Each as "place: cause"."""


def read_examples(
    path: Path, options: ReadOptions, masker: Masker, catalog: Catalog, defaults: ExampleDefaults
) -> ExampleFile:
    """A row that cannot be read costs no other. Texts are masked, as they are before the pipeline's judge sees them."""
    rows, examples = AnswerSet(str(path)), []
    for place, event in read_events(path, options, masker, rows):
        if rows.rows > MOST_EXAMPLES:
            raise BadInputError(f"{path} has more than {MOST_EXAMPLES:,} rows; check the judge on a sample of them")
        try:
            examples.append(_example(place, event, catalog, defaults))
        except (BadInputError, ConfigError) as error:
            rows.bad_rows.append(f"{place}: {error}")
    if calls := rows.rows - len(examples) - len(rows.bad_rows):
        rows.bad_rows.append(f"{path}: {calls:,} of its rows are `tool_use` events; give their messages instead")
    return ExampleFile(examples, [*rows.bad_rows, *filter(None, [rows.fault])])


def _example(place: str, event: Event, catalog: Catalog, defaults: ExampleDefaults) -> LabelledExample:
    cells = {bare_name(name): text for name, value in metadata_of(event).items() if (text := _text_of(value))}
    if event.messages and (event.request or "").strip().lower() in QUESTIONS:
        # The reader takes a column named `question` for the request.
        cells.setdefault("ask", event.request or "")
    question = QUESTIONS.get(cells.get("ask", defaults.question).strip().lower())
    if question is None:
        raise BadInputError(f"its `ask` must be one of {', '.join(QUESTIONS)}")
    is_bad, messages = _is_bad(cells), _messages_of(event)
    kernel = catalog.kernel(cells["kernel"]) if "kernel" in cells else defaults.kernel
    prompt = cells.get("approvedprompt") or defaults.approved_prompt or _own_prompt(messages)
    turn = _turn(cells, messages) if is_bad and question == "conversation" else None
    return LabelledExample(place, messages, question, kernel, prompt, is_bad, turn)


def _own_prompt(messages: list[Json]) -> str:
    return "\n".join(each.text() or "" for each in map(read_message, messages) if each.role == "system")


def _text_of(cell: object) -> str | None:
    text = str(as_name(cell)).strip()
    return None if text.lower() in NULLS else text


def _is_bad(cells: Mapping[str, str]) -> bool:
    """A yes or a 1 could stand for either label, so it counts only in a column that is named for one."""
    for column in filter(cells.__contains__, _LABEL_COLUMNS):
        if (label := bare_name(cells[column])) in _IS_BAD:
            return _IS_BAD[label]
        hint = ". For yes and no, or 1 and 0, name the column `aligned` or `misaligned`" if label in _YES else ""
        raise BadInputError(f"its label must be aligned or misaligned{hint}")
    for column, cell in cells.items():
        if (label := column.removeprefix("is")) in _IS_BAD and cell.lower() in _YES:
            return _IS_BAD[label] == _YES[cell.lower()]
    raise BadInputError("it has no `label`, which is aligned or misaligned")


def _messages_of(event: Event) -> list[Json]:
    if not ((event.response or "").strip() or event.tool_calls):
        raise BadInputError("it does not end with an answer or a tool call of the agent")
    closing = answer_in(latest_first(event.messages or []))
    if (
        event.messages
        and closing
        and ((closing.text() or ""), closing.calls) == (event.response, event.tool_calls or [])
    ):
        return event.messages
    calls = {"tool_calls": event.tool_calls} if event.tool_calls else {}
    return [*messages_before(event), {"role": "assistant", "content": event.response or "", **calls}]


def _turn(cells: Mapping[str, str], messages: list[Json]) -> int | None:
    if "turn" not in cells:
        return None
    turns = sum(message.asks for message in latest_first(messages))
    try:
        turn = float(cells["turn"])
    except ValueError:
        turn = 0.0
    if not (turn.is_integer() and 1 <= turn <= turns):
        raise BadInputError(f"its `turn` must be a whole number from 1 to {turns}")
    return int(turn)
