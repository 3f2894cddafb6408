"""Reads the content of a chat message: its texts, media, tool calls and tool results.

It knows the spellings of OpenAI, Anthropic, Gemini, Bedrock, OTel GenAI, LangChain, Vercel and Pydantic AI. Any
value may come, so nothing here counts on a field or on its type, and a part that is not known leaves a mark.
"""

import re
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from keelwatch.records import marks

Json = dict[str, Any]

UNKNOWN_SHAPE = marks.not_captured("content of an unknown shape")
HIDDEN = "__REDACTED__"
"""What OpenInference puts in the place of content that the app hides."""

_DEEPEST = 6
_TEXTS = {"text", "inputtext", "outputtext", "refusal", "userprompt", "message", "guardcontent"}
_CALLS = {"toolcall", "tooluse", "functioncall", "customtoolcall", "invalidtoolcall"}
_RESULTS = {"toolresult", "toolcallresponse", "toolreturn", "functionresponse", "retryprompt"}
_UNSPOKEN = {"systemprompt", "stepstart", "cachepoint", "executablecode", "itemreference", "compaction", "mcplisttools"}
_PROVIDERS_OWN = ("call", "tooluse", "result", "request", "response")
"""How the kinds end that tell of a tool which the provider ran itself."""

_MEDIA = re.compile("image|screenshot|audio|video|file|document|blob|binary|media|inlinedata|upload|^uri$|textplain")
_MEDIA_KINDS = ("image", "audio", "video")
_MEDIA_TYPES = ("modality", "mime_type", "mimeType", "media_type", "mediaType", "contentType")
# Gemini and Bedrock name a part's kind by its one field that is set.
_UNTYPED = (
    *("function_call", "functionCall", "toolUse", "function_response", "functionResponse", "toolResult"),
    *("inline_data", "inlineData", "file_data", "fileData", "image", "image_url", "audio", "video", "document"),
    *("reasoningContent", "cachePoint", "guardContent", "executable_code", "executableCode"),
    *("code_execution_result", "codeExecutionResult"),
)


class ToolResult(NamedTuple):
    """What a tool returned, with the id of the call that it answers."""

    call_id: Any
    value: Any


@dataclass
class Content:
    """The parts of a message, sorted into texts, media, tool calls and results."""

    texts: list[str] = field(default_factory=list)
    marks: list[str] = field(default_factory=list)
    """One for each part that is media, or of an unknown shape."""
    calls: list[Json] = field(default_factory=list)
    results: list[ToolResult] = field(default_factory=list)
    others: list[Any] = field(default_factory=list)
    """The parts that are neither text, call nor result, as they came."""

    @property
    def has_words(self) -> bool:
        return any(text and not text.isspace() for text in self.texts)

    def text(self, between: str = "\n") -> str | None:
        """The words or, for want of any, the marks. None if it holds neither, not even an empty text."""
        if self.marks and not self.has_words:
            return "\n".join(dict.fromkeys(self.marks))
        return between.join(self.texts) if self.texts else None

    def add(self, content: object, depth: int = 0) -> None:
        """Takes a text, a part, or a list of them."""
        if content is None or content == HIDDEN:
            return
        if isinstance(content, str):
            self.texts.append(content)
        elif isinstance(content, int | float) and not isinstance(content, bool) and not depth:
            self.texts.append(str(content))
        elif isinstance(content, list) and depth < _DEEPEST:
            for part in content:
                self.add(part, depth + 1)
        elif isinstance(content, dict) and depth < _DEEPEST:
            self._add_part(content, depth + 1)
        else:
            self._pass_over(content, UNKNOWN_SHAPE)

    def _add_part(self, part: Json, depth: int) -> None:
        kind, fields = _kind_of(part)
        if part.get("thought") is True or "reasoning" in kind or "thinking" in kind:
            self._pass_over(part)
        elif kind in _TEXTS:
            self._add_text(fields, depth)
        elif kind in _CALLS:
            self.calls.append(part if part.get("type") == "tool_use" else flat_call(fields))
        elif tool_kind(kind) == "result":
            self.results.append(ToolResult(_call_id(fields), _returned(fields)))
        elif kind.startswith(("tool", "dynamictool")) and ("toolCallId" in fields or "toolInvocation" in fields):
            self._add_invocation(part)
        elif kind in _UNSPOKEN or kind.endswith(_PROVIDERS_OWN) or _is_ui_only(part):
            self._pass_over(part)
        elif _MEDIA.search(kind):
            transcript = fields.get("transcript")
            self.texts += [transcript] if isinstance(transcript, str) else []
            self._pass_over(part, marks.media(media_kind(fields, kind)))
        else:
            self._pass_over(part, UNKNOWN_SHAPE)

    def _add_text(self, part: Json, depth: int) -> None:
        text = given(part, "text", "content", "refusal", "parts")
        if isinstance(text, dict) and isinstance(text.get("value"), str):
            text = text["value"]
        if text is None and any(value for name, value in part.items() if name not in ("type", "role", "id", "status")):
            self._pass_over(part, UNKNOWN_SHAPE)
        self.add(text, depth)

    def _add_invocation(self, part: Json) -> None:
        """Vercel's UI messages hold a call and its result in one part, whose type may be the tool's name."""
        fields = part["toolInvocation"] if isinstance(part.get("toolInvocation"), dict) else part
        self.calls.append(flat_call({"name": fields.get("toolName") or str(part.get("type"))[5:], **fields}))
        if (result := given(fields, "output", "result")) is not None:
            self.results.append(ToolResult(_call_id(fields), result))

    def _pass_over(self, part: object, mark: str | None = None) -> None:
        self.others.append(part)
        self.marks += [mark] if mark else []


