"""Reads exports as `replay` does, without a store, and builds small ones."""

import contextlib
import json
from typing import NamedTuple

from keelwatch.producers.files import History, ReadOptions, read_history, read_rows
from keelwatch.records.event import Event


class Imported(NamedTuple):
    """What some files gave."""

    events: list[dict]
    faults: list[tuple[str, str]]
    passed_over: dict[str, int]
    notes: list[str]

    def outline(self):
        """An exchange as its request and response, and a tool call as its name, arguments and result."""
        return [
            tuple(map(event["tool_use"].get, ("name", "arguments", "result")))
            if "tool_use" in event
            else _texts(Event.model_validate(event))
            for event in self.events
        ]

    def column(self, name):
        return [event.get(name) for event in self.events]


def _texts(event):
    return event.request, event.response


def imported(*paths, **options):
    notes = []
    options = ReadOptions(tell=notes.append, **options)
    with contextlib.closing(History(options)) as history:
        rows = [read.row for path in paths for read in read_rows(path, options, history)]
        rows += [read.row for read in read_history(history)]
    faults = [(row.place.rpartition("/")[2], row.fault) for row in rows if row.fault]
    return Imported([row.content for row in rows if not row.fault], faults, dict(history.passed_over), notes)


def write_lines(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def observation(number, kind="GENERATION", parent=None, **fields):
    """Langfuse's. It starts at the second of its number."""
    times = {"startTime": f"2026-02-03T08:00:{number:02}Z", "endTime": f"2026-02-03T08:00:{number:02}.5Z"}
    said = {"input": f"Q{number}", "output": f"A{number}"} if kind == "GENERATION" else {}
    place = {"id": f"o{number}", "traceId": "t", "parentObservationId": parent and f"o{parent}"}
    return {**place, "type": kind, "name": kind.lower(), **times, **said, **fields}


def batch_request(custom_id, question):
    body = {"model": "alias", "messages": [{"role": "user", "content": question}]}
    return {"custom_id": custom_id, "method": "POST", "url": "/v1/chat/completions", "body": body}


def batch_result(custom_id, answer, created=1_770_000_000):
    choice = {"index": 0, "message": {"role": "assistant", "content": answer}, "finish_reason": "stop"}
    body = {"object": "chat.completion", "created": created, "model": "served", "choices": [choice]}
    response = {"status_code": 200, "request_id": "r", "body": body}
    return {"id": f"batch_req_{custom_id}_{created}", "custom_id": custom_id, "response": response, "error": None}


def conversation(*turns, **fields):
    return {"conversations": [{"from": speaker, "value": said} for speaker, said in turns], **fields}


def transcript_line(number, role, content, reply=None, **fields):
    """Claude Code's. It follows the line of the number before."""
    message = {"role": role, "content": content} | (
        {"id": reply or f"m{number}", "model": "m"} if role != "user" else {}
    )
    place = {"sessionId": "s", "uuid": f"u{number}", "parentUuid": f"u{number - 1}" if number > 1 else None}
    return {"type": role, **place, "timestamp": f"2026-02-03T08:00:{number:02}Z", "message": message, **fields}
