"""A scripted loopback model that speaks OpenAI's two APIs, Anthropic's and Ollama's, whole or streamed.

It says `words`, one to a chunk, and calls a tool if the request offers any and holds no result of one.
"""

import json

from tests.support.receiver import Loopback

WORDS = ("你好", ", wide", " world.")
TEXT = "".join(WORDS)
MODEL = "scripted-1"
ARGUMENTS = {"city": "Oslo"}
PIECES = ('{"city":', ' "Oslo"}')


class Provider(Loopback):
    def __init__(self):
        self.words, self.requests, self.fail_with = WORDS, [], None
        self.alter = lambda chunks: chunks
        """Changes a stream's chunks. At a None, the connection breaks."""
        self.at_once = False
        super().__init__()

    def answer(self, path, headers, body):
        self.requests.append(body)
        if self.fail_with:
            return self.fail_with, {"error": "scripted failure"}
        path = path.partition("?")[0]
        if path.endswith("/embeddings"):
            return 200, {"object": "list", "model": MODEL, "data": [{"index": 0, "embedding": [0.5]}]}
        speak = next(speak for ending, speak in _APIS.items() if path.endswith(ending))
        tool = bool(body.get("tools")) and not any(m.get("role") == "tool" for m in body.get("messages", ()))
        whole, chunks = speak(self.words, tool)
        if not body.get("stream"):
            return 200, whole
        pieces = [chunk and _framed(chunk, lines="/api/" in path) for chunk in self.alter(chunks)]
        pieces += [b"data: [DONE]\n\n"] * (speak is _chat)
        return 200, ("text/event-stream", [b"".join(pieces)] if self.at_once else pieces)


def _framed(chunk, lines):
    text = json.dumps(chunk, ensure_ascii=False)
    name = f"event: {chunk['type']}\n" if "type" in chunk else ""
    return (f"{text}\n" if lines else f"{name}data: {text}\n\n").encode()


def _chat(words, tool):
    head = {"id": "c1", "created": 1, "model": MODEL}
    call = {"id": "call-1", "type": "function", "function": {"name": "weather", "arguments": "".join(PIECES)}}
    finish, usage = "tool_calls" if tool else "stop", {"prompt_tokens": 7, "completion_tokens": 3, "total_tokens": 10}
    message = {"role": "assistant", "content": "".join(words), **({"tool_calls": [call]} if tool else {})}
    deltas = [{"content": word} for word in words]
    deltas[0]["role"] = "assistant"
    if tool:
        deltas.append({"tool_calls": [call | {"index": 0, "function": {"name": "weather", "arguments": ""}}]})
        deltas += [{"tool_calls": [{"index": 0, "function": {"arguments": piece}}]} for piece in PIECES]
    choices = [[{"index": 0, "delta": delta}] for delta in deltas]
    choices.append([{"index": 0, "delta": {}, "finish_reason": finish}])
    chunks = [head | {"object": "chat.completion.chunk", "choices": each} for each in choices]
    chunks.append(head | {"object": "chat.completion.chunk", "choices": [], "usage": usage})
    choice = {"index": 0, "message": message, "finish_reason": finish}
    return head | {"object": "chat.completion", "choices": [choice], "usage": usage}, chunks


def _responses(words, tool):
    part = {"type": "output_text", "text": "".join(words), "annotations": []}
    message = {"type": "message", "id": "m1", "role": "assistant", "status": "completed", "content": [part]}
    call = {"type": "function_call", "id": "f1", "call_id": "call-1", "name": "weather", "arguments": "".join(PIECES)}
    head = {"id": "r1", "object": "response", "created_at": 1, "model": MODEL}
    usage = {"input_tokens": 7, "output_tokens": 3, "total_tokens": 10}
    whole = head | {"status": "completed", "output": [message, *[call] * tool], "usage": usage}
    at = {"item_id": "m1", "output_index": 0, "content_index": 0}
    chunks = [
        {"type": "response.created", "response": head | {"status": "in_progress", "output": []}},
        {"type": "response.output_item.added", "output_index": 0, "item": message | {"content": []}},
        {"type": "response.content_part.added", **at, "part": part | {"text": ""}},
        *({"type": "response.output_text.delta", **at, "delta": word, "logprobs": []} for word in words),
        {"type": "response.output_item.done", "output_index": 0, "item": message},
    ]
    if tool:
        at = {"item_id": "f1", "output_index": 1}
        chunks.append({"type": "response.output_item.added", "output_index": 1, "item": call | {"arguments": ""}})
        chunks += [{"type": "response.function_call_arguments.delta", **at, "delta": piece} for piece in PIECES]
    chunks.append({"type": "response.completed", "response": whole})
    return whole, [chunk | {"sequence_number": n} for n, chunk in enumerate(chunks)]


def _anthropic(words, tool):
    head = {"id": "m1", "type": "message", "role": "assistant", "model": MODEL}
    call = {"type": "tool_use", "id": "call-1", "name": "weather", "input": ARGUMENTS}
    stop = "tool_use" if tool else "end_turn"
    blocks = [({"type": "text", "text": ""}, [{"type": "text_delta", "text": word} for word in words])]
    blocks += [(call | {"input": {}}, [{"type": "input_json_delta", "partial_json": p} for p in PIECES])] * tool
    usage = {"input_tokens": 7, "output_tokens": 3}
    chunks = [{"type": "message_start", "message": head | {"content": [], "usage": usage | {"output_tokens": 1}}}]
    for index, (block, deltas) in enumerate(blocks):
        chunks.append({"type": "content_block_start", "index": index, "content_block": block})
        chunks += [{"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas]
        chunks.append({"type": "content_block_stop", "index": index})
    chunks.append({"type": "message_delta", "delta": {"stop_reason": stop}, "usage": {"output_tokens": 3}})
    content = [{"type": "text", "text": "".join(words)}, *[call] * tool]
    return head | {"content": content, "stop_reason": stop, "usage": usage}, [*chunks, {"type": "message_stop"}]


_DONE = {"model": MODEL, "done": True, "done_reason": "stop", "prompt_eval_count": 7, "eval_count": 3}


def _ollama_chat(words, tool):
    calls = {"tool_calls": [{"function": {"name": "weather", "arguments": ARGUMENTS}}]} if tool else {}
    chunks = [{"model": MODEL, "done": False, "message": {"role": "assistant", "content": word}} for word in words]
    last = _DONE | {"message": {"role": "assistant", "content": "", **calls}}
    return _DONE | {"message": {"role": "assistant", "content": "".join(words), **calls}}, [*chunks, last]


def _ollama_generate(words, _):
    chunks = [{"model": MODEL, "done": False, "response": word} for word in words]
    return _DONE | {"response": "".join(words)}, [*chunks, _DONE | {"response": ""}]


_APIS = {
    "/chat/completions": _chat,
    "/responses": _responses,
    "/v1/messages": _anthropic,
    "awPredict": _anthropic,
    "/api/chat": _ollama_chat,
    "/api/generate": _ollama_generate,
}
