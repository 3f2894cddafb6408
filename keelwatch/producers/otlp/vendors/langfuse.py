"""The Langfuse SDKs, whose spans are observations with a type, an input and an output."""

from keelwatch.producers.otlp.exchange import first, object_in, structured
from keelwatch.producers.otlp.vendors import common
from keelwatch.producers.otlp.wire import Span
from keelwatch.records.call_outcome import tokens_in
from keelwatch.records.parts import Json

_OF = "langfuse.observation."
_NAMES = {
    common.CONVERSATION: ("langfuse.session.id",),
    common.USER: ("langfuse.user.id",),
}
_OF_A_REPLY = {"choices", "candidates", "usage", "generations", "output", "message"}


def translated(span: Span) -> Span:
    attributes = span.attributes
    if not any(name.startswith("langfuse.") for name in attributes):
        return span
    environment = first(attributes, "langfuse.environment") or first(span.resource, "langfuse.environment")
    added = common.renamed(attributes, _NAMES) | {
        "langfuse.release": first(span.resource, "langfuse.release"),
        "deployment.environment.name": None if environment == "default" else environment,
    }
    kind = attributes.get(_OF + "type")
    # Other instrumentations' spans pass through the SDK too, and say what they are themselves.
    if not first(attributes, "gen_ai.operation.name", "openinference.span.kind", common.KIND):
        if kind == "generation" or (kind in (None, "span") and first(attributes, _OF + "model.name")):
            added |= _of_a_generation(attributes)
        elif kind == "tool":
            added |= {common.KIND: "tool", common.TOOL: span.name, common.RESULT: attributes.get(_OF + "output")}
            added[common.ARGUMENTS] = _arguments(attributes.get(_OF + "input"))
        elif kind not in (None, "span"):
            # LangGraph's node for the model is typed as an agent, since that is its name.
            added |= {common.KIND: "other", common.AGENT: span.name if kind == "agent" != span.name else None}
    return common.with_attributes(
        span,
        added,
        failed=span.failed or attributes.get(_OF + "level") == "ERROR",
        status_message=span.status_message or str(attributes.get(_OF + "status_message") or ""),
        # The SDK exports none of the spans above this one.
        is_top=span.is_top or attributes.get("langfuse.internal.is_app_root") is True,
    )


def _of_a_generation(attributes: Json) -> Json:
    given, output = _arguments(attributes.get(_OF + "input")), attributes.get(_OF + "output")
    request, reply = object_in(given), object_in(output)
    if request.keys() == {"args", "kwargs"} and isinstance(request["args"], list):
        # A decorated function. Its prompt may be any argument, so only its one text, or messages, will do.
        values = [*request["args"], *object_in(request["kwargs"]).values()]
        prompts = [value for value in values if len(values) == 1 or not isinstance(value, str)]
        asked = next(filter(None, map(common.asked_in, [request["kwargs"], *prompts])), None)
    else:
        asked = given and common.asked_in(given)
    asked, tools = _apart_from_tools(asked)
    answer = None if output is None else common.answered_in(output)
    if asked and not answer and structured(output) and not reply.keys() & _OF_A_REPLY:
        # The model was asked for JSON.
        answer = [{"role": "assistant", "content": output}] if isinstance(output, str) else None
    usage = object_in(attributes.get(_OF + "usage_details"))
    tokens = tokens_in({"prompt_tokens": usage.get("input"), "completion_tokens": usage.get("output"), **usage})
    return {
        common.KIND: "model",
        common.ASKED: asked,
        common.ANSWERED: answer,
        common.TOOLS: request.get("tools") or tools or None,
        common.SETTINGS: attributes.get(_OF + "model.parameters"),
        "output.value": reply or None,
        "gen_ai.request.model": first(attributes, _OF + "model.name", _OF + "model"),
        "gen_ai.response.id": _noted(attributes, "id"),
        "gen_ai.response.finish_reason": _noted(attributes, "finish_reason"),
        **{f"gen_ai.usage.{name}": count for name, count in tokens.items()},
    }


def _apart_from_tools(asked: object) -> tuple[object, list[Json]]:
    """Its LangChain callback lists the tools on offer after the messages, each as a message of a tool."""
    messages, tools = list(asked) if isinstance(asked, list) else [], list[Json]()
    while messages and messages[-1].get("role") == "tool" and "tool_call_id" not in messages[-1]:
        content = messages[-1].get("content")
        if not (isinstance(content, dict) and content.keys() & {"function", "input_schema", "parameters"}):
            break
        tools.append(messages.pop()["content"])
    return (messages, tools[::-1]) if tools else (asked, [])


def _arguments(recorded: object) -> object:
    """A decorated function's are recorded as `args` and `kwargs`."""
    call = object_in(recorded)
    return call["kwargs"] if call.keys() == {"args", "kwargs"} and not call["args"] else recorded


def _noted(attributes: Json, name: str) -> str | None:
    """From its metadata, whose texts the newer SDKs write as JSON."""
    value = attributes.get(f"{_OF}metadata.{name}")
    return value.strip('"') if isinstance(value, str) and value != "null" else None
