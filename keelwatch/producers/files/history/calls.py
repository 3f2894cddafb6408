"""Makes the event of one observation. The reader of OpenTelemetry spans does most of it, so that both agree."""

import re

from keelwatch.errors import BadInputError
from keelwatch.producers.files.history.cells import name_in
from keelwatch.producers.files.history.observations import Observation
from keelwatch.producers.otlp import CallReader, Export
from keelwatch.producers.otlp.dialects import exchange_of, tool_use_of
from keelwatch.producers.otlp.event_fields import written_time
from keelwatch.producers.otlp.vendors import common
from keelwatch.records.call_failure import bounded_error
from keelwatch.records.dumps import decoded, decoded_object
from keelwatch.records.parts import Json, given
from keelwatch.records.plain import uncut
from keelwatch.records.request_settings import asks_for_json, opening, system_messages_of, tools_offered
from keelwatch.records.traced import traced_arguments, traced_input, traced_output, traced_result
from keelwatch.records.traced_messages import unpacked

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
_TOOL_PREFIX = re.compile(r"^(?:running tool: |execute_tool |tool[.:] ?)", re.IGNORECASE)


def model_event(seen: Observation) -> Json | None:
    """Without its id and its names. None if nothing was captured that can be read."""
    attributes = seen.attributes | {name: decoded(seen.attributes[name]) for name in _LISTS if name in seen.attributes}
    span = seen.span(attributes | {common.KIND: "model"})
    asked, told, attributes = traced_input(seen.input), exchange_of(span), span.attributes
    # The answer is whole by now, and whether it was streamed would only make it look cut.
    settings = decoded_object(attributes.get("llm.invocation_parameters")) | seen.settings | asked.body
    settings.pop("stream", None)
    is_json = asks_for_json(settings) or attributes.get("gen_ai.output.type") == "json"
    # Some tracers record the error as the output too.
    answered = traced_output(None if decoded(seen.output) == seen.error else seen.output, is_json=is_json)

    if asked.messages and (told.request is None or told.cut_by):
        prompt = [] if opening(asked.messages) else system_messages_of(decoded_object(seen.output))
        attributes[common.ASKED] = [*prompt, *asked.messages]
    elif "model" not in asked.body and (messages := [*map(unpacked, told.asked)]) != told.asked:
        attributes[common.ASKED] = messages
    if answered.answer and (not told.answered or told.cut_by):
        attributes[common.ANSWERED] = [answered.answer]
    elif told.answer and not is_json and (answer := unpacked(told.answer)) != told.answer:
        attributes[common.ANSWERED] = [answered.answer or answer]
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
    span = seen.span()
    use, named = tool_use_of(span), name_in(given(span.attributes, common.TOOL, "tool.name"))
    result, message = traced_result(use["result"] if seen.output is None else seen.output)
    has_failed = seen.error is not None or (message or {}).get("status") == "error"
    use |= {
        "name": named or _TOOL_PREFIX.sub("", seen.name) or "unnamed",
        "arguments": traced_arguments(use["arguments"] if seen.input is None else seen.input),
        "result": result,
        "status": "failed" if has_failed else "validated",
        "error": bounded_error(seen.failure) or use["error"],
    }
    return {"time": written_time(seen.start), "tool_use": use, "metadata": _metadata(seen)}


def _metadata(seen: Observation) -> Json:
    own: Json = uncut({name: value for name, value in seen.metadata.items() if not _TRACERS_OWN.match(name)})
    found = own | {"trace_id": seen.trace_id, "span_name": seen.name}
    return {name: value for name, value in found.items() if value not in (None, "")}
