"""What a model call ran on, out of any dialect's attributes: the served model, the tools and the sampling settings.

What an SDK's limits may have taken a part of is left out whole, since the part would look like a change.
"""

from keelwatch import limits
from keelwatch.producers.otlp import losses
from keelwatch.producers.otlp.exchange import Exchange, first, object_in, structured
from keelwatch.producers.otlp.indexed import numbered
from keelwatch.producers.otlp.outcomes import STREAMED
from keelwatch.producers.otlp.wire import Span
from keelwatch.records.parts import Json
from keelwatch.records.request_settings import (
    SAMPLING,
    opening,
    prompt_left_out_by,
    sampling_of,
    tools_offered,
)

_LABELS = {
    "version": ("service.version", "langfuse.release"),
    "environment": ("deployment.environment.name", "deployment.environment"),
}
_STEP = "keelwatch.step"
_SERVED = ("gen_ai.response.model", "llm.response.model_name")
_SERVED_OR_ASKED = ("llm.model_name", "gen_ai.request.model")
_FINGERPRINT = (
    *("openai.response.system_fingerprint", "gen_ai.openai.response.system_fingerprint"),
    "gen_ai.openai.system_fingerprint",
)


def labels_of(span: Span) -> Json:
    """The version and the environment, from the span or else from its resource."""
    found = {name: first(span.attributes, *keys) or first(span.resource, *keys) for name, keys in _LABELS.items()}
    return {name: str(label) for name, label in found.items() if label is not None}


def with_release(event: Json, span: Span, attributes: Json, exchange: Exchange) -> Json:
    """The event of a model call, which has its outcome already, with what the call ran on."""
    # An export may not say how many attributes were dropped.
    has_lost = bool(span.dropped_attributes) or len(span.attributes) == losses.USUAL_LIMIT
    parameters, request, reply = (
        object_in(attributes.get(name)) for name in ("llm.invocation_parameters", "input.value", "output.value")
    )
    request = request if "model" in request else {}
    sampling = _sampling(attributes, parameters, request, has_lost)
    # With its tools and no settings, an event says that the settings were the model's defaults.
    tools = None if sampling is None else _tools(attributes, parameters, request, has_lost)
    added = {
        **(sampling or {}),
        "response_id": event["metadata"].get("response_id") or _id_of(reply),
        "system_fingerprint": first(attributes, *_FINGERPRINT) or reply.get("system_fingerprint"),
        "cut_by": exchange.cut_by or exchange.prompt_cut_by or prompt_left_out_by(request | parameters, exchange.asked),
    }
    model = first(attributes, *_SERVED) or (has_lost and reply.get("model"))
    was_left_early = first(attributes, *STREAMED) and "finish_reason" not in event["metadata"]
    if not (model or span.failed or "error" in event or has_lost or was_left_early):
        model = first(attributes, *_SERVED_OR_ASKED)
    return event | {
        **labels_of(span),
        **({"step": step} if (step := first(attributes, _STEP)) else {}),
        "model": str(model or "").strip()[: limits.NAME_CHARS + 1] or None,
        "messages": event["messages"] or opening(exchange.asked) or None,
        "tool_definitions": tools,
        "metadata": event["metadata"] | {name: value for name, value in added.items() if value not in (None, "")},
    }


def _id_of(reply: Json) -> object:
    """Of a whole reply, and not of one message in it."""
    return reply.get("id") if "model" in reply and isinstance(reply.get("id"), str) else None


def _sampling(attributes: Json, parameters: Json, request: Json, has_lost: bool) -> Json | None:
    """None if a setting may be missing."""
    if whole := parameters or (request if has_lost else {}):
        return sampling_of(whole)
    if has_lost or losses.is_cut_json(attributes.get("llm.invocation_parameters")):
        return None
    names = {name: (f"gen_ai.request.{name}", f"llm.request.{name}", f"llm.{name}") for name in SAMPLING}
    return sampling_of({name: first(attributes, *keys) for name, keys in names.items()})


def _tools(attributes: Json, parameters: Json, request: Json, has_lost: bool) -> list[Json] | None:
    """Most instrumentations say nothing where there are none. Only the request's body shows that."""
    listed = structured(first(attributes, "gen_ai.tool.definitions"))
    if listed is None and not has_lost:
        listed = [tool.get("tool.json_schema") for tool in numbered(attributes, "llm.tools.").values()] or [
            _function(fields) for fields in numbered(attributes, "llm.request.functions.").values()
        ]
    if listed:
        tools = tools_offered({"tools": [*map(structured, listed)]}) if isinstance(listed, list) else None
    else:
        tools = tools_offered(parameters) or (tools_offered(request) if request else None)
    is_whole = tools is not None and len(tools) <= limits.TOOLS and all(isinstance(tool, dict) for tool in tools)
    return tools if is_whole else None


def _function(fields: Json) -> Json | None:
    """None if its schema was cut."""
    function = {name: structured(value) if name != "description" else value for name, value in fields.items()}
    if any(losses.is_cut_json(value) for name, value in function.items() if name != "description"):
        return None
    # OpenLLMetry's JavaScript instrumentations have this name for the schema.
    schema = function.pop("arguments", None)
    return {"type": "function", "function": function | ({} if schema is None else {"parameters": schema})}
