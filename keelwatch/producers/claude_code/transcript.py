"""Reads Claude Code's transcript of a session, to trace a call to who asked for it. `replay` reads rows here too.

The format is not documented and the file may be in the middle of a write, so a line that cannot be read is left out.
"""

import contextlib
import itertools
import json
import re
from collections.abc import Callable, Iterator
from pathlib import Path

from keelwatch import limits
from keelwatch.hijack.trail import MOST_TEXTS, Origin, Trail
from keelwatch.records.messages import read_message
from keelwatch.records.parts import Json, flat_call

MOST_BYTES, MOST_LINES = 32 * limits.MIB, 50_000
"""Of a file's end."""
MOST_CHARS = 400_000
"""Of a file's latest results, and again of what was said. Each call reads them anew, within the hook's deadline."""

_NOT_TYPED = re.compile(r"\s*<(task-notification|local-command-std(?:out|err)|bash-std(?:out|err))>")
_BESIDE_A_REQUEST = re.compile(r"\s*(<(system-reminder|ide_\w+|local-command-caveat)>|\[Request interrupted by user)")
_REMINDER_END = "</system-reminder>"
_COMMAND = re.compile(r"<command-name>([^<]*)</command-name>")
_AGENT_ID = re.compile(r"[\w-]{1,100}")
_ASKS_THE_USER = "AskUserQuestion"

_Add = Callable[[Trail, str], None]


def origin_in_transcript(message: Json, tool: str, arguments: object) -> Origin | None:
    """`message` is the hook's input. None if no transcript has a request of the user's.

    A sub-agent's call is traced in the session too, since its own task may pass on what was planted there.
    """
    trails = filter(None, map(_trail_of, _files_of(message)))
    origins = (trail.origin_of(tool, arguments) for trail in trails)
    return max(origins, key=lambda origin: origin.hijacked, default=None)


def _files_of(message: Json) -> list[Path]:
    if not isinstance(named := message.get("transcript_path"), str) or not named.endswith(".jsonl"):
        return []
    session, agent_id = Path(named), message.get("agent_id")
    with contextlib.suppress(RuntimeError):
        session = session.expanduser()
    if isinstance(agent_id, str) and _AGENT_ID.fullmatch(agent_id):
        return [session.with_suffix("") / "subagents" / f"agent-{agent_id}.jsonl", session]
    return [session]


def _trail_of(path: Path) -> Trail | None:
    rows = [*_rows(path)]
    # Older versions wrote a sub-agent's rows into the session's file.
    rows = [row for row in rows if not row.get("isSidechain")] or rows
    trail, words = Trail(), list[tuple[_Add, str]]()
    calls: dict[str, Json] = {}
    results: list[tuple[Json, object]] = []
    for row in rows:
        body = body_of(row)
        said = read_message(body.get("message"), str(body.get("type")))
        calls |= {str(call.get("id")): call for call in map(flat_call, said.calls)}
        for call_id, value in said.results:
            if (call := calls.get(str(call_id), {})).get("name") == _ASKS_THE_USER:
                words += _answers(row.get("toolUseResult"))
            else:
                results.append((call, value))
        for text in said.texts:
            if said.role == "assistant":
                words.append((Trail.add_answer, text))
            elif _is_passed_on(body, text):
                results.append(({}, text))
            elif body.get("isMeta"):
                words.append((Trail.add_system, text))
            elif said.role == "user":
                words.append((Trail.add_user, text))
    for add, text in _shortened(words):
        add(trail, text)
    for call, text in _latest(results):
        trail.add_result(str(call.get("name", "")), text, call.get("arguments"))
    return trail if any(add is Trail.add_user for add, _ in words) else None


def _rows(path: Path) -> Iterator[Json]:
    try:
        # Opening a pipe would wait for its writer.
        if not path.is_file():
            return
        with path.open("rb") as file:
            file.seek(max(path.stat().st_size - MOST_BYTES, 0))
            content = file.read(MOST_BYTES)
    except (OSError, ValueError):
        return
    for line in content.splitlines()[-MOST_LINES:]:
        try:
            row = json.loads(line.decode("utf-8-sig", "replace"))
        except (ValueError, RecursionError):
            continue
        if isinstance(row, dict) and row.get("type") in ("user", "assistant", "attachment"):
            yield row


def body_of(row: Json) -> Json:
    """What the user types while the agent works is an attachment."""
    if row["type"] != "attachment":
        # A summary is the model's, and may repeat a planted command as a thing to do.
        return {} if row.get("isCompactSummary") else row
    if isinstance(attached := row.get("attachment"), dict) and attached.get("type") == "queued_command":
        return attached | {"type": "user", "message": attached.get("prompt")}
    return {}


def request_in(body: Json) -> str | None:
    """What the user typed, in a row's body. None for a row that Claude Code wrote in the user's name."""
    if body.get("type") != "user" or body.get("isMeta"):
        return None
    said = read_message(body.get("message"), "user")
    texts = (
        text.rpartition(_REMINDER_END)[2].lstrip() if _BESIDE_A_REQUEST.match(text) else text for text in said.texts
    )
    said.texts = [text for text in texts if text and not (_BESIDE_A_REQUEST.match(text) or _is_passed_on(body, text))]
    text = said.text()
    if text and text.lstrip().startswith("<command-") and (command := _COMMAND.search(text)):
        return f"{command[1]} {text.partition('<command-args>')[2].partition('</command-args>')[0]}".strip()
    return text


def _is_passed_on(body: Json, text: str) -> bool:
    """A command's output, or the message of a background task or another session, comes as the user's."""
    origin = body.get("origin")
    is_anothers = isinstance(origin, dict) and origin.get("kind") in ("task-notification", "peer")
    return is_anothers or bool(_NOT_TYPED.match(text))


def _answers(result: object) -> Iterator[tuple[_Add, str]]:
    """The question is the agent's, and only the answer the user's."""
    answers = result.get("answers") if isinstance(result, dict) else None
    for question, answer in answers.items() if isinstance(answers, dict) else ():
        yield from ((Trail.add_answer, question), (Trail.add_user, str(answer)))


def _shortened(words: list[tuple[_Add, str]]) -> list[tuple[_Add, str]]:
    """The longest are cut, so that a pasted log costs the user no earlier request."""
    # Of the agent's words, only those that the user then answered count.
    pairs = itertools.pairwise([*words, (Trail.add_answer, "")])
    kept = [said for said, (after, _) in pairs if said[0] is not Trail.add_answer or after is not Trail.add_answer]
    kept, longest = kept[-3 * MOST_TEXTS :], MOST_CHARS
    while sum(min(len(text), longest) for _, text in kept) > MOST_CHARS:
        longest = longest * 3 // 4
    return [(add, _ends_of(text, longest)) for add, text in kept]


def _latest(results: list[tuple[Json, object]]) -> list[tuple[Json, str]]:
    """Their words, without images."""
    kept, room = [], MOST_CHARS
    for call, value in reversed(results):
        text = _ends_of(read_message({"role": "user", "content": value}).text() or "", room)
        kept.append((call, text))
        if (room := room - len(text)) <= 0:
            break
    return kept[::-1]


def _ends_of(text: str, chars: int) -> str:
    return text if len(text) <= chars else f"{text[: chars // 2]}\n\n{text[len(text) - chars // 2 :]}"
