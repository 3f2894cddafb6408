"""Pydantic AI. Its messages follow the conventions from version 2 of its instrumentation, and its tools from 3."""

from dataclasses import replace

from keelwatch.producers.otlp.exchange import first
from keelwatch.producers.otlp.vendors import common
from keelwatch.producers.otlp.wire import Span

_SCOPE = "pydantic-ai"
_OF_A_TOOL = {common.ARGUMENTS: ("tool_arguments",), common.RESULT: ("tool_response",)}


def translated(span: Span) -> Span:
    attributes = span.attributes
    if common.TOOL in attributes:
        span = common.with_attributes(span, common.renamed(attributes, _OF_A_TOOL))
    if span.scope != _SCOPE:
        return span
    span = common.with_attributes(span, {common.AGENT: first(attributes, "agent_name")})
    # An agent that a tool runs gets a new conversation id each time.
    if root := first(attributes, "pydantic_ai.root_conversation_id"):
        is_delegate = root != attributes.get(common.CONVERSATION)
        return replace(span, attributes=span.attributes | {common.CONVERSATION: root, common.IS_DELEGATE: is_delegate})
    return span