def tool_kind(stated: object) -> Literal["call", "result"] | None:
    """What a part or an item of this type is, if it belongs to a tool."""
    kind = _bare(stated) if isinstance(stated, str) else ""
    if kind in _CALLS or kind == "servertooluse":
        return "call"
    return "result" if kind in _RESULTS or kind.endswith("calloutput") else None


def as_object(value: object) -> Json:
    """The value if it is a JSON object, or else an empty one."""
    return value if isinstance(value, dict) else {}


def as_objects(value: object) -> list[Json]:
    """The JSON objects in a list. Anything else has none."""
    return [item for item in value if isinstance(item, dict)] if isinstance(value, list) else []


def given(fields: Json, *names: str) -> Any:
    """The first of these fields that is not null."""
    for name in names:
        if (value := fields.get(name)) is not None:
            return value
    return None


def flat_call(call: Json) -> Json:
    """A tool call as its id, name and arguments, as far as it has them."""
    inner = given(call, "function", "custom")
    fields = call | inner if isinstance(inner, dict) else call
    flat = {
        "id": _call_id(fields),
        "name": given(fields, "name", "toolName", "tool_name"),
        "arguments": given(fields, "arguments", "input", "args"),
    }
    return {name: value for name, value in flat.items() if value not in (None, "", HIDDEN)}


def media_kind(fields: Json, kind: str = "") -> str:
    """Image, audio, video or file, by the part's media type or else by its kind."""
    stated = given(fields, *_MEDIA_TYPES)
    hints = f"{stated.partition('/')[0].lower() if isinstance(stated, str) else ''} {kind}"
    return next((name for name in _MEDIA_KINDS if name in hints.replace("screenshot", "image")), "file")


def are_parts(value: list[Any]) -> bool:
    """Whether they can be read as a message's content, and say or call something."""
    content = Content()
    content.add(value)
    is_known = UNKNOWN_SHAPE not in content.marks and any(isinstance(part, dict) for part in value)
    return is_known and bool(content.texts or content.marks or content.calls or content.results)


def _returned(result: Json) -> Any:
    """Vercel wraps a tool's output in an object that states its type."""
    value = given(result, "response", "result", "output", "content")
    is_wrapped = "toolCallId" in result and isinstance(value, dict) and value.keys() == {"type", "value"}
    return value["value"] if is_wrapped else value


def _call_id(fields: Json) -> Any:
    return given(fields, "call_id", "tool_call_id", "tool_use_id", "toolCallId", "toolUseId", "id")


def _kind_of(part: Json) -> tuple[str, Json]:
    """Its kind in bare lower case, and the fields that hold its substance."""
    if isinstance(stated := given(part, "type", "part_kind", "kind"), str):
        return _bare(stated), part
    if name := next((name for name in _UNTYPED if part.get(name) is not None), None):
        return _bare(name), part[name] if isinstance(part[name], dict) else {}
    if "toolCallId" in part:
        return "toolcall" if given(part, "output", "result") is None else "toolresult", part
    if given(part, "text", "content", "refusal", "parts") is not None:
        return "text", part
    if given(part, *_MEDIA_TYPES) is not None:
        return "media", part
    return "reasoning" if given(part, "thought_signature", "thoughtSignature") else "", part


def _bare(name: str) -> str:
    return name[-100:].lower().replace("_", "").replace("-", "")


def _is_ui_only(part: Json) -> bool:
    return str(part.get("type")).startswith(("data-", "source"))
