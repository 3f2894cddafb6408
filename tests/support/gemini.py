"""A scripted loopback model that speaks Google's `generateContent` and Interactions APIs, whole or streamed."""

import json

from tests.support.providers import MODEL, WORDS
from tests.support.receiver import Loopback

USAGE = {"promptTokenCount": 7, "candidatesTokenCount": 3, "totalTokenCount": 10}


def chunk(*parts, **candidate):
    candidates = [{"content": {"role": "model", "parts": list(parts)}, **candidate}]
    return {"candidates": candidates, "modelVersion": MODEL, "usageMetadata": USAGE, "responseId": "g1"}


def calling(name, **arguments):
    return [chunk({"functionCall": {"name": name, "args": arguments}}, finishReason="STOP")]


def interaction(*steps, status="completed", id="i1"):  # noqa: A002
    usage = {"total_input_tokens": 7, "total_output_tokens": 3}
    return {"id": id, "model": MODEL, "status": status, "steps": list(steps), "usage": usage}


class Gemini(Loopback):
    def __init__(self):
        self.requests, self.script = [], []
        """Each takes one request: a status with a body, a whole body, or chunks. At a None, the connection breaks."""
        super().__init__()

    def answer(self, path, headers, body):
        self.requests.append((path, body))
        if path.endswith(":countTokens"):
            return 200, {"totalTokens": 7}
        is_stream = "alt=sse" in path or body.get("stream")
        step = self.script.pop(0) if self.script else _interaction(is_stream) if "/interactions" in path else _said()
        if isinstance(step, tuple):
            return step
        if is_stream:
            return 200, ("text/event-stream", [each and f"data: {json.dumps(each)}\r\n\r\n".encode() for each in step])
        return 200, _joined(step) if isinstance(step, list) else step


def _said():
    thought, words = chunk({"text": "Let me think.", "thought": True}), [{"text": word} for word in WORDS]
    return [thought, *map(chunk, words[:-1]), chunk(words[-1], finishReason="STOP")]


def _joined(chunks):
    parts = [part for each in chunks for part in each["candidates"][0]["content"]["parts"]]
    return chunk(*parts, finishReason=chunks[-1]["candidates"][0]["finishReason"])


def _interaction(is_stream):
    words = [{"type": "text", "text": word} for word in WORDS]
    if not is_stream:
        return interaction({"type": "thought", "signature": "c2ln"}, {"type": "model_output", "content": words})
    return [
        {"event_type": "interaction.created", "interaction": {"id": "i1", "model": MODEL, "status": "in_progress"}},
        {"event_type": "step.start", "index": 0, "step": {"type": "model_output"}},
        *({"event_type": "step.delta", "index": 0, "delta": word} for word in words),
        {"event_type": "step.stop", "index": 0},
        {"event_type": "interaction.completed", "interaction": interaction()},
    ]
