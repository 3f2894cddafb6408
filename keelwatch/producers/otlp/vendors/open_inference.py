"""What OpenInference says of agents and handoffs. `indexed` reads its messages."""

from keelwatch.producers.otlp.exchange import first
from keelwatch.producers.otlp.vendors import common
from keelwatch.producers.otlp.wire import Span

_AGENTS_SDK = "openinference.instrumentation.openai_agents"


def translated(span: Span) -> Span:
    if span.scope != _AGENTS_SDK:
        return span
    attributes, kind = span.attributes, span.attributes.get("openinference.span.kind")
    if kind == "AGENT":
        # Releases before `agent.name` have only the node's id. The span of a whole workflow has neither.
        agent, giver = first(attributes, "agent.name", "graph.node.id"), first(attributes, "graph.node.parent_id")
        return common.with_attributes(span, {common.AGENT: agent, common.HANDOFF: giver and [giver, agent]})
    if kind == "TOOL" and "tool.name" not in attributes and span.name.startswith("handoff"):
        pair = [first(attributes, "input.value"), first(attributes, "output.value")]
        return common.with_attributes(span, {common.KIND: "other", common.HANDOFF: pair})
    return common.with_attributes(span, {common.NAMED_ABOVE: True})
