"""Makes the event of one observation. The reader of OpenTelemetry spans does most of it, so that both agree."""

import re

from keelwatch.errors import BadInputError
from keelwatch.producers.files.history.cells import name_in, written_time
from keelwatch.producers.files.history.observations import Observation
from keelwatch.producers.otlp import CallReader, Export
from keelwatch.producers.otlp.dialects import exchange_of, tool_use_of
from keelwatch.producers.otlp.wire import Span
from keelwatch.records.call_failure import bounded_error
from keelwatch.records.dumps import decoded, decoded_object
from keelwatch.records.parts import Json, given
from keelwatch.records.plain import uncut
from keelwatch.records.request_settings import asks_for_json, opening, system_messages_of, tools_offered
from keelwatch.records.traced import traced_arguments, traced_input, traced_output, traced_result

_FACTS = {
    "model": "gen_ai.response.model",
    "response_id": "gen_ai.response.id",
    "system_fingerprint": "openai.response.system_fingerprint",
    "finish_reason": "gen_ai.response.finish_reasons",
    "input_tokens": "gen_ai.usage.input_tokens",
    "output_tokens": "gen_ai.usage.output_tokens",
}
_LISTS = ("llm.prompts", "gen_ai.response.finish_reasons")
_NAMES = ("id", "agent_id", "parent_id", "conversation_id", "user_id", "version", "environment")
_TRACERS_OWN = re.compile(
    r"ls_|lc_|langgraph_|LANG(SMITH|CHAIN)_|_"
    r"|(attributes|resourceAttributes|scope|checkpoint_ns|usage_metadata|tools|inputs|color|error|not_sent|step)$"
)
_PRINTED_ERROR = re.compile(r"""(\w+)\((["'])(.*)\2\)""", re.DOTALL)
_TOOL_PREFIX = re.compile(r"^(?:running tool: |execute_tool |tool[.:] ?)", re.IGNORECASE)


def model_event(seen: Observation) -> Json | None:
    """Without its id and its names. None if nothing was captured that can be read."""
    attributes = seen.attributes | {name: decoded(seen.attributes[name]) for name in _LISTS if name in seen.attributes}
    attributes["gen_ai.operation.name"] = "chat"
    asked, span = traced_input(seen.input), _span_of(seen, attributes)
    told = exchange_of(span)
    # The answer is whole by now, and whether it was streamed would only make it look cut.
    settings = decoded_object(attributes.get("llm.invocation_parameters")) | seen.settings | asked.body
    settings.pop("stream", None)
    answered = traced_output(seen.output, is_json=asks_for_json(settings))

    if asked.messages and (told.request is None or told.cut_by):
        prompt = [] if opening(asked.messages) else system_messages_of(decoded_object(seen.output))
        attributes["gen_ai.input.messages"] = [*prompt, *asked.messages]
    if answered.answer and (not told.answered or told.cut_by):
        attributes["gen_ai.output.messages"] = [answered.answer]
    facts = seen.facts | answered.facts
    for name, key in _FACTS.items():
        if name in facts and (key not in attributes or name.endswith("tokens")):
            attributes[key] = facts[name]
    if settings:
        attributes["llm.invocation_parameters"] = settings
    if tools_offered(settings) == [] and "model" in asked.body:
        attributes.setdefault("input.value", {"model": asked.body["model"]})

    found = CallReader().read(Export([span])).found
    if found and found[0].fault:
        raise BadInputError(found[0].fault)
    if not (found and (event := found[0].content)):
        return None
    more: Json = {name: facts[name] for name in ("filtered", "http_status") if name in facts}
    # What could not be read is kept, though not as what was said.
    more |= {"input": seen.input} if seen.input and event["request"] is None and not event["messages"] else {}
    more |= {"output": seen.output} if seen.output and not (answered.answer or told.answered or seen.error) else {}
    event["metadata"] = _metadata(seen) | event["metadata"] | more
    return {name: value for name, value in event.items() if name not in _NAMES}


def tool_event(seen: Observation) -> Json:
    use, attributes = tool_use_of(_span_of(seen, seen.attributes)), seen.attributes
    result, message = traced_result(use["result"] if seen.output is None else seen.output)
    named = name_in(given(attributes, "gen_ai.tool.name", "tool.name", "ai.toolCall.name"))
    arguments = (seen.input, use["arguments"], attributes.get("tool_arguments"))
    has_failed = seen.error is not None or (message or {}).get("status") == "error"
    use |= {
        "name": named or _TOOL_PREFIX.sub("", seen.name) or "unnamed",
        "arguments": traced_arguments(next((each for each in arguments if each is not None), None)),
        "result": attributes.get("tool_response") if result is None else result,
        "status": "failed" if has_failed else "validated",
        "error": bounded_error(_error_of(seen)) or use["error"],
    }
    return {"time": written_time(seen.start), "tool_use": use, "metadata": _metadata(seen)}


def _span_of(seen: Observation, attributes: Json) -> Span:
    # With no id, the reader remembers nothing and waits for no parent.
    times, has_failed = (seen.start, seen.end), seen.error is not None
    return Span("", "", "", *times, has_failed, attributes, seen.logs, {}, "", status_message=_error_of(seen))


def _error_of(seen: Observation) -> str:
    """LangSmith has the exception as Python prints it, and then its traceback."""
    text = (seen.error or "").partition("Traceback (most recent call last)")[0].strip()
    text = text or (seen.error or "").strip().rpartition("\n")[2]
    return f"{found[1]}: {found[3]}" if (found := _PRINTED_ERROR.fullmatch(text)) else text


def _metadata(seen: Observation) -> Json:
    own: Json = uncut({name: value for name, value in seen.metadata.items() if not _TRACERS_OWN.match(name)})
    found = own | {"trace_id": seen.trace_id, "span_name": seen.name}
    return {name: value for name, value in found.items() if value not in (None, "")}
