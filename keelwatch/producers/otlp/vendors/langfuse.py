"""The Langfuse SDKs, whose spans are observations with a type, an input and an output."""

from keelwatch.producers.otlp import losses
from keelwatch.producers.otlp.exchange import first, object_in
from keelwatch.producers.otlp.vendors import common
from keelwatch.producers.otlp.wire import Span
from keelwatch.records.call_outcome import tokens_in
from keelwatch.records.dumps import decoded
from keelwatch.records.parts import Json
from keelwatch.records.request_settings import asks_for_json
from keelwatch.records.traced import traced_arguments, traced_input, traced_output, traced_result

_OF = "langfuse.observation."
_NAMES = {
    common.CONVERSATION: ("langfuse.session.id",),
    common.USER: ("langfuse.user.id",),
}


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
    has_failed = span.failed or attributes.get(_OF + "level") == "ERROR"
    # LangChain names an agent on all that it runs, and its callback types the agent's own span as a chain.
    added[common.AGENT] = _noted(attributes, "lc_agent_name")
    # Other instrumentations' spans pass through the SDK too, and say what they are themselves.
    if not first(attributes, "gen_ai.operation.name", "openinference.span.kind", common.KIND):
        if kind == "generation" or (kind in (None, "span") and first(attributes, _OF + "model.name")):
            added |= _of_a_generation(attributes)
        elif kind == "tool":
            result, message = traced_result(attributes.get(_OF + "output"))
            has_failed |= (message or {}).get("status") == "error"
            added |= {common.KIND: "tool", common.TOOL: span.name, common.RESULT: result}
            added[common.ARGUMENTS] = traced_arguments(attributes.get(_OF + "input"))
        elif kind not in (None, "span"):
            added[common.KIND] = "other"
            # LangGraph's node for the model is typed as an agent, since that is its name.
            if kind == "agent" != span.name and not added[common.AGENT]:
                added[common.AGENT] = span.name
    return common.with_attributes(
        span,
        added,
        failed=has_failed,
        status_message=span.status_message or str(attributes.get(_OF + "status_message") or ""),
        # The SDK exports none of the spans above this one.
        is_top=span.is_top or attributes.get("langfuse.internal.is_app_root") is True,
    )


def _of_a_generation(attributes: Json) -> Json:
    given, output = attributes.get(_OF + "input"), attributes.get(_OF + "output")
    asked, settings = traced_input(given), attributes.get(_OF + "model.parameters")
    answer, facts = traced_output(output, is_json=asks_for_json(object_in(settings) | asked.body))
    usage = object_in(attributes.get(_OF + "usage_details"))
    facts |= tokens_in({"prompt_tokens": usage.get("input"), "completion_tokens": usage.get("output"), **usage})
    return {
        common.KIND: "model",
        common.ASKED: given if losses.is_cut_json(given) else asked.messages or None,
        common.ANSWERED: output if losses.is_cut_json(output) else answer and [answer],
        common.TOOLS: asked.body.get("tools") or None,
        common.SETTINGS: settings,
        "gen_ai.request.model": first(attributes, _OF + "model.name", _OF + "model"),
        "gen_ai.response.model": facts.get("model"),
        "gen_ai.response.id": _noted(attributes, "id") or facts.get("response_id"),
        "gen_ai.response.finish_reason": _noted(attributes, "finish_reason") or facts.get("finish_reason"),
        "output.value": object_in(output) or None,
        **{f"gen_ai.usage.{name}": facts.get(name) for name in ("input_tokens", "output_tokens")},
    }


def _noted(attributes: Json, name: str) -> str | None:
    """From its metadata, whose texts the newer SDKs write as JSON."""
    value = decoded(attributes.get(f"{_OF}metadata.{name}"))
    return value if isinstance(value, str) and value != "null" else None
